#pragma once

// What a list of indices picks from a tensor, to read or to write.

#include "autograd/tensor_impl.hpp"

namespace tenon::detail {

/// Its positions are checked, and those of masks found, once.
class Selection {
 public:
  Selection(const char* op, const Tensor& x, std::span<const Index> entries);

  /// Without tensors among the entries, `read` gives a view.
  bool is_view() const noexcept { return picked_.empty(); }
  const Tensor& source() const noexcept { return view_; }
  Tensor read() const;
  /// `values` has the dtype of the source, and broadcasts to the shape that `read` gives.
  void write(const char* op, Tensor values, bool accumulate) const;

 private:
  struct Picked {
    std::int64_t axis;  ///< Of `view_`.
    Tensor positions;
  };
  /// Elements of `table` along `axis`, at an `index` of the same rank.
  struct Lookup {
    Tensor table;
    std::size_t axis;
    Tensor index;
    Tensor copy{};  ///< If the table is not the source's own memory: the contiguous copy that it shows.
  };

  void pick(const Tensor& picks, std::int64_t& axis);
  Tensor linear_index(const Strides& strides) const;
  Lookup lookup() const;

  const char* op_;
  Tensor view_;
  std::vector<Picked> picked_;
  Shape picks_shape_;         ///< That of all positions, broadcast.
  std::size_t picks_at_ = 0;  ///< Where that lies among the axes of the result.
  Axes others_;               ///< The axes that no tensor indexes.
  Shape shape_;
};

}  // namespace tenon::detail
