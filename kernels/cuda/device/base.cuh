#pragma once

// What every kernel uses: its arguments, its thread's position, and index checks.

#include "ptx.cuh"

namespace tenon::detail::cuda {

/// A kernel's only parameter.
template <int Count>
struct Words {
  i64 at[Count];
};

template <class T>
inline T* pointer(i64 word) {
  T* address = reinterpret_cast<T*>(word);
  __builtin_assume(__isGlobal(address));
  return address;
}

template <class Plan>
inline const Plan& plan_at(const i64& word) {
  return reinterpret_cast<const Plan&>(word);
}

extern __shared__ uint4 dynamic_shared[];

/// In the shared memory that the launch has asked for.
template <class T>
inline T* shared_at(u32 byte_offset) {
  return reinterpret_cast<T*>(reinterpret_cast<char*>(dynamic_shared) + byte_offset);
}

inline float infinity() { return __int_as_float(0x7f800000); }

inline i64 thread_number(u32 block) { return i64{block} * block_threads + threadIdx.x; }

/// A number of 32 bits must be below 2^31, as must its divisor. It needs only the upper half of the multiplier.
template <class Number>
inline Number quotient(Number number, const Divisor& divisor) {
  if constexpr (sizeof(Number) == sizeof(u32)) {
    const u32 multiplier = static_cast<u32>(divisor.multiplier >> 32) + 1;
    return (__umulhi(number, multiplier) + number) >> (32 - __clz(static_cast<int>(divisor.size) - 1));
  } else {
    return (__umul64hi(number, divisor.multiplier) + number) >> (64 - __clzll(divisor.size - 1));
  }
}

template <int Rank>
struct Point {
  i64 at[Rank];

  Point() = default;

  /// Position number `linear`, in row-major order.
  template <class Number>
  Point(Number linear, const Divisor* sizes) {
#pragma unroll
    for (int axis = Rank - 1; axis > 0; --axis) {
      const Number outer = quotient(linear, sizes[axis]);
      at[axis] = linear - outer * static_cast<Number>(sizes[axis].size);
      linear = outer;
    }
    at[0] = linear;
  }
};

/// Whether `index` lies in [0, size). If not, it is reported, unless an earlier error is still waiting.
inline bool check_index(i64 index, i64 size, i64 name, i64 errors) {
  if (index >= 0 && index < size) return true;
  if (reinterpret_cast<volatile IndexErrorRecord*>(errors)->name_and_size == 0) {
    store_together(errors, index, size << name_bits | name);
  }
  return false;
}

/// The type that long sums of `T` are kept in.
template <class T>
struct Wide {
  using Type = T;
};
template <>
struct Wide<float> {
  using Type = double;
};

}  // namespace tenon::detail::cuda
