#pragma once

// `Module`, the base of all layers and models.

#include <tenon/state_dict.hpp>

#include <concepts>
#include <iosfwd>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace tenon {
namespace nn {
class Module;
}

namespace detail {

struct ModuleState;

/// In its scope, the calling thread's copies of modules are new modules with values of their own.
class TENON_API Cloning : Scope {
 public:
  Cloning();
  ~Cloning();
  /// After the copy. Throws `ValueError` if that still holds a part of the original.
  void finish();

  struct State;

 private:
  std::unique_ptr<State> state_;
};

/// In its scope, `values` take the place of a module's tensors.
class TENON_API Substitution : Scope {
 public:
  Substitution(const nn::Module& module, const StateDict& values);
  ~Substitution();

 private:
  std::vector<std::function<void()>> undoings_;
};

/// Gives an undefined tensor for a function that returns nothing.
template <class... Tensors, class F>
std::function<Tensor(const Tensors&...)> as_hook(F function) {
  if constexpr (std::is_void_v<std::invoke_result_t<F&, const Tensors&...>>) {
    return [function = std::move(function)](const Tensors&... x) mutable {
      function(x...);
      return Tensor();
    };
  } else {
    return function;
  }
}

template <class M>
concept TensorModule =
    std::derived_from<M, nn::Module> && (std::is_invocable_r_v<Tensor, M&, const Tensor&> ||
                                         requires(M& module, const Tensor& x) { Tensor(module.forward(x)); });

}  // namespace detail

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

struct NamedModule {
  std::string name;      ///< The path from the module that was asked, which itself has an empty one.
  const Module& module;  ///< The member that holds it, so it lasts as long as that.
};

/// A cheap handle to parameters, buffers and child modules; copies share them. Derive from it, register in the
/// constructor, and write the forward pass as `operator()`.
class TENON_API Module {
 public:
  /// `description` is what printing shows.
  explicit Module(std::string_view description = "Module");
  Module(const Module& other);
  Module(Module&&) noexcept = default;
  /// A handle to the same module, without the members of its class.
  template <class Derived>
    requires std::is_base_of_v<Module, Derived>
  Module(const Derived& module) : state_(shared_or_cloned(static_cast<const Module&>(module).state_)) {}
  /// Assignment throws `ValueError` if this variable is a registered member of another module; see `replace_module`.
  Module& operator=(const Module& other);
  Module& operator=(Module&& other) noexcept(false);
  virtual ~Module();

  /// Of this module and all below it, in order of registration. A tied tensor appears once.
  std::vector<Tensor> parameters() const;
  std::vector<NamedTensor> named_parameters() const;
  std::vector<Tensor> buffers() const;
  std::vector<NamedTensor> named_buffers() const;

  /// This module and all below it, parents first. A shared one appears once.
  std::vector<NamedModule> named_modules() const&;
  std::vector<NamedModule> named_children() const&;
  void named_modules() const&& = delete;
  void named_children() const&& = delete;
  /// Calls `action` with each module below this one, children first, and then with this one.
  void apply(const std::function<void(const Module&)>& action) const;
  /// This module as its class or a base of that, or null: `module.as<nn::Linear>()`. Throws `ValueError` for a child
  /// that no member holds.
  template <std::derived_from<Module> M>
  const M* as() const {
    return dynamic_cast<const M*>(&object());
  }

  /// Calls `hook(input, output)` after each call, or `hook(input)` before it. A defined tensor that the hook returns
  /// replaces the output, or the input. Throws `ValueError` for a class that runs no hooks; see `UnaryModule`.
  template <std::invocable<const Tensor&, const Tensor&> Hook>
  HookHandle register_forward_hook(Hook hook) const {
    return add_hook({}, detail::as_hook<Tensor, Tensor>(std::move(hook)));
  }
  template <std::invocable<const Tensor&> Hook>
  HookHandle register_forward_pre_hook(Hook hook) const {
    return add_hook(detail::as_hook<Tensor>(std::move(hook)), {});
  }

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

  /// For a class whose `operator()` passes its first argument through `before_call`, and its result through
  /// `after_call`.
  void allow_hooks();
  Tensor before_call(const Tensor& input) const;
  Tensor after_call(const Tensor& input, const Tensor& output) const;

 private:
  friend struct detail::ModuleState;

  static detail::Ref<detail::ModuleState> shared_or_cloned(const detail::Ref<detail::ModuleState>& state);
  /// The object of the module's own class.
  virtual const Module& object() const { return *this; }
  HookHandle add_hook(std::function<Tensor(const Tensor&)> before,
                      std::function<Tensor(const Tensor&, const Tensor&)> after) const;

  /// Copies `child` to a variable of its own class.
  using Assign = void (*)(Module& variable, const Module& child);

  explicit Module(detail::Ref<detail::ModuleState> state) noexcept : state_(std::move(state)) {}
  void add_child(std::string_view name, Module& child, detail::Registering& call);
  /// `assign` is null for a class that cannot be assigned, and `layer` for one that no `AnyModule` can hold.
  void replace_child(std::string_view path, const Module& child, Assign assign, const AnyModule* layer) const;

  detail::Membership member_;
  detail::Ref<detail::ModuleState> state_;
  detail::MemberList members_;
};

/// A module from a tensor to a tensor. Override `forward`; calling the module runs that, and its hooks.
class TENON_API UnaryModule : public Module {
 public:
  explicit UnaryModule(std::string_view description = "Module");

  virtual Tensor forward(const Tensor& x) const = 0;
  Tensor operator()(const Tensor& x) const;
};

/// Holds any module that maps a tensor to a tensor, by `operator()` or else by `forward`.
class TENON_API AnyModule final : public Module {
 public:
  template <detail::TensorModule M>
  AnyModule(const M& module) : Module(module), held_(std::make_shared<M>(module)), class_(&class_of<M>) {}
  AnyModule(const AnyModule& other);
  AnyModule(AnyModule&&) noexcept = default;
  AnyModule& operator=(const AnyModule&) = default;
  AnyModule& operator=(AnyModule&&) = default;
  ~AnyModule() override;

  Tensor operator()(const Tensor& x) const { return class_->call(*held_, x); }
  Tensor forward(const Tensor& x) const { return (*this)(x); }

 private:
  struct Class {
    Tensor (*call)(Module& module, const Tensor& x);
    std::shared_ptr<Module> (*copy)(const Module& module);
  };
  template <class M>
  static constexpr Class class_of{[](Module& module, const Tensor& x) -> Tensor {
                                    if constexpr (std::is_invocable_r_v<Tensor, M&, const Tensor&>) {
                                      return static_cast<M&>(module)(x);
                                    } else {
                                      return static_cast<M&>(module).forward(x);
                                    }
                                  },
                                  [](const Module& module) -> std::shared_ptr<Module> {
                                    return std::make_shared<M>(static_cast<const M&>(module));
                                  }};

  const Module& object() const override { return *held_; }

  std::shared_ptr<Module> held_;
  const Class* class_;
};

/// `module(arguments...)`, with `values` in the place of the parameters and buffers that they name, and of those tied
/// to them. The values may have a history. Other threads must leave the module alone meanwhile. Throws `ValueError` for
/// an unknown name.
template <std::derived_from<Module> M, class... Arguments>
auto functional_call(const M& module, const StateDict& values, const Arguments&... arguments) {
  const detail::Substitution substitution(module, values);
  return module(arguments...);
}

/// A new module of the same class, with copies of all parameters, buffers and children, tied as these are. It has no
/// gradients, and shares any tensor that is not registered. Throws `ValueError` if the class holds a registered part
/// through a pointer, or in a second variable.
template <std::derived_from<Module> M>
M clone(const M& module) {
  detail::Cloning cloning;
  M copy = module;
  cloning.finish();
  return copy;
}

template <std::derived_from<Module> Child>
Child Module::replace_module(std::string_view path, Child child) const {
  Assign assign = nullptr;
  if constexpr (std::is_copy_assignable_v<Child>) {
    assign = [](Module& to, const Module& from) { static_cast<Child&>(to) = static_cast<const Child&>(from); };
  }
  std::optional<AnyModule> layer;
  if constexpr (detail::TensorModule<Child>) layer.emplace(child);
  replace_child(path, child, assign, layer ? &*layer : nullptr);
  return child;
}

TENON_API std::ostream& operator<<(std::ostream& out, const Module& module);

}  // namespace nn
}  // namespace tenon
