#pragma once

// Loading a state dict wholly or not at all.

#include <tenon/nn/module.hpp>

namespace tenon::detail {

class StoredValues;
struct StoredTensor;

/// A live tensor that is saved, and loaded in place.
struct StateTarget {
  std::string name;
  Tensor tensor;
  bool is_required = true;
};
using StateTargets = std::vector<StateTarget>;

StateTargets targets_of(const StateDict& live);
/// The tensors of `state_dict()` themselves, in order of registration.
StateTargets persistent_tensors(const nn::Module& module);

/// Copies `values` into `targets` if they match key for key; otherwise throws a `ValueError` that names `owner`.
void load_whole_state(const char* owner, const StateTargets& targets, const StateDict& values);

/// Matches values to live tensors by name, and copies either all of them or none.
class StateLoading {
 public:
  /// `targets` lists a tied tensor under each of its names, any one of which is enough in `values`. Those may be
  /// stand-ins of `in_file`, which must outlive this.
  StateLoading(const StateTargets& targets, const StateDict& values, const StoredValues* in_file = nullptr);

  const IncompatibleKeys& keys() const noexcept { return keys_; }
  /// A line for each kind of mismatch; empty if `apply` may go ahead.
  std::string problems(bool strict) const;
  /// In place, so that optimizers and compiled steps keep working.
  void apply() const;

 private:
  struct Copy {
    std::string name;
    Tensor target;
    Tensor value;
    const StoredTensor* stored = nullptr;  ///< What `value` stands for, if anything.

    bool has_value_of(const Copy& other) const;
  };

  bool fits(const Copy& copy);

  std::vector<Copy> copies_;
  IncompatibleKeys keys_;
  std::vector<std::string> misfits_;
};

}  // namespace tenon::detail
