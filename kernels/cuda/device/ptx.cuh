#pragma once

// The instructions that CUDA C++ has no spelling for without the toolkit's headers.

#include "plans.cuh"

namespace tenon::detail::cuda {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;

enum class Half : u16 {};
enum class BFloat : u16 {};

/// In a graph a kernel may start before its predecessors' writes are visible, so it waits here. Then it lets its own
/// successors start, which slows a chain of full grids but makes whole training steps faster.
inline void await_predecessors() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Stops the compiler from moving the work behind `values` past the wait.
template <class... Values>
inline void compute_now(Values... values) {
  const auto pin = [](auto value) {
    if constexpr (sizeof(value) == sizeof(int)) {
      asm volatile("" ::"r"(value));
    } else {
      asm volatile("" ::"l"(value));
    }
  };
  (pin(values), ...);
}

/// Stops the compiler from working `value` out again for each use.
inline int kept_in_register(int value) {
  asm("" : "+r"(value));
  return value;
}

/// Both words with one store.
inline void store_together(i64 address, i64 first, i64 second) {
  asm volatile("st.volatile.v2.b64 [%0], {%1, %2};" ::"l"(address), "l"(first), "l"(second));
}

/// Into the L2 cache, which every write passes through, so it may come before the wait for predecessors.
inline void prefetch(const void* global) { asm volatile("prefetch.global.L2 [%0];" ::"l"(global)); }

/// Starts to copy `Bytes` bytes to shared memory, of which those past the first `real` are zeros that it does not read.
template <int Bytes>
inline void start_copy(void* shared, const void* global, u32 real = Bytes) {
  const u32 to = __cvta_generic_to_shared(shared);
  if constexpr (Bytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(global), "r"(real) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(global), "n"(Bytes), "r"(real)
                 : "memory");
  }
}

/// As `start_copy` of all bytes or none, but through the L1 cache.
template <int Bytes>
inline void start_cached_copy(void* shared, const void* global, bool real) {
  const u32 to = __cvta_generic_to_shared(shared);
  asm volatile("{ .reg .pred zeros; setp.eq.u32 zeros, %3, 0; cp.async.ca.shared.global [%0], [%1], %2, zeros; }"
               :
               : "r"(to), "l"(global), "n"(Bytes), "r"(u32{real})
               : "memory");
}

/// Closes this thread's group of asynchronous copies.
inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits for all but this thread's latest `Pending` groups.
template <int Pending>
inline void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

/// Adds four floats atomically, at an address that is aligned for them all.
inline void add_four(float* to, const float* terms) {
#if __CUDA_ARCH__ >= 900
  asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(to), "f"(terms[0]), "f"(terms[1]), "f"(terms[2]),
               "f"(terms[3])
               : "memory");
#else
  for (int i = 0; i < 4; ++i) atomicAdd(to + i, terms[i]);
#endif
}

inline float widen(Half x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(static_cast<u16>(x)));
  return wide;
}

/// Two elements of a half type in one word. Converting one alone is four times slower than converting a pair.
inline u32 narrow_pair(Half /*type*/, float low, float high) {
  u32 bits;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}
inline u32 narrow_pair(BFloat /*type*/, float low, float high) {
  u32 bits;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}

/// Both keep NaN, and order the two zeros.
inline float least(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
inline float greatest(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

/// The same of two pairs of a half type.
inline u32 least(Half /*type*/, u32 a, u32 b) {
  asm("min.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}
inline u32 least(BFloat /*type*/, u32 a, u32 b) {
  asm("min.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}
inline u32 greatest(Half /*type*/, u32 a, u32 b) {
  asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}
inline u32 greatest(BFloat /*type*/, u32 a, u32 b) {
  asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

/// Within 2 units in the last place. It gives 0 for a subnormal.
inline float quick_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// Within 1 unit in the last place, in one instruction. It takes and gives a subnormal as 0.
inline float quick_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// Four matrices of 8 by 8 halves from shared memory. Each lane gives the address of one row, and gets two neighbours
/// in row `lane / 4` of each matrix, or of its transpose.
template <bool transposes>
inline void load_matrices(u32 (&pairs)[4], const void* row) {
  const u32 from = __cvta_generic_to_shared(row);
  if constexpr (transposes) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                 : "r"(from)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                 : "r"(from)
                 : "memory");
  }
}

/// On a tensor core, a warp adds [16, 16] times [16, 8] to `sums`. A lane holds columns `lane % 4 * 2` and the next,
/// of row `lane / 4` and then of the row 8 below.
inline void multiply_add(Half /*type*/, float (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, "
      "%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
inline void multiply_add(BFloat /*type*/, float (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, "
      "%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

}  // namespace tenon::detail::cuda
