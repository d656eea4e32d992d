#pragma once

// An elementwise or row-wise op, written once as an expression.

#include "autograd/formula/expr.hpp"
#include "autograd/tensor_impl.hpp"
#include "runtime/launch.hpp"

#include <map>
#include <mutex>

namespace tenon::detail {

class Route;
struct Backward;
struct LibraryLoop;

/// What one call of a formula runs over.
struct Domain {
  Shape shape;
  DType dtype = float32;  ///< Of the first output. Further outputs keep the type that they were computed in.
  AxisMask reduced_axes = 0;
  Shape row_shape{};              ///< `shape` with ones for the reduced axes; leading ones may be left out.
  DType operand_dtype = dtype;    ///< The op computes in its register type.
  DeviceState* device = nullptr;  ///< Where to run, if not beside the operands.

  void describe(LibraryLoop& loop) const;
};

/// An op made of expressions: its programs for each type, and its derivatives, which are formulas too. Backward reads
/// an output wherever it needs that output's expression, so further outputs are the way to save statistics.
class Formula final : public Counted {
 public:
  struct Output {
    Expr value;
    Varies varies;
  };

  Formula(const char* name, std::size_t arity, std::vector<Output> outputs);
  /// Each output varies as its expression does, and one without a reduction anywhere varies by element.
  Formula(const char* name, std::size_t arity, const std::vector<Expr>& outputs);
  ~Formula() override;

  const char* name() const noexcept { return name_; }
  std::size_t arity() const noexcept { return arity_; }

  /// Before its first use: what it computes if the operand dtype is complex. Without this, that is a `DTypeError`.
  void set_complex_form(const std::vector<Expr>& outputs);
  /// This, or its complex form.
  const Formula& form_for(DType operand_dtype) const;

  /// The first output, on the tape. An operand that no expression reads may be undefined.
  Tensor operator()(const Domain& domain, const Operands& operands) const;

  /// Runs a formula without reductions into existing elements, off the tape. Operands that overlap an output other
  /// than element for element are copied first.
  void write(DType operand_dtype, ViewList operands, const ViewList& outputs) const;
  /// Runs any formula into existing elements, off the tape.
  void run(const Route& route, const Domain& domain, const ViewList& operands, const ViewList& outputs) const;

  /// Whether the gradient of any operand reads operand number `operand`.
  bool backward_reads(std::size_t operand) const;

 private:
  struct Lowered;
  struct Derivative;

  const Lowered& lowered(DType operand_dtype) const;
  std::unique_ptr<Lowered> lower_outputs(std::span<const Expr> values, DType compute) const;
  void run_on_parts(const Route& route, const Domain& domain, const ViewList& operands, const ViewList& outputs) const;
  /// Undefined unless the call is a map with one real result, and everything is on the session's device.
  Tensor map_unrouted(const Domain& domain, const Operands& operands) const;
  TensorList results_of(const Domain& domain, const Operands& operands) const;
  /// `seeded` has a bit for each output that has a gradient.
  const Derivative& derivative(std::size_t operand, unsigned seeded) const;
  std::unique_ptr<Derivative> derive(std::size_t operand, unsigned seeded) const;
  std::uint64_t needed_by_gradient_of(std::size_t operand) const;
  void put_on_tape(const Domain& domain, const Operands& operands, std::span<const Tensor> results) const;
  void backward(const Domain& domain, Backward& pass) const;

  const char* name_;
  std::int64_t serial_ = 0;  ///< Unlike its address, never another formula's.
  std::size_t arity_;
  std::vector<Output> outputs_;
  std::uint64_t operands_read_ = 0;
  bool has_reduction_ = false;
  bool is_complex_form_ = false;
  Ref<Formula> complex_form_;

  mutable std::recursive_mutex mutex_;
  mutable std::array<std::atomic<const Lowered*>, 3> lowered_{};
  /// By the type of the parts, and which operands and which outputs are complex.
  mutable std::map<std::tuple<DType, std::uint64_t, std::uint64_t>, std::unique_ptr<Lowered>> lowered_to_parts_;
  mutable std::vector<std::atomic<const Derivative*>> derivatives_;
};

/// One of the library's own formulas, from a function of `Expr`s that returns one or a vector of them. It is never
/// destroyed, so that static objects and late threads can still use it.
template <class F>
const Formula& builtin(const char* name, const F& function) {
  return *new Formula(name, expr_arity<F>(), std::vector<Expr>{call_with_symbols(function)});
}

/// One that takes complex operands too, as `complex_function` says, or else by the same expression.
template <class F, class G>
const Formula& complex_builtin(const char* name, const F& function, const G& complex_function) {
  auto* const formula = new Formula(name, expr_arity<F>(), std::vector<Expr>{call_with_symbols(function)});
  formula->set_complex_form({call_with_symbols(complex_function)});
  return *formula;
}
template <class F>
const Formula& complex_builtin(const char* name, const F& function) {
  return complex_builtin(name, function, function);
}

}  // namespace tenon::detail
