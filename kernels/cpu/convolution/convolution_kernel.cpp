// Chooses a convolution's method, and shares its boxes among threads.

#include "core/fail.hpp"
#include "kernels/cpu/convolution/epilogue.hpp"
#include "kernels/cpu/convolution/method.hpp"
#include "kernels/cpu/convolution/pointwise.hpp"
#include "kernels/cpu/memory.hpp"
#include "kernels/cpu/thread_pool.hpp"

namespace tenon::detail::cpu {
namespace {

using std::int64_t;

/// For each element of a stencil's block. A transposition takes as long for a part of a square as for all of it.
template <class T>
double cycles_to_stage(const Window& window, int64_t planes, int64_t lanes) {
  constexpr int64_t cell = cell_lanes<T>;
  constexpr double by_vectors = 0.25;
  const auto transposed = [&](int64_t rows, int64_t columns) {
    return std::min(by_vectors * cell * cell / static_cast<double>(std::min(rows, cell) * std::min(columns, cell)),
                    1.0);
  };
  if (!window.channels_last) return lanes == 1 ? by_vectors : transposed(lanes, cell);
  if (planes == 1) return lanes > 2 || window.groups == 1 ? by_vectors : 1;
  const bool has_short_rows = planes < cell && std::has_single_bit(static_cast<std::uint64_t>(planes));
  if (lanes == 1) return has_short_rows && window.groups == 1 ? by_vectors : transposed(planes, cell);
  if (!transposes_pixels<T>(planes, lanes)) return 1;
  return has_short_rows && lanes == cell ? by_vectors : transposed(planes, lanes);
}

/// By estimates of the cycles that a row of points takes for each tap and source channel.
template <class T>
std::unique_ptr<ConvolutionMethod<T>> quickest_method(const Op& op) {
  constexpr int64_t cell = cell_lanes<T>;
  const Boxes boxes(op);
  const int64_t groups = op.window.groups;
  const int64_t points = boxes.along.points;
  const int64_t sources = boxes.source.shape[1] / groups;
  const int64_t targets = boxes.target.shape[1] / groups;
  const double each_term = static_cast<double>(groups * points) / (tap_count(op.window) * sources);
  const double to_stage_a_pixel = op.window.channels_last ? 8 : std::max(0.25 * (sources + targets), 8.0);
  const double for_one_cell = op.kind == OpKind::ConvolutionWeightGradient ? 0.68 : 0.62;
  double least = groups * points * std::max(0.5 * ceil_div(targets, cell), for_one_cell) + to_stage_a_pixel * each_term;
  int64_t best_lanes = 0;
  for (int64_t lanes = cell; lanes >= 1; lanes /= boxes.along.phases > 1 ? cell : 2) {
    // Pixels that share a cell are read at unaligned addresses, once for several targets.
    const double to_load =
        (lanes == cell ? 0.15 : 0.7) / static_cast<double>(even_piece(targets, most_stencil_targets));
    const double to_stage = sources * cycles_to_stage<T>(op.window, sources, lanes) +
                            targets * cycles_to_stage<T>(op.window, targets, lanes);
    const double cost =
        (0.57 + to_load) * ceil_div(groups, lanes) * ceil_div(points * lanes, cell) * targets + to_stage * each_term;
    if (cost >= least) continue;
    least = cost;
    best_lanes = lanes;
  }
  return best_lanes > 0 ? convolve_by_stencils<T>(op, best_lanes, thread_count())
                        : convolve_by_implicit_gemm<T>(op, thread_count());
}

template <class T>
class BoxKernel : public Kernel {
 protected:
  explicit BoxKernel(const Op& op) : method_(quickest_method<T>(op)), boxes_(method_->boxes), roles_(op.kind) {}

  /// With room for the packed weights of so many parts, and for so many targets.
  Staged<T> scratch(int64_t parts, std::size_t targets = 1) const {
    const auto elements = [](const ChannelBlock& channels, int64_t pixels) {
      return round_up(channels.planes * pixels * channels.width, cell_lanes<T>);
    };
    const std::size_t source = elements(method_->source_channels(0, 0), boxes_.source_pixels());
    const std::size_t target = targets * elements(method_->target_channels(0), boxes_.target_pixels());
    const std::size_t values = source + target + parts * method_->packed_weights;
    T* const first = static_cast<T*>(
        thread_scratch(ScratchUse::Kernel, values * sizeof(T) + method_->offset_count * sizeof(OffsetPair)));
    return {first, first + source, first + source + target, reinterpret_cast<OffsetPair*>(first + values)};
  }

  /// Of all the boxes, as `parallel_for` counts.
  int64_t cost() const {
    return boxes_.all_points() * method_->groups * (method_->sources * method_->taps + 8) * (method_->targets + 2) / 8;
  }

  std::unique_ptr<ConvolutionMethod<T>> method_;
  const Boxes& boxes_;
  ConvolutionRoles roles_;
};

/// A convolution or its transpose. One thread finishes a block of a box.
template <class T>
class ImageKernel final : public BoxKernel<T> {
  using BoxKernel<T>::method_, BoxKernel<T>::boxes_, BoxKernel<T>::roles_;

 public:
  ImageKernel(const Op& op, std::optional<ConvolutionEpilogue> epilogue)
      : BoxKernel<T>(op), epilogue_(std::move(epilogue)) {}

  void run(const Word* arguments, void* /*workspace*/) const override {
    const int64_t for_epilogue = epilogue_ ? element_count(boxes_.target.shape) * epilogue_->operations_each() : 0;
    share_among(threads_for(this->cost() + for_epilogue), method_->blocks * boxes_.count(),
                [&](int64_t begin, int64_t end) { run_items(arguments, begin, end); });
  }

 private:
  /// Whether the target's own pixels can take whole cells of sums.
  bool can_write_directly(const DenseOperand& target, const ChannelBlock& channels) const {
    const auto has_whole_points = [](const BoxAxis& axis) { return axis.points * axis.phases == axis.target_size; };
    return target.element_bytes == sizeof(T) && channels.planes == 1 && channels.lanes % cell_lanes<T> == 0 &&
           channels.lane_step * target.strides[1] == 1 && has_whole_points(boxes_.down) &&
           has_whole_points(boxes_.along);
  }

  void run_items(const Word* arguments, int64_t begin, int64_t end) const {
    const ConvolutionMethod<T>& method = *method_;
    const bool keeps_weights =
        method.parts == 1 || method.parts * method.packed_weights * sizeof(T) <= most_kept_weight_bytes;
    Staged<T> staged = this->scratch(keeps_weights ? method.parts : 1, epilogue_ ? 2 : 1);
    T* const finished_sums = staged.target + (staged.weights - staged.target) / 2;
    T* const all_weights = staged.weights;
    const int64_t box_count = boxes_.count();
    const auto block_of = [&](int64_t item) {
      return method.boxes_outermost ? item % method.blocks : item / box_count;
    };
    const auto box_of = [&](int64_t item) {
      return boxes_[method.boxes_outermost ? item / method.blocks : item % box_count];
    };
    void* const source = arguments[boxes_.is_transposed ? 1 : 0].pointer();
    FetchList upcoming;
    for (int64_t item = begin, packed_block = -1; item < end; ++item) {
      const int64_t block = block_of(item);
      const Box box = box_of(item);
      const ChannelBlock channels = method.target_channels(block);
      const FinishedBox done{box.samples,
                             {channels.first, channels.first + channels.planes * channels.lanes},
                             boxes_.down.target_of(box.rows),
                             boxes_.along.target_of(box.columns)};
      const Images images =
          epilogue_ ? epilogue_->images_of(done, finished_sums) : boxes_.target_at(arguments[2].pointer());
      const bool is_direct = can_write_directly(images.layout, channels);
      const Strides& steps = images.layout.strides;
      void* const corner =
          images.layout.at(images.first, done.samples.begin, channels.first, done.rows.begin, done.columns.begin);
      const TargetPixels<T> target = is_direct
                                         ? TargetPixels<T>{static_cast<T*>(corner), 0, steps[0], steps[2], steps[3]}
                                         : boxes_.staged_target(staged.target, channels);
      const bool has_weights = std::exchange(packed_block, block) == block && keeps_weights;
      for (int64_t part = 0; part < method.parts; ++part) {
        staged.weights = all_weights + (keeps_weights ? part * method.packed_weights : 0);
        if (!has_weights) method.move_weights(staged.weights, arguments[roles_.weight].pointer(), block, part, false);
        boxes_.stage_source(staged.source, source, box, method.source_channels(block, part));
        upcoming.clear();
        if (method.fetches_meanwhile && part + 1 < method.parts) {
          boxes_.list_source(source, box, method.source_channels(block, part + 1), upcoming);
        } else if (method.fetches_meanwhile) {
          if (epilogue_) epilogue_->list_memory(arguments, done, upcoming);
          if (!epilogue_ && !is_direct) boxes_.list_target(images.first, box, channels, upcoming);
          if (item + 1 < end)
            boxes_.list_source(source, box_of(item + 1), method.source_channels(block_of(item + 1), 0), upcoming);
        }
        method.convolve(staged, target, box, block, part);
      }
      if (!is_direct) boxes_.move_target(staged.target, images, box, channels, true);
      if (epilogue_) epilogue_->run(arguments, done, images);
    }
  }

  std::optional<ConvolutionEpilogue> epilogue_;
};

/// The boxes are cut into layers, whose sums are added up last. The shapes alone decide them, and so the order of sums.
template <class T>
class WeightGradientKernel final : public BoxKernel<T> {
  using BoxKernel<T>::method_, BoxKernel<T>::boxes_;

 public:
  explicit WeightGradientKernel(const Op& op) : BoxKernel<T>(op), tiles_(method_->blocks * method_->parts) {
    constexpr int64_t enough_items = 32;
    const int64_t worthwhile = std::min(boxes_.all_points() / least_layer_points, boxes_.count());
    layers_ = std::clamp<int64_t>(
        method_->boxes_outermost ? 16 : ceil_div(enough_items, method_->tiles_on_one_thread.value_or(tiles_)), 1,
        std::clamp<int64_t>(worthwhile, 1, 16));
  }

  std::size_t workspace_bytes() const {
    return layers_ > 1 || method_->boxes_outermost ? layers_ * tiles_ * method_->packed_weights * sizeof(T) : 0;
  }

  void run(const Word* arguments, void* workspace) const override {
    T* const totals = workspace_bytes() > 0 ? static_cast<T*>(workspace) : nullptr;
    share_among(threads_for(this->cost()), layers_ * tiles_, [&](int64_t begin, int64_t end) {
      while (begin < end) {
        const int64_t last = method_->boxes_outermost ? std::min((begin / tiles_ + 1) * tiles_, end) : begin + 1;
        sum_layer(arguments, totals, std::exchange(begin, last), last);
      }
    });
    if (totals == nullptr) return;
    const int64_t size = method_->packed_weights;
    parallel_for(tiles_, 4 * layers_ * size, [&](int64_t begin, int64_t end) {
      for (int64_t tile = begin; tile < end; ++tile) {
        T* const sums = totals + tile * size;
        for (int64_t layer = 1; layer < layers_; ++layer) {
          std::transform(sums, sums + size, sums + layer * tiles_ * size, sums, std::plus());
        }
        write(arguments, sums, tile);
      }
    });
  }

 private:
  void write(const Word* arguments, T* sums, int64_t tile) const {
    method_->move_weights(sums, arguments[2].pointer(), tile / method_->parts, tile % method_->parts, true);
  }

  /// For items of one layer. Without `totals` there is one item, whose sums are final.
  void sum_layer(const Word* arguments, T* totals, int64_t begin, int64_t end) const {
    const ConvolutionMethod<T>& method = *method_;
    Staged<T> staged = this->scratch(1);
    T* const first = totals != nullptr ? totals + begin * method.packed_weights : staged.weights;
    std::fill_n(first, (end - begin) * method.packed_weights, 0);
    const int64_t layer = begin / tiles_;
    const int64_t last_box = boxes_.count() * (layer + 1) / layers_ - 1;
    FetchList upcoming;
    for (int64_t number = boxes_.count() * layer / layers_; number <= last_box; ++number) {
      const Box box = boxes_[number];
      for (int64_t item = begin; item < end; ++item) {
        const int64_t block = item % tiles_ / method.parts;
        const int64_t part = item % method.parts;
        if (item == begin || part == 0) {
          boxes_.move_target(staged.target, boxes_.target_at(arguments[1].pointer()), box,
                             method.target_channels(block), false);
        }
        boxes_.stage_source(staged.source, arguments[0].pointer(), box, method.source_channels(block, part));
        staged.weights = first + (item - begin) * method.packed_weights;
        upcoming.clear();
        if (method.fetches_meanwhile && number < last_box) {
          boxes_.list_target(arguments[1].pointer(), boxes_[number + 1], method.target_channels(block), upcoming);
          boxes_.list_source(arguments[0].pointer(), boxes_[number + 1], method.source_channels(block, part), upcoming);
        }
        method.add_gradient(staged, box, block, part);
      }
    }
    if (totals == nullptr) write(arguments, first, begin);
  }

  int64_t tiles_;  ///< Of the weights: a part of a block each.
  int64_t layers_ = 1;
};

template <class T>
Prepared prepare_convolution_in(const Op& op, std::optional<ConvolutionEpilogue> epilogue) {
  if (op.kind != OpKind::ConvolutionWeightGradient) return {std::make_shared<ImageKernel<T>>(op, std::move(epilogue))};
  const auto kernel = std::make_shared<WeightGradientKernel<T>>(op);
  return {kernel, kernel->workspace_bytes()};
}

}  // namespace

Prepared prepare_convolution(const Op& given) {
  if (Prepared product = prepare_pointwise_convolution(given); product.kernel) return product;
  std::optional<ConvolutionEpilogue> epilogue;
  if (given.program) {
    std::optional<Op> map = over_matrices(epilogue_part(given), given.window.channels_last);
    if (!map) return {.refusal = "an operand of the map has uneven rows of pixels"};
    map->inputs[0].dtype = backend::register_type(map->inputs[0].dtype);
    if (std::string reason = refusal_of_program(*map); !reason.empty()) return {.refusal = std::move(reason)};
    epilogue.emplace(given, *map);
  }
  const Op op = given.program ? product_part(given) : given;
  const Shape& image = operand_at(op, ConvolutionRoles(op.kind).image).shape;
  constexpr int64_t most_phases = 4096;
  const int64_t phases =
      std::min<int64_t>(op.window.down.stride, image[2]) * std::min<int64_t>(op.window.along.stride, image[3]);
  if (op.kind == OpKind::ConvolutionImageGradient && phases > most_phases) {
    return {.refusal = text("a stride that covers more than {} pixels", most_phases)};
  }
  return op.outputs[0].dtype == float64 ? prepare_convolution_in<double>(op, std::move(epilogue))
                                        : prepare_convolution_in<float>(op, std::move(epilogue));
}

}  // namespace tenon::detail::cpu
