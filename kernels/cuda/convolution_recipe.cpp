// The launches of the convolutions that Tenon's own kernel runs.

#include "core/fail.hpp"
#include "kernels/cuda/recipe.hpp"
#include "kernels/ir/program_builder.hpp"
#include "kernels/ir/schedule.hpp"
#include "kernels/ir/windows.hpp"

#include <algorithm>
#include <numeric>

namespace tenon::detail::cuda {
namespace {

using std::int64_t;

constexpr int64_t longest_strip = 8;

class ConvolutionWriter {
 public:
  ConvolutionWriter(Recipe& recipe, const Op& op, Slots slots)
      : recipe_(recipe),
        op_(op),
        slots_(slots),
        window_(op.window),
        image_(op.kind == OpKind::ConvolutionImageGradient ? op.outputs[0] : op.inputs[0]),
        weight_(operand_at(op, op.kind == OpKind::Convolution                ? 1
                               : op.kind == OpKind::ConvolutionImageGradient ? 0
                                                                             : 2)),
        result_(op.kind == OpKind::Convolution ? op.outputs[0] : op.inputs[1]),
        is_gradient_(op.kind == OpKind::ConvolutionImageGradient),
        depth_((is_gradient_ ? result_ : image_).shape[1] / window_.groups),
        filters_((is_gradient_ ? image_ : result_).shape[1]),
        width_(pack_width()),
        plan_{planes_of(image_.shape, window_.channels_last), planes_of(result_.shape, window_.channels_last), 0, 0} {}

  void add_calls() {
    if (!convolves_directly(op_.kind, window_, image_.dtype, image_.shape, result_.shape)) {
      recipe_.refusal = "cuDNN is faster for these channels and taps";
      return;
    }
    const Shape& shape = is_gradient_ ? image_.shape : result_.shape;
    // Strips of even length waste no work on a row of 7 or 28 pixels.
    const int64_t even = window_.channels_last ? ceil_div(shape[3], ceil_div(shape[3], longest_strip)) : longest_strip;
    strip_ = static_cast<int64_t>(round_up(even, is_gradient_ ? window_.along.stride : 1));
    const Shape strips{shape[0], shape[2], ceil_div(shape[3], strip_)};
    op_.kind == OpKind::ConvolutionWeightGradient ? add_weight_gradient(strips) : add_convolution(strips);
  }

 private:
  bool has_planes_apart() const { return window_.groups > 1 && !window_.channels_last; }

  int64_t pack_width() const {
    // A thread holds a row of taps for each filter of its pack.
    const int64_t widest = window_.along.size <= 13 ? 4 : 2;
    const bool is_depthwise = window_.groups > 1 && window_.groups == filters_ && depth_ == 1;
    if (is_depthwise) return window_.channels_last ? std::gcd(filters_, widest) : 1;
    return std::gcd(filters_ / window_.groups, widest);
  }

  Operand grouped_weight() const { return by_group(weight_, 0, window_.groups); }

  /// Floats in that shape, with the kernel's filter changing fastest.
  Operand filters_last() const {
    Operand taps = grouped_weight();
    taps.dtype = float32;
    taps.strides = {filters_ / window_.groups, 1, tap_count(window_) * filters_, window_.along.size * filters_,
                    filters_};
    if (is_gradient_) std::swap(taps.strides[1], taps.strides[2]);
    return taps;
  }

  Call start(Shape threads) const {
    if (has_planes_apart()) std::rotate(threads.begin(), threads.end() - 1, threads.end());
    Call call{.name = "tenon_convolution",
              .header = "convolution.cuh",
              .blocks = ceil_div(element_count(threads), block_threads)};
    call.prelude =
        text("const DirectConvolution<{}, {}, {}, {}, {}, {}, {}, {}, {}> convolution({});\n",
             stored_type(image_.dtype), sliding_type(window_.down), sliding_type(window_.along), depth_, filters_,
             window_.groups, window_.channels_last, strip_, width_, call.pass_plan("ConvolutionPlan", plan_));
    call.prelude +=
        text("const auto point = convolution.position<{}>(block, {});\n", threads.size(), call.pass_sizes(threads));
    call.body = text("if (thread_number(block) >= {}) return;\n", call.pass(element_count(threads)));
    return call;
  }

  std::string pointer(Call& call, std::size_t position) const {
    return call.pass_pointer(stored_type(image_.dtype), slots_[position]);
  }

  void add_convolution(Shape threads) {
    const Slot taps = recipe_.reserve(element_count(weight_.shape) * int64_t{sizeof(float)});
    add_copy(recipe_, grouped_weight(), filters_last(), slots_[is_gradient_ ? 0 : 1], taps);
    threads.push_back(filters_ / width_);
    Call call = start(threads);
    call.body += text("convolution.convolve<{}>(point, {}, ", is_gradient_, pointer(call, is_gradient_ ? 1 : 0));
    call.body += call.pass_pointer("float", taps) + ", ";
    call.body += pointer(call, 2) + ");\n";
    recipe_.calls.push_back(std::move(call));
  }

  void add_weight_gradient(const Shape& strips) {
    constexpr int64_t taps_in_registers = 12;
    const int64_t lines = weight_.shape[1] * weight_.shape[2];
    int64_t held = std::clamp<int64_t>(taps_in_registers / weight_.shape[3], 1, lines);
    while (lines % held != 0) --held;
    const int64_t worker_threads = lines / held * filters_ / width_;
    constexpr int64_t least_share = 4;
    plan_.strips = element_count(strips);
    plan_.workers = std::clamp<int64_t>(recipe_.card.multiprocessors * 2 * block_threads / worker_threads, 1,
                                        ceil_div(plan_.strips, least_share));
    const int64_t taps = element_count(weight_.shape);
    const Slot partials = recipe_.reserve(plan_.workers * taps * int64_t{sizeof(float)});
    Call call = start({plan_.workers, lines / held, filters_ / width_});
    call.resident_blocks = 2;
    call.body += text("convolution.differentiate_weight<{}, {}>(point, {}, ", held, result_.shape[3] % strip_ == 0,
                      call.pass_sizes(strips));
    for (const std::size_t position : {0U, 1U}) call.body += pointer(call, position) + ", ";
    call.body += call.pass_pointer("float", partials) + ");\n";
    recipe_.calls.push_back(std::move(call));

    const auto by_worker = [&](Operand x, int64_t stride) {
      x.shape.insert_at(0, plan_.workers);
      x.strides.insert_at(0, stride);
      return x;
    };
    ProgramBuilder builder;
    Op join{{}, OpKind::Reduce};
    join.inputs = {by_worker(filters_last(), taps)};
    join.outputs = {by_worker(grouped_weight(), 0)};
    join.shape = join.inputs[0].shape;
    join.reduced_axes = axis_bit(0);
    join.program = builder.finish(std::array{builder.add({Opcode::ReduceSum, float32, {builder.input(0, float32)}})});
    add_program(recipe_, join, std::array{partials, slots_[2]});
  }

  Recipe& recipe_;
  const Op& op_;
  Slots slots_;
  const Window& window_;
  const Operand& image_;
  const Operand& weight_;
  const Operand& result_;
  bool is_gradient_;  ///< Of the image.
  int64_t depth_;
  int64_t filters_;
  int64_t width_;  ///< Of a pack of filters.
  int64_t strip_ = 0;
  ConvolutionPlan plan_;
};

}  // namespace

Planes planes_of(const Shape& images, bool has_channels_last) {
  const int64_t area = images[2] * images[3];
  const int64_t column = has_channels_last ? images[1] : 1;
  return {images[2], images[3], images[1] * area, has_channels_last ? 1 : area, images[3] * column, column};
}

bool convolves_directly(OpKind kind, const Window& window, DType dtype, const Shape& image, const Shape& result) {
  // The loops along a row are unrolled, and positions within an image have 32 bits.
  const int64_t longest_row = window.groups > 1 ? 32 : 13;
  const auto is_near = [](const WindowAxis& axis, int64_t limit) {
    return std::max<int64_t>({window_span(axis), axis.stride * int64_t{8}, axis.padding}) <= limit;
  };
  if ((dtype != float32 && !is_half(dtype)) || window.along.size > longest_row) return false;
  if (!is_near(window.along, 32) || !is_near(window.down, 1024)) return false;
  if (std::max(element_count(image), element_count(result)) / image[0] > 1 << 28) return false;
  // With channels first a strip is a pack, and so a power of two.
  if (window.groups > 1 && !window.channels_last && longest_strip % window.along.stride != 0) return false;
  const bool is_gradient = kind == OpKind::ConvolutionImageGradient;
  const int64_t sources = (is_gradient ? result : image)[1] / window.groups;
  const int64_t targets = (is_gradient ? image : result)[1] / window.groups;
  const bool is_narrow = std::max(sources, targets) <= widest_direct_group;
  // cuDNN has kernels for narrow groups only in half types, and none for a group of one channel.
  if (window.groups > 1) return is_narrow && (dtype == float32 || std::min(sources, targets) == 1);
  if (is_gradient && !window.channels_last && longest_strip % window.along.stride != 0) return false;
  // Unfolded, a strided stem runs on tensor cores, which pays with many filters.
  constexpr int64_t few_filters = 32;
  if (is_half(dtype) && window.along.stride > 1 && targets > few_filters) return false;
  constexpr int64_t few_channels = 4;
  constexpr int64_t products_hidden_by_storing = 48;
  return (is_narrow && dtype == float32) ||
         (sources <= few_channels && sources * tap_count(window) <= products_hidden_by_storing);
}

void add_convolution(Recipe& recipe, const Op& op, Slots slots) {
  if (op.program) recipe.refusal = program_refusal(op);
  if (!recipe.refusal.empty()) return;
  if (add_implicit_gemm(recipe, op, slots)) return;
  if (!has_epilogue(op.kind)) return ConvolutionWriter(recipe, op, slots).add_calls();
  recipe.refusal = "only an implicit GEMM takes an epilogue";
}

}  // namespace tenon::detail::cuda
