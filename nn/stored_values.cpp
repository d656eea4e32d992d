// Makes stand-ins for stored tensors, and checks those a chunk at a time.

#include "nn/stored_values.hpp"

#include "autograd/tensor_impl.hpp"
#include "runtime/primitives.hpp"
#include "runtime/recorder.hpp"

#include <algorithm>
#include <set>

namespace tenon::detail {

Tensor StoredValues::stand_in(const StoredTensor& stored, bool fill) {
  const Unrecorded at_once;
  Tensor value = make_tensor(filled(host_device(), {}, fill, stored.dtype()).expanded(stored.shape));
  stand_ins_.emplace(&value.impl(), std::pair(value, stored));
  return value;
}

const StoredTensor* StoredValues::find(const Tensor& value) const {
  const auto found = stand_ins_.find(&value.impl());
  return found == stand_ins_.end() ? nullptr : &found->second.second;
}

bool store_same_values(const StoredTensor& a, const StoredTensor& b, DType dtype) {
  if (a == b) return true;
  const Unrecorded at_once;
  const auto same = [&](const Tensor& x, const Tensor& y) {
    return stored_bytes(as_stored(x.to(dtype))) == stored_bytes(as_stored(y.to(dtype)));
  };
  const auto is_plain = [](const StoredTensor& x) { return is_contiguous(x.shape, x.strides) && !x.has_flags(); };
  if (!is_plain(a) || !is_plain(b)) return same(read_stored(a), read_stored(b));
  ElementReader first(*a.elements);
  ElementReader second(*b.elements);
  first.skip(a.offset);
  second.skip(b.offset);
  for (std::int64_t left = element_count(a.shape); left > 0; left -= first.chunk()) {
    const std::int64_t count = std::min(left, first.chunk());
    if (!same(first.next(count), second.next(count))) return false;
  }
  return true;
}

void verify_stored(std::span<const StoredCopy> copies) {
  std::set<const StoredElements*> seen;
  for (const StoredCopy& copy : copies) {
    const StoredElements& elements = *copy.source->elements;
    const bool may_fail = elements.bytes.may_be_damaged || elements.type->safetensors_name == "U64";
    if (may_fail && seen.insert(&elements).second) ElementReader(elements).skip(elements.count());
  }
}

}  // namespace tenon::detail
