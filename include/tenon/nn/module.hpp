#pragma once

#include <tenon/state_dict.hpp>

#include <concepts>
#include <iosfwd>
#include <string>
#include <string_view>
#include <vector>

namespace tenon {
namespace detail {
struct ModuleState;
}

namespace nn {

struct NamedTensor {
  std::string name;  ///< The path from the module that was asked, such as `0.weight`.
  Tensor tensor;
};

struct BufferOptions {
  bool persistent = true;  ///< Whether it is part of `state_dict()` and of checkpoints.
};

/// A cheap handle to parameters, buffers and child modules; copies share them. Derive from it, register in the
/// constructor, and write the forward pass as `operator()`.
class TENON_API Module {
 public:
  /// `description` is what printing shows.
  explicit Module(std::string_view description = "Module");

  /// Of this module and all below it, in order of registration. A tied tensor appears once.
  std::vector<Tensor> parameters() const;
  std::vector<NamedTensor> named_parameters() const;
  std::vector<Tensor> buffers() const;
  std::vector<NamedTensor> named_buffers() const;

  /// Parameters and persistent buffers, detached but not copied. A tied tensor appears under each of its names.
  StateDict state_dict() const;
  /// Copies values in place, from any device and converting dtypes. One name of a tied tensor is enough.
  /// Throws a `ValueError` that lists every missing, unexpected and mis-shaped key, and then has changed nothing.
  IncompatibleKeys load_state_dict(const StateDict& values, const LoadStateOptions& options = {}) const;

  bool is_training() const;
  /// These apply to all modules below too.
  void train(bool training = true) const;
  void eval() const { train(false); }
  void zero_grad() const;
  void requires_grad_(bool required = true) const;
  /// Moves parameters, gradients and buffers; every handle to them follows. A dtype changes only floating ones.
  void to(const Device& device) const;
  void to(DType dtype) const;
  /// Rearranges those with four axes. Convolutions then give their results in that format too.
  void to(MemoryFormat format) const;

  detail::ModuleState& state() const noexcept;

 protected:
  /// Each returns its argument, and throws `ValueError` for a name that is empty, taken or has a dot.
  /// A parameter must be a floating leaf, and requires gradients from now on.
  Tensor register_parameter(std::string_view name, const Tensor& parameter);
  Tensor register_buffer(std::string_view name, const Tensor& buffer, const BufferOptions& options = {});
  template <std::derived_from<Module> Child>
  Child register_module(std::string_view name, Child child) {
    add_child(name, child);
    return child;
  }

 private:
  void add_child(std::string_view name, const Module& child);

  detail::Ref<detail::ModuleState> state_;
};

TENON_API std::ostream& operator<<(std::ostream& out, const Module& module);

}  // namespace nn
}  // namespace tenon
