#pragma once

// Products of bfloat16 matrices in shared memory, which four warps of a Hopper card start together and wait for later.

#include "ptx.cuh"

namespace tenon::detail::cuda {

/// A factor that is 16 deep. It lies in strips that are 16 places wide, with one line after the other, and the halves
/// of a line are swapped wherever bit 7 of its address is set.
struct Strips {
  static u32 address(u32 first, int line, int place) {
    const u32 plain = first + place / 16 * strip_bytes + line * line_bytes + place % 16 * 2;
    return plain ^ (plain >> 3 & 16);
  }
  static u64 descriptor(u32 first) {
    constexpr u64 swaps_halves = u64{3} << 62;
    return first >> 4 | (strip_bytes >> 4) << 16 | u64{8 * line_bytes >> 4} << 32 | swaps_halves;
  }

  static constexpr int line_bytes = 32;
  static constexpr int strip_bytes = 16 * line_bytes;  ///< If the lines cross the depth. Otherwise there is one strip.
};

inline void store_shared(u32 address, u32 first, u32 second) {
  asm volatile("st.shared.v2.b32 [%0], {%1, %2};" ::"r"(address), "r"(first), "r"(second) : "memory");
}

/// Comes between a thread's stores of factors and the barrier before their product.
inline void show_to_tensor_cores() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

inline void open_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
inline void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int Count>
inline void await_products(float (&sums)[Count]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
  for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}

#define TENON_FOUR(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define TENON_SIXTEEN(i) TENON_FOUR(i), TENON_FOUR(i + 4), TENON_FOUR(i + 8), TENON_FOUR(i + 12)

/// Starts [64, 16] times [16, 2 * Count], which replaces `sums` unless it `adds`. Each warp has 16 rows, and holds
/// each 8 columns as in `multiply_add`. The factors are descriptors, of which each says if its lines cross the depth.
template <bool left_crosses, bool right_crosses, int Count>
inline void start_product(float (&sums)[Count], u64 left, u64 right, u32 adds) {
  if constexpr (Count == 16) {
    asm volatile(
        "{ .reg .pred adds; setp.ne.u32 adds, %2, 0; wgmma.mma_async.sync.aligned.m64n32k16.f32.bf16.bf16 {%3, %4, "
        "%5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18}, %0, %1, adds, 1, 1, %19, %20; }"
        : "+l"(left), "+l"(right), "+r"(adds), TENON_SIXTEEN(0)
        : "n"(int{left_crosses}), "n"(int{right_crosses}));
  } else {
    static_assert(Count == 32);
    asm volatile(
        "{ .reg .pred adds; setp.ne.u32 adds, %2, 0; wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {%3, %4, "
        "%5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, "
        "%27, %28, %29, %30, %31, %32, %33, %34}, %0, %1, adds, 1, 1, %35, %36; }"
        : "+l"(left), "+l"(right), "+r"(adds), TENON_SIXTEEN(0), TENON_SIXTEEN(16)
        : "n"(int{left_crosses}), "n"(int{right_crosses}));
  }
}

#undef TENON_SIXTEEN
#undef TENON_FOUR

}  // namespace tenon::detail::cuda
