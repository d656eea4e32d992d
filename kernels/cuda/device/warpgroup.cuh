#pragma once

// Products in half types, which four warps of a Hopper card start together and wait for later.

#include "ptx.cuh"

namespace tenon::detail::cuda {

/// `Count` lines of a factor in shared memory. They are cut into strips of 16, 32 or 64 places, each with one line
/// after the other. Within a line, runs of 16 bytes are permuted by the bits of its address from the seventh on.
template <int Width = 16, int Count = 16>
struct Strips {
  static u32 address(u32 first, int line, int place) {
    const u32 plain = first + place / Width * strip_bytes + line * line_bytes + place % Width * 2;
    return plain ^ (plain >> 3 & (line_bytes - 16));
  }
  /// `group_lines` lie from one group of 8 lines to the next. Both addresses are multiples of 16.
  static u64 descriptor(u32 first, int group_lines = 8, u32 offset = 0) {
    constexpr u64 permutation = Width == 64 ? 1 : Width == 32 ? 2 : 3;
    constexpr u32 in_block = 0x3ffff;  // In a cluster, the bits above hold the block's rank.
    const u32 low = ((first & in_block) >> 4) + ((offset >> 4) + ((strip_bytes >> 4) << 16));
    return low | u64(group_lines * line_bytes >> 4) << 32 | permutation << 62;
  }

  static constexpr int line_bytes = 2 * Width;
  static constexpr int strip_bytes = Count * line_bytes;
};

inline void store_shared(u32 address, u32 word) {
  asm volatile("st.shared.b32 [%0], %1;" ::"r"(address), "r"(word) : "memory");
}
inline void store_shared(u32 address, u32 first, u32 second) {
  asm volatile("st.shared.v2.b32 [%0], {%1, %2};" ::"r"(address), "r"(first), "r"(second) : "memory");
}

/// Comes between a thread's stores of factors and the barrier before their product.
inline void show_to_tensor_cores() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/// The shuffle shows the compiler that all lanes agree, so that descriptors stay in uniform registers.
inline int warpgroup_number() { return __shfl_sync(~0U, threadIdx.x / warpgroup_threads, 0); }

/// A barrier that warpgroups may reach at different places in the code.
template <int Threads>
inline void meet() {
  asm volatile("barrier.sync 1, %0;" ::"n"(Threads) : "memory");
}

inline void open_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
inline void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// Keeps the compiler from moving the work on these registers across the start or the end of a product.
template <int Count>
inline void pin(float (&sums)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}
template <int Count>
inline void pin(u32 (&pairs)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; ++i) asm volatile("" : "+r"(pairs[i])::"memory");
}

template <int Count>
inline void await_products(float (&sums)[Count]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  pin(sums);
}

template <class T>
inline constexpr bool is_bfloat = false;
template <>
inline constexpr bool is_bfloat<BFloat> = true;

#define TENON_FOUR(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define TENON_SUMS_16 TENON_FOUR(0), TENON_FOUR(4)
#define TENON_SUMS_32 TENON_SUMS_16, TENON_FOUR(8), TENON_FOUR(12)
#define TENON_SUMS_64 TENON_SUMS_32, TENON_FOUR(16), TENON_FOUR(20), TENON_FOUR(24), TENON_FOUR(28)
#define TENON_SUMS_128                                                                                           \
  TENON_SUMS_64, TENON_FOUR(32), TENON_FOUR(36), TENON_FOUR(40), TENON_FOUR(44), TENON_FOUR(48), TENON_FOUR(52), \
      TENON_FOUR(56), TENON_FOUR(60)
#define TENON_NAMES_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define TENON_NAMES_32 TENON_NAMES_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define TENON_NAMES_64 TENON_NAMES_32 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define TENON_NAMES_128                                                              \
  TENON_NAMES_64                                                                     \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define TENON_START_IN(type, columns, adds, rest, ...)                                                        \
  asm volatile("{ .reg .pred adds; setp.ne.u32 adds, " adds ", 0; wgmma.mma_async.sync.aligned.m64n" #columns \
               "k16.f32." type "." type " {" TENON_NAMES_##columns "}, " rest "; }"                           \
               : TENON_SUMS_##columns                                                                         \
               : __VA_ARGS__)
#define TENON_START(columns, ...)                                                                 \
  if constexpr (Columns == columns && is_bfloat<T>) TENON_START_IN("bf16", columns, __VA_ARGS__); \
  if constexpr (Columns == columns && !is_bfloat<T>) TENON_START_IN("f16", columns, __VA_ARGS__)

/// Starts [64, 16] times [16, `Columns`], which replaces `sums` unless it `adds`. Each warp has 16 rows, and holds
/// each 8 columns as in `multiply_add`. The factors are descriptors, of which each says if its lines cross the depth.
template <class T, int Columns, bool left_crosses, bool right_crosses>
inline void start_product(float* sums, u64 left, u64 right, u32 adds) {
  static_assert(Columns == 32 || Columns == 64 || Columns == 128);
#define TENON_INPUTS "r"(adds), "l"(left), "l"(right), "n"(int{left_crosses}), "n"(int{right_crosses})
  TENON_START(32, "%16", "%17, %18, adds, 1, 1, %19, %20", TENON_INPUTS);
  TENON_START(64, "%32", "%33, %34, adds, 1, 1, %35, %36", TENON_INPUTS);
  TENON_START(128, "%64", "%65, %66, adds, 1, 1, %67, %68", TENON_INPUTS);
#undef TENON_INPUTS
}

/// Likewise, but it always adds, and the left factor lies in four registers as for `multiply_add`.
template <class T, int Columns, bool right_crosses>
inline void start_product(float* sums, const u32* left, u64 right) {
  static_assert(Columns == 16 || Columns == 32 || Columns == 64 || Columns == 128);
#define TENON_INPUTS "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "l"(right), "n"(int{right_crosses})
  TENON_START(16, "1", "{%8, %9, %10, %11}, %12, adds, 1, 1, %13", TENON_INPUTS);
  TENON_START(32, "1", "{%16, %17, %18, %19}, %20, adds, 1, 1, %21", TENON_INPUTS);
  TENON_START(64, "1", "{%32, %33, %34, %35}, %36, adds, 1, 1, %37", TENON_INPUTS);
  TENON_START(128, "1", "{%64, %65, %66, %67}, %68, adds, 1, 1, %69", TENON_INPUTS);
#undef TENON_INPUTS
}

#undef TENON_START
#undef TENON_START_IN
#undef TENON_NAMES_128
#undef TENON_NAMES_64
#undef TENON_NAMES_32
#undef TENON_NAMES_16
#undef TENON_SUMS_128
#undef TENON_SUMS_64
#undef TENON_SUMS_32
#undef TENON_SUMS_16
#undef TENON_FOUR

}  // namespace tenon::detail::cuda
