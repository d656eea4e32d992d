#pragma once

// One run of a node: its arguments by position, and the place for its results.

#include "interop/exported/graph.hpp"

#include <tenon/ops/reductions.hpp>

namespace tenon::detail::exported {

struct Frame {
  std::vector<Value> values;
  Precision precision;
  SmallVector<Value, 4> results{};  ///< Of the node that is running.
};

/// Each getter throws `ValueError` for an argument of another type. They are out of line, since hundreds of operators
/// call them.
class Call {
 public:
  Call(const Node& node, Frame& frame) noexcept
      : node_(node), frame_(frame), op_(node.op), size_(node.arguments.size()) {}

  const Node& node() const noexcept { return node_; }
  const Operator& op() const noexcept { return *op_; }
  const Precision& precision() const noexcept { return frame_.precision; }
  std::size_t size() const noexcept { return size_; }
  bool has(std::size_t i) const { return kind(i) != Atom::Kind::None; }
  bool is_tensor(std::size_t i) const { return kind(i) == Atom::Kind::Tensor; }
  bool is_complex(std::size_t i) const { return kind(i) == Atom::Kind::Complex; }
  bool is_list(std::size_t i) const { return kind(i) == Atom::Kind::List; }
  bool is_text(std::size_t i) const { return kind(i) == Atom::Kind::Text; }

  /// Undefined for `None`.
  [[gnu::noinline]] const Tensor& operator[](std::size_t i) const;
  /// With the dtype of the first argument, which under autocast it may not have. A number becomes a tensor.
  [[gnu::noinline]] Tensor like_self(std::size_t i) const;
  [[gnu::noinline]] TensorOrScalar operand(std::size_t i) const;
  /// Integers that give float64, as they do where that was PyTorch's default dtype, must not pass through float32.
  [[gnu::noinline]] TensorOrScalar widened(std::size_t i) const;
  [[gnu::noinline]] std::optional<TensorOrScalar> maybe_operand(std::size_t i) const;
  [[gnu::noinline]] TensorList tensors(std::size_t i) const;
  /// The elements of a list, or the argument alone.
  [[gnu::noinline]] std::vector<Value> values(std::size_t i) const;

  /// That of a tensor with one element waits for the device.
  [[gnu::noinline]] Scalar number(std::size_t i) const;
  /// A finite number stays finite in `dtype`, which may be narrower than at the export. Masks are made of such numbers.
  [[gnu::noinline]] Scalar number_in(std::size_t i, DType dtype) const;
  [[gnu::noinline]] std::int64_t integer(std::size_t i) const;
  [[gnu::noinline]] double real(std::size_t i) const;
  bool flag(std::size_t i) const { return real(i) != 0; }
  [[gnu::noinline]] std::optional<std::int64_t> maybe_integer(std::size_t i) const;
  [[gnu::noinline]] std::optional<double> maybe_real(std::size_t i) const;

  /// From a list, one integer or `None`.
  [[gnu::noinline]] Shape sizes(std::size_t i) const;
  [[gnu::noinline]] Axes axes(std::size_t i) const;
  [[gnu::noinline]] PerAxis per_axis(std::size_t i) const;
  [[gnu::noinline]] std::vector<double> reals(std::size_t i) const;

  [[gnu::noinline]] const std::string& text(std::size_t i) const;
  /// The enumerator whose position is that of the argument, a word or a number, in `names`.
  template <class Enum>
  Enum choice(std::size_t i, std::initializer_list<std::string_view> names) const {
    return static_cast<Enum>(position_in(i, names));
  }
  [[gnu::noinline]] std::optional<DType> maybe_dtype(std::size_t i) const;
  const Graph& graph(std::size_t i) const;

  /// That of PyTorch's first result, which also tells what its default dtype was.
  [[gnu::noinline]] DType result_dtype() const;
  /// For a new tensor of that dtype on the session's device.
  [[gnu::noinline]] TensorOptions made() const;
  bool uses(std::size_t result) const { return result < node_.results.size() && node_.results[result].slot != no_slot; }

  [[gnu::noinline]] void give(Tensor result);
  [[gnu::noinline]] void give(Scalar result);
  [[gnu::noinline]] void give(const ValuesAndIndices& results);
  [[gnu::noinline]] void give(const TensorList& results);
  [[gnu::noinline]] void give(const std::vector<Tensor>& results);
  [[gnu::noinline]] void give(const std::vector<Value>& results);

  /// From now on `self`, which must outlive the call, is the first argument.
  void replace_self(const Tensor& self) noexcept { self_ = &self; }
  /// The first result of the node's `forward`, for `self` and all further arguments but the last.
  Tensor forward(const Tensor& self) const;
  [[noreturn]] void refuse(std::size_t i, const char* wanted) const;

 private:
  const Argument& argument(std::size_t i) const;
  Atom::Kind kind(std::size_t i) const {
    if (i == 0 && self_ != nullptr) return Atom::Kind::Tensor;
    return i < size() ? node_.arguments[i].kind : Atom::Kind::None;
  }
  Scalar number_of(const Atom& atom, std::size_t i) const;
  std::size_t position_in(std::size_t i, std::initializer_list<std::string_view> names) const;

  const Node& node_;
  Frame& frame_;
  const Operator* op_;
  std::size_t size_;
  const Tensor* self_ = nullptr;
};

Value value_of(const Atom& atom, const Frame& frame);

/// The only element, of the tensor's own kind.
Scalar item_of(const Tensor& x);
/// Clamped, where a plain conversion of a real would be undefined.
std::int64_t as_integer(Scalar number) noexcept;

}  // namespace tenon::detail::exported
