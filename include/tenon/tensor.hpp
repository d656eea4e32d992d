#pragma once

// `Tensor`, and the ways to index it.

#include <tenon/detail/membership.hpp>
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

namespace detail {
struct Hooks;
class Picks;
struct TensorImpl;
}  // namespace detail

struct TensorOptions {
  std::optional<DType> dtype{};
  std::optional<Device> device{};  ///< By default, the current session's.
  bool requires_grad = false;
};

struct ReduceOptions {
  bool keepdim = false;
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

/// One entry of `Tensor::index`.
struct Index {
  enum class Kind : std::uint8_t { Position, Range, Ellipsis, NewAxis };

  template <std::integral T>
    requires(!std::same_as<T, bool>)
  Index(T at) : position(static_cast<std::int64_t>(at)) {}
  Index(const Slice& slice) : kind(Kind::Range), range(slice) {}
  Index(Ellipsis /*tag*/) : kind(Kind::Ellipsis) {}
  Index(NewAxis /*tag*/) : kind(Kind::NewAxis) {}

  Kind kind = Kind::Position;
  std::int64_t position = 0;
  Slice range;
};

/// Sees a gradient as it is computed, and returns its replacement, or an undefined tensor to keep it.
using GradientHook = std::function<Tensor(const Tensor& gradient)>;

/// Removes a hook. Dropping the handle leaves the hook in place.
class TENON_API HookHandle {
 public:
  HookHandle() = default;
  HookHandle(std::weak_ptr<detail::Hooks> hooks, std::uint64_t id) : hooks_(std::move(hooks)), id_(id) {}
  void remove();

 private:
  std::weak_ptr<detail::Hooks> hooks_;
  std::uint64_t id_ = 0;
};

/// A cheap handle to strided elements on a device. Copies share the elements, so `const` covers only the handle.
/// Methods that mirror a free function are described there.
class TENON_API Tensor {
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
  /// `x[picks] = y` copies elements into `x`; see `operator[]`.
  void operator=(const Tensor& source) const&&;  // NOLINT(misc-unconventional-assign-operator)
  void operator=(Scalar value) const&&;          // NOLINT(misc-unconventional-assign-operator)

  bool defined() const noexcept { return static_cast<bool>(impl_); }
  /// Whether both handles name the same tensor.
  bool is_same(const Tensor& other) const noexcept { return impl_ == other.impl_; }

  const Shape& shape() const;
  const Strides& strides() const;
  std::int64_t dim() const;
  std::int64_t size(std::int64_t axis) const;
  std::int64_t numel() const;
  DType dtype() const;
  Device device() const;
  bool is_contiguous() const;
  bool is_contiguous(MemoryFormat format) const;

  /// The only element, converted from any dtype. Waits for the device.
  template <class T>
    requires std::is_arithmetic_v<T>
  T item() const {
    if constexpr (Element<T>) {
      T value{};
      read(&value, dtype_of<T>, true);
      return value;
    } else {
      return static_cast<T>(item<std::conditional_t<std::is_integral_v<T>, std::int64_t, double>>());
    }
  }
  /// All elements in row-major order, converted from any dtype. Waits for the device.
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

  /// A conversion returns this very tensor if nothing has to change, and is differentiable.
  Tensor to(DType dtype) const;
  Tensor to(const Device& device) const;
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
  HookHandle register_hook(GradientHook hook) const;

  Tensor reshape(const Shape& shape) const;
  Tensor view(const Shape& shape) const;
  Tensor flatten(std::int64_t first = 0, std::int64_t last = -1) const;
  Tensor squeeze() const;
  Tensor squeeze(const Axes& axes) const;
  Tensor unsqueeze(std::int64_t axis) const;
  Tensor transpose(std::int64_t a, std::int64_t b) const;
  Tensor t() const;
  Tensor permute(const Axes& order) const;
  Tensor expand(const Shape& shape) const;
  Tensor slice(std::int64_t axis, std::optional<std::int64_t> start = {}, std::optional<std::int64_t> stop = {},
               std::int64_t step = 1) const&;
  Tensor narrow(std::int64_t axis, std::int64_t start, std::int64_t length) const&;
  Tensor select(std::int64_t axis, std::int64_t position) const&;
  Tensor diagonal(std::int64_t offset = 0, std::int64_t a = 0, std::int64_t b = 1) const&;
  std::vector<Tensor> split(std::int64_t size, std::int64_t axis = 0) const;
  std::vector<Tensor> chunk(std::int64_t count, std::int64_t axis = 0) const;

  /// Views, as with Python's `x[1, 2:5, ..., None]`.
  Tensor index(std::initializer_list<Index> indices) const&;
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
  void operator[](std::initializer_list<Index> indices) const& = delete;
  template <class T>
    requires std::floating_point<T> || std::same_as<T, bool>
  void operator[](T position) const& = delete;

  Tensor sum(const Axes& axes = {}, const ReduceOptions& options = {}) const;
  Tensor mean(const Axes& axes = {}, const ReduceOptions& options = {}) const;
  Tensor argmax(std::optional<std::int64_t> axis = {}, const ReduceOptions& options = {}) const;
  Tensor matmul(const Tensor& other) const;
  Tensor pow(const TensorOrScalar& exponent) const;
  Tensor square() const;
  Tensor sqrt() const;
  Tensor abs() const;
  Tensor exp() const;
  Tensor log() const;
  Tensor tanh() const;
  Tensor relu() const;
  Tensor sigmoid() const;
  Tensor softmax(std::int64_t axis) const;
  Tensor masked_fill(const Tensor& mask, const TensorOrScalar& value) const;

  /// In-place forms. The other operands broadcast to this tensor's shape, and may overlap it.
  const Tensor& copy_(const Tensor& source) const&;
  const Tensor& fill_(const TensorOrScalar& value) const&;
  const Tensor& zero_() const&;
  const Tensor& add_(const TensorOrScalar& other) const&;
  const Tensor& sub_(const TensorOrScalar& other) const&;
  const Tensor& mul_(const TensorOrScalar& other) const&;
  const Tensor& div_(const TensorOrScalar& other) const&;
  const Tensor& pow_(const TensorOrScalar& exponent) const&;
  const Tensor& floor_divide_(const TensorOrScalar& other) const&;
  const Tensor& remainder_(const TensorOrScalar& other) const&;
  const Tensor& neg_() const&;
  const Tensor& relu_() const&;
  const Tensor& clamp_(const std::optional<TensorOrScalar>& min, const std::optional<TensorOrScalar>& max) const&;
  const Tensor& masked_fill_(const Tensor& mask, const TensorOrScalar& value) const&;
  const Tensor& scatter_(std::int64_t axis, const Tensor& index, const TensorOrScalar& source) const&;
  const Tensor& scatter_add_(std::int64_t axis, const Tensor& index, const Tensor& source) const&;
  const Tensor& index_add_(std::int64_t axis, const Tensor& index, const Tensor& source) const&;
  const Tensor& uniform_(double low = 0, double high = 1) const&;
  const Tensor& normal_(double mean = 0, double std = 1) const&;

  // `x[picks]` is the library's only const temporary, and that is how its type tells it from a view. A part of it is
  // one too, so that `x[picks][0] = 1` reaches `x`. An in-place method on it would change only the copy, and does not
  // compile: assign instead, as in `x[picks] = x[picks].relu()`, or give the copy a name first.
  // NOLINTBEGIN(readability-const-return-type)
  const Tensor operator[](std::int64_t position) const&& { return operator[](position); }
  const Tensor index(std::initializer_list<Index> indices) const&& { return index(indices); }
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
  void copy_(const Tensor& source) const&& = delete;
  void fill_(const TensorOrScalar& value) const&& = delete;
  void zero_() const&& = delete;
  void add_(const TensorOrScalar& other) const&& = delete;
  void sub_(const TensorOrScalar& other) const&& = delete;
  void mul_(const TensorOrScalar& other) const&& = delete;
  void div_(const TensorOrScalar& other) const&& = delete;
  void pow_(const TensorOrScalar& exponent) const&& = delete;
  void floor_divide_(const TensorOrScalar& other) const&& = delete;
  void remainder_(const TensorOrScalar& other) const&& = delete;
  void neg_() const&& = delete;
  void relu_() const&& = delete;
  void clamp_(const std::optional<TensorOrScalar>& min, const std::optional<TensorOrScalar>& max) const&& = delete;
  void masked_fill_(const Tensor& mask, const TensorOrScalar& value) const&& = delete;
  void scatter_(std::int64_t axis, const Tensor& index, const TensorOrScalar& source) const&& = delete;
  void scatter_add_(std::int64_t axis, const Tensor& index, const Tensor& source) const&& = delete;
  void index_add_(std::int64_t axis, const Tensor& index, const Tensor& source) const&& = delete;
  void uniform_(double low = 0, double high = 1) const&& = delete;
  void normal_(double mean = 0, double std = 1) const&& = delete;

  // Any other temporary acts as a tensor with a name does.
  Tensor operator[](std::int64_t position) && { return operator[](position); }
  Tensor index(std::initializer_list<Index> indices) && { return index(indices); }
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
  const Tensor& copy_(const Tensor& source) && { return copy_(source); }
  const Tensor& fill_(const TensorOrScalar& value) && { return fill_(value); }
  const Tensor& zero_() && { return zero_(); }
  const Tensor& add_(const TensorOrScalar& other) && { return add_(other); }
  const Tensor& sub_(const TensorOrScalar& other) && { return sub_(other); }
  const Tensor& mul_(const TensorOrScalar& other) && { return mul_(other); }
  const Tensor& div_(const TensorOrScalar& other) && { return div_(other); }
  const Tensor& pow_(const TensorOrScalar& exponent) && { return pow_(exponent); }
  const Tensor& floor_divide_(const TensorOrScalar& other) && { return floor_divide_(other); }
  const Tensor& remainder_(const TensorOrScalar& other) && { return remainder_(other); }
  const Tensor& neg_() && { return neg_(); }
  const Tensor& relu_() && { return relu_(); }
  const Tensor& clamp_(const std::optional<TensorOrScalar>& min, const std::optional<TensorOrScalar>& max) && {
    return clamp_(min, max);
  }
  const Tensor& masked_fill_(const Tensor& mask, const TensorOrScalar& value) && { return masked_fill_(mask, value); }
  const Tensor& scatter_(std::int64_t axis, const Tensor& index, const TensorOrScalar& source) && {
    return scatter_(axis, index, source);
  }
  const Tensor& scatter_add_(std::int64_t axis, const Tensor& index, const Tensor& source) && {
    return scatter_add_(axis, index, source);
  }
  const Tensor& index_add_(std::int64_t axis, const Tensor& index, const Tensor& source) && {
    return index_add_(axis, index, source);
  }
  const Tensor& uniform_(double low = 0, double high = 1) && { return uniform_(low, high); }
  const Tensor& normal_(double mean = 0, double std = 1) && { return normal_(mean, std); }
  // NOLINTEND(readability-const-return-type)

  detail::TensorImpl& impl() const;

 private:
  friend struct detail::TensorImpl;

  void read(void* to, DType dtype, bool single) const;
  void* address(std::optional<DType> expected, bool writes, bool as_span) const;

  detail::Membership member_;  ///< First, so that it has the tensor's own address.
  detail::Ref<detail::TensorImpl> impl_;
};

namespace detail {

/// The tensor in `x[tensor]`. As a temporary it lasts for one statement, and so does the way back from the copy to `x`.
class TENON_API Picks : Scope {
 public:
  Picks(const Tensor& picks) noexcept : picks_(picks) {}
  ~Picks();

  /// If `changed` is a copy that this statement has picked, or a part of one, writes that copy to its origin.
  static void write_back(const Tensor& changed);

 private:
  friend class tenon::Tensor;

  Tensor pick_from(const Tensor& source, bool source_is_picked) const;
  /// A copy if the strides allow no view.
  Tensor rows() const;

  const Tensor& picks_;
  mutable Tensor source_;
  mutable Tensor positions_;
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

 private:
  friend struct detail::TensorImpl;
  Tensor tensor_;
};

struct BackwardOptions {
  Tensor gradient{};    ///< The seed; needed unless the tensor has one element.
  TensorList inputs{};  ///< If given, only these leaves accumulate.
  bool retain_graph = false;
};

/// As NumPy prints: nested brackets, aligned columns, and the middle of more than 1,000 elements left out.
TENON_API std::string to_string(const Tensor& tensor);
TENON_API std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

}  // namespace tenon
