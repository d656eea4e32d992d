// A box of a convolution whose groups are too narrow for a GEMM, such as a depthwise one: each lane runs its own
// stencil.

#include "kernels/cpu/convolution/method.hpp"
#include "kernels/cpu/simd/instruction_set.hpp"

#include <algorithm>

namespace tenon::detail::cpu {
namespace {

using std::int64_t;

/// A block is some groups, with a plane for each channel of a group. Packed weights lie as [target channels, source
/// channels, taps, lanes]; where a cell holds several pixels, each has a copy.
template <class T>
class ByStencils final : public ConvolutionMethod<T> {
  using Base = ConvolutionMethod<T>;
  using Base::boxes, Base::groups, Base::sources, Base::taps, Base::targets, Base::weight;

 public:
  ByStencils(const Op& op, int64_t lanes, int64_t threads) : Base(op), block_lanes_(lanes), width_(lanes) {
    const int64_t together = cell / lanes;
    const bool takes_whole_pixels = together == 1 && op.window.channels_last && sources * targets == 1;
    if (takes_whole_pixels) cut_pixels(12 * cell);
    const int64_t pixels_in_point = boxes.down.phases * boxes.along.phases * boxes.down.step * boxes.along.step;
    const int64_t for_planes = together > 1 ? 1024 : std::max<int64_t>(2048 / std::max(sources, targets), 128);
    const int64_t pixels = std::min<int64_t>({512 * together, for_planes, 2560 * cell / width_});
    boxes.cut(std::max<int64_t>(pixels / std::min<int64_t>(pixels_in_point, pixels), 16),
              longest_box_row(op.window) * together, together);
    if (takes_whole_pixels && threads > 1) {
      // Narrower blocks share out a small image, and leave the order of sums as it is.
      this->tiles_on_one_thread = ceil_div(groups, block_lanes_);
      const int64_t layers = std::clamp<int64_t>(boxes.all_points() / least_layer_points, 1, boxes.count());
      const int64_t items = op.kind == OpKind::ConvolutionWeightGradient ? layers : boxes.count();
      const int64_t wanted = groups / ceil_div(2 * threads, items) / cell * cell;
      cut_pixels(std::min(block_lanes_, std::max(wanted, 2 * cell)));
    }
    constexpr int64_t staged_bytes = 192 << 10;
    depth_ = std::clamp<int64_t>(staged_bytes / int64_t{sizeof(T)} / (boxes.source_pixels() * width_), 1, sources);
    this->blocks = ceil_div(groups, block_lanes_);
    this->parts = ceil_div(sources, depth_);
    this->packed_weights = targets * depth_ * taps * tap_step();
    this->offset_count = boxes.samples * boxes.down.extent * boxes.along.extent / together + strip_cells;
    this->boxes_outermost = op.window.channels_last && block_lanes_ <= cell && sources * targets <= 16;
    for (const std::vector<BoxAxis::Tap>& rows : boxes.down.taps) {
      for (const std::vector<BoxAxis::Tap>& columns : boxes.along.taps) taps_.push_back(taps_of_phase(rows, columns));
    }
  }

  ChannelBlock source_channels(int64_t block, int64_t part) const override {
    return {block * block_lanes_ * sources + part * depth_,
            depth_of(part),
            lanes_of(block),
            sources,
            width_,
            has_unused_lanes(block)};
  }

  ChannelBlock target_channels(int64_t block) const override {
    return {block * block_lanes_ * targets, targets, lanes_of(block), targets, width_, has_unused_lanes(block)};
  }

  void move_weights(T* packed, void* operand, int64_t block, int64_t part, bool writes) const override {
    T* const end = packed + this->packed_weights;
    if (!writes && (has_unused_lanes(block) || depth_of(part) < depth_)) std::fill(packed, end, 0);
    for (T* weights = packed; writes && width_ < cell && weights != end; weights += cell) {
      for (int64_t lane = width_; lane < cell; ++lane) weights[lane & (width_ - 1)] += weights[lane];
    }
    for (int64_t target = 0; target < targets; ++target) {
      for (int64_t source = 0; source < depth_of(part); ++source) {
        MatrixSteps home = this->taps_of(operand, block * block_lanes_, part * depth_ + source, target);
        home.column_step = targets * sources * taps;
        this->move({packed + (target * depth_ + source) * taps * tap_step(), tap_step(), 1}, home, taps,
                   lanes_of(block), writes);
      }
    }
    for (T* weights = packed; !writes && width_ < cell && weights != end; weights += cell) {
      std::array<T, cell> copies;
      for (int64_t lane = 0; lane < cell; ++lane) copies[lane] = weights[lane & (width_ - 1)];
      std::ranges::copy(copies, weights);
    }
  }

  void convolve(Staged<T>& staged, const TargetPixels<T>& target, const Box& box, int64_t block,
                int64_t part) const override {
    run(loops_.apply_stencil, staged, target, this->strips_of(staged, box, width_, target, strip_cells),
        round_up(lanes_of(block), cell), part);
  }

  void add_gradient(Staged<T>& staged, const Box& box, int64_t block, int64_t part) const override {
    const TargetPixels<T> target = boxes.staged_target(staged.target, target_channels(block));
    const auto add = [&](const Extent& columns, int64_t lanes) {
      OffsetPair* const end = this->list_points(staged.offsets, box, columns, width_, target);
      if (end != staged.offsets) run(loops_.add_stencil_gradient, staged, target, {staged.offsets, end}, lanes, part);
    };
    // The lanes past the end of a row would multiply pixels that the tap does not reach, which may be infinite.
    const int64_t rest = box.columns.size() % boxes.along.together;
    add({0, box.columns.size() - rest}, round_up(lanes_of(block), cell));
    add({box.columns.size() - rest, box.columns.size()}, rest * width_);
  }

 private:
  static constexpr int64_t cell = cell_lanes<T>;

  /// Whole pixels are read in order. An odd number of cells spreads the staged ones over the sets of the cache.
  void cut_pixels(int64_t most_lanes) {
    block_lanes_ = ceil_div(even_piece(groups, most_lanes, cell), cell) * cell;
    width_ = (block_lanes_ / cell | 1) * cell;
  }

  int64_t lanes_of(int64_t block) const { return std::min(block_lanes_, groups - block * block_lanes_); }
  bool has_unused_lanes(int64_t block) const { return lanes_of(block) % std::min(block_lanes_, cell) != 0; }
  int64_t depth_of(int64_t part) const { return std::min(depth_, sources - part * depth_); }
  int64_t tap_step() const { return std::max(block_lanes_, cell); }

  /// By source channel first, so that a shorter part takes the first of them.
  std::vector<OffsetPair> taps_of_phase(std::span<const BoxAxis::Tap> rows,
                                        std::span<const BoxAxis::Tap> columns) const {
    std::vector<OffsetPair> all;
    for (int64_t source = 0; source < depth_; ++source) {
      for (const BoxAxis::Tap& row : rows) {
        for (const BoxAxis::Tap& column : columns) {
          const int64_t pixel = source * boxes.source_pixels() + row.offset * boxes.along.staged_size + column.offset;
          all.push_back({pixel * width_, (source * taps + row.number * weight.shape[3] + column.number) * tap_step()});
        }
      }
    }
    return all;
  }

  void run(const StencilLoops<T>& loops, const Staged<T>& staged, const TargetPixels<T>& pixels,
           std::span<const OffsetPair> places, int64_t lanes, int64_t part) const {
    const int64_t phases = boxes.along.phases;
    const int64_t weight_step = depth_ * taps * tap_step();
    const int64_t together = even_piece(targets, most_stencil_targets);
    for (int64_t phase = 0; phase < std::ssize(taps_); ++phase) {
      for (int64_t target = 0; target < targets; target += together) {
        loops[std::min(together, targets - target) - 1](
            {staged.source, pixels.at(target, phase / phases, phase % phases), staged.weights + target * weight_step,
             places.data(), std::ssize(places), taps_[phase].data(), std::ssize(taps_[phase]) / depth_ * depth_of(part),
             lanes, width_ == 1 ? phases : 1, pixels.plane_step, weight_step, part > 0});
      }
    }
  }

  const ConvolutionLoops<T>& loops_ = loops_in<T>(convolution_loops());
  int64_t block_lanes_;                        ///< The groups in a block.
  int64_t width_;                              ///< Of a staged pixel.
  int64_t depth_ = 0;                          ///< The source channels of a group that a part has.
  std::vector<std::vector<OffsetPair>> taps_;  ///< For each phase.
};

}  // namespace

template <class T>
std::unique_ptr<ConvolutionMethod<T>> convolve_by_stencils(const Op& op, int64_t lanes, int64_t threads) {
  return std::make_unique<ByStencils<T>>(op, lanes, threads);
}

template std::unique_ptr<ConvolutionMethod<float>> convolve_by_stencils(const Op&, int64_t, int64_t);
template std::unique_ptr<ConvolutionMethod<double>> convolve_by_stencils(const Op&, int64_t, int64_t);

}  // namespace tenon::detail::cpu
