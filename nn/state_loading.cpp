// Matches values to live tensors, and lists all that does not fit.

#include "nn/state_loading.hpp"

#include "autograd/tensor_impl.hpp"
#include "io/input_file.hpp"
#include "nn/stored_values.hpp"
#include "runtime/primitives.hpp"

#include <tenon/autograd.hpp>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

namespace tenon::detail {
namespace {

/// As `dtype`, and bit for bit, so that NaN equals NaN.
bool hold_same_values(const Tensor& a, const Tensor& b, DType dtype) {
  const View& first = view_of(a);
  const View& second = view_of(b);
  if (first.storage == second.storage && same_elements(first, second)) return true;
  const HostRead reading("load_state_dict with two values for a tied tensor");
  const auto bytes_of = [&](const View& x) {
    std::string bytes(x.numel() * element_size(dtype), '\0');
    read_values(x, bytes.data(), dtype);
    return bytes;
  };
  return bytes_of(first) == bytes_of(second);
}

std::string key_line(const char* title, const std::vector<std::string>& keys) {
  std::string line;
  for (const std::string& key : keys) line += (line.empty() ? text("\n  {}: ", title) : ", ") + excerpt(key);
  return line;
}

}  // namespace

StateTargets targets_of(const StateDict& live) {
  StateTargets targets;
  for (const auto& [name, tensor] : live) targets.push_back({name, tensor});
  return targets;
}

void load_whole_state(const char* owner, const StateTargets& targets, const StateDict& values) {
  const StateLoading loading(targets, values);
  const std::string problems = loading.problems(true);
  if (!problems.empty()) fail<ValueError>("load_state_dict: the values do not fit the {}:{}", owner, problems);
  loading.apply();
}

bool StateLoading::Copy::has_value_of(const Copy& other) const {
  if (stored != nullptr && other.stored != nullptr) return store_same_values(*stored, *other.stored, target.dtype());
  const auto whole = [](const Copy& copy) { return copy.stored != nullptr ? read_stored(*copy.stored) : copy.value; };
  return hold_same_values(whole(*this), whole(other), target.dtype());
}

StateLoading::StateLoading(const StateTargets& targets, const StateDict& values, const StoredValues* in_file) {
  std::unordered_set<std::string_view> expected;
  std::unordered_set<const TensorImpl*> given;
  std::unordered_map<const TensorImpl*, std::size_t> copy_of;
  for (const auto& [name, target, is_required] : targets) {
    expected.insert(name);
    const auto found = values.find(name);
    if (found == values.end()) continue;
    given.insert(&target.impl());
    Copy copy{name, target, found->second};
    if (!fits(copy)) continue;
    if (in_file != nullptr) copy.stored = in_file->find(copy.value);
    const auto [earlier, is_first] = copy_of.emplace(&target.impl(), copies_.size());
    if (is_first) {
      copies_.push_back(std::move(copy));
    } else if (const Copy& tied = copies_[earlier->second]; !tied.has_value_of(copy)) {
      misfits_.push_back(text("{} and {} are tied, but their values differ; drop one", tied.name, name));
    }
  }
  for (const auto& [name, target, is_required] : targets) {
    if (is_required && !given.contains(&target.impl())) keys_.missing_keys.push_back(name);
  }
  for (const auto& [name, value] : values) {
    if (!expected.contains(name)) keys_.unexpected_keys.push_back(name);
  }
}

bool StateLoading::fits(const Copy& copy) {
  const auto& [name, target, value, stored] = copy;
  if (!value.defined()) {
    misfits_.push_back(text("{} is undefined", name));
  } else if (value.shape() != target.shape()) {
    misfits_.push_back(text("{} has shape {} but needs {}", name, value.shape(), target.shape()));
  } else if ((is_inexact(value.dtype()) && !is_inexact(target.dtype())) ||
             (value.is_complex() && !target.is_complex())) {
    misfits_.push_back(text("{} is {} but needs {}", name, value.dtype(), target.dtype()));
  } else if (is_broadcast(target.shape(), target.strides())) {
    misfits_.push_back(text("{} cannot be written, being a broadcast view; register a contiguous() copy", name));
  } else {
    return true;
  }
  return false;
}

std::string StateLoading::problems(bool strict) const {
  std::string lines;
  if (strict) lines = key_line("missing", keys_.missing_keys) + key_line("unexpected", keys_.unexpected_keys);
  for (const std::string& misfit : misfits_) lines += "\n  " + misfit;
  return lines;
}

void StateLoading::apply() const {
  const NoGrad no_grad;
  std::unordered_set<const Storage*> written;
  for (const Copy& copy : copies_) written.insert(view_of(copy.target).storage.get());
  // A value may be a view of another target, as when two weights swap.
  std::vector<Tensor> values;
  for (const Copy& copy : copies_) {
    values.push_back(written.contains(view_of(copy.value).storage.get()) ? copy.value.clone() : copy.value);
  }
  std::vector<StoredCopy> from_file;
  for (const Copy& copy : copies_) {
    if (copy.stored != nullptr) from_file.push_back({copy.target, copy.stored});
  }
  verify_stored(from_file);
  copy_stored(from_file);
  for (std::size_t i = 0; i < copies_.size(); ++i) {
    if (copies_[i].stored == nullptr) copies_[i].target.detach().copy_(values[i]);
  }
}

}  // namespace tenon::detail
