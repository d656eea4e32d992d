// Float32 convolutions and their gradients as BF16x6 products, of which one factor is the windows over the images.

#include "core/fail.hpp"
#include "kernels/cuda/bf16x6.hpp"

#include <algorithm>

namespace tenon::detail::cuda {
namespace {

using std::int64_t;

/// The windows that give each pixel of `result`.
struct WindowsOver {
  Slot slot;
  Shape images;
  Shape result;
  Window window;

  int64_t row_length() const { return window.channels_last ? result[3] : static_cast<int64_t>(round_up(result[3], 4)); }
  int64_t count() const { return result[0] * result[2] * row_length(); }
  int64_t elements() const { return images[1] * tap_count(window); }

  Bf16x6Factor as_factor(bool is_deep_in_windows) const {
    const PatchPlan plan{planes_of(images, window.channels_last),
                         make_divisor(images[1]),
                         make_divisor(result[2]),
                         make_divisor(row_length()),
                         result[3],
                         is_deep_in_windows ? elements() : count()};
    const Lines lines = window.channels_last != is_deep_in_windows ? Lines::AlongDepth : Lines::AcrossDepth;
    return {lines, {}, [=, *this](Call& call, const std::string& /*offset*/) {
              const std::string first = call.pass_pointer("float", slot);
              return text("Patches<{}, {}, {}, {}>{{{}, {}}}", sliding_type(window.down), sliding_type(window.along),
                          window.channels_last, is_deep_in_windows, first, call.pass_plan("PatchPlan", plan));
            }};
  }
};

Operand float_matrix(int64_t rows, int64_t columns) { return {Source::Memory, float32, {rows, columns}, {columns, 1}}; }

/// What becomes of a convolution's result, as a map over its shape.
Op epilogue_of(const Op& op) {
  if (op.kind != without_epilogue(op.kind)) return epilogue_part(op);
  const MemoryFormat format = op.window.channels_last ? channels_last : contiguous_format;
  return storing({Source::Memory, float32, op.shape, format_strides(op.shape, format)});
}

/// `slots` are those of the epilogue.
void add_windows_times_filters(Recipe& recipe, const WindowsOver& windows, Slot weight, const Op& epilogue,
                               Slots slots) {
  const int64_t filters = windows.result[1];
  const int64_t depth = windows.elements();
  const Bf16x6Factor taps = Bf16x6Factor::dense(weight, {filters, depth, 1}, Lines::AlongDepth);
  const Bf16x6Factor patches = windows.as_factor(false);
  if (!windows.window.channels_last) {
    const Op by_filter = with_axes_swapped(epilogue, 0, 1);
    return add_bf16x6(recipe, {by_filter, slots, 3, depth, taps, patches, "patches.cuh"});
  }
  const Strides in_order = format_strides(epilogue.shape, channels_last);
  Op by_window = epilogue;
  by_window.shape = {windows.count(), filters};
  for (std::size_t i = 0; i < argument_count(epilogue); ++i) {
    Operand& operand =
        i < by_window.inputs.size() ? by_window.inputs[i] : by_window.outputs[i - by_window.inputs.size()];
    const Loops pixels = make_loops(epilogue.shape, ~axis_bit(1), {operand.strides, in_order});
    if (i > 0 && pixels.sizes.size() > 1)
      recipe.refusal = "an operand of its map has no one stride from pixel to pixel";
    operand.shape = by_window.shape;
    operand.strides = {pixels.strides[0].back(), operand.strides[1]};
  }
  if (recipe.refusal.empty()) add_bf16x6(recipe, {by_window, slots, 1, depth, patches, taps, "patches.cuh"});
}

/// Without a stride it is a convolution of the result's gradient, by the weight with its taps reversed.
void add_image_gradient(Recipe& recipe, const Op& op, Slots slots) {
  Window window = op.window;
  for (WindowAxis* axis : {&window.down, &window.along})
    axis->padding = static_cast<std::int32_t>(window_span(*axis) - 1 - axis->padding);
  const MemoryFormat format = window.channels_last ? channels_last : contiguous_format;
  Operand weight = op.inputs[0];
  weight.strides = format_strides(weight.shape, format);
  Operand turned = weight;
  turned.strides = format_strides({weight.shape[1], weight.shape[0], weight.shape[2], weight.shape[3]}, format);
  std::swap(turned.strides[0], turned.strides[1]);
  const Slot first = recipe.reserve(element_count(weight.shape) * int64_t{sizeof(float)});
  Slot last_tap = first;
  for (const std::size_t axis : {2U, 3U}) {
    last_tap.position += (weight.shape[axis] - 1) * turned.strides[axis] * sizeof(float);
    turned.strides[axis] *= -1;
  }
  add_copy(recipe, weight, turned, slots[0], last_tap);
  add_windows_times_filters(recipe, {slots[1], op.inputs[1].shape, op.shape, window}, first, epilogue_of(op),
                            slots.subspan(2));
}

void add_gradient_of_filters(Recipe& recipe, const Op& op, Slots slots) {
  const Shape& result = op.inputs[1].shape;
  const WindowsOver windows{slots[0], op.inputs[0].shape, result, op.window};
  const Bf16x6Factor given = op.window.channels_last
                                 ? Bf16x6Factor::dense(slots[1], {result[1], 1, result[1]}, Lines::AcrossDepth)
                                 : WindowsOver{slots[1], result, result, {}}.as_factor(true);
  add_bf16x6(recipe, {storing(float_matrix(result[1], windows.elements())), slots.subspan(2), 1, windows.count(), given,
                      windows.as_factor(true), "patches.cuh"});
}

}  // namespace

bool add_implicit_gemm(Recipe& recipe, const Op& op, Slots slots) {
  const OpKind kind = without_epilogue(op.kind);
  const Window& window = op.window;
  const bool is_transposed = kind == OpKind::ConvolutionImageGradient;
  const Shape& source = op.inputs[is_transposed ? 1 : 0].shape;
  const Shape& target = kind == OpKind::ConvolutionWeightGradient ? op.inputs[1].shape : op.shape;
  const WindowsOver windows{slots[0], source, target, window};
  // Positions within an image have 32 bits, also in its padding.
  const auto is_near = [](const WindowAxis& axis) {
    return std::max<int64_t>({window_span(axis), axis.padding, axis.stride}) <= 1 << 12;
  };
  const bool is_small = element_count(source) / source[0] <= 1 << 28 && element_count(target) / target[0] <= 1 << 28 &&
                        is_near(window.down) && is_near(window.along);
  const bool has_packs = window.channels_last ? source[1] % 4 == 0 : 4 * target[3] >= 3 * windows.row_length();
  const bool skips_pixels = is_transposed && (window.down.stride > 1 || window.along.stride > 1);
  if (window.groups > 1 || !is_small || !has_packs || skips_pixels ||
      !suits_bf16x6(recipe, op, windows.count(), target[1], windows.elements()))
    return false;
  if (kind == OpKind::Convolution) {
    add_windows_times_filters(recipe, windows, slots[1], epilogue_of(op), slots.subspan(2));
  } else {
    is_transposed ? add_image_gradient(recipe, op, slots) : add_gradient_of_filters(recipe, op, slots);
  }
  return true;
}

}  // namespace tenon::detail::cuda
