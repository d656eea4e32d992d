#pragma once

// The map that follows a convolution, applied to each box while that is in cache.

#include "kernels/cpu/convolution/boxes.hpp"
#include "kernels/cpu/map/program_kernel.hpp"

#include <optional>

namespace tenon::detail::cpu {

/// A map over images as one over [samples, pixels, channels], or else [samples, channels, pixels]. Nothing if the
/// pixels of an operand do not step evenly.
std::optional<Op> over_matrices(Op map, bool has_channels_last);

/// Some channels of some pixels, which lie in scratch memory as images of their own.
struct FinishedBox {
  Extent samples;
  Extent channels;
  Extent rows;
  Extent columns;

  Shape shape() const { return {samples.size(), channels.size(), rows.size(), columns.size()}; }
};

class ConvolutionEpilogue {
 public:
  /// `matrices` is from `over_matrices`.
  ConvolutionEpilogue(const Op& fused, const Op& matrices);

  /// Where the sums of `box` go if it begins at `scratch`.
  Images images_of(const FinishedBox& box, void* scratch) const;
  /// With the arguments of the whole launch.
  void run(const Word* arguments, const FinishedBox& box, const Images& sums) const;
  void list_memory(const Word* arguments, const FinishedBox& box, FetchList& list) const;
  std::int64_t operations_each() const { return map_->operations_each; }

 private:
  /// Calls `visit(sample, first row, rectangle)` for the parts of the box in the map's matrices.
  template <class Visit>
  void for_each_rectangle(const FinishedBox& box, const Visit& visit) const;

  std::unique_ptr<BlockMap> map_;
  DType type_;
  bool has_channels_last_;
  std::int64_t width_;
  const MatrixLoops& loops_;
};

}  // namespace tenon::detail::cpu
