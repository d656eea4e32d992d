#pragma once

// What a compiled step points to: the two ways of running one, and what they share.

#include "autograd/tensor_impl.hpp"

#include <tenon/compile.hpp>

namespace tenon::detail {

class StepRunner : public Counted {
 public:
  virtual void call(StepArguments& arguments, const StepBody& body, StepResults& results) = 0;
  virtual Plan plan() const = 0;
  virtual CompileStats stats() const = 0;
  virtual void clear() = 0;
};

/// Runs the function on every call.
Ref<StepRunner> make_traced_step(const CompileOptions& options);
/// Runs the function until two calls have recorded the same.
Ref<StepRunner> make_frozen_step(const CompileOptions& options);

/// The device scalars that real arguments arrive in. They stay in place from call to call.
class NumberArguments {
 public:
  void append_to(StepArguments& arguments);

 private:
  bool can_reuse(std::size_t count, const DeviceState& device) const;

  StepTensors tensors_;
};

}  // namespace tenon::detail
