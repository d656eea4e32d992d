#pragma once

#include "scalar.cuh"

namespace tenon::detail::cuda {

/// `Bytes` bytes in the widest units that one instruction moves.
template <int Bytes>
struct Bits {
  uint4 units[Bytes / 16];
};
template <>
struct Bits<8> {
  uint2 unit;
};
template <>
struct Bits<4> {
  u32 unit;
};

/// Neighbouring elements that one thread works on.
template <class T, int Width>
struct Pack {
  T at[Width];

  static bool is_aligned(const T* address) { return reinterpret_cast<u64>(address) % sizeof(at) == 0; }

  void load(const T* from) {
    if constexpr (sizeof(at) < 4 || Width == 1) {
      load(from, 1, Width);
    } else {
      const auto bits = *reinterpret_cast<const Bits<sizeof(at)>*>(from);
      memcpy(at, &bits, sizeof(at));
    }
  }

  void store(T* to) const {
    if constexpr (sizeof(at) < 4 || Width == 1) {
      store(to, 1, Width);
    } else {
      Bits<sizeof(at)> bits;
      memcpy(&bits, at, sizeof(at));
      *reinterpret_cast<Bits<sizeof(at)>*>(to) = bits;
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

}  // namespace tenon::detail::cuda
