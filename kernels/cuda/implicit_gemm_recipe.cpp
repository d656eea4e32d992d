// Float32 convolutions and their gradients as BF16x6 products, of which one factor is the windows over the images.

#include "core/fail.hpp"
#include "kernels/cuda/bf16x6.hpp"

#include <algorithm>
#include <numeric>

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
                         is_deep_in_windows ? elements() : count(),
                         window.down.padding,
                         window.along.padding};
    const auto unpadded = [](const WindowAxis& axis) {
      return sliding_type({axis.size, axis.stride, 0, axis.dilation});
    };
    const Lines lines = window.channels_last != is_deep_in_windows ? Lines::AlongDepth : Lines::AcrossDepth;
    return {lines, {}, [=, *this](Call& call, const std::string& /*offset*/) {
              const std::string first = call.pass_pointer("float", slot);
              return text("Patches<{}, {}, {}, {}, {}>{{{}, {}}}", unpadded(window.down), unpadded(window.along),
                          window.channels_last, is_deep_in_windows, window.channels_last && images[1] % 4 != 0, first,
                          call.pass_plan("PatchPlan", plan));
            }};
  }
};

Operand float_matrix(int64_t rows, int64_t columns) { return {Source::Memory, float32, {rows, columns}, {columns, 1}}; }

/// What becomes of a convolution's result, as a map over its shape.
Op epilogue_of(const Op& op) {
  if (has_epilogue(op.kind)) return epilogue_part(op);
  const MemoryFormat format = op.window.channels_last ? channels_last : contiguous_format;
  return storing({Source::Memory, float32, op.shape, format_strides(op.shape, format)});
}

/// `slots` are those of the epilogue.
void add_windows_times_filters(Recipe& recipe, const WindowsOver& windows, Slot weight, const Op& epilogue,
                               Slots slots) {
  const int64_t filters = windows.result[1];
  const int64_t depth = windows.elements();
  const Bf16x6Factor taps = Bf16x6Factor::dense(weight, {filters, depth, 1}, depth, Lines::AlongDepth);
  const Bf16x6Factor patches = windows.as_factor(false);
  if (!windows.window.channels_last) {
    const Op by_filter = with_axes_swapped(epilogue, 0, 1);
    return add_bf16x6(recipe, {by_filter, slots, 3, depth, taps, patches, "patches.cuh"});
  }
  std::vector strides{format_strides(epilogue.shape, channels_last)};
  for (std::size_t i = 1; i < argument_count(epilogue); ++i) strides.push_back(operand_at(epilogue, i).strides);
  const Loops pixels = make_loops(epilogue.shape, ~axis_bit(1), strides);
  Op by_window = epilogue;
  by_window.shape = pixels.sizes;
  by_window.shape.push_back(filters);
  for (std::size_t i = 0; i < strides.size(); ++i) {
    Operand& operand = operand_at(by_window, i);
    operand.shape = by_window.shape;
    operand.strides = pixels.strides[i];
    operand.strides.push_back(strides[i][1]);
  }
  add_bf16x6(recipe, {by_window, slots, 1, depth, patches, taps, "patches.cuh", pixels.sizes.size()});
}

/// The pixels along an axis whose positions leave one remainder by the stride. The same few taps reach them all.
struct Phase {
  Phase(const WindowAxis& axis, int64_t size, int64_t remainder)
      : first_pixel(remainder),
        pixels(ceil_div(size - remainder, axis.stride)),
        tap_step(axis.stride / std::gcd(axis.stride, axis.dilation)) {
    const auto distance = [&](int64_t tap) { return remainder + axis.padding - tap * axis.dilation; };
    last_tap = axis.size - 1;
    while (last_tap >= 0 && distance(last_tap) % axis.stride != 0) --last_tap;
    window = {static_cast<std::int32_t>((last_tap + tap_step) / tap_step), 1,
              static_cast<std::int32_t>(-distance(last_tap) / axis.stride),
              static_cast<std::int32_t>(axis.dilation * tap_step / axis.stride)};
  }

  int64_t first_pixel;
  int64_t pixels;
  int64_t tap_step;
  int64_t last_tap;   ///< -1 if there is none.
  WindowAxis window;  ///< Over the result's gradient, with the taps from last to first.
};

/// The image's gradient in one phase of each axis is a convolution of the result's gradient, without a stride.
void add_phase(Recipe& recipe, const Op& op, Slots slots, const Phase& down, const Phase& along) {
  Op epilogue = epilogue_of(op);
  epilogue.shape = {op.shape[0], op.shape[1], down.pixels, along.pixels};
  std::vector own_slots(slots.begin() + 1, slots.end());
  for (std::size_t i = 0; i < argument_count(epilogue); ++i) {
    Operand& operand = operand_at(epilogue, i);
    const int64_t unit = argument_step(operand.source, operand.dtype);
    own_slots[i].shift += (down.first_pixel * operand.strides[2] + along.first_pixel * operand.strides[3]) * unit;
    operand.shape = epilogue.shape;
    operand.strides[2] *= op.window.down.stride;
    operand.strides[3] *= op.window.along.stride;
  }
  const Window window{down.window, along.window, 1, op.window.channels_last};
  if (tap_count(window) == 0) {
    epilogue.inputs[0].strides = {0, 0, 0, 0};
    own_slots[0] = add_zeros(recipe, float32, 1);
    return add_program(recipe, epilogue, own_slots);
  }

  const MemoryFormat format = window.channels_last ? channels_last : contiguous_format;
  Operand taps = op.inputs[0];
  taps.strides = format_strides(taps.shape, format);
  Slot last_tap = slots[0];
  last_tap.shift += (down.last_tap * taps.strides[2] + along.last_tap * taps.strides[3]) * int64_t{sizeof(float)};
  taps.shape = {taps.shape[1], taps.shape[0], down.window.size, along.window.size};
  taps.strides = {taps.strides[1], taps.strides[0], -taps.strides[2] * down.tap_step,
                  -taps.strides[3] * along.tap_step};
  const Slot turned = recipe.reserve(element_count(taps.shape) * int64_t{sizeof(float)});
  add_copy(recipe, taps, {Source::Memory, float32, taps.shape, format_strides(taps.shape, format)}, last_tap, turned);
  add_windows_times_filters(recipe, {slots[1], op.inputs[1].shape, epilogue.shape, window}, turned, epilogue,
                            std::span(own_slots).subspan(1));
}

void add_image_gradient(Recipe& recipe, const Op& op, Slots slots) {
  for (int64_t row = 0; row < std::min<int64_t>(op.window.down.stride, op.shape[2]); ++row) {
    for (int64_t column = 0; column < std::min<int64_t>(op.window.along.stride, op.shape[3]); ++column)
      add_phase(recipe, op, slots, {op.window.down, op.shape[2], row}, {op.window.along, op.shape[3], column});
  }
}

void add_gradient_of_filters(Recipe& recipe, const Op& op, Slots slots) {
  const Shape& result = op.inputs[1].shape;
  const WindowsOver windows{slots[0], op.inputs[0].shape, result, op.window};
  const Bf16x6Factor given = op.window.channels_last ? Bf16x6Factor::dense(slots[1], {result[1], 1, result[1]},
                                                                           windows.count(), Lines::AcrossDepth)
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
  WindowsOver windows{slots[0], source, target, window};
  if (is_transposed) {
    // The largest phase stands for all.
    windows.result = {target[0], target[1], ceil_div(target[2], window.down.stride),
                      ceil_div(target[3], window.along.stride)};
    for (WindowAxis* axis : {&windows.window.down, &windows.window.along})
      axis->size = static_cast<std::int32_t>(ceil_div(axis->size, axis->stride));
  }
  // Positions within an image have 32 bits, also in its padding.
  const auto is_near = [](const WindowAxis& axis) {
    return std::max<int64_t>({window_span(axis), axis.padding, axis.stride}) <= 1 << 12;
  };
  const bool is_small = element_count(source) / source[0] <= 1 << 28 && element_count(target) / target[0] <= 1 << 28 &&
                        is_near(window.down) && is_near(window.along);
  // Over many channels even a nearly empty tile of filters beats cuDNN.
  const bool is_wide = source[1] > widest_direct_group;
  const bool has_packs =
      window.channels_last ? is_wide || source[1] % 4 == 0 : 4 * windows.result[3] >= 3 * windows.row_length();
  constexpr int64_t most_phases = 16;
  // With channels first, each phase writes its share of every sector of memory.
  constexpr int64_t most_phases_in_a_row = 4;
  const bool has_many_phases = is_transposed && (int64_t{window.down.stride} * window.along.stride > most_phases ||
                                                 (!window.channels_last && window.along.stride > most_phases_in_a_row));
  if (window.groups > 1 || !is_small || !has_packs || has_many_phases ||
      !suits_bf16x6(recipe, op, windows.count(), is_wide ? std::max(target[1], least_bf16x6_side) : target[1],
                    windows.elements()))
    return false;
  if (kind == OpKind::Convolution) {
    add_windows_times_filters(recipe, windows, slots[1], epilogue_of(op), slots.subspan(2));
  } else {
    is_transposed ? add_image_gradient(recipe, op, slots) : add_gradient_of_filters(recipe, op, slots);
  }
  return true;
}

}  // namespace tenon::detail::cuda
