#pragma once

// A convolution runs over boxes of pixels. What a box reads is first staged: copied, with its padding, into scratch
// memory with the channels innermost. Each tap is then a fixed offset, whatever the layout and dtype of the images.

#include "kernels/cpu/gemm/fetch_list.hpp"
#include "kernels/cpu/gemm/matrix_loops.hpp"
#include "kernels/ir/windows.hpp"

#include <bit>
#include <span>
#include <vector>

namespace tenon::detail::cpu {

/// One spatial axis, seen from the target: the images that are written, which a transposed convolution makes from the
/// result. Point p stands for the target's pixels from p * `phases` on. Each phase has taps of its own, which read the
/// source from p * `step` on.
struct BoxAxis {
  struct Tap {
    std::int64_t number;  ///< Counted backwards if the convolution is transposed, so that it rises with the offset.
    std::int64_t offset;  ///< In staged pixels, from the point's own.
    std::int64_t position = offset;  ///< In the source, for the first point.
  };

  BoxAxis(const WindowAxis& window, bool is_transposed, std::int64_t source_pixels, std::int64_t target_pixels);

  /// Lays out the staged pixels of boxes of at most `longest` points. If several points are computed
  /// together, they are neighbours there, and boxes are staged in whole multiples of them.
  void cut(std::int64_t longest, std::int64_t points_together, bool lies_along_memory);
  std::int64_t boxes() const { return ceil_div(points, extent); }
  Extent box(std::int64_t number) const { return {number * extent, std::min((number + 1) * extent, points)}; }
  /// Those of a phase's taps that read the source, and not its padding, for some of these points.
  std::span<const Tap> useful_taps(std::int64_t phase, const Extent& some) const;
  /// Of all the taps of all points.
  double useful_share() const;
  Extent target_of(const Extent& box) const { return {box.begin * phases, std::min(box.end * phases, target_size)}; }

  std::int64_t source_size;
  std::int64_t target_size;
  std::int64_t phases;
  std::int64_t step;
  std::int64_t points;
  std::vector<std::vector<Tap>> taps;  ///< For each phase.

  std::int64_t together = 1;
  std::int64_t extent = 0;  ///< The points in a box.
  /// The staged pixels are one run of the source; or, if the taps lie far apart, a run for each.
  std::vector<std::int64_t> run_starts;
  std::int64_t run_length = 0;
  std::int64_t staged_step = 1;  ///< From point to point.
  std::int64_t staged_size = 0;
};

/// In points.
struct Box {
  Extent samples;
  Extent rows;
  Extent columns;
};

/// The channels that are staged together. Lane l of plane p holds channel `first` + p + l * `lane_step`.
struct ChannelBlock {
  std::int64_t first;
  std::int64_t planes;
  std::int64_t lanes;
  std::int64_t lane_step;
  std::int64_t width;             ///< The lanes of a staged pixel, with those that are unused.
  bool has_unused_lanes = false;  ///< Among those that are computed on.
};

/// With channels last, whether a pixel of a block is staged as a transposed matrix, and not one element at a time.
template <class T>
constexpr bool transposes_pixels(std::int64_t planes, std::int64_t lanes) {
  return planes * lanes >= 96 || (lanes * sizeof(T) >= 64 && std::has_single_bit(static_cast<std::uint64_t>(planes)));
}

/// Where the sums of a box go, as steps in elements from its first pixel.
template <class T>
struct TargetPixels {
  T* first;
  std::int64_t plane_step;
  std::int64_t sample_step;
  std::int64_t row_step;
  std::int64_t column_step;

  T* at(std::int64_t plane, std::int64_t row, std::int64_t column) const {
    return first + plane * plane_step + row * row_step + column * column_step;
  }
};

/// A dense operand of four axes.
struct DenseOperand {
  DenseOperand(const Operand& operand, bool has_channels_last);

  std::int64_t position(std::int64_t sample, std::int64_t channel, std::int64_t row, std::int64_t column) const {
    return sample * strides[0] + channel * strides[1] + row * strides[2] + column * strides[3];
  }
  void* at(void* first, std::int64_t sample, std::int64_t channel, std::int64_t row = 0,
           std::int64_t column = 0) const {
    return static_cast<std::byte*>(first) + (position(sample, channel, row, column) - first_element) * element_bytes;
  }

  /// Adds neighbouring channels of a box of pixels, unless the operand is small.
  void list_memory(void* first, const Box& pixels, const ChannelBlock& channels, FetchList& list) const;

  Shape shape;
  Strides strides;
  std::int64_t element_bytes;
  std::int64_t first_element = 0;  ///< Not 0 for a part of larger images, which keeps their coordinates.
};

/// The target, or a part of it, in memory.
struct Images {
  DenseOperand layout;
  void* first;
  const MatrixLoops& loops;
};

/// Staged pixels lie as [planes, samples, rows, columns, width], with the sizes of a whole box.
class Boxes {
 public:
  explicit Boxes(const Op& op);

  /// Into boxes of about `points`, whose rows are at most `longest_row` unless the images have only one.
  void cut(std::int64_t points, std::int64_t longest_row, std::int64_t points_together = 1);
  std::int64_t count() const { return ceil_div(target.shape[0], samples) * down.boxes() * along.boxes(); }
  Box operator[](std::int64_t number) const;
  std::int64_t all_points() const { return target.shape[0] * down.points * along.points; }

  /// In one plane, with padding.
  std::int64_t source_pixels() const { return padded(samples * down.staged_size * along.staged_size); }
  std::int64_t target_pixels() const {
    return padded(samples * down.extent * down.phases * along.extent * along.phases);
  }
  /// Of the first point of a row, with all three counted from the box's own first.
  std::int64_t source_pixel(std::int64_t sample, std::int64_t row) const {
    return (sample * down.staged_size + row * down.staged_step) * along.staged_size;
  }
  template <class T>
  TargetPixels<T> staged_target(T* staged, const ChannelBlock& channels) const {
    const std::int64_t row_step = along.extent * along.phases * channels.width;
    return {staged, target_pixels() * channels.width, down.extent * down.phases * row_step, row_step, channels.width};
  }

  template <class T>
  void stage_source(T* staged, void* images, const Box& box, const ChannelBlock& channels) const;
  void list_source(void* images, const Box& box, const ChannelBlock& channels, FetchList& list) const;
  void list_target(void* images, const Box& box, const ChannelBlock& channels, FetchList& list) const {
    target.list_memory(images, {box.samples, down.target_of(box.rows), along.target_of(box.columns)}, channels, list);
  }
  Images target_at(void* first) const { return {target, first, loops}; }
  /// Copies staged pixels to the target if it `writes`, and else the other way.
  template <class T>
  void move_target(T* staged, const Images& images, const Box& box, const ChannelBlock& channels, bool writes) const;

  bool is_transposed;
  DenseOperand source;
  DenseOperand target;
  BoxAxis down;
  BoxAxis along;
  std::int64_t samples = 1;  ///< In a box.
  const MatrixLoops& loops;

 private:
  /// An odd number of cells spreads the planes over the sets of the cache.
  std::int64_t padded(std::int64_t pixels) const { return (ceil_div(pixels, along.together) | 1) * along.together; }
};

}  // namespace tenon::detail::cpu
