#pragma once

// Scans. A block takes one chunk of a few lines: each lane folds a short span, the lanes' totals are scanned in shared
// memory, and each lane then finishes its span.

#include "pack.cuh"

namespace tenon::detail::cuda {

/// A lane's elements, in the order of the scan.
template <bool is_reversed>
struct ScanSpan {
  template <class T>
  Pack<T, scan_span> load(const T* all) const {
    if (is_reversed && step == -1 && count == scan_span) return turned(load_pack<scan_span>(all + first + 1 - count));
    return load_pack<scan_span>(all + first, step, count);
  }

  template <class T>
  void store(T* all, const Pack<T, scan_span>& pack) const {
    if (is_reversed && step == -1 && count == scan_span) return store_pack(all + first + 1 - count, turned(pack));
    store_pack(all + first, pack, step, count);
  }

  template <class T>
  static Pack<T, scan_span> turned(const Pack<T, scan_span>& pack) {
    Pack<T, scan_span> result;
#pragma unroll
    for (int i = 0; i < scan_span; ++i) result.at[i] = pack.at[scan_span - 1 - i];
    return result;
  }

  i64 first;
  i64 step;
  i64 begin;  ///< So many elements of its line come before it.
  int count;
};

// A fold says how elements become states, how an earlier state joins a later one, and what is stored of a state.

template <class T, bool multiplies>
struct RunningTotals {
  using State = typename Wide<T>::Type;
  static constexpr bool is_reversed = false;

  static State join(State earlier, State later) { return multiplies ? earlier * later : earlier + later; }
  static T result(State total) { return total; }
  void read(const ScanSpan<false>& span, State (&states)[scan_span]) const {
    const auto terms = span.load(in);
#pragma unroll
    for (int i = 0; i < scan_span; ++i) states[i] = terms.at[i];
  }

  const T* in;
};

template <class T, bool is_max>
struct RunningExtremes {
  struct State {
    T value;
    i64 position;
  };
  static constexpr bool is_reversed = false;

  static State join(State earlier, State later) {
    const bool wins = is_max ? later.value >= earlier.value : later.value <= earlier.value;
    return wins || later.value != later.value ? later : earlier;
  }
  static i64 result(State best) { return best.position; }
  void read(const ScanSpan<false>& span, State (&states)[scan_span]) const {
    const auto values = span.load(in);
#pragma unroll
    for (int i = 0; i < scan_span; ++i) states[i] = {values.at[i], span.begin + i};
  }

  const T* in;
};

/// A state is the affine map from the value before a stretch to its last.
template <class T, bool is_transposed>
struct LinearRecurrence {
  struct State {
    double factor;
    double term;
  };
  static constexpr bool is_reversed = is_transposed;

  static State join(State earlier, State later) {
    return {earlier.factor * later.factor, earlier.term * later.factor + later.term};
  }
  static T result(State whole) { return whole.term; }
  void read(const ScanSpan<is_reversed>& span, State (&states)[scan_span]) const {
    const auto own_terms = span.load(terms);
    const auto own_factors = span.load(factors);
#pragma unroll
    for (int i = 0; i < scan_span; ++i)
      states[i] = {own_factors.at[is_transposed && i > 0 ? i - 1 : i], own_terms.at[i]};
    if (is_transposed && span.begin > 0) states[0].factor = factors[span.first - span.step];
  }

  const T* factors;
  const T* terms;
};

/// Scans the totals that `Fold` has left for its chunks.
template <class Fold>
struct ChunkTotals {
  using State = typename Fold::State;
  static constexpr bool is_reversed = false;

  static State join(State earlier, State later) { return Fold::join(earlier, later); }
  static State result(State total) { return total; }
  void read(const ScanSpan<false>& span, State (&states)[scan_span]) const {
#pragma unroll
    for (int i = 0; i < scan_span; ++i) states[i] = in[span.first + (i < span.count ? i * span.step : 0)];
  }

  const State* in;
};

/// A `Split` writes only each chunk's total, to `chunk_totals`. A `Join` starts each chunk from the scan of those.
template <class Fold, class Out>
inline void scan(const Fold& fold, Out* out, typename Fold::State* chunk_totals, const ScanPlan& plan, Stage stage,
                 u32 block) {
  using State = typename Fold::State;
  const int lanes = 1 << plan.lane_bits;
  const int slot_bits = block_bits - plan.lane_bits;
  const i64 inner_size = plan.lines[1].size;
  const bool lines_adjacent = inner_size > 1;
  const int lane = lines_adjacent ? threadIdx.x >> slot_bits : threadIdx.x & (lanes - 1);
  const int slot = lines_adjacent ? threadIdx.x & ((1 << slot_bits) - 1) : threadIdx.x >> plan.lane_bits;
  const int lane_stride = lines_adjacent ? 1 << slot_bits : 1;
  const i64 chunk = block % static_cast<u32>(plan.chunks);
  const Point<2> line((i64{block / static_cast<u32>(plan.chunks)} << slot_bits) + slot, plan.lines);
  const i64 begin = (chunk * lanes + lane) * scan_span;
  const i64 place = Fold::is_reversed ? plan.length - 1 - begin : begin;
  const bool is_line = line.at[0] < plan.lines[0].size;
  const ScanSpan<Fold::is_reversed> span{(line.at[0] * plan.length + place) * inner_size + line.at[1],
                                         Fold::is_reversed ? -inner_size : inner_size, begin,
                                         is_line ? static_cast<int>(min(plan.length - begin, i64{scan_span})) : 0};

  // What lies past the end of a line only ever joins later states, which nothing reads.
  State states[scan_span] = {};
  if (span.count > 0) fold.read(span, states);
  State total = states[0];
#pragma unroll
  for (int i = 1; i < scan_span; ++i) total = Fold::join(total, states[i]);

  __shared__ State totals[2][block_threads];
  int side = 0;
  totals[side][threadIdx.x] = total;
  __syncthreads();
  for (int distance = 1; distance < lanes; distance *= 2) {
    if (lane >= distance) total = Fold::join(totals[side][threadIdx.x - distance * lane_stride], total);
    totals[side ^= 1][threadIdx.x] = total;
    __syncthreads();
  }

  chunk_totals += (line.at[0] * plan.chunks + chunk) * inner_size + line.at[1];
  if (stage == Stage::Split && is_line && lane == lanes - 1) *chunk_totals = total;
  if (stage == Stage::Split || span.count <= 0) return;
  total = states[0];
  if (lane > 0) total = Fold::join(totals[side][threadIdx.x - lane_stride], total);
  if (chunk > 0) total = Fold::join(chunk_totals[-inner_size], total);
  Pack<Out, scan_span> results;
#pragma unroll
  for (int i = 0; i < scan_span; ++i) {
    if (i > 0) total = Fold::join(total, states[i]);
    results.at[i] = Fold::result(total);
  }
  span.store(out, results);
}

}  // namespace tenon::detail::cuda
