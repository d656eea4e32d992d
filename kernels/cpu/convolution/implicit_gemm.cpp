// A box of a convolution as a GEMM that reads its windows from the staged pixels.

#include "kernels/cpu/convolution/method.hpp"
#include "kernels/cpu/simd/instruction_set.hpp"

#include <algorithm>

namespace tenon::detail::cpu {
namespace {

using std::int64_t;

/// Packed weights lie as [taps, source channels, target channels].
template <class T>
class ByImplicitGemm final : public ConvolutionMethod<T> {
  using Base = ConvolutionMethod<T>;
  using Base::blocks, Base::boxes, Base::groups, Base::parts, Base::sources, Base::taps, Base::targets, Base::weight;

 public:
  ByImplicitGemm(const Op& op, int64_t threads) : Base(op) {
    const int64_t phases = boxes.down.phases * boxes.along.phases;
    const bool is_for_weights = op.kind == OpKind::ConvolutionWeightGradient;
    // The weights of a part stay in L2 beside the staged pixels.
    int64_t deepest = std::clamp<int64_t>(640 / taps, 1, 256);
    int64_t widest = 4 * cell;
    // Weights that are too many to keep are packed for each box, which more points must pay for.
    const bool repacks = taps * sources * std::min(targets, widest) * sizeof(T) > most_kept_weight_bytes;
    int64_t points = std::max<int64_t>(std::min<int64_t>((repacks ? 1024 : 256) / phases, 256), 24);
    // With few pixels, most of the time goes to reading the weights, which is quicker in long runs.
    if (boxes.all_points() < 128 && op.window.channels_last && targets > widest) {
      (boxes.is_transposed ? widest : deepest) *= 4;
      (boxes.is_transposed ? deepest : widest) = ceil_div(boxes.is_transposed ? deepest : widest, 2);
    }
    const auto items = [&](int64_t others) { return groups * ceil_div(targets, widest) * others; };
    if (is_for_weights) {
      while (deepest > 2 * cell && items(ceil_div(sources, deepest) * ceil_div(boxes.all_points(), 1024)) < 16) {
        deepest /= 2;
      }
      const auto tiles = [&] { return items(ceil_div(sources, even_depth(deepest))); };
      this->tiles_on_one_thread = tiles();
      const auto is_short_of_work = [&] {
        return tiles() * std::max<int64_t>(boxes.all_points() / least_layer_points, 1) < threads;
      };
      if (is_short_of_work() && targets > widest / 2) widest /= 2;
      while (is_short_of_work() && std::min(deepest, sources) >= std::max<int64_t>(8 * strip_rows / taps, 2))
        deepest = std::min(deepest, sources) / 2;
    } else if (threads > 1) {
      const auto is_short_of_work = [&] { return items(ceil_div(boxes.all_points(), points)) < 2 * threads; };
      if (is_short_of_work()) widest /= 2;
      while (points > 64 && is_short_of_work()) points /= 2;
      const auto leaves_threads_idle = [&] { return items(ceil_div(boxes.all_points(), points)) < threads; };
      while (widest > cell && leaves_threads_idle()) widest /= 2;
      while (points > 2 * strip_rows && leaves_threads_idle()) points /= 2;
    }
    depth_ = even_depth(deepest);
    // Listing the taps of a strip takes as long for few targets as for many.
    skips_padding_ = depth_ * taps >= 64 * phases &&
                     boxes.down.useful_share() * boxes.along.useful_share() < (targets > cell ? 0.95 : 0.8);
    width_ = round_up(even_piece(targets, widest, cell), cell);
    boxes.cut(points, longest_box_row(op.window));
    blocks = groups * ceil_div(targets, width_);
    parts = ceil_div(sources, depth_);
    this->fetches_meanwhile = true;
    this->packed_weights = taps * depth_ * width_;
    const int64_t lines = boxes.samples * boxes.down.extent;
    this->offset_count = strip_rows + (is_for_weights ? taps * depth_ + lines : lines * boxes.along.extent + taps);
  }

  ChannelBlock source_channels(int64_t block, int64_t part) const override {
    const int64_t count = std::min(depth_, sources - part * depth_);
    return {group_of(block) * sources + part * depth_, 1, count, 1, count};
  }

  ChannelBlock target_channels(int64_t block) const override {
    const int64_t count = std::min(width_, targets - first_target(block));
    return {
        group_of(block) * targets + first_target(block), 1, count, 1, ceil_div(count, cell) * cell, count % cell != 0};
  }

  void move_weights(T* packed, void* operand, int64_t block, int64_t part, bool writes) const override {
    const int64_t depth = source_channels(block, part).lanes;
    const int64_t count = target_channels(block).lanes;
    const int64_t width = target_channels(block).width;
    if (!writes && count < width) std::fill_n(packed, taps * depth * width, 0);
    const int64_t source_step = weight.strides[boxes.is_transposed ? 0 : 1];
    const int64_t target_step = weight.strides[boxes.is_transposed ? 1 : 0];
    const bool are_taps_innermost = source_step != 1 && target_step != 1;
    // Each matrix that moves holds the operand's innermost axis, in no more lines than the processor can fetch ahead.
    const int64_t band = weight.strides[0] == target_step ? cell : count;
    for (int64_t done = 0; done < count; done += band) {
      const int64_t columns = std::min(band, count - done);
      const MatrixSteps corner = this->taps_of(operand, group_of(block), part * depth_, first_target(block) + done);
      const auto from_corner = [&](int64_t elements, int64_t row_step) {
        return MatrixSteps{static_cast<std::byte*>(corner.first) + elements * weight.element_bytes, row_step,
                           target_step};
      };
      for (int64_t source = 0; source < depth && are_taps_innermost; ++source) {
        this->move({packed + source * width + done, depth * width, 1},
                   from_corner(source * source_step, corner.row_step), taps, columns, writes);
      }
      for (int64_t tap = 0; tap < taps && !are_taps_innermost; ++tap) {
        this->move({packed + tap * depth * width + done, width, 1}, from_corner(tap * corner.row_step, source_step),
                   depth, columns, writes);
      }
    }
  }

  void convolve(Staged<T>& staged, const TargetPixels<T>& target, const Box& box, int64_t block,
                int64_t part) const override {
    const int64_t depth = source_channels(block, part).lanes;
    const int64_t width = target_channels(block).width;
    const BoxAxis& down = boxes.down;
    const BoxAxis& along = boxes.along;
    const std::span<OffsetPair> points = this->strips_of(staged, box, depth, target, strip_rows, skips_padding_);
    OffsetPair* const segments = points.data() + points.size();
    const auto multiply = [&](int64_t phase, std::span<const OffsetPair> some, Taps in_column, Taps in_row) {
      const int64_t joined = are_neighbours(in_row) ? std::ssize(in_row) : 1;
      OffsetPair* next = segments;
      for (const BoxAxis::Tap& row : in_column) {
        for (std::size_t i = 0; i < in_row.size(); i += joined) {
          *next++ = {(row.offset * along.staged_size + in_row[i].offset) * depth,
                     (row.number * weight.shape[3] + in_row[i].number) * depth * width};
        }
      }
      T* const out = target.at(0, phase / along.phases, phase % along.phases);
      loops_.multiply({staged.source, staged.weights, out, some.data(), std::ssize(some), segments, next - segments,
                       joined * depth, 1, width, part > 0, FetchList::upcoming()});
    };
    for (int64_t phase = 0; phase < down.phases * along.phases; ++phase) {
      const int64_t of_row = phase / along.phases;
      const int64_t of_column = phase % along.phases;
      if (!skips_padding_) multiply(phase, points, down.taps[of_row], along.taps[of_column]);
      for (int64_t first = 0; skips_padding_ && first < std::ssize(points); first += strip_rows) {
        const Box strip = pixels_of_strip(box, first);
        multiply(phase, points.subspan(first, strip_rows), down.useful_taps(of_row, strip.rows),
                 along.useful_taps(of_column, strip.columns));
      }
    }
  }

  void add_gradient(Staged<T>& staged, const Box& box, int64_t block, int64_t part) const override {
    const int64_t depth = source_channels(block, part).lanes;
    const int64_t width = target_channels(block).width;
    OffsetPair* next = staged.offsets;
    for (const BoxAxis::Tap& row : boxes.down.taps[0]) {
      for (const BoxAxis::Tap& column : boxes.along.taps[0]) {
        const int64_t pixel = row.offset * boxes.along.staged_size + column.offset;
        for (int64_t source = 0; source < depth; ++source, ++next) {
          *next = {pixel * depth + source, (next - staged.offsets) * width};
        }
      }
    }
    for (; (next - staged.offsets) % strip_rows != 0; ++next) *next = next[-1];
    OffsetPair* const segments = next;
    next = this->list_points(next, box, {0, 1}, depth, boxes.staged_target(staged.target, target_channels(block)));
    loops_.multiply({staged.source, staged.target, staged.weights, staged.offsets, segments - staged.offsets, segments,
                     next - segments, box.columns.size(), boxes.along.staged_step * depth, width, true,
                     FetchList::upcoming()});
  }

 private:
  using Taps = std::span<const BoxAxis::Tap>;

  static constexpr int64_t cell = cell_lanes<T>;

  /// The bounds of a strip of points, which go through the samples first.
  static Box pixels_of_strip(const Box& box, int64_t first_point) {
    const int64_t width = box.columns.size();
    const int64_t first = first_point / box.samples.size();
    const int64_t last = std::min((first_point + strip_rows - 1) / box.samples.size(), box.rows.size() * width - 1);
    const Extent rows{box.rows.begin + first / width, box.rows.begin + last / width + 1};
    if (rows.size() > 1) return {box.samples, rows, box.columns};
    return {box.samples, rows, {box.columns.begin + first % width, box.columns.begin + last % width + 1}};
  }

  int64_t even_depth(int64_t most) const {
    return most < cell ? even_piece(sources, most, 1) : even_piece(sources, most / cell * cell, cell);
  }

  /// Whether the taps follow each other both in the staged pixels and in the packed weights.
  static bool are_neighbours(Taps row) {
    const int64_t apart = std::ssize(row) - 1;
    return apart > 0 && row.back().offset - row[0].offset == apart && row.back().number - row[0].number == apart;
  }

  int64_t group_of(int64_t block) const { return block / (blocks / groups); }
  int64_t first_target(int64_t block) const { return block % (blocks / groups) * width_; }

  const ConvolutionLoops<T>& loops_ = loops_in<T>(convolution_loops());
  int64_t depth_ = 0;  ///< The source channels in a part.
  int64_t width_ = 0;  ///< The target channels in a block.
  /// Each strip takes only the taps that reach the source, as few do in small images and for wide dilations.
  bool skips_padding_ = false;
};

}  // namespace

template <class T>
std::unique_ptr<ConvolutionMethod<T>> convolve_by_implicit_gemm(const Op& op, int64_t threads) {
  return std::make_unique<ByImplicitGemm<T>>(op, threads);
}

template std::unique_ptr<ConvolutionMethod<float>> convolve_by_implicit_gemm(const Op&, int64_t);
template std::unique_ptr<ConvolutionMethod<double>> convolve_by_implicit_gemm(const Op&, int64_t);

}  // namespace tenon::detail::cpu
