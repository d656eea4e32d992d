#pragma once

// `Module`, the base of all layers and models.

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
  bool required = true;    ///< If false, values that lack it load all the same, and leave it as it is.
};

class AnyModule;

/// A cheap handle to parameters, buffers and child modules; copies share them. Derive from it, register in the
/// constructor, and write the forward pass as `operator()`.
class TENON_API Module {
 public:
  /// `description` is what printing shows.
  explicit Module(std::string_view description = "Module");
  Module(const Module&) = default;
  Module(Module&&) noexcept = default;
  /// A handle to the same module, without the members of its class.
  template <class Derived>
    requires std::is_base_of_v<Module, Derived>
  Module(const Derived& module) noexcept : state_(static_cast<const Module&>(module).state_) {}
  /// Assignment throws `ValueError` if this variable is a registered member of another module; see `replace_module`.
  Module& operator=(const Module& other);
  Module& operator=(Module&& other) noexcept(false);
  virtual ~Module();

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
  /// A change of mode, device or gradients applies to all modules below too.
  void train(bool training = true) const;
  void eval() const { train(false); }
  void zero_grad() const;
  void requires_grad_(bool required = true) const;
  /// Moves parameters, gradients and buffers; every handle to them follows. A dtype changes only floating ones.
  void to(const Device& device) const;
  void to(DType dtype) const;
  /// Rearranges those with four axes. Convolutions then give their results in that format too.
  void to(MemoryFormat format) const;

  /// Puts its argument in the place of a registered one, such as `head` or `blocks.0.norm.weight`, and returns it.
  /// The members that held the old one get the new. An optimizer keeps the parameters that it was made with.
  /// Throws `ValueError` if there is no such name, or if a member has another type than the new module.
  template <std::derived_from<Module> Child>
  Child replace_module(std::string_view path, Child child) const;
  Tensor replace_parameter(std::string_view path, const Tensor& parameter) const;
  Tensor replace_buffer(std::string_view path, const Tensor& buffer) const;

  detail::ModuleState& state() const noexcept;

 protected:
  /// Registering returns its argument, and throws `ValueError` for a name that is empty, taken or has a dot. The
  /// variable that keeps the result becomes a member, or else the one that was passed; assigning to a member throws
  /// `ValueError`. A parameter is a floating leaf, and requires gradients unless it was frozen. An undefined one
  /// reserves the name.
  Tensor register_parameter(std::string_view name, const Tensor& parameter, detail::Registering&& call = {});
  Tensor register_parameter(std::string_view name, Tensor& parameter, detail::Registering&& call = {});
  Tensor register_buffer(std::string_view name, const Tensor& buffer, const BufferOptions& options = {},
                         detail::Registering&& call = {});
  Tensor register_buffer(std::string_view name, Tensor& buffer, const BufferOptions& options = {},
                         detail::Registering&& call = {});
  template <std::derived_from<Module> Child>
  Child register_module(std::string_view name, Child&& child, detail::Registering&& call = {}) {
    Child kept = std::forward<Child>(child);
    add_child(name, kept, call);
    return kept;
  }
  template <std::derived_from<Module> Child>
  std::remove_const_t<Child> register_module(std::string_view name, Child& child, detail::Registering&& call = {}) {
    if constexpr (!std::is_const_v<Child>) call.argument = &static_cast<Module&>(child).member_;
    std::remove_const_t<Child> kept = child;
    add_child(name, kept, call);
    return kept;
  }

 private:
  /// Copies `child` to a variable of its own class.
  using Assign = void (*)(Module& variable, const Module& child);

  void add_child(std::string_view name, Module& child, detail::Registering& call);
  /// `assign` is null for a class that cannot be assigned, and `layer` for one that no `AnyModule` can hold.
  void replace_child(std::string_view path, const Module& child, Assign assign, const AnyModule* layer) const;

  detail::Membership member_;
  detail::MemberList members_;
  detail::Ref<detail::ModuleState> state_;
};

/// Holds any module that maps a tensor to a tensor.
class TENON_API AnyModule final : public Module {
 public:
  template <std::derived_from<Module> M>
  AnyModule(const M& module) : Module(module), forward(module) {}

  Tensor operator()(const Tensor& x) const { return forward(x); }

  std::function<Tensor(const Tensor&)> forward;
};

template <std::derived_from<Module> Child>
Child Module::replace_module(std::string_view path, Child child) const {
  Assign assign = nullptr;
  if constexpr (std::is_copy_assignable_v<Child>) {
    assign = [](Module& to, const Module& from) { static_cast<Child&>(to) = static_cast<const Child&>(from); };
  }
  std::optional<AnyModule> layer;
  if constexpr (std::is_invocable_r_v<Tensor, Child&, const Tensor&>) layer.emplace(child);
  replace_child(path, child, assign, layer ? &*layer : nullptr);
  return child;
}

TENON_API std::ostream& operator<<(std::ostream& out, const Module& module);

}  // namespace nn
}  // namespace tenon
