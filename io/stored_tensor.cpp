// Reads stored elements in order, and hands each chunk to the tensors that view it.

#include "io/stored_tensor.hpp"

#include "autograd/tensor_impl.hpp"
#include "io/zip.hpp"
#include "runtime/recorder.hpp"
#include "runtime/session.hpp"

#include <tenon/autograd.hpp>
#include <tenon/ops/complex.hpp>

#include <algorithm>
#include <cstring>
#include <map>

namespace tenon::detail {
namespace {

Tensor host_tensor(const Shape& shape, DType dtype) {
  const Unrecorded at_once;
  return make_tensor(current_session().allocate(host_device(), shape, dtype));
}

Extent stored_extent(const StoredTensor& x) {
  const Extent span = reach(x.shape, x.strides);
  return {x.offset, x.offset + span.end};
}

/// Copies those elements of `source` that lie in `chunk`, which holds the stored elements of `range`.
void copy_from_chunk(const Tensor& target, StoredTensor source, const Tensor& chunk, const Extent& range) {
  const Extent whole = stored_extent(source);
  if (!range.overlaps(whole)) return;
  if (range.contains(whole)) {
    source.offset -= range.begin;
    target.copy_(view_in(chunk, source));
    return;
  }
  // Along the axis that steps furthest, the slices inside the chunk are one run, and only its neighbours are cut.
  std::size_t axis = 0;
  const auto step = [&](std::size_t along) { return source.shape[along] > 1 ? source.strides[along] : 0; };
  for (std::size_t other = 1; other < source.shape.size(); ++other) {
    if (step(other) > step(axis)) axis = other;
  }
  const std::int64_t size = source.shape[axis];
  const std::int64_t stride = source.strides[axis];
  const std::int64_t slice_reach = whole.size() - (size - 1) * stride;
  const auto first_from = [&](std::int64_t position) {
    return std::min(ceil_div(std::max<std::int64_t>(position - whole.begin, 0), stride), size);
  };
  const std::int64_t inside_begin = first_from(range.begin);
  const std::int64_t inside_end = first_from(range.end - slice_reach + 1);
  for (std::int64_t at = first_from(range.begin - slice_reach + 1); at < first_from(range.end);) {
    const std::int64_t count = at == inside_begin ? std::max<std::int64_t>(inside_end - at, 1) : 1;
    source.shape[axis] = count;
    source.offset = whole.begin + at * stride;
    copy_from_chunk(target.narrow(static_cast<std::int64_t>(axis), at, count), source, chunk, range);
    at += count;
  }
}

using ChunkedCopies = std::vector<std::pair<Tensor, StoredTensor>>;

void copy_in_chunks(const StoredElements& elements, const ChunkedCopies& copies) {
  std::int64_t end = elements.bytes.may_be_damaged ? elements.count() : 0;
  for (const auto& [target, source] : copies) end = std::max(end, stored_extent(source).end);
  ElementReader reader(elements);
  for (std::int64_t at = 0; at < end; at += reader.chunk()) {
    const Extent range{at, std::min(at + reader.chunk(), end)};
    const Tensor chunk = reader.next(range.size());
    for (const auto& [target, source] : copies) copy_from_chunk(target, source, chunk, range);
  }
}

}  // namespace

StoredBytes file_range(std::shared_ptr<const InputFile> file, std::uint64_t offset, std::uint64_t size) {
  file->require(offset, size, "elements");
  const auto open = [file, offset]() -> ByteReader {
    return [file, at = offset](void* to, std::uint64_t count) mutable {
      file->read_into(to, std::exchange(at, at + count), count);
    };
  };
  return {std::move(file), open, size};
}

StoredBytes zip_range(const std::shared_ptr<const ZipArchive>& archive, const ZipEntry& entry, std::uint64_t offset) {
  const auto open = [archive, &entry, offset]() -> ByteReader {
    const auto reader = std::make_shared<ZipReader>(*archive, entry);
    reader->skip(offset);
    return [reader](void* to, std::uint64_t count) { reader->read_into(to, count); };
  };
  return {{archive, &archive->file()}, open, entry.size - offset, true};
}

StoredBytes held_bytes(std::shared_ptr<const InputFile> file, std::string bytes) {
  const auto held = std::make_shared<const std::string>(std::move(bytes));
  const auto open = [held]() -> ByteReader {
    return [held, at = std::uint64_t{0}](void* to, std::uint64_t count) mutable {
      at += held->copy(static_cast<char*>(to), count, at);
    };
  };
  return {std::move(file), open, held->size()};
}

StoredTensor stored_array(StoredBytes bytes, const StoredArray& array) {
  StoredTensor x{std::make_shared<StoredElements>(StoredElements{std::move(bytes), array.type, array.big_endian}),
                 array.shape, contiguous_strides(array.shape)};
  if (array.column_major) {
    std::int64_t stride = 1;
    for (std::size_t axis = 0; axis < x.shape.size(); ++axis) {
      x.strides[axis] = stride;
      stride *= std::max<std::int64_t>(x.shape[axis], 1);
    }
  }
  return x;
}

Tensor ElementReader::next(std::int64_t count) {
  Tensor values = host_tensor({count}, elements_.type->dtype);
  if (count == 0) return values;
  auto* bytes = view_of(values).word().pointer<std::uint8_t>();
  read_(bytes, count * elements_.type->bytes);
  decode_elements(*elements_.bytes.file, *elements_.type, elements_.big_endian, bytes, count);
  return values;
}

void ElementReader::skip(std::int64_t count) {
  for (std::int64_t left = count; left > 0; left -= chunk()) next(std::min(left, chunk()));
}

void expect_host_tensors(std::span<const std::size_t> sizes) {
  host_device().pool().expect(sizes, current_session().stream_context(host_device()).queue().number());
}

Tensor view_in(const Tensor& elements, const StoredTensor& x) {
  const Tensor view = make_tensor({view_of(elements).storage, x.shape, x.strides, x.offset, x.dtype()});
  const Tensor with_sign = x.is_negated ? view.neg() : view;
  return x.is_conjugated ? conj(with_sign) : with_sign;
}

void copy_stored(std::span<const StoredCopy> copies) {
  const NoGrad no_grad;
  std::map<const StoredElements*, ChunkedCopies> by_elements;
  for (const auto& [target, source] : copies) {
    if (target.numel() == 0) continue;
    auto& [to, from] = by_elements[source->elements.get()].emplace_back(target.detach(), *source);
    // As vectors, a chunk is one copy instead of one for each row that it cuts.
    if (to.is_contiguous() && is_contiguous(from.shape, from.strides)) {
      to = to.view({-1});
      from.shape = to.shape();
      from.strides = {1};
    }
  }
  for (const auto& [elements, group] : by_elements) copy_in_chunks(*elements, group);
}

Tensor read_stored(const StoredTensor& x) {
  const Unrecorded at_once;
  if (x.offset == 0 && element_count(x.shape) == x.elements->count() && is_contiguous(x.shape, x.strides)) {
    StoredTensor plain = x;
    plain.strides = contiguous_strides(x.shape);
    return view_in(ElementReader(*x.elements).next(x.elements->count()), plain);
  }
  const StoredCopy copy{host_tensor(x.shape, x.dtype()), &x};
  copy_stored({&copy, 1});
  return copy.target;
}

}  // namespace tenon::detail
