#pragma once

// A stable merge sort. Blocks sort short runs with a bitonic network in shared memory; each later pass merges pairs
// of runs, every element finding its own place by a binary search in the other run.

#include "base.cuh"

namespace tenon::detail::cuda {

inline constexpr u64 sign_bit = 1ULL << 63;

/// An unsigned number that sorts as the value does, with all NaNs equal and last, and both zeros equal.
inline u64 sort_key(double value) {
  if (value != value) return ~0ULL;
  const u64 bits = value == 0 ? 0 : __double_as_longlong(value);
  return (bits & sign_bit) != 0 ? ~bits : bits | sign_bit;
}
inline u64 sort_key(i64 value) { return value ^ sign_bit; }

/// Writes `keys` too if the rows are longer than a run.
template <class T>
inline void sort_runs(const T* values, u64* keys, i64* positions, const SortPlan& plan, u32 block) {
  __shared__ u64 tile_keys[sort_tile];
  __shared__ u16 tile_places[sort_tile];
  const int run = plan.run;
  const i64 padded_length = (plan.length + run - 1) / run * run;
  // The number of the element in a slot of the tile, or -1 for padding, which sorts to the end of its run.
  const auto element = [&](int slot, i64& position) {
    const i64 padded = i64{block} * sort_tile + slot;
    const i64 row = padded / padded_length;
    position = padded - row * padded_length;
    return row < plan.rows && position < plan.length ? row * plan.length + position : -1;
  };

  i64 position;
  for (int slot = threadIdx.x; slot < sort_tile; slot += block_threads) {
    const i64 at = element(slot, position);
    tile_keys[slot] = at < 0 ? ~0ULL : sort_key(typename Wide<T>::Type{values[at]}) ^ -plan.descending;
    tile_places[slot] = slot;
  }
  __syncthreads();

  for (int size = 2; size <= run; size *= 2) {
    for (int distance = size / 2; distance > 0; distance /= 2) {
      for (int pair = threadIdx.x; pair < sort_tile / 2; pair += block_threads) {
        const int low = 2 * pair - (pair & (distance - 1));
        const int high = low ^ (distance == size / 2 ? size - 1 : distance);
        const u64 low_key = tile_keys[low], high_key = tile_keys[high];
        const u16 low_place = tile_places[low], high_place = tile_places[high];
        if (low_key < high_key || (low_key == high_key && low_place < high_place)) continue;
        tile_keys[low] = high_key;
        tile_keys[high] = low_key;
        tile_places[low] = high_place;
        tile_places[high] = low_place;
      }
      __syncthreads();
    }
  }

  for (int slot = threadIdx.x; slot < sort_tile; slot += block_threads) {
    const i64 at = element(slot, position);
    if (at < 0) continue;
    positions[at] = position - slot + tile_places[slot];
    if (plan.length > run) keys[at] = tile_keys[slot];
  }
}

inline void merge_runs(const u64* keys, const i64* positions, u64* merged_keys, i64* merged_positions,
                       const SortPlan& plan, u32 block) {
  const i64 at = thread_number(block);
  if (at >= plan.rows * plan.length) return;
  const i64 place = at % plan.length;
  const u64* row = keys + (at - place);
  const u64 key = row[place];
  const bool in_second = (place & plan.run) != 0;
  const i64 other = (place & -plan.run) ^ plan.run;
  i64 low = other;
  for (i64 high = min(other + plan.run, plan.length); low < high;) {
    const i64 middle = (low + high) / 2;
    if (row[middle] < key || (in_second && row[middle] == key)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  const i64 to = at - (in_second ? plan.run : 0) + (low - other);
  merged_keys[to] = key;
  merged_positions[to] = positions[at];
}

}  // namespace tenon::detail::cuda
