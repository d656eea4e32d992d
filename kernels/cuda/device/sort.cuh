#pragma once

// A merge sort. Each thread finds where its share of a merge begins by a binary search along a diagonal (merge path:
// Green, McColl and Bader, 2012). An entry holds its position, so no two are equal and the sort is stable.

#include "base.cuh"

namespace tenon::detail::cuda {

inline constexpr u64 sign_bit = 1ULL << 63;

/// An unsigned number that sorts as the value does, with all NaNs equal and last, and both zeros equal.
inline u64 sort_key(double value) {
  if (value != value) return ~0ULL;
  const u64 bits = value == 0 ? 0 : __double_as_longlong(value);
  return (bits & sign_bit) != 0 ? ~bits : bits | sign_bit;
}
/// Only its upper half counts.
inline u64 sort_key(float value) {
  if (value != value) return ~0ULL;
  const u64 bits = value == 0 ? 0 : u64{__float_as_uint(value)} << 32;
  return (bits & sign_bit) != 0 ? ~bits : bits | sign_bit;
}
inline u64 sort_key(i64 value) { return value ^ sign_bit; }

/// For a float32 in a row of under 2^32.
struct NarrowEntry {
  u64 bits;

  static NarrowEntry of(u64 key, u64 position) { return {key >> 32 << 32 | static_cast<u32>(position)}; }
  i64 position() const { return static_cast<u32>(bits); }
  bool operator<(const NarrowEntry& other) const { return bits < other.bits; }
};

struct alignas(16) WideEntry {
  u64 key;
  u64 place;

  static WideEntry of(u64 key, u64 position) { return {key, position}; }
  i64 position() const { return place; }
  bool operator<(const WideEntry& other) const { return key < other.key || (key == other.key && place < other.place); }
};

/// A block's entries in shared memory, of which each thread makes `sort_span` neighbours.
template <class Entry>
class SortTile {
 public:
  /// Sorts each run of values or entries, and writes the front of it as entries or positions.
  template <class In, class Out>
  void sort_runs(const In* in, Out* out, const SortPlan& plan, u32 block) {
    const int run = 1 << plan.run_bits;
    const auto run_of = [&](int slot) { return Point<2>((i64{block} * sort_tile + slot) >> plan.run_bits, plan.runs); };
#pragma unroll
    for (int i = 0; i < sort_span; ++i) {
      const int slot = i * block_threads + threadIdx.x;
      const Point<2> own = run_of(slot);
      const i64 position = own.at[1] * run + (slot & (run - 1));
      const bool is_there = own.at[0] < plan.runs[0].size && position < plan.length;
      at(slot) = is_there ? entry_of(in[own.at[0] * plan.length + position], position, plan) : padding();
    }
    __syncthreads();
    sort_own();
    const int first = threadIdx.x * sort_span;
    for (int size = sort_span; size < run; size *= 2) {
      const int pair = first & -(2 * size);
      merge(pair, pair + size, pair + 2 * size, first - pair);
    }
#pragma unroll
    for (int i = 0; i < sort_span; ++i) {
      const int slot = i * block_threads + threadIdx.x;
      const Point<2> own = run_of(slot);
      const int rank = slot & (run - 1);
      const i64 place = own.at[1] * plan.kept + rank;
      if (own.at[0] < plan.runs[0].size && rank < plan.kept && place < plan.result_length)
        store(out[own.at[0] * plan.result_length + place], at(slot));
    }
  }

  /// Makes one tile of the merge of two runs. `plan.runs` counts tiles here.
  template <class Out>
  void merge_runs(const Entry* in, Out* out, const SortPlan& plan, u32 block) {
    const Point<2> own(block, plan.runs);
    const i64 run = i64{1} << plan.run_bits;
    const i64 begin = own.at[1] * sort_tile;
    const i64 pair = begin & -(2 * run);
    const i64 total = min(2 * run, plan.length - pair);
    const i64 in_first = min(run, total);
    const int count = min(i64{sort_tile}, plan.length - begin);
    in += own.at[0] * plan.length + pair;

    __shared__ i64 taken[2];
    if (const int end = threadIdx.x / warp_threads; end < 2)
      taken[end] = taken_from_first(in, in_first, total, begin - pair + end * count);
    __syncthreads();
    const int middle = taken[1] - taken[0];
    const i64 second = in_first + begin - pair - taken[0] - middle;
#pragma unroll
    for (int i = 0; i < sort_span; ++i) {
      const int slot = i * block_threads + threadIdx.x;
      if (slot < count) at(slot) = in[(slot < middle ? taken[0] : second) + slot];
    }
    __syncthreads();
    merge(0, middle, count, min(static_cast<int>(threadIdx.x) * sort_span, count));
    for (int slot = threadIdx.x; slot < count; slot += block_threads)
      store(out[own.at[0] * plan.result_length + begin + slot], at(slot));
  }

 private:
  static Entry padding() { return Entry::of(~0ULL, ~0ULL); }
  template <class T>
  static Entry entry_of(T value, i64 position, const SortPlan& plan) {
    return Entry::of(sort_key(value) ^ -plan.descending, position);
  }
  static Entry entry_of(Entry entry, i64 /*position*/, const SortPlan& /*plan*/) { return entry; }
  static void store(Entry& to, const Entry& entry) { to = entry; }
  static void store(i64& to, const Entry& entry) { to = entry.position(); }

  /// A gap after each thread's entries spreads them over the banks.
  static Entry& at(int slot) {
    __shared__ Entry entries[sort_tile + block_threads];
    return entries[slot + slot / sort_span];
  }

  /// How many of the first `diagonal` merged entries come from the first run. A warp tries 32 places at once.
  static i64 taken_from_first(const Entry* runs, i64 in_first, i64 total, i64 diagonal) {
    i64 low = max(diagonal - (total - in_first), i64{0});
    for (i64 high = min(diagonal, in_first); low < high;) {
      const i64 step = (high - low + warp_threads - 1) / warp_threads;
      const i64 tried = low + threadIdx.x % warp_threads * step;
      const int passed =
          __popc(__ballot_sync(~0U, tried < high && runs[tried] < runs[in_first + diagonal - 1 - tried]));
      high = min(high, low + passed * step);
      if (passed > 0) low += (passed - 1) * step + 1;
    }
    return low;
  }

  void publish() const {
#pragma unroll
    for (int i = 0; i < sort_span; ++i) at(threadIdx.x * sort_span + i) = own_[i];
    __syncthreads();
  }

  /// By odd-even transposition.
  void sort_own() {
#pragma unroll
    for (int i = 0; i < sort_span; ++i) own_[i] = at(threadIdx.x * sort_span + i);
#pragma unroll
    for (int round = 0; round < sort_span; ++round) {
#pragma unroll
      for (int i = round % 2; i + 1 < sort_span; i += 2) {
        const Entry low = own_[i];
        const Entry high = own_[i + 1];
        own_[i] = high < low ? high : low;
        own_[i + 1] = high < low ? low : high;
      }
    }
    publish();
  }

  /// The thread's entries become those from `diagonal` on in the merge of [first, middle) and [middle, end).
  void merge(int first, int middle, int end, int diagonal) {
    int low = max(diagonal - (end - middle), 0);
    for (int high = min(diagonal, middle - first); low < high;) {
      const int tried = (low + high) / 2;
      at(first + tried) < at(middle + diagonal - 1 - tried) ? low = tried + 1 : high = tried;
    }
    int a = first + low;
    int b = middle + diagonal - low;
    Entry left = a < middle ? at(a) : padding();
    Entry right = b < end ? at(b) : padding();
#pragma unroll
    for (int i = 0; i < sort_span; ++i) {
      const bool takes_left = left < right;
      own_[i] = takes_left ? left : right;
      a += takes_left;
      b += !takes_left;
      const Entry next = (takes_left ? a < middle : b < end) ? at(takes_left ? a : b) : padding();
      left = takes_left ? next : left;
      right = takes_left ? right : next;
    }
    __syncthreads();
    publish();
  }

  Entry own_[sort_span];
};

}  // namespace tenon::detail::cuda
