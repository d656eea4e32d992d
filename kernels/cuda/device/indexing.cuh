#pragma once

// Reading and writing the elements that indices choose.

#include "pack.cuh"

namespace tenon::detail::cuda {

/// `count` elements that share one index, or zeros if that is bad.
template <int Width, class T>
inline Pack<T, Width> take(const T* table, i64 step, int count, i64 index, const IndexedAxis& axis, i64 errors) {
  if (count <= 0 || !check_index(index, axis.size, axis.name, errors)) return {};
  return load_pack<Width>(table + index * axis.stride, step, count);
}

template <class T>
inline void add_atomically(T* to, T term) {
  atomicAdd(to, term);
}
inline void add_atomically(i64* to, i64 term) { atomicAdd(reinterpret_cast<u64*>(to), static_cast<u64>(term)); }

template <bool adds, bool shares_index, class T, int Width>
inline void put(T* table, i64 step, int count, const Pack<T, Width>& values, const Pack<i64, Width>& indices,
                const IndexedAxis& axis, i64 errors) {
  if constexpr (shares_index) {
    if (count <= 0 || !check_index(indices.at[0], axis.size, axis.name, errors)) return;
    T* const first = table + indices.at[0] * axis.stride;
    if constexpr (!adds) return store_pack(first, values, step, count);
    if constexpr (adds && sizeof(T) == sizeof(float) && Width % 4 == 0) {
      if (step == 1 && count == Width && Pack<T, Width>::is_aligned(first)) {
#pragma unroll
        for (int i = 0; i < Width; i += 4) add_four(first + i, values.at + i);
        return;
      }
    }
  }
#pragma unroll
  for (int i = 0; i < Width; ++i) {
    if (i >= count || (!shares_index && !check_index(indices.at[i], axis.size, axis.name, errors))) continue;
    T* const to = table + i * step + indices.at[i] * axis.stride;
    if constexpr (adds) {
      add_atomically(to, values.at[i]);
    } else {
      *to = values.at[i];
    }
  }
}

/// The bits of reals order as signed integers where they are positive, and the other way round as unsigned ones.
template <bool is_max, class Signed, class Unsigned>
inline void put_extreme_bits(void* to, Signed bits) {
  if (bits >= 0) {
    is_max ? atomicMax(static_cast<Signed*>(to), bits) : atomicMin(static_cast<Signed*>(to), bits);
  } else {
    const Unsigned size = bits;
    is_max ? atomicMin(static_cast<Unsigned*>(to), size) : atomicMax(static_cast<Unsigned*>(to), size);
  }
}

/// The result does not depend on the threads' order. A NaN becomes the one whose bits beat all others.
template <bool is_max, class T>
inline void put_extreme(T* to, T value) {
  // Most values lose, and then need no atomic. A NaN that was there from the start may have either sign.
  const T seen = __ldcg(to);
  if (seen != seen || (is_max ? value < seen : value > seen)) return;
  if constexpr (static_cast<T>(0.5) == 0) {
    is_max ? atomicMax(to, value) : atomicMin(to, value);
  } else if constexpr (sizeof(T) == sizeof(float)) {
    put_extreme_bits<is_max, int, u32>(to, value == value ? __float_as_int(value) : is_max ? ~0U >> 1 : ~0U);
  } else {
    put_extreme_bits<is_max, i64, u64>(to, value == value ? __double_as_longlong(value) : is_max ? ~0ULL >> 1 : ~0ULL);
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

/// The thread at the start of each run of equal indices applies the whole run, in the source's order. Integers are
/// moved and added as unsigned ones.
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
