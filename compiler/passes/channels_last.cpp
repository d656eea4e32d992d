// Tensor cores convolve with the channels innermost, and a library transposes every other operand on its way in and
// out. Nothing outside a step sees its temporaries, so they can lie as the convolutions want them.

#include "compiler/lineage.hpp"
#include "compiler/passes/passes.hpp"
#include "kernels/ir/windows.hpp"

#include <algorithm>
#include <map>
#include <set>

namespace tenon::detail {
namespace {

/// From an access to contiguous images, and one to all of them as [N, C, ...]: the first, once channels are last. It
/// fails for an axis that runs from one channel, or from one sample, into the next.
bool move_channels_last(std::span<const Access* const> /*given*/, std::span<Access> results) {
  Access& x = results[0];
  const Shape& whole = results[1].shape;
  if (x.table || !results[1].is_contiguous() || results[1].numel() == 0) return false;
  const std::int64_t channels = whole[1];
  const std::int64_t pixels = results[1].numel() / whole[0] / channels;
  std::int64_t last_pixel = x.offset % pixels;
  std::int64_t last_channel = x.offset / pixels % channels;
  x.offset += last_pixel * (channels - 1) - last_channel * (pixels - 1);
  for (std::size_t axis = 0; axis < x.shape.size(); ++axis) {
    std::int64_t& stride = x.strides[axis];
    if (x.shape[axis] == 1 || (stride >= 0 && stride % (channels * pixels) == 0)) continue;
    if (stride < 0 || (stride > pixels && stride % pixels != 0)) return false;
    const bool is_of_pixels = stride < pixels;
    (is_of_pixels ? last_pixel : last_channel) += (x.shape[axis] - 1) * (is_of_pixels ? stride : stride / pixels);
    stride = is_of_pixels ? stride * channels : stride / pixels;
  }
  return last_pixel < pixels && last_channel < channels;
}

/// For an operand of a convolution or pool.
bool give_format_strides(std::span<const Access* const> /*given*/, std::span<Access> results) {
  results[0].strides = format_strides(results[0].shape, channels_last);
  return true;
}

bool lies_alike_in_both_formats(const Access& x, const Access& /*same*/) {
  return x.shape[1] == 1 || x.shape[2] * x.shape[3] == 1;
}

bool have_same_planes(const Access& a, const Access& b) {
  return a.offset == b.offset && a.numel() == b.numel() && a.shape[0] == b.shape[0] && a.shape[1] == b.shape[1];
}

std::optional<Access> with_channels_last(const Access& x, const Access& whole) {
  std::array results{x, whole};
  return x.dtype == whole.dtype && move_channels_last({}, results) ? std::optional(results[0]) : std::nullopt;
}

bool slides_channels_first(const Step& step) {
  const auto* attributes = std::get_if<backend::WindowAttributes>(&step.attributes);
  return !step.is_transfer && attributes != nullptr && !attributes->window.channels_last && !is_of_volumes(step.kind);
}

class LayoutPlanner {
 public:
  explicit LayoutPlanner(Graph& graph) : graph_(graph), users_(graph.users()) {}

  /// Moves the channels of its operands, and then of all that maps and reductions join to those.
  void start_from(int window) {
    if (windows_.contains(window)) return;
    try_to_move({}, {window});
    while (!unspread_.empty()) {
      const int buffer = unspread_.back();
      unspread_.pop_back();
      for (const int user : users_[buffer]) {
        const Step& step = graph_.steps[user];
        if (!step.is_program()) continue;
        for_each_access(step, [&](const Access& x, bool /*writes*/) {
          if (x.buffer == buffer) spread(step, x);
        });
      }
    }
  }

  void apply() {
    for (int position = 0; position < std::ssize(graph_.steps); ++position) {
      Step& step = graph_.steps[position];
      const bool slides = windows_.contains(position);
      if (slides) std::get<backend::WindowAttributes>(step.attributes).window.channels_last = true;
      for_each_access(step, [&](Access& x, bool /*writes*/) {
        const auto moved = wholes_.find(x.buffer);
        if (slides) {
          moved == wholes_.end() ? holds(step, lies_alike_in_both_formats, x, x)
                                 : holds(step, have_same_planes, x, moved->second);
          transform(step, give_format_strides, std::array{&x});
        } else if (moved != wholes_.end()) {
          Access whole = moved->second;
          transform(step, move_channels_last, std::array{&x, &whole});
        }
      });
    }
  }

 private:
  using Wholes = std::map<int, Access>;

  bool covers_images(const Access& x) const {
    return graph_.is_temporary(x) && x.shape.size() >= 3 && x.is_contiguous() && graph_.fills_buffer(x) &&
           x.numel() > x.shape[0] * x.shape[1];
  }

  /// To the other operands of a program that reaches `moved`.
  void spread(const Step& step, const Access& moved) {
    const Strides strides = with_channels_last(moved, wholes_.at(moved.buffer)).value_or(moved).strides;
    const auto axis = static_cast<std::size_t>(std::ranges::find(strides, 1) - strides.begin());
    if (axis == strides.size()) return;
    for_each_access(step, [&](const Access& other, bool /*writes*/) {
      if (wholes_.contains(other.buffer) || !graph_.is_temporary(other) || other.strides[axis] <= 1) return;
      std::optional<Access> found;
      for (const int user : users_[other.buffer]) {
        for_each_access(graph_.steps[user], [&](const Access& whole, bool /*writes*/) {
          if (found || whole.buffer != other.buffer || !covers_images(whole)) return;
          const std::optional<Access> after = with_channels_last(other, whole);
          if (after && after->strides[axis] == 1) found = whole;
        });
      }
      if (found) try_to_move({{other.buffer, *found}}, {});
    });
  }

  /// All operands of a convolution or pool have one format, so their buffers move together or not at all.
  void try_to_move(Wholes wholes, std::set<int> windows) {
    for (std::size_t known = 0; std::exchange(known, wholes.size() + windows.size()) != known;) {
      for (const int window : windows) {
        if (!add_operands(graph_.steps[window], wholes)) return;
      }
      for (const auto& [buffer, whole] : wholes) {
        if (!add_windows(whole, windows)) return;
      }
    }
    for (const auto& [buffer, whole] : wholes) {
      if (wholes_.emplace(buffer, whole).second) unspread_.push_back(buffer);
    }
    windows_.merge(windows);
  }

  bool add_operands(const Step& window, Wholes& wholes) const {
    bool can_move = true;
    for_each_access(window, [&](const Access& x, bool /*writes*/) {
      const auto earlier = wholes_.find(x.buffer);
      if (earlier == wholes_.end() && !wholes.contains(x.buffer) && lies_alike_in_both_formats(x, x)) return;
      const Access& whole = wholes.emplace(x.buffer, earlier == wholes_.end() ? x : earlier->second).first->second;
      can_move = can_move && covers_images(whole) && have_same_planes(x, whole);
    });
    return can_move;
  }

  /// False if a user needs the buffer as it is. Rows lie along memory for a reason.
  bool add_windows(const Access& whole, std::set<int>& windows) const {
    bool can_move = true;
    for (const int user : users_[whole.buffer]) {
      const Step& step = graph_.steps[user];
      if (slides_channels_first(step)) {
        windows.insert(user);
        continue;
      }
      can_move = can_move && step.is_program() && step.kind != OpKind::Rows;
      for_each_access(step, [&](const Access& x, bool /*writes*/) {
        can_move = can_move && (x.buffer != whole.buffer || with_channels_last(x, whole));
      });
    }
    return can_move;
  }

  Graph& graph_;
  std::vector<std::vector<int>> users_;
  Wholes wholes_;          ///< For each buffer that moves, an access to all of it as [N, C, ...].
  std::set<int> windows_;  ///< The convolutions and pools whose format changes.
  std::vector<int> unspread_;
};

}  // namespace

void put_channels_last(Graph& graph) {
  std::optional<LayoutPlanner> planner;
  for (int position = 0; position < std::ssize(graph.steps); ++position) {
    const Step& step = graph.steps[position];
    if (!slides_channels_first(step) || !is_convolution(step.kind)) continue;
    const Window& window = std::get<backend::WindowAttributes>(step.attributes).window;
    if (!step.device->backend().prefers_channels_last(window, step.inputs[0].dtype)) continue;
    if (!planner) planner.emplace(graph);
    planner->start_from(position);
  }
  if (planner) planner->apply();
}

}  // namespace tenon::detail
