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

/// Closes this thread's group of asynchronous copies to shared memory.
inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits for all but this thread's latest `Pending` groups.
template <int Pending>
inline void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

}  // namespace tenon::detail::cuda
