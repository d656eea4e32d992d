#pragma once

// `Tensor`, and the ways to index it.

#include <tenon/detail/membership.hpp>
#include <tenon/detail/tensor_methods.hpp>
#include <tenon/device.hpp>
#include <tenon/dtype.hpp>
#include <tenon/shape.hpp>

#include <functional>
#include <iosfwd>
#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace tenon {

class Tensor;
class TensorList;
class TensorOrScalar;
struct BackwardOptions;
template <class T, std::size_t N>
class Accessor;

namespace detail {
class Picks;
class Selection;
struct TensorImpl;
}  // namespace detail

struct TensorOptions {
  std::optional<DType> dtype{};
  std::optional<Device> device{};  ///< By default, the current session's.
  bool requires_grad = false;
};

struct ReduceOptions {
  bool keepdim = false;
  std::optional<DType> dtype{};  ///< The input is converted to it first, and a sum or product keeps it.
};

/// Python's `start:stop:step`, for a positive step. Negative ends count from the back; both are clipped to the axis.
struct Slice {
  std::optional<std::int64_t> start{};
  std::optional<std::int64_t> stop{};
  std::int64_t step = 1;
};

/// Python's `...` and `None` in an index.
inline constexpr struct Ellipsis {
} ellipsis;
inline constexpr struct NewAxis {
} new_axis;

/// In C++20, `x[Slice{}, 0]` would drop all but the last entry. Write `x.index({Slice{}, 0})`.
template <class T>
concept IndexEntry = std::same_as<T, Slice> || std::same_as<T, Ellipsis> || std::same_as<T, NewAxis>;
template <class A, class B>
  requires IndexEntry<A> || IndexEntry<B>
void operator,(const A& first, const B& second) = delete;

namespace detail {

/// An entry of an index that gives a view.
struct ViewIndex {
  enum class Kind : std::uint8_t { Position, Range, Ellipsis, NewAxis, Picks };

  template <std::integral T>
    requires(!std::same_as<T, bool>)
  ViewIndex(T at) : position(static_cast<std::int64_t>(at)) {}
  ViewIndex(const Slice& slice) : kind(Kind::Range), range(slice) {}
  ViewIndex(Ellipsis /*tag*/) : kind(Kind::Ellipsis) {}
  ViewIndex(NewAxis /*tag*/) : kind(Kind::NewAxis) {}

  Kind kind = Kind::Position;
  std::int64_t position = 0;
  Slice range;
};

}  // namespace detail

/// Sees a gradient as it is computed, and returns its replacement, or an undefined tensor to keep it.
using GradientHook = std::function<Tensor(const Tensor& gradient)>;

/// Removes a hook. Dropping the handle leaves the hook in place.
class TENON_API HookHandle {
 public:
  HookHandle() = default;
  explicit HookHandle(std::function<void()> remover) : remover_(std::move(remover)) {}
  void remove() const;

 private:
  std::function<void()> remover_;
};

/// A cheap handle to strided elements on a device. Copies share the elements, so `const` covers only the handle.
/// Every op whose first argument is a tensor is a method too, and is described at its free function.
class TENON_API Tensor : public detail::TensorMethods {
 public:
  /// An undefined tensor. Everything but `defined()`, assignment and printing throws `ValueError` on it.
  Tensor() = default;
  explicit Tensor(detail::Ref<detail::TensorImpl> impl) noexcept : impl_(std::move(impl)) {}
  Tensor(const Tensor&) = default;
  Tensor(Tensor&&) noexcept = default;

  /// Assigning to a named tensor rebinds the handle. That throws `ValueError` for a module's registered member.
  Tensor& operator=(const Tensor& other) & {
    member_.assign(other.member_, is_same(other));
    impl_ = other.impl_;
    return *this;
  }
  Tensor& operator=(Tensor&& other) & noexcept(false) {
    member_.assign(std::move(other.member_), is_same(other));
    impl_ = std::move(other.impl_);
    return *this;
  }
  /// Assigning to a temporary, as in `x[i] = y`, copies elements.
  Tensor& operator=(const Tensor& source) &&;
  Tensor& operator=(Scalar value) &&;
  template <detail::ComplexNumber T>
  Tensor& operator=(const T& value) && {
    fill_(value);
    return *this;
  }
  /// `x[picks] = y` copies elements into `x`; see `operator[]`.
  void operator=(const Tensor& source) const&&;  // NOLINT(misc-unconventional-assign-operator)
  void operator=(Scalar value) const&&;          // NOLINT(misc-unconventional-assign-operator)

  bool defined() const noexcept { return static_cast<bool>(impl_); }
  /// Whether both handles name the same tensor.
  bool is_same(const Tensor& other) const noexcept { return impl_ == other.impl_; }

  const Shape& shape() const;
  const Shape& sizes() const { return shape(); }
  const Strides& strides() const;
  std::int64_t stride(std::int64_t axis) const;
  std::int64_t dim() const;
  std::int64_t size(std::int64_t axis) const;
  std::int64_t numel() const;
  DType dtype() const;
  Device device() const;
  /// Its dtype and device.
  TensorOptions options() const;
  bool is_floating_point() const { return tenon::is_floating_point(dtype()); }
  bool is_complex() const { return tenon::is_complex(dtype()); }
  bool is_cpu() const { return device().is_cpu(); }
  bool is_contiguous() const;
  bool is_contiguous(MemoryFormat format) const;

  /// The only element, converted as by `to`. Waits for the device.
  template <class T>
    requires std::is_arithmetic_v<T> || Element<T>
  T item() const {
    if constexpr (Element<T>) {
      T value{};
      read(&value, dtype_of<T>, true);
      return value;
    } else {
      return static_cast<T>(item<std::conditional_t<std::is_integral_v<T>, std::int64_t, double>>());
    }
  }
  /// All elements in row-major order, converted as by `to`. Waits for the device.
  template <Element T>
  std::vector<T> to_vector() const {
    std::vector<std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>> values(static_cast<std::size_t>(numel()));
    read(values.data(), dtype_of<T>, false);
    if constexpr (std::is_same_v<T, bool>) {
      return {values.begin(), values.end()};
    } else {
      return values;
    }
  }

  /// The address of the first element, on the tensor's device, valid while any tensor shares the elements. It does not
  /// wait: work that is then put on the current session's stream may use it. A backward pass throws if a write
  /// through it has changed what that pass needs.
  /// Throws `CompileError` inside a frozen step.
  void* data_ptr() const { return address(std::nullopt, true, false); }
  /// Also throws `DTypeError` unless `T` is the dtype. With a const `T`, other streams may go on reading meanwhile;
  /// a read-only tensor throws `ValueError` for any other.
  template <class T>
    requires Element<std::remove_const_t<T>>
  T* data_ptr() const {
    return static_cast<T*>(address(dtype_of<std::remove_const_t<T>>, !std::is_const_v<T>, false));
  }
  /// The elements as a range. Throws `DeviceError` unless the tensor is on the CPU, and `ValueError` unless contiguous.
  template <class T>
    requires Element<std::remove_const_t<T>>
  std::span<T> span() const {
    return {static_cast<T*>(address(dtype_of<std::remove_const_t<T>>, !std::is_const_v<T>, true)),
            static_cast<std::size_t>(numel())};
  }

  /// For `a[i][j]` on a tensor of `N` axes and any strides. Throws as `data_ptr` does, `DeviceError` unless the tensor
  /// is on the CPU, and `ShapeError` for another number of axes.
  template <class T, std::size_t N>
    requires Element<std::remove_const_t<T>> && (N > 0)
  Accessor<T, N> accessor() const& {
    check_accessor(N);
    return {data_ptr<T>(), shape().data(), strides().data()};
  }
  template <class T, std::size_t N>
  void accessor() const&& = delete;

  /// With this tensor's dtype and device, unless the options name others.
  Tensor new_empty(const Shape& shape, const TensorOptions& options = {}) const;
  Tensor new_zeros(const Shape& shape, const TensorOptions& options = {}) const;
  Tensor new_ones(const Shape& shape, const TensorOptions& options = {}) const;
  Tensor new_full(const Shape& shape, Scalar value, const TensorOptions& options = {}) const;

  /// A conversion returns this very tensor if nothing has to change, and is differentiable. From complex to real
  /// numbers it throws `DTypeError`: choose `real()` or `abs()`.
  Tensor to(DType dtype) const;
  Tensor to(const Device& device) const;
  Tensor to(const Device& device, DType dtype) const { return to(dtype).to(device); }
  /// To those of its dtype and device that are set, as in `x.to(y.options())`.
  template <std::same_as<TensorOptions> Options>
  Tensor to(const Options& options) const {
    return to(options.device.value_or(device()), options.dtype.value_or(dtype()));
  }
  /// To the device with this id, such as "cpu" or "cuda:1".
  Tensor to(std::string_view id) const { return to(Device(id)); }
  /// To the dtype and device of `other`.
  Tensor type_as(const Tensor& other) const { return to(other.device(), other.dtype()); }
  Tensor cpu() const;
  Tensor contiguous() const;
  /// `channels_last` is a `ShapeError` unless there are four axes.
  Tensor contiguous(MemoryFormat format) const;
  Tensor to(MemoryFormat format) const { return contiguous(format); }
  Tensor clone() const;

  bool requires_grad() const;
  Tensor requires_grad_(bool required = true) const;
  bool is_leaf() const;
  /// A leaf's accumulated gradient; undefined before the first `backward` and after `zero_grad`.
  Tensor grad() const;
  /// Replaces the gradient; an undefined tensor clears it.
  void set_grad(const Tensor& gradient) const;
  /// The same elements, cut off from the graph.
  Tensor detach() const;
  void backward() const;
  void backward(const BackwardOptions& options) const;
  template <std::same_as<Tensor> Gradient>
  void backward(const Gradient& gradient) const;
  HookHandle register_hook(GradientHook hook) const;

  Tensor t() const;
  /// With the last two axes exchanged.
  Tensor mT() const;
  /// The conjugate of that.
  Tensor mH() const { return mT().conj(); }
  using TensorMethods::view;
  /// The same bytes as another dtype, without a gradient. If the sizes of elements differ, so does the last axis, which
  /// must be contiguous. A compiled step then treats the memory as it does any whose address the program has.
  template <std::same_as<DType> T>
  Tensor view(T dtype) const {
    return reinterpreted(dtype);
  }
  Tensor view_as(const Tensor& other) const { return view(other.shape()); }
  Tensor reshape_as(const Tensor& other) const { return reshape(other.shape()); }
  Tensor expand_as(const Tensor& other) const { return expand(other.shape()); }
  /// `where(condition, *this, other)`.
  Tensor where(const Tensor& condition, const TensorOrScalar& other) const;
  Tensor slice(std::int64_t axis, std::optional<std::int64_t> start = {}, std::optional<std::int64_t> stop = {},
               std::int64_t step = 1) const&;
  Tensor narrow(std::int64_t axis, std::int64_t start, std::int64_t length) const&;
  Tensor select(std::int64_t axis, std::int64_t position) const&;
  Tensor diagonal(std::int64_t offset = 0, std::int64_t a = 0, std::int64_t b = 1) const&;

  /// Views, as with Python's `x[1, 2:5, ..., None]`.
  Tensor index(std::initializer_list<detail::ViewIndex> indices) const&;
  /// With tensors among the entries, or from a `std::vector<Index>`: as `operator[]` of one tensor.
  // NOLINTNEXTLINE(readability-const-return-type)
  const Tensor index(const detail::Picks& picks) const& { return operator[](picks); }
  Tensor operator[](std::int64_t position) const&;
  template <std::same_as<Slice> Range>
  Tensor operator[](const Range& range) const& {
    return slice(0, range.start, range.stop, range.step);
  }
  /// A copy of the rows that a tensor of integer positions, or a bool mask, picks. Assigning to it in the same
  /// statement, also with `+=` and the like, writes to this tensor; a position that repeats takes one of its new
  /// values.
  const Tensor operator[](const detail::Picks& picks) const&;  // NOLINT(readability-const-return-type)
  /// `x[{1, 2}]` could mean three things. Write `x.index({1, 2})`, `x[Slice{1, 2}]` or `x[tensor({1, 2})]`.
  void operator[](std::initializer_list<detail::ViewIndex> indices) const& = delete;
  template <class T>
    requires std::floating_point<T> || std::same_as<T, bool>
  void operator[](T position) const& = delete;

  // `x[picks]` is the library's only const temporary, and that is how its type tells it from a view. A part of it is
  // one too, so that `x[picks][0] = 1` reaches `x`. An in-place method on it would change only the copy, and does not
  // compile: assign instead, as in `x[picks] = x[picks].relu()`, or give the copy a name first.
  // NOLINTBEGIN(readability-const-return-type)
  const Tensor operator[](std::int64_t position) const&& { return operator[](position); }
  const Tensor index(std::initializer_list<detail::ViewIndex> indices) const&& { return index(indices); }
  const Tensor slice(std::int64_t axis, std::optional<std::int64_t> start = {}, std::optional<std::int64_t> stop = {},
                     std::int64_t step = 1) const&& {
    return slice(axis, start, stop, step);
  }
  const Tensor narrow(std::int64_t axis, std::int64_t start, std::int64_t length) const&& {
    return narrow(axis, start, length);
  }
  const Tensor select(std::int64_t axis, std::int64_t position) const&& { return select(axis, position); }
  const Tensor diagonal(std::int64_t offset = 0, std::int64_t a = 0, std::int64_t b = 1) const&& {
    return diagonal(offset, a, b);
  }
  template <std::same_as<Slice> Range>
  const Tensor operator[](const Range& range) const&& {
    return operator[](range);
  }
  const Tensor operator[](const detail::Picks& picks) const&&;
  const Tensor index(const detail::Picks& picks) const&& { return static_cast<const Tensor&&>(*this)[picks]; }

  // Any other temporary acts as a tensor with a name does.
  Tensor operator[](std::int64_t position) && { return operator[](position); }
  Tensor index(std::initializer_list<detail::ViewIndex> indices) && { return index(indices); }
  Tensor slice(std::int64_t axis, std::optional<std::int64_t> start = {}, std::optional<std::int64_t> stop = {},
               std::int64_t step = 1) && {
    return slice(axis, start, stop, step);
  }
  Tensor narrow(std::int64_t axis, std::int64_t start, std::int64_t length) && { return narrow(axis, start, length); }
  Tensor select(std::int64_t axis, std::int64_t position) && { return select(axis, position); }
  Tensor diagonal(std::int64_t offset = 0, std::int64_t a = 0, std::int64_t b = 1) && { return diagonal(offset, a, b); }
  template <std::same_as<Slice> Range>
  Tensor operator[](const Range& range) && {
    return operator[](range);
  }
  const Tensor operator[](const detail::Picks& picks) && { return operator[](picks); }
  const Tensor index(const detail::Picks& picks) && { return operator[](picks); }
  // NOLINTEND(readability-const-return-type)

  detail::TensorImpl& impl() const;

 private:
  friend struct detail::TensorImpl;

  void read(void* to, DType dtype, bool single) const;
  Tensor reinterpreted(DType dtype) const;
  void check_accessor(std::size_t rank) const;
  void* address(std::optional<DType> expected, bool writes, bool as_span) const;

  detail::Membership member_;  ///< First, so that it has the tensor's own address.
  detail::Ref<detail::TensorImpl> impl_;
};

/// The elements of a tensor on the CPU, by unchecked positions. It lasts as long as the tensor that gave it.
template <class T, std::size_t N>
class Accessor {
 public:
  Accessor(T* first, const std::int64_t* sizes, const std::int64_t* strides) noexcept
      : first_(first), sizes_(sizes), strides_(strides) {}

  decltype(auto) operator[](std::int64_t position) const noexcept {
    if constexpr (N == 1) {
      return first_[position * *strides_];
    } else {
      return Accessor<T, N - 1>(first_ + position * *strides_, sizes_ + 1, strides_ + 1);
    }
  }
  std::int64_t size(std::size_t axis) const noexcept { return sizes_[axis]; }

 private:
  T* first_;
  const std::int64_t* sizes_;
  const std::int64_t* strides_;
};

/// One entry of an index: a position, a `Slice`, `ellipsis`, `new_axis`, a tensor of positions or a mask.
struct Index : detail::ViewIndex {
  using ViewIndex::ViewIndex;
  Index(const ViewIndex& entry) : ViewIndex(entry) {}
  Index(Tensor positions_or_mask) : ViewIndex(0), picks(std::move(positions_or_mask)) { kind = Kind::Picks; }

  Tensor picks{};
};

namespace detail {

/// The index in `x[tensor]`. As a temporary it lasts for one statement, and so does the way back from the copy to `x`.
class TENON_API Picks : Scope {
 public:
  Picks(const Tensor& picks);
  Picks(std::initializer_list<Index> entries);
  Picks(const std::vector<Index>& entries);
  ~Picks();

  /// If `changed` is a copy that this statement has picked, or a part of one, writes that copy to its origin.
  static void write_back(const Tensor& changed);

 private:
  friend class tenon::Tensor;

  Tensor pick_from(const Tensor& source, bool source_is_picked) const;

  std::vector<Index> entries_;
  mutable std::unique_ptr<Selection> selection_;
  mutable Tensor copy_;
  mutable bool source_is_picked_ = false;
  mutable const Picks* earlier_ = nullptr;  ///< In this thread's list of those that have a copy.
};

}  // namespace detail

/// Tensors in braces, or from a vector or span.
class TensorList : public detail::SmallVector<Tensor, 4> {
 public:
  using SmallVector::SmallVector;
  TensorList() = default;
  TensorList(const std::vector<Tensor>& tensors) { append(tensors); }
  TensorList(std::span<const Tensor> tensors) { append(tensors); }
};

/// A parameter that takes either a tensor or a number.
class TENON_API TensorOrScalar {
 public:
  TensorOrScalar(Tensor tensor) noexcept : tensor_(std::move(tensor)) {}
  TensorOrScalar(Scalar number);
  template <class T>
    requires std::is_arithmetic_v<T>
  TensorOrScalar(T number) : TensorOrScalar(Scalar(number)) {}
  template <detail::ComplexNumber T>
  TensorOrScalar(const T& number) : tensor_(complex_number(number.real(), number.imag())) {}

 private:
  friend struct detail::TensorImpl;
  static Tensor complex_number(double real, double imaginary);

  Tensor tensor_;
};

struct BackwardOptions {
  Tensor gradient{};    ///< The seed; needed unless the tensor has one element.
  TensorList inputs{};  ///< If given, only these leaves accumulate.
  bool retain_graph = false;
};

template <std::same_as<Tensor> Gradient>
void Tensor::backward(const Gradient& gradient) const {
  backward(BackwardOptions{.gradient = gradient});
}

/// As NumPy prints: nested brackets, aligned columns, and the middle of more than 1,000 elements left out.
TENON_API std::string to_string(const Tensor& tensor);
TENON_API std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

}  // namespace tenon
