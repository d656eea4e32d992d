#pragma once

// The ways to compute a box of a convolution, which differ in what lies along a vector.

#include "kernels/cpu/convolution/boxes.hpp"
#include "kernels/cpu/convolution/convolution_loops.hpp"

#include <algorithm>
#include <array>
#include <memory>
#include <span>

namespace tenon::detail::cpu {

/// Fewer would not repay clearing and joining a layer of a weight's gradient.
inline constexpr std::int64_t least_layer_points = 768;

/// Of the packed weights of one block, which then serve all its boxes.
inline constexpr std::size_t most_kept_weight_bytes = 1 << 20;

/// One thread's scratch memory.
template <class T>
struct Staged {
  T* source;
  T* target;
  T* weights;
  OffsetPair* offsets;
  std::array<std::int64_t, 6> offsets_made_for{};  ///< Most boxes can use those of the box before.
};

/// In points. Square boxes stage the fewest pixels twice, but with channels first a row is all that lies together.
constexpr std::int64_t longest_box_row(const Window& window) { return window.channels_last ? 32 : 128; }

/// The target's channels are cut into blocks, and the source's channels that a block reads into parts.
template <class T>
class ConvolutionMethod {
 public:
  explicit ConvolutionMethod(const Op& op)
      : boxes(op),
        weight(operand_at(op, ConvolutionRoles(op.kind).weight), op.window.channels_last),
        groups(op.window.groups),
        sources(boxes.source.shape[1] / groups),
        targets(boxes.target.shape[1] / groups),
        taps(tap_count(op.window)) {}
  virtual ~ConvolutionMethod() = default;

  virtual ChannelBlock source_channels(std::int64_t block, std::int64_t part) const = 0;
  virtual ChannelBlock target_channels(std::int64_t block) const = 0;
  /// Copies the packed weights of a part to their operand if it `writes`, which may change them, and else the other
  /// way.
  virtual void move_weights(T* packed, void* operand, std::int64_t block, std::int64_t part, bool writes) const = 0;
  /// Adds a part's share to the target, which the first part overwrites.
  virtual void convolve(Staged<T>& staged, const TargetPixels<T>& target, const Box& box, std::int64_t block,
                        std::int64_t part) const = 0;
  /// Takes the staged target as a gradient, and adds the box's share to that of the packed weights.
  virtual void add_gradient(Staged<T>& staged, const Box& box, std::int64_t block, std::int64_t part) const = 0;

  Boxes boxes;
  DenseOperand weight;
  std::int64_t groups;
  std::int64_t sources;  ///< The source's channels in one group.
  std::int64_t targets;  ///< The target's channels in one group.
  std::int64_t taps;

  std::int64_t blocks = 0;
  std::int64_t parts = 0;
  std::int64_t packed_weights = 0;  ///< The elements of one part.
  std::int64_t offset_count = 0;
  std::optional<std::int64_t> tiles_on_one_thread;  ///< Of a weight's gradient, if more threads make more.
  bool fetches_meanwhile = false;                   ///< The lines of the thread's `FetchList`, which it needs.
  bool boxes_outermost = false;  ///< Neighbouring blocks read the same pages, and are best run on a box in turn.

 protected:
  /// Lists where some points of each row of a box lie in the staged source and in `target`, and gives the list's end.
  OffsetPair* list_points(OffsetPair* next, const Box& box, const Extent& columns, std::int64_t source_width,
                          const TargetPixels<T>& target, bool samples_first = false) const {
    const BoxAxis& along = boxes.along;
    const std::int64_t together = samples_first ? box.samples.size() : 1;
    for (std::int64_t first = 0; first < box.samples.size(); first += together) {
      for (std::int64_t row = 0; row < box.rows.size(); ++row) {
        for (std::int64_t column = columns.begin; column < columns.end; column += along.together) {
          for (std::int64_t sample = first; sample < first + together; ++sample) {
            *next++ = {(boxes.source_pixel(sample, row) + column * along.staged_step) * source_width,
                       sample * target.sample_step + row * boxes.down.phases * target.row_step +
                           column * along.phases * target.column_step};
          }
        }
      }
    }
    return next;
  }

  /// The points of the whole box, with the last repeated up to a multiple of `strip`.
  std::span<OffsetPair> strips_of(Staged<T>& staged, const Box& box, std::int64_t source_width,
                                  const TargetPixels<T>& target, std::int64_t strip, bool samples_first = false) const {
    const std::int64_t count =
        box.samples.size() * box.rows.size() * ceil_div(box.columns.size(), boxes.along.together);
    const std::span all(staged.offsets, round_up(count, strip));
    const std::array key{box.samples.size(), box.rows.size(), box.columns.size(),
                         source_width,       target.row_step, target.column_step};
    if (std::exchange(staged.offsets_made_for, key) == key) return all;
    OffsetPair* const end =
        list_points(staged.offsets, box, {0, box.columns.size()}, source_width, target, samples_first);
    std::fill(end, all.data() + all.size(), end[-1]);
    return all;
  }

  /// The weights between one source channel and one target channel of a group, as a column of their taps.
  MatrixSteps taps_of(void* operand, std::int64_t group, std::int64_t source, std::int64_t target) const {
    if (!boxes.is_transposed) return {weight.at(operand, group * targets + target, source), weight.strides[3], 0};
    return {weight.at(operand, group * sources + source, target, weight.shape[2] - 1, weight.shape[3] - 1),
            -weight.strides[3], 0};
  }

  void move(MatrixSteps packed, MatrixSteps home, std::int64_t rows, std::int64_t columns, bool writes) const {
    if (home.row_step < 0) {  // Only rising addresses can be transposed a vector at a time.
      home = {static_cast<std::byte*>(home.first) + (rows - 1) * home.row_step * weight.element_bytes, -home.row_step,
              home.column_step};
      packed = {static_cast<T*>(packed.first) + (rows - 1) * packed.row_step, -packed.row_step, packed.column_step};
    }
    writes ? boxes.loops.narrow(home, packed, rows, columns) : boxes.loops.widen(packed, home, rows, columns);
  }
};

/// With a group's target channels along the vectors. `threads` sways the sizes of boxes, but no order of sums.
template <class T>
std::unique_ptr<ConvolutionMethod<T>> convolve_by_implicit_gemm(const Op& op, std::int64_t threads);

/// With `lanes` groups along the vectors, a power of two up to `cell_lanes`, and neighbouring pixels in the rest. If
/// the rows have several phases, `lanes` is 1 or a whole cell.
template <class T>
std::unique_ptr<ConvolutionMethod<T>> convolve_by_stencils(const Op& op, std::int64_t lanes, std::int64_t threads);

}  // namespace tenon::detail::cpu
