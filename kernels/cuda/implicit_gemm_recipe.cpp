// Float32 convolutions and their gradients as BF16x6 products, of which one factor is the windows over the images.

#include "core/fail.hpp"
#include "kernels/cuda/bf16x6.hpp"

#include <algorithm>
#include <numeric>

namespace tenon::detail::cuda {
namespace {

using std::int64_t;

/// The windows that give each pixel of `result`. Each group is one matrix of a batch.
struct WindowsOver {
  Slot slot;
  Shape images;
  Shape result;
  Window window;

  int64_t row_length() const { return window.channels_last ? result[3] : static_cast<int64_t>(round_up(result[3], 4)); }
  int64_t count() const { return result[0] * result[2] * row_length(); }
  int64_t channels() const { return images[1] / window.groups; }
  int64_t filters() const { return result[1] / window.groups; }
  int64_t elements() const { return channels() * tap_count(window); }

  Bf16x6Factor as_factor(bool is_deep_in_windows) const {
    const PatchPlan plan{planes_of(images, window.channels_last),
                         make_divisor(channels()),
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
    return {lines, {channels() * plan.image.channel}, [=, *this](Call& call, const std::string& offset) {
              const std::string first = call.pass_pointer("float", slot) + offset;
              return text("Patches<{}, {}, {}, {}, {}>{{{}, {}}}", unpadded(window.down), unpadded(window.along),
                          window.channels_last, is_deep_in_windows, window.channels_last && channels() % 4 != 0, first,
                          call.pass_plan("PatchPlan", plan));
            }};
  }
};

Operand floats_in_format(const Shape& shape, const Window& window) {
  return {Source::Memory, float32, shape, format_strides(shape, format_of(window))};
}

Op epilogue_by_group(Op epilogue, int64_t groups) {
  for (std::size_t i = 0; i < argument_count(epilogue); ++i) {
    Operand& operand = operand_at(epilogue, i);
    operand.shape = epilogue.shape;
    operand = by_group(operand, 1, groups);
  }
  epilogue.shape = epilogue.inputs[0].shape;
  return epilogue;
}

/// What becomes of a convolution's result, as a map over its shape.
Op epilogue_of(const Op& op) {
  return has_epilogue(op.kind) ? epilogue_part(op) : storing(floats_in_format(op.shape, op.window));
}

/// `slots` are those of the epilogue.
void add_product(Recipe& recipe, const WindowsOver& windows, Slot weight, const Op& epilogue, Slots slots) {
  const int64_t filters = windows.filters();
  const int64_t depth = windows.elements();
  const Bf16x6Factor taps =
      Bf16x6Factor::dense(weight, {filters, depth, 1}, depth, Lines::AlongDepth, {filters * depth});
  const Bf16x6Factor patches = windows.as_factor(false);
  Op grouped = epilogue_by_group(epilogue, windows.window.groups);
  if (!windows.window.channels_last)
    return add_bf16x6(recipe, {with_axes_swapped(grouped, 1, 2), slots, 3, depth, taps, patches, "patches.cuh"});

  std::vector strides{by_group(floats_in_format(epilogue.shape, windows.window), 1, windows.window.groups).strides};
  for (std::size_t i = 1; i < argument_count(grouped); ++i) strides.push_back(operand_at(grouped, i).strides);
  const Loops pixels = make_loops(grouped.shape, ~(axis_bit(0) | axis_bit(2)), strides);
  const auto framed = [](int64_t group, Shape of_pixels, int64_t filter) {
    of_pixels.insert_at(0, group);
    of_pixels.push_back(filter);
    return of_pixels;
  };
  grouped.shape = framed(windows.window.groups, pixels.sizes, filters);
  for (std::size_t i = 0; i < strides.size(); ++i) {
    operand_at(grouped, i).shape = grouped.shape;
    operand_at(grouped, i).strides = framed(strides[i][0], pixels.strides[i], strides[i][2]);
  }
  add_bf16x6(recipe, {grouped, slots, 1, depth, patches, taps, "patches.cuh", pixels.sizes.size()});
}

/// Whether so few filters, as in a network's last layer, would leave most of a tile empty.
bool has_few_filters(const WindowsOver& windows) {
  constexpr int64_t few = 8;
  constexpr int64_t products_worth_two_launches = 1 << 24;
  const Window& window = windows.window;
  return window.groups == 1 && windows.filters() <= few && window.along.size > 2 && window.along.stride == 1 &&
         windows.count() * windows.elements() >= products_worth_two_launches;
}

/// The taps along a row become filters of their own, whose results are then shifted and added up.
void add_product_by_taps(Recipe& recipe, const WindowsOver& windows, Slot weight, const Op& epilogue, Slots slots) {
  const WindowAxis& along = windows.window.along;
  const int64_t filters = windows.filters();
  WindowsOver columns = windows;
  columns.window.along = {1, 1, along.padding, 1};
  columns.result[1] *= along.size;
  columns.result[3] += window_span(along) - 1;

  const Operand taps =
      floats_in_format({filters, windows.channels(), windows.window.down.size, along.size}, windows.window);
  Operand spread = floats_in_format({columns.result[1], taps.shape[1], taps.shape[2], 1}, windows.window);
  spread.shape = taps.shape;
  spread.strides[3] = filters * spread.strides[0];
  const Slot spread_slot = recipe.reserve(element_count(taps.shape) * int64_t{sizeof(float)});
  add_copy(recipe, taps, spread, weight, spread_slot);

  Operand terms = floats_in_format(columns.result, windows.window);
  const Slot terms_slot = recipe.reserve(element_count(terms.shape) * int64_t{sizeof(float)});
  add_product(recipe, columns, spread_slot, storing(terms), {&terms_slot, 1});
  terms = by_group(terms, 1, along.size);
  terms.shape.back() = windows.result[3];
  terms.strides[0] += along.dilation * terms.strides.back();
  add_sum_with_epilogue(recipe, terms, terms_slot, epilogue, slots);
}

void add_windows_times_filters(Recipe& recipe, const WindowsOver& windows, Slot weight, const Op& epilogue,
                               Slots slots) {
  const bool by_taps = has_few_filters(windows) && can_follow_sum(epilogue);
  (by_taps ? add_product_by_taps : add_product)(recipe, windows, weight, epilogue, slots);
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
  const Window window{down.window, along.window, op.window.groups, op.window.channels_last};
  if (tap_count(window) == 0) {
    epilogue.inputs[0].strides = {0, 0, 0, 0};
    own_slots[0] = add_zeros(recipe, float32, 1);
    return add_program(recipe, epilogue, own_slots);
  }

  Operand taps = by_group(floats_in_format(op.inputs[0].shape, window), 0, window.groups);
  Slot last_tap = slots[0];
  last_tap.shift += (down.last_tap * taps.strides[3] + along.last_tap * taps.strides[4]) * int64_t{sizeof(float)};
  taps.shape = {window.groups, taps.shape[2], taps.shape[1], down.window.size, along.window.size};
  taps.strides = {taps.strides[0], taps.strides[2], taps.strides[1], -taps.strides[3] * down.tap_step,
                  -taps.strides[4] * along.tap_step};
  const Operand filters = floats_in_format({op.shape[1], taps.shape[2], taps.shape[3], taps.shape[4]}, window);
  const Slot turned = recipe.reserve(element_count(taps.shape) * int64_t{sizeof(float)});
  add_copy(recipe, taps, by_group(filters, 0, window.groups), last_tap, turned);
  add_windows_times_filters(recipe, {slots[1], op.inputs[1].shape, epilogue.shape, window}, turned, epilogue,
                            std::span(own_slots).subspan(1));
}

void add_image_gradient(Recipe& recipe, const Op& op, Slots slots) {
  for (int64_t row = 0; row < std::min<int64_t>(op.window.down.stride, op.shape[2]); ++row) {
    for (int64_t column = 0; column < std::min<int64_t>(op.window.along.stride, op.shape[3]); ++column)
      add_phase(recipe, op, slots, {op.window.down, op.shape[2], row}, {op.window.along, op.shape[3], column});
  }
}

/// For each filter, the sum over all windows of their elements times its part of `given`.
void add_given_times_windows(Recipe& recipe, const WindowsOver& windows, Slot given, Slot sums) {
  const Shape& result = windows.result;
  const int64_t filters = windows.filters();
  const Window pixels{.groups = windows.window.groups};
  const Bf16x6Factor left =
      windows.window.channels_last
          ? Bf16x6Factor::dense(given, {filters, 1, result[1]}, windows.count(), Lines::AcrossDepth, {filters})
          : WindowsOver{given, result, result, pixels}.as_factor(true);
  const Shape shape{windows.window.groups, filters, windows.elements()};
  add_bf16x6(recipe, {storing({Source::Memory, float32, shape, contiguous_strides(shape)}),
                      {&sums, 1},
                      1,
                      windows.count(),
                      left,
                      windows.as_factor(true),
                      "patches.cuh"});
}

void add_gradient_of_filters(Recipe& recipe, const Op& op, Slots slots) {
  const WindowsOver windows{slots[0], op.inputs[0].shape, op.inputs[1].shape, op.window};
  if (!has_few_filters(windows) || op.window.down.stride != 1)
    return add_given_times_windows(recipe, windows, slots[1], slots[2]);

  // Windows over the result's gradient fill the tiles. They meet the taps from last to first.
  WindowsOver swapped{slots[1], windows.result, windows.images, op.window};
  for (WindowAxis* axis : {&swapped.window.down, &swapped.window.along})
    axis->padding = static_cast<std::int32_t>(window_span(*axis) - 1 - axis->padding);
  const int64_t bytes = element_count(op.shape) * int64_t{sizeof(float)};
  Slot sums = recipe.reserve(bytes);
  add_given_times_windows(recipe, swapped, slots[0], sums);
  const Strides steps = floats_in_format({op.shape[1], op.shape[0], op.shape[2], op.shape[3]}, op.window).strides;
  sums.shift += ((op.shape[2] - 1) * steps[2] + (op.shape[3] - 1) * steps[3]) * int64_t{sizeof(float)};
  add_copy(recipe, {Source::Memory, float32, op.shape, {steps[1], steps[0], -steps[2], -steps[3]}},
           floats_in_format(op.shape, op.window), sums, slots[2]);
}

bool suits_implicit_gemm(const Recipe& recipe, const Op& op) {
  const OpKind kind = without_epilogue(op.kind);
  const Window& window = op.window;
  const bool is_transposed = kind == OpKind::ConvolutionImageGradient;
  const Shape& source = op.inputs[is_transposed ? 1 : 0].shape;
  const Shape& target = kind == OpKind::ConvolutionWeightGradient ? op.inputs[1].shape : op.shape;
  WindowsOver windows{{}, source, target, window};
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
  const bool is_wide = windows.channels() > widest_direct_group;
  const bool has_packs =
      window.channels_last ? is_wide || source[1] % 4 == 0 : 4 * windows.result[3] >= 3 * windows.row_length();
  constexpr int64_t most_phases = 16;
  // With channels first, each phase writes its share of every sector of memory.
  constexpr int64_t most_phases_in_a_row = 4;
  const bool has_many_phases = is_transposed && (int64_t{window.down.stride} * window.along.stride > most_phases ||
                                                 (!window.channels_last && window.along.stride > most_phases_in_a_row));
  const bool has_narrow_groups = window.groups > 1 && (!is_wide || windows.filters() <= widest_direct_group);
  return !has_narrow_groups && is_small && has_packs && !has_many_phases &&
         suits_bf16x6(recipe, op, windows.count(), is_wide ? std::max(windows.filters(), least_bf16x6_side) : target[1],
                      windows.elements());
}

/// cuDNN has no tensor-core kernel for groups with such long windows in a half type, and takes several times as long as
/// float32 does here.
bool add_widened(Recipe& recipe, const Op& op, Slots slots) {
  constexpr int longest_window = 32;
  if (op.kind != OpKind::Convolution || op.window.groups == 1 ||
      std::max(op.window.down.size, op.window.along.size) <= longest_window)
    return false;
  Op wide = op;
  wide.allow_tf32 = false;
  for (Operand& input : wide.inputs) input = floats_in_format(input.shape, op.window);
  if (!suits_implicit_gemm(recipe, wide)) return false;
  std::array<Slot, 2> copies;
  for (std::size_t i = 0; i < copies.size(); ++i) {
    copies.at(i) = recipe.reserve(element_count(wide.inputs[i].shape) * int64_t{sizeof(float)});
    add_copy(recipe, op.inputs[i], wide.inputs[i], slots[i], copies.at(i));
  }
  add_product(recipe, {copies[0], op.inputs[0].shape, op.shape, op.window}, copies[1], storing(op.outputs[0]),
              slots.subspan(2));
  return true;
}

}  // namespace

bool add_implicit_gemm(Recipe& recipe, const Op& op, Slots slots) {
  if (is_half(op.inputs[0].dtype)) return add_widened(recipe, op, slots);
  if (!suits_implicit_gemm(recipe, op)) return false;
  const OpKind kind = without_epilogue(op.kind);
  if (kind == OpKind::Convolution) {
    add_windows_times_filters(recipe, {slots[0], op.inputs[0].shape, op.shape, op.window}, slots[1], epilogue_of(op),
                              slots.subspan(2));
  } else if (kind == OpKind::ConvolutionImageGradient) {
    add_image_gradient(recipe, op, slots);
  } else {
    add_gradient_of_filters(recipe, op, slots);
  }
  return true;
}

}  // namespace tenon::detail::cuda
