#pragma once

// Strided elements of a storage.

#include "backends/storage.hpp"
#include "kernels/ir/loop_nest.hpp"

namespace tenon::detail {

/// Strided elements without a history: what a launch reads and writes. Scalars and positions have no storage.
struct View {
  Ref<Storage> storage;
  Shape shape;
  Strides strides;
  std::int64_t offset = 0;  ///< In elements. For a scalar, the bits of its value.
  DType dtype = float32;
  Source source = Source::Memory;

  static View scalar(Scalar value);
  /// The integers `first` plus coordinates times `strides`.
  static View positions(const Shape& shape, const Strides& strides, std::int64_t first = 0);
  /// Each element's row-major position, which is also where it lies in a contiguous tensor.
  static View positions(const Shape& shape) { return positions(shape, contiguous_strides(shape)); }

  std::int64_t numel() const noexcept { return element_count(shape); }
  bool is_contiguous() const noexcept { return detail::is_contiguous(shape, strides); }
  DeviceState* device() const noexcept { return storage ? &storage->device() : nullptr; }
  Scalar scalar_value() const noexcept;
  /// The launch argument.
  Word word() const {
    return storage ? Word::of(storage->data() + offset * static_cast<std::int64_t>(element_size(dtype))) : Word{offset};
  }
  /// Whether the first element lies at a multiple of `bytes`, up to the 64 that the pool gives.
  bool is_aligned(std::size_t bytes) const {
    const std::int64_t start = storage && storage->is_borrowed() ? Word::of(storage->data()).integer : 0;
    return (start + offset * element_size(dtype)) % bytes == 0;
  }
  /// The part of the storage that it reaches, in elements.
  Extent extent() const noexcept;
  Extent byte_extent() const noexcept;

  View expanded(const Shape& target) const;
  View transposed(std::size_t a, std::size_t b) const;
  View sliced(std::size_t axis, std::int64_t start, std::int64_t count, std::int64_t step = 1) const;
  View selected(std::size_t axis, std::int64_t position) const;
  View unsqueezed(std::size_t axis) const;
  /// One element for each run along an axis of stride 0.
  View without_repeats() const;
  /// Of a complex view, both parts along a new last axis; any other stays as it is.
  View as_reals() const;
  /// The reverse. Nothing unless the last axis holds whole complex elements.
  std::optional<View> as_complex() const;
  /// Of a complex view: 0 for the real part, 1 for the imaginary.
  View part(std::int64_t which) const { return as_reals().selected(shape.size(), which); }
  /// A range of the storage, as a vector.
  View span(const Extent& range) const;
};

/// A matrix that starts where `owner` does, and must not outlive it. A handle would take two locked instructions.
class BorrowedMatrix : Scope {
 public:
  BorrowedMatrix(const View& owner, std::int64_t rows, std::int64_t columns, std::int64_t row_stride,
                 std::int64_t column_stride)
      : view_{owner.storage.uncounted_copy(),
              {rows, columns},
              {rows == 1 ? 0 : row_stride, columns == 1 ? 0 : column_stride},
              owner.offset,
              owner.dtype,
              owner.source} {}
  ~BorrowedMatrix() { view_.storage.forget(); }

  const View& view() const noexcept { return view_; }

 private:
  View view_;
};

/// `as_complex`, which must succeed. Throws `ShapeError`.
View complex_view(const View& reals);

/// Whether each position names the same element in both, after broadcasting `input` to `output`.
bool same_elements(const View& input, const View& output);
/// Whether they may share an element.
bool may_overlap(const View& a, const View& b) noexcept;

}  // namespace tenon::detail
