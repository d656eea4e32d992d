// Convolution by im2col and matmul, and pooling by maps.

#include "ops/window_decompositions.hpp"

#include "autograd/core_ops.hpp"
#include "autograd/formula/formula.hpp"
#include "kernels/ir/windows.hpp"
#include "runtime/primitives.hpp"

#include <limits>

namespace tenon::detail {
namespace {

/// The parts of one launch, on its device and under its name.
class WindowWork {
 public:
  WindowWork(Session& session, DeviceState& device, const Launch& whole)
      : route(Route::exactly_on(session, device)),
        name(whole.name),
        wide(backend::register_type(whole.outputs[0]->dtype)),
        window_(whole.window()) {}

  void copy(const View& to, const View& from) const { route.run(copy_launch(to, from, name)); }

  View zeros(const Shape& shape, const Strides& strides) const {
    View made = route.allocate(shape, strides, wide);
    copy(made, View::scalar(0));
    return made;
  }

  void map(const Formula& formula, const ViewList& operands, const ViewList& outputs) const {
    formula.run(route, {outputs[0]->shape, wide}, operands, outputs);
  }

  /// One tap of every window that has it inside the image.
  struct Tap {
    std::int64_t number;
    View pixels;
    Extent rows;
    Extent columns;

    /// The part of a tensor, with the last two axes of the result, that belongs to `pixels`.
    View part_of(const View& result) const {
      return result.sliced(2, rows.begin, rows.size()).sliced(3, columns.begin, columns.size());
    }
  };

  std::vector<Tap> taps(const View& image, const Shape& result) const {
    const WindowAxis& down = window_.down;
    const WindowAxis& along = window_.along;
    std::vector<Tap> found;
    for (std::int64_t number = 0; number < tap_count(window_); ++number) {
      const auto [i, j] = std::pair(number / along.size, number % along.size);
      const Extent rows = outputs_inside(down, i, result[2], image.shape[2]);
      const Extent columns = outputs_inside(along, j, result[3], image.shape[3]);
      if (rows.size() == 0 || columns.size() == 0) continue;
      found.push_back({number,
                       image.sliced(2, tap_position(down, rows.begin, i), rows.size(), down.stride)
                           .sliced(3, tap_position(along, columns.begin, j), columns.size(), along.stride),
                       rows, columns});
    }
    return found;
  }

  const Route route;
  const char* const name;
  const DType wide;

 private:
  Window window_;
};

/// A contiguous view as one matrix for each group.
View group_matrices(View x, std::int64_t groups, std::int64_t columns) {
  x.shape = {groups, x.numel() / groups / columns, columns};
  x.strides = contiguous_strides(x.shape);
  return x;
}

/// The unfolded samples, as [C, taps, N, OH, OW], and the result, as [K, N, OH, OW].
class UnfoldedTile {
 public:
  UnfoldedTile(const WindowWork& work, const Window& window, View image, const View& result)
      : work_(work),
        groups_(window.groups),
        image_(std::move(image)),
        result_(result.transposed(0, 1)),
        columns_(work.route.allocate(
            {image_.shape[1], tap_count(window), result.shape[0], result.shape[2], result.shape[3]}, work.wide)),
        outputs_(work.route.allocate(result_.shape, work.wide)) {}

  void convolve(const View& filters) const {
    unfold();
    multiply(work_.route, work_.name, matrices(outputs_), filters, matrices(columns_), nullptr);
    work_.copy(result_, outputs_);
  }

  void find_image_gradient(const View& filters) const {
    work_.copy(outputs_, result_);
    multiply(work_.route, work_.name, matrices(columns_), filters.transposed(1, 2), matrices(outputs_), nullptr);
    const View totals = work_.zeros(image_.shape, contiguous_strides(image_.shape));
    for (const WindowWork::Tap& tap : work_.taps(totals, result_.shape)) {
      const View term = part_for(tap);
      work_.map(addition(), {&tap.pixels, &term}, {&tap.pixels});
    }
    work_.copy(image_, totals);
  }

  /// Plus `earlier`, if that has elements.
  View weight_gradient(const View& earlier) const {
    unfold();
    work_.copy(outputs_, result_);
    const auto [left, right] = std::pair(matrices(outputs_), matrices(columns_).transposed(1, 2));
    View total = work_.route.allocate({groups_, left.shape[1], right.shape[2]}, work_.wide);
    multiply(work_.route, work_.name, total, left, right, earlier.storage ? &earlier : nullptr);
    return total;
  }

 private:
  View matrices(const View& x) const { return group_matrices(x, groups_, result_.numel() / result_.shape[0]); }
  View part_for(const WindowWork::Tap& tap) const {
    return tap.part_of(columns_.selected(1, tap.number).transposed(0, 1));
  }

  void unfold() const {
    work_.copy(columns_, View::scalar(0));
    for (const WindowWork::Tap& tap : work_.taps(image_, result_.shape)) work_.copy(part_for(tap), tap.pixels);
  }

  const WindowWork& work_;
  std::int64_t groups_;
  View image_;
  View result_;
  View columns_;
  View outputs_;
};

}  // namespace

void convolve_by_im2col(Session& session, DeviceState& device, const Launch& launch) {
  const WindowWork work(session, device, launch);
  const Window& window = launch.window();
  const ConvolutionRoles roles(launch.kind);
  const std::array operands{launch.inputs[0], launch.inputs[1], launch.outputs[0]};
  const View& image = *operands.at(roles.image);
  const View& weight = *operands.at(roles.weight);
  const View& result = *operands.at(roles.result);

  View filters;
  if (launch.kind != OpKind::ConvolutionWeightGradient) {
    filters = work.route.allocate(weight.shape, work.wide);
    work.copy(filters, weight);
    filters = group_matrices(filters, window.groups, weight.numel() / weight.shape[0]);
  }

  const std::int64_t tile_elements = device.is_host() ? 1 << 20 : 1 << 25;
  const std::int64_t per_pixel = image.shape[1] * tap_count(window) + result.shape[1];
  const std::int64_t tile = std::max<std::int64_t>(tile_elements / per_pixel / result.shape[2] / result.shape[3], 1);
  for (std::int64_t first = 0; first < image.shape[0]; first += tile) {
    const std::int64_t count = std::min(tile, image.shape[0] - first);
    const UnfoldedTile samples(work, window, image.sliced(0, first, count), result.sliced(0, first, count));
    if (launch.kind == OpKind::Convolution) samples.convolve(filters);
    if (launch.kind == OpKind::ConvolutionImageGradient) samples.find_image_gradient(filters);
    if (launch.kind == OpKind::ConvolutionWeightGradient) filters = samples.weight_gradient(filters);
  }
  if (launch.kind == OpKind::ConvolutionWeightGradient) {
    work.copy(weight, {filters.storage, weight.shape, contiguous_strides(weight.shape), 0, work.wide});
  }
}

void max_pool_by_maps(Session& session, DeviceState& device, const Launch& launch) {
  static const Formula& keep_larger = builtin(
      "compare taps", [](const Expr& value, const Expr& best, const Expr& chosen, const Expr& tap, const Expr& none) {
        const auto whole = [](const Expr& x) { return read_as(x, Kind::Index); };
        const Expr wins = value > best || isnan(value) || whole(chosen) == whole(none);
        return std::vector{where(wins, value, best), where(wins, whole(tap), whole(chosen))};
      });
  const WindowWork work(session, device, launch);
  const View& maxima = *launch.outputs[0];
  const View& taps = *launch.outputs[1];
  const View none = View::scalar(taps.dtype == uint8 ? 255 : -1);
  work.copy(maxima, View::scalar(-std::numeric_limits<double>::infinity()));
  work.copy(taps, none);
  for (const WindowWork::Tap& tap : work.taps(*launch.inputs[0], maxima.shape)) {
    const auto [best, chosen, number] = std::array{tap.part_of(maxima), tap.part_of(taps), View::scalar(tap.number)};
    work.map(keep_larger, {&tap.pixels, &best, &chosen, &number, &none}, {&best, &chosen});
  }
}

void sum_pool_by_maps(Session& session, DeviceState& device, const Launch& launch) {
  static const Formula& add_if_chosen =
      builtin("add taps", [](const Expr& total, const Expr& term, const Expr& chosen, const Expr& tap) {
        return total + where(read_as(chosen, Kind::Index) == read_as(tap, Kind::Index), term, 0);
      });
  const WindowWork work(session, device, launch);
  const View& in = *launch.inputs[0];
  const View& out = *launch.outputs[0];
  const View totals = work.zeros(out.shape, out.strides);
  const bool is_gradient = launch.kind == OpKind::SumPoolGradient;
  const auto& [image, pooled] = is_gradient ? std::tie(totals, in) : std::tie(in, totals);
  for (const WindowWork::Tap& tap : work.taps(image, pooled.shape)) {
    const View windows = tap.part_of(pooled);
    const View* total = is_gradient ? &tap.pixels : &windows;
    const View* term = is_gradient ? &windows : &tap.pixels;
    if (launch.inputs.size() == 1) {
      work.map(addition(), {total, term}, {total});
    } else {
      const auto [chosen, number] = std::pair(tap.part_of(*launch.inputs[1]), View::scalar(tap.number));
      work.map(add_if_chosen, {total, term, &chosen, &number}, {total});
    }
  }
  work.copy(out, totals);
}

}  // namespace tenon::detail
