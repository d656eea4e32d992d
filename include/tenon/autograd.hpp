#pragma once

// Gradient modes, derivatives of functions, activation checkpointing and custom ops.

#include <tenon/tensor.hpp>

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

namespace tenon {

/// Turns the recording of gradients on or off on this thread, until the end of the scope.
class TENON_API GradMode : detail::Scope {
 public:
  [[nodiscard]] explicit GradMode(bool enabled) noexcept;
  ~GradMode();

 private:
  bool previous_;
};

struct NoGrad : GradMode {
  [[nodiscard]] NoGrad() noexcept : GradMode(false) {}
};

TENON_API bool is_grad_enabled() noexcept;

/// In this scope, float32 products run in a half type, while softmax, norms and losses give float32.
class TENON_API Autocast : detail::Scope {
 public:
  /// `bfloat16` or `float16`; `std::nullopt` turns off an enclosing scope, or the session's mixed precision.
  [[nodiscard]] explicit Autocast(std::optional<DType> dtype = bfloat16);
  ~Autocast();

 private:
  std::optional<DType> previous_;
  bool is_nested_;
};

/// In this scope, the first op to give a NaN, forward or backward, throws an `AutogradError` that names it.
/// Every result is read back, so it is slow, and a compiled step runs eagerly.
class TENON_API DetectAnomaly : detail::Scope {
 public:
  [[nodiscard]] DetectAnomaly() noexcept;
  ~DetectAnomaly();

 private:
  bool previous_;
};

struct GradOptions {
  TensorList grad_outputs{};           ///< The seeds; needed for outputs with more than one element.
  std::optional<bool> retain_graph{};  ///< By default, `create_graph`.
  bool create_graph = false;           ///< Makes the gradients differentiable in turn.
  bool allow_unused = false;           ///< An input that the outputs ignore gets an undefined tensor, not an error.
};

/// The gradient of the outputs for each input. No `.grad()` changes.
TENON_API std::vector<Tensor> grad(const TensorList& outputs, const TensorList& inputs,
                                   const GradOptions& options = {});
TENON_API std::vector<Tensor> grad(const Tensor& output, const TensorList& inputs, const GradOptions& options = {});

template <std::same_as<Tensor> Input>
std::vector<Tensor> grad(const Tensor& output, const Input& input, const GradOptions& options = {}) {
  return grad(output, TensorList{input}, options);
}

using TensorFunction = std::function<Tensor(const Tensor&)>;
using TensorListFunction = std::function<Tensor(const TensorList&)>;

struct DerivativeOptions {
  bool create_graph = false;
};

/// Has the shape of `function(x)` followed by that of `x`.
TENON_API Tensor jacobian(const TensorFunction& function, const Tensor& x, const DerivativeOptions& options = {});
/// For a function with one element; has the shape of `x`, twice.
TENON_API Tensor hessian(const TensorFunction& function, const Tensor& x, const DerivativeOptions& options = {});

struct JvpResult {
  Tensor output;
  Tensor tangent;
};

/// `function(x)`, and its derivative in the direction `v`.
TENON_API JvpResult jvp(const TensorFunction& function, const Tensor& x, const Tensor& v,
                        const DerivativeOptions& options = {});

struct GradcheckOptions {
  double eps = 1e-6;
  double atol = 1e-5;
  double rtol = 1e-3;
  bool raise_exception = true;  ///< A mismatch throws an `AutogradError` that locates it; otherwise returns false.
};

/// Compares gradients with central differences, for each input that requires them. Those must be float64.
TENON_API bool gradcheck(const TensorListFunction& function, const TensorList& inputs,
                         const GradcheckOptions& options = {});
/// `gradcheck` for second derivatives.
TENON_API bool gradgradcheck(const TensorListFunction& function, const TensorList& inputs,
                             const GradcheckOptions& options = {});

/// Runs `function` without keeping its activations, and again, with the same random numbers, during backward.
/// The function is copied; whatever it captures by reference must live until then. If that has changed, so that the
/// second run computes something else, backward throws `AutogradError`.
TENON_API Tensor checkpoint(const TensorListFunction& function, const TensorList& inputs);
TENON_API Tensor checkpoint(const TensorFunction& function, const Tensor& input);

/// An op of your own from a forward and a backward function. It is differentiable to any order if `backward` is
/// written in differentiable ops. A further derivative through values that it took to the host, as with `data_ptr` or
/// `item`, throws `AutogradError`.
class TENON_API CustomOp {
 public:
  struct Context {
    TensorList inputs{};
    TensorList outputs{};
    TensorList grad_outputs{};  ///< Zeros for an output that the loss ignores.
    std::vector<bool> needs_input_grad{};
  };
  using Forward = std::function<TensorList(const TensorList& inputs)>;
  /// Returns one gradient for each input; an undefined tensor stands for none.
  using Backward = std::function<TensorList(const Context& context)>;

  CustomOp(std::string_view name, Forward forward, Backward backward);

  std::vector<Tensor> operator()(const TensorList& inputs) const;

 private:
  const char* name_;
  Forward forward_;
  Backward backward_;
};

}  // namespace tenon
