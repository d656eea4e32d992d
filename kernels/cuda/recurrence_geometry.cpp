// Lists the ways to share out a recurrent layer that fit the card, and estimates their times.

#include "kernels/cuda/recurrence_geometry.hpp"

#include <algorithm>

namespace tenon::detail::cuda {
namespace {

using std::int64_t;

constexpr int64_t warps = block_threads / warp_threads;
constexpr int64_t span_bytes = 64;

class Fitting {
 public:
  Fitting(const Op& op, const CardLimits& card, int64_t sharers, const RecurrenceChoice& choice)
      : g_{choice},
        op_(op),
        card_(card),
        sharers_(sharers),
        element_bytes_(static_cast<int64_t>(element_size(op.inputs[1].dtype))) {
    g_.pieces = is_half(op.inputs[1].dtype) ? 1 : op.allow_tf32 ? 2 : 3;
    g_.gates = op.inputs[1].shape[1] / op.shape[2];
    g_.runs = op.inputs[1].shape[0] / op.shape[2];
    g_.unit_groups = ceil_div(op.shape[2], g_.units * g_.parts) * g_.parts;
    g_.row_tiles = ceil_div(op.shape[1], g_.rows);
  }

  std::optional<RecurrenceGeometry> geometry() {
    if (!fit_warps() || !(g_.is_cluster ? fit_clusters() : fit_grid())) return {};
    g_.cycles = cycles();
    return g_;
  }

 private:
  bool is_split() const { return g_.pieces > 1; }
  int64_t multiprocessors() const { return card_.multiprocessors / sharers_; }
  int64_t depth_warps() const { return warps / g_.column_warps; }
  int64_t shares() const { return g_.parts * g_.gates; }
  /// Of 16 columns, in each warp.
  int64_t tiles() const { return ceil_div(g_.units / g_.column_warps / 8 * shares(), 2); }
  int64_t depth_bytes() const { return g_.runs * g_.unit_groups * g_.units * element_bytes_; }
  int64_t all_spans() const { return ceil_div(depth_bytes(), span_bytes); }
  int64_t spans() const { return g_.batch * g_.batches; }
  int64_t weight_bytes() const { return spans() * tiles() * 16 * span_bytes * warps; }
  int64_t partial_bytes() const {
    return depth_warps() * g_.rows * recurrence_pitch(g_.units * shares()) * int64_t{sizeof(float)};
  }

  /// Of the mailboxes for one step.
  int64_t step_bytes() const { return 4 * g_.mailbox_words * g_.row_tiles * sharers_; }

  int64_t sum_registers() const { return tiles() * g_.rows / 2; }
  int64_t weight_registers() const { return spans() * tiles() * 4 * std::max<int64_t>(g_.pieces, 2); }
  /// One batch is multiplied while the next is on its way.
  int64_t state_registers() const { return g_.batch * g_.rows / 2 * (g_.batches > 1 ? 2 : 1); }
  int64_t cell_registers() const { return 40 + std::ssize(op_.inputs) * g_.width(); }

  bool fit_warps() {
    const int64_t most_sums = is_split() && g_.width() > 1 ? 48 : 64;  // More would spill.
    if (g_.units < 8 * g_.column_warps || g_.width() > 2 || sum_registers() > most_sums) return false;
    constexpr int64_t loads_in_flight = 8;
    const int64_t own_spans = ceil_div(all_spans(), g_.parts * depth_warps());
    g_.batches = ceil_div(own_spans * g_.rows / 8, loads_in_flight);
    g_.batch = ceil_div(own_spans, g_.batches);
    g_.is_padded = spans() * g_.parts * depth_warps() * span_bytes > depth_bytes();
    registers_ = sum_registers() + state_registers() + cell_registers();
    g_.in_registers = registers_ + weight_registers() <= 224;
    if (g_.in_registers) registers_ += weight_registers();
    g_.state_words = all_spans() * g_.rows * span_bytes / 4;
    g_.shared_bytes = weight_bytes() + partial_bytes();
    return g_.shared_bytes <= card_.shared_bytes;
  }

  bool fit_grid() {
    if (g_.unit_groups > multiprocessors()) return false;
    g_.row_groups = ceil_div(g_.row_tiles, ceil_div(g_.row_tiles, multiprocessors() / g_.unit_groups));
    g_.mailbox_words = g_.state_words + (g_.parts > 1 ? g_.unit_groups * shares() * g_.rows * g_.units : 0);
    // A longer ring needs fewer fences, but must stay in the L2 cache.
    g_.mailboxes = std::clamp<int64_t>((4 << 20) / step_bytes(), 5, 16);
    return step_bytes() * g_.mailboxes <= 64 << 20;
  }

  bool fit_clusters() {
    g_.row_groups = g_.row_tiles;
    g_.shared_bytes += 2 * g_.state_words * 4;
    const int64_t room = card_.shared_bytes / (g_.shared_bytes + reserved_shared_bytes);
    g_.resident_blocks = room >= 2 && registers_ <= 112 ? 2 : 1;
    // Clusters that wait their turn are slower than a grid.
    return room > 0 && g_.parts == 1 && g_.unit_groups <= card_.cluster_blocks &&
           (g_.unit_groups == 1 || sharers_ * g_.row_tiles <= clusters_at_once());
  }

  /// A cluster lies within one group of multiprocessors. Most groups have 16 or 18, and all have an even number.
  int64_t clusters_at_once() const {
    return g_.unit_groups == 2 ? card_.multiprocessors / 2 : card_.multiprocessors / 18 * (16 / g_.unit_groups);
  }

  /// For one tile of rows, whose stages hardly overlap. The factors are a least-squares fit to times on an H200.
  int64_t turn_cycles() const {
    const int64_t packs = warps * spans() * g_.rows / 8;
    const int64_t products = packs * tiles() * (is_split() ? 3 * (g_.pieces - 1) : 2);
    const int64_t multiplying = products * (card_.has_wgmma ? 18 : 40) / 10 + (is_split() ? 2 * packs : 0);
    const int64_t unpacking = g_.in_registers ? 0 : weight_bytes() / (is_split() ? 75 : 290);
    const int64_t busy_warps = g_.rows * g_.units / warp_threads;
    const int64_t cell = 275 + partial_bytes() / 64 + busy_warps * (g_.runs > 1 ? 77 : 29);
    const int64_t joining = g_.parts > 1 ? 490 + 20 * shares() * busy_warps : 0;
    const int64_t sending = g_.unit_groups > 1 ? 300 + g_.state_words / 5 : 0;
    return multiplying + unpacking + cell + joining + (g_.is_cluster ? sending : 470 + 8 * packs);
  }

  int64_t cycles() const {
    if (g_.is_cluster) return 570 + ceil_div(g_.row_groups * g_.unit_groups, multiprocessors()) * turn_cycles();
    // Mailboxes compete for the L2 cache with all that the steps read and write.
    const int64_t crowding = std::clamp<int64_t>((step_bytes() * g_.mailboxes >> 20) - 12, 0, 20);
    return 900 + ceil_div(g_.row_tiles, g_.row_groups) * turn_cycles() + (50 * crowding * step_bytes() >> 20);
  }

  RecurrenceGeometry g_;
  const Op& op_;
  const CardLimits& card_;
  int64_t sharers_;
  int64_t element_bytes_;
  int64_t registers_ = 0;
};

/// Of the product and the map of one step, each a kernel of its own.
int64_t cycles_apart(const Op& op, const CardLimits& card) {
  const bool is_halved = is_half(op.inputs[1].dtype);
  const int64_t rate = card.multiprocessors * (is_halved ? 1024 : card.has_wgmma ? 105 : 64);
  const int64_t launches = is_halved ? 12'000 : 22'000;
  return launches + op.shape[1] * element_count(op.inputs[1].shape) / rate;
}

}  // namespace

std::optional<RecurrenceGeometry> RecurrenceGeometry::of(const Op& op, const CardLimits& card, int64_t sharers) {
  std::vector<RecurrenceGeometry> all;
  const auto add = [&](const RecurrenceChoice& choice) {
    if (const auto geometry = Fitting(op, card, sharers, choice).geometry()) all.push_back(*geometry);
  };
  for (const int64_t rows : {8, 16, 32}) {
    for (const int64_t units : {64, 32, 16, 8}) {
      for (const int64_t column_warps : {1, 2, 4, 8}) {
        add({rows, units, 1, column_warps, true});
        for (const int64_t parts : {1, 2, 3, 4, 6, 8}) add({rows, units, parts, column_warps, false});
      }
    }
  }
  if (all.empty()) return {};
  const RecurrenceGeometry best = std::ranges::min(all, {}, &RecurrenceGeometry::cycles);
  return best.cycles <= cycles_apart(op, card) * sharers ? std::optional(best) : std::nullopt;
}

}  // namespace tenon::detail::cuda
