#pragma once

// Gathers and scatters, one thread for each element of the index. Integers are moved and added as unsigned ones.

#include "base.cuh"

namespace tenon::detail::cuda {

template <class T>
inline void gather(const T* source, const i64* index, T* out, const IndexedAxis& axis, i64 errors) {
  const i64 chosen = *index;
  if (check_index(chosen, axis.size, axis.name, errors)) *out = source[chosen * axis.stride];
}

template <bool accumulate, class T>
inline void scatter(const T* source, const i64* index, T* out, const IndexedAxis& axis, i64 errors) {
  const i64 chosen = *index;
  if (!check_index(chosen, axis.size, axis.name, errors)) return;
  if constexpr (accumulate) {
    atomicAdd(out + chosen * axis.stride, *source);
  } else {
    out[chosen * axis.stride] = *source;
  }
}

/// A line of indices, seen in the order of a stable sort.
struct SortedLine {
  const i64* indices;
  const i64* order;
  i64 length;

  i64 operator[](i64 rank) const { return indices[order[rank]]; }

  /// The end of the run of equal indices that holds `rank`. Most runs are short, so the search gallops.
  i64 run_end(i64 rank) const {
    const i64 index = (*this)[rank];
    const auto continues = [&](i64 step) { return rank + step < length && (*this)[rank + step] == index; };
    i64 step = 1;
    for (; continues(step); step *= 2) rank += step;
    while ((step /= 2) > 0) rank += continues(step) ? step : 0;
    return rank + 1;
  }
};

/// The thread at the start of each run of equal indices applies the whole run, in the source's order.
template <bool accumulate, class T>
inline void scatter_in_order(const T* source, i64 source_stride, const SortedLine& line, i64 rank, T* out,
                             const IndexedAxis& axis, i64 errors) {
  const i64 chosen = line[rank];
  if ((rank > 0 && line[rank - 1] == chosen) || !check_index(chosen, axis.size, axis.name, errors)) return;
  const i64 end = line.run_end(rank);
  out += chosen * axis.stride;
  if constexpr (accumulate) {
    T total = *out;
#pragma unroll 8
    for (; rank < end; ++rank) total += source[line.order[rank] * source_stride];
    *out = total;
  } else {
    *out = source[line.order[end - 1] * source_stride];
  }
}

}  // namespace tenon::detail::cuda
