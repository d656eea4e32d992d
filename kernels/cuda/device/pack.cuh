#pragma once

// Vector loads and stores of neighbouring elements.

#include "scalar.cuh"

namespace tenon::detail::cuda {

/// The widest type that one instruction moves, up to `Bytes`.
template <int Bytes>
struct Unit {
  using Type = uint4;
};
template <>
struct Unit<8> {
  using Type = uint2;
};
template <>
struct Unit<4> {
  using Type = u32;
};

/// Neighbouring elements that one thread works on.
template <class T, int Width>
struct Pack {
  using Moved = typename Unit<sizeof(T) * Width>::Type;
  static constexpr int unit_count = sizeof(T) * Width / sizeof(Moved);

  T at[Width];

  static bool is_aligned(const T* address) {
    return reinterpret_cast<u64>(address) % (sizeof(at) < 16 ? sizeof(at) : 16) == 0;
  }

  void load(const T* from) {
    if constexpr (sizeof(at) < 4 || Width == 1) {
      load(from, 1, Width);
    } else {
      Moved units[unit_count];
#pragma unroll
      for (int i = 0; i < unit_count; ++i) units[i] = reinterpret_cast<const Moved*>(from)[i];
      memcpy(at, units, sizeof(at));
    }
  }

  /// To global memory. The compiler would split a plain store, to share its pieces with the other `store`.
  void store(T* to) const {
    if constexpr (sizeof(at) < 4 || Width == 1) {
      store(to, 1, Width);
    } else {
      Moved units[unit_count];
      memcpy(units, at, sizeof(at));
#pragma unroll
      for (int i = 0; i < unit_count; ++i) __stwb(reinterpret_cast<Moved*>(to) + i, units[i]);
    }
  }

  /// Past `count` the first element is repeated, so that the program only ever sees real values.
  void load(const T* from, i64 step, int count) {
#pragma unroll
    for (int i = 0; i < Width; ++i) at[i] = from[i < count ? i * step : 0];
  }

  void store(T* to, i64 step, int count) const {
#pragma unroll
    for (int i = 0; i < Width; ++i) {
      if (i < count) to[i * step] = at[i];
    }
  }
};

template <class T>
inline constexpr bool is_half = false;
template <>
inline constexpr bool is_half<Half> = true;
template <>
inline constexpr bool is_half<BFloat> = true;

template <class T, int Width>
inline u32 pair_at(const Pack<T, Width>& halves, int pair) {
  u32 bits;
  memcpy(&bits, halves.at + 2 * pair, sizeof(bits));
  return bits;
}

template <class T, int Width>
inline auto widen(const Pack<T, Width>& pack, int element) {
  return widen(pack.at[element]);
}
/// Taken alone, the upper half of a word would be moved down, and then up again.
template <int Width>
inline float widen(const Pack<BFloat, Width>& pack, int element) {
  if (element % 2 == 0 || Width == 1) return widen(pack.at[element]);
  return __uint_as_float(pair_at(pack, element / 2) & 0xffff0000);
}

template <class T, class Held, int Width>
inline Pack<T, Width> narrowed(const Pack<Held, Width>& values) {
  Pack<T, Width> pack;
  if constexpr (is_half<T> && Width % 2 == 0) {
    u32 pairs[Width / 2];
#pragma unroll
    for (int i = 0; i < Width / 2; ++i) pairs[i] = narrow_pair(T{}, values.at[2 * i], values.at[2 * i + 1]);
    memcpy(pack.at, pairs, sizeof(pairs));
  } else {
#pragma unroll
    for (int i = 0; i < Width; ++i) pack.at[i] = narrow<T>(values.at[i]);
  }
  return pack;
}

/// At once where the elements are all there, side by side and aligned.
template <int Width, class T>
inline Pack<T, Width> load_pack(const T* from, i64 step = 1, int count = Width) {
  Pack<T, Width> pack;
  step == 1 && count == Width&& Pack<T, Width>::is_aligned(from) ? pack.load(from) : pack.load(from, step, count);
  return pack;
}

template <class T, int Width>
inline void store_pack(T* to, const Pack<T, Width>& pack, i64 step = 1, int count = Width) {
  step == 1 && count == Width&& Pack<T, Width>::is_aligned(to) ? pack.store(to) : pack.store(to, step, count);
}

}  // namespace tenon::detail::cuda
