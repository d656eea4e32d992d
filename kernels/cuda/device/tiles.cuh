#pragma once

// Matrices in shared memory, and the part of a product that one warp holds in registers. Half types multiply on tensor
// cores and float32 by plain multiply-adds, with the same layout of sums, so that kernels are written once for both.

#include "pack.cuh"
#include "warpgroup.cuh"

namespace tenon::detail::cuda {

inline int lane_number() { return threadIdx.x % warp_threads; }
inline int warp_number() { return threadIdx.x / warp_threads; }

/// One factor in shared memory. Positions are the rows of a left factor, or the columns of a right one.
template <class T, int Pitch, Lines lines>
struct Factor {
  const T* first;

  const T* at(int position, int depth) const {
    return first + (lines == Lines::AlongDepth ? position * Pitch + depth : depth * Pitch + position);
  }

  /// Moving to a lane's own start first leaves all its other offsets constant.
  Factor from(int position, int depth = 0) const { return {at(position, depth)}; }

  /// Of 16 positions by 16 depths, in the order that a tensor core takes them on that side.
  template <bool is_left>
  void load_fragment(u32 (&pairs)[4], int position, int depth) const {
    const int line = lane_number() % 8;
    const int odd = lane_number() / 8 % 2 * 8;
    const int late = lane_number() / 16 * 8;
    const Factor own = from((is_left ? odd : late) + (lines == Lines::AlongDepth ? line : 0),
                            (is_left ? late : odd) + (lines == Lines::AlongDepth ? 0 : line));
    load_matrices<lines == Lines::AcrossDepth>(pairs, own.at(position, depth));
  }

  /// Four depths of `Count` neighbouring positions, as `values[position][depth]`.
  template <int Count>
  void load_floats(Pack<float, 4> (&values)[Count], int position, int depth) const {
    if constexpr (lines == Lines::AlongDepth) {
#pragma unroll
      for (int i = 0; i < Count; ++i) values[i].load(at(position + i, depth));
    } else {
#pragma unroll
      for (int d = 0; d < 4; ++d) {
        Pack<float, Count> line;
        line.load(at(position, depth + d));
#pragma unroll
        for (int i = 0; i < Count; ++i) values[i].at[d] = line.at[i];
      }
    }
  }
};

/// A tile `in_strips` is for `add_group_product`. It starts on a multiple of `strip_alignment`.
template <class T, int Count, int Length, bool in_strips = false>
struct SharedTile {
  using Layout = Strips<Length % 64 == 0 ? 64 : Length % 32 == 0 ? 32 : 16, Count>;
  static constexpr int run = 16 / sizeof(T);
  static constexpr int pitch = tile_pitch_bytes(Length, sizeof(T)) / sizeof(T);
  static constexpr int bytes = Count * (in_strips ? Length : pitch) * sizeof(T);

  explicit SharedTile(u32 byte_offset) : first(shared_at<T>(byte_offset)) {}

  T* at(int line, int place) const {
    return first + (in_strips ? Layout::address(0, line, place) / sizeof(T) : line * pitch + place);
  }
  /// From a line that is a multiple of 8.
  u64 descriptor(int line, int place, int group_lines = 8) const {
    // A descriptor has the address before the permutation.
    const u32 offset = Layout::address(0, 0, place) + line * Layout::line_bytes;
    return Layout::descriptor(static_cast<u32>(__cvta_generic_to_shared(first)), group_lines, offset);
  }

  /// As a factor from that position and depth on.
  template <Lines lines>
  Factor<T, pitch, lines> factor(int position, int depth = 0) const {
    return Factor<T, pitch, lines>{first}.from(position, depth);
  }
  auto along(int position, int depth = 0) const { return factor<Lines::AlongDepth>(position, depth); }
  auto across(int position, int depth = 0) const { return factor<Lines::AcrossDepth>(position, depth); }

  /// Starts to copy `length` elements, `step` apart, from each `line_at(line)`. The rest, and null lines, are zeros.
  template <int Threads, class Locate>
  void fetch(const Locate& line_at, i64 step, int length) const {
#pragma unroll 1
    for (int number = threadIdx.x; number < Count * (Length / run); number += Threads) {
      const int line = number / (Length / run);
      const int place = number % (Length / run) * run;
      const T* const start = line_at(line);
      const int count = start != nullptr ? min(length - place, run) : 0;
      fetch_run(at(line, place), start + place * step, step, count);
    }
  }

  /// The first `lines` lines of a matrix.
  template <int Threads>
  void fetch(const T* matrix, i64 line_step, i64 step, i64 lines, i64 length) const {
    const int real_lines = min(lines, i64{Count});
    const int real_length = min(length, i64{Length});
    if (Threads < Length / run || step != 1 || line_step % run != 0 || !Pack<T, run>::is_aligned(matrix)) {
      return fetch<Threads>([&](int line) { return line < real_lines ? matrix + line * line_step : nullptr; }, step,
                            real_length);
    }
    fetch_aligned<Threads>([&](int own, int further) { return matrix + own * line_step + further * line_step; },
                           real_lines, real_length);
  }

  /// From contiguous lines that start on 16 bytes. A thread keeps its place in the line, and `line_at` gets its first
  /// line and a constant number of further ones, so that each later copy costs little more than an addition.
  template <int Threads, class Locate>
  void fetch_aligned(const Locate& line_at, int lines, int length) const {
    constexpr int together = Threads < Length / run ? 1 : Threads / (Length / run);
    const int own = threadIdx.x / (Length / run);
    if (own >= together) return;
    const int place = threadIdx.x % (Length / run) * run;
    const u32 size = min(max(length - place, 0), run) * sizeof(T);
#pragma unroll
    for (int line = 0; line < Count; line += together) {
      // The permutation repeats after eight lines.
      T* const to = in_strips && together % 8 == 0 ? at(own, place) + line * Layout::line_bytes / sizeof(T)
                                                   : at(line + own, place);
      if (line + together <= Count || line + own < Count)
        start_copy<16>(to, line_at(own, line) + place, line + own < lines ? size : 0);
    }
  }

  template <int Threads>
  void store(T* matrix, i64 line_step, i64 step, int lines, int length) const {
#pragma unroll 1
    for (int number = threadIdx.x; number < lines * (Length / run); number += Threads) {
      const int line = number / (Length / run);
      const int place = number % (Length / run) * run;
      Pack<T, run> pack;
      pack.load(at(line, place));
      store_pack(matrix + line * line_step + place * step, pack, step, min(length - place, run));
    }
  }

  Pack<T, 2> pair(int line, int place) const {
    Pack<T, 2> pack;
    pack.load(at(line, place));
    return pack;
  }

  /// Zeros stand in for all but the first `count`, so that a product may run over the padding.
  void set_pair(int line, int place, Pack<T, 2> pack, int count) const {
    if (count < 2) pack.at[1] = {};
    if (count < 1) pack.at[0] = {};
    set(at(line, place), pack);
  }

  T* first;

 private:
  template <int Width>
  static void set(T* to, const Pack<T, Width>& pack) {
    if constexpr (sizeof(pack) < 4) {
      memcpy(to, pack.at, sizeof(pack));
    } else {
      typename Pack<T, Width>::Moved unit;
      memcpy(&unit, pack.at, sizeof(unit));
      *reinterpret_cast<decltype(unit)*>(to) = unit;
    }
  }

  static void fetch_run(T* to, const T* from, i64 step, int count) {
    if (count <= 0) return set(to, Pack<T, run>{});
    if (step == 1 && Pack<T, run>::is_aligned(from)) return start_copy<16>(to, from, count * sizeof(T));
    if constexpr (sizeof(T) >= 4) {
#pragma unroll
      for (int i = 0; i < run; ++i) start_cached_copy<sizeof(T)>(to + i, from + (i < count ? i * step : 0), i < count);
    } else {
      Pack<T, run> pack;
#pragma unroll
      for (int i = 0; i < run; ++i) pack.at[i] = i < count ? from[i * step] : T{};
      set(to, pack);
    }
  }
};

/// A warp's sums. Four lanes share each row, and each holds pairs of neighbouring columns.
template <class T, int Rows, int Columns>
struct WarpTile {
  static constexpr int rows = Rows / 8;
  static constexpr int columns = Columns / 4;
  static constexpr int depth_step = is_half<T> ? 16 : 4;
  /// The bit of a lane's number that, with the lowest, picks its columns. For float32 the choice lets both factors'
  /// loads from shared memory serve half a warp at a time.
  static constexpr int column_bit = is_half<T> ? 2 : 4;

  float at[rows][columns];

  static int row(int i) {
    const int lane = lane_number();
    return i * 8 + (is_half<T> ? lane / 4 : lane / 8 * 2 + lane / 2 % 2);
  }
  static int column(int j) { return j / 2 * 8 + (lane_number() % 2 + lane_number() / column_bit % 2 * 2) * 2 + j % 2; }

  /// Gives the four lanes of a row their joint value.
  template <class Fold>
  static float across_row(float x, const Fold& fold) {
    x = fold(x, __shfl_xor_sync(~0U, x, 1));
    return fold(x, __shfl_xor_sync(~0U, x, column_bit));
  }
  static float row_sum(float x) {
    return across_row(x, [](float a, float b) { return a + b; });
  }

  Pack<float, 2> pair(int i, int j) const { return {{at[i][j], at[i][j + 1]}}; }

  /// Both factors are in shared memory.
  template <int Depth, class Left, class Right>
  void add_product(const Left& left, const Right& right) {
    // A step of float32 is long, and the instruction cache is small.
    constexpr int together = is_half<T> ? 8 : rows * columns <= 16 ? 2 : 1;
#pragma unroll together
    for (int depth = 0; depth < Depth; depth += depth_step) add_step(left, right, depth);
  }

  /// The left factor is the result of an earlier product, and is rounded to `T`.
  template <int Depth, class Right>
  void add_product(const WarpTile<T, Rows, Depth>& left, const Right& right) {
#pragma unroll
    for (int depth = 0; depth < Depth; depth += depth_step) add_step(left, right, depth);
  }

  /// As `add_product`, by all four warps of a Hopper card's warpgroup at once. Their rows follow each other in `left`.
  /// The lines of both tiles run along the depth.
  template <int Depth, class Left, class Right>
  __forceinline__ void add_group_product(const Left& left, const Right& right) {
    in_group([&](float* sums, int slab) {
#pragma unroll
      for (int depth = 0; depth < Depth; depth += depth_step) {
        start_product<T, Columns, false, false>(sums, left.descriptor(8 * slab, depth, 8 * slabs),
                                                right.descriptor(0, depth), 1);
      }
    });
  }

  /// The lines of `right` cross the depth.
  template <int Depth, class Right>
  __forceinline__ void add_group_product(const WarpTile<T, Rows, Depth>& left, const Right& right) {
    u32 pairs[slabs * Depth / 4];
#pragma unroll
    for (int n = 0; n < slabs * Depth / 4; ++n) {
      const float* const two = left.at[n / (Depth / 4) + n % 2 * slabs] + n % (Depth / 4) / 2 * 2;
      pairs[n] = narrow_pair(T{}, two[0], two[1]);
    }
    pin(pairs);
    in_group([&](float* sums, int slab) {
#pragma unroll
      for (int depth = 0; depth < Depth; depth += depth_step)
        start_columns<0>(sums, pairs + (slab * Depth + depth) / 4, right, depth);
    });
    pin(pairs);
  }

  /// `start` begins products into the sums of each slab, in a tensor core's order. This waits for them.
  template <class Start>
  __forceinline__ void in_group(const Start& start) {
    constexpr int each = 2 * columns;
    const auto own = [&](int n) -> float& { return at[n / each + n / 2 % 2 * slabs][n % each / 4 * 2 + n % 2]; };
    float sums[slabs * each];
#pragma unroll
    for (int n = 0; n < slabs * each; ++n) sums[n] = own(n);
    pin(sums);
    open_products();
#pragma unroll
    for (int slab = 0; slab < slabs; ++slab) start(sums + slab * each, slab);
    commit_products();
    await_products(sums);
#pragma unroll
    for (int n = 0; n < slabs * each; ++n) own(n) = sums[n];
  }

  // As a left factor.
  template <bool is_left>
  void load_fragment(u32 (&pairs)[4], int position, int depth) const {
#pragma unroll
    for (int part = 0; part < 4; ++part) {
      const float* const two = at[position / 8 + part % 2] + depth / 4 + part / 2 * 2;
      pairs[part] = narrow_pair(T{}, two[0], two[1]);
    }
  }
  void load_row(Pack<float, 4> (&values)[1], int i, int depth) const {
#pragma unroll
    for (int d = 0; d < 4; ++d) {
      const int holder = (depth + d) % 8 / 2;
      const int lane = (lane_number() & ~(1 | column_bit)) | holder % 2 | holder / 2 * column_bit;
      values[0].at[d] = __shfl_sync(~0U, at[i][depth / 8 * 2 + d % 2], lane);
    }
  }

 private:
  /// One instruction makes 16 of the warp's rows: the groups `slab` and `slab + slabs` of eight.
  static constexpr int slabs = Rows / 16;

  template <int First, class Right>
  __forceinline__ static void start_columns(float* sums, const u32* left, const Right& right, int depth) {
    constexpr int count = Columns - First >= 64 ? 64 : Columns - First >= 32 ? 32 : 16;
    start_product<T, count, true>(sums + First / 2, left, right.descriptor(depth, First));
    if constexpr (First + count < Columns) start_columns<First + count>(sums, left, right, depth);
  }

  template <int Pitch, Lines lines>
  static void load_left(Pack<float, 4> (&values)[1], const Factor<T, Pitch, lines>& left, int i, int depth) {
    left.from(row(0), depth).load_floats(values, 8 * i, 0);
  }
  template <int Depth>
  static void load_left(Pack<float, 4> (&values)[1], const WarpTile<T, Rows, Depth>& left, int i, int depth) {
    left.load_row(values, i, depth);
  }

  template <class Left, class Right>
  void add_step(const Left& left, const Right& right, int depth) {
    if constexpr (is_half<T>) {
      u32 a[Rows / 16][4];
#pragma unroll
      for (int m = 0; m < Rows / 16; ++m) left.template load_fragment<true>(a[m], 16 * m, depth);
#pragma unroll
      for (int n = 0; n < Columns / 8; n += 2) {
        u32 b[4];
        right.template load_fragment<false>(b, 8 * n, depth);
#pragma unroll
        for (int m = 0; m < Rows / 16; ++m) {
          add_fragment(2 * m, 2 * n, a[m], b[0], b[1]);
          add_fragment(2 * m, 2 * n + 2, a[m], b[2], b[3]);
        }
      }
    } else {
      Pack<float, 4> a[rows][1];
#pragma unroll
      for (int i = 0; i < rows; ++i) load_left(a[i], left, i, depth);
#pragma unroll
      for (int j = 0; j < columns; j += 2) {
        Pack<float, 4> b[2];
        right.from(column(0), depth).load_floats(b, 4 * j, 0);
#pragma unroll
        for (int n = 0; n < 8 * rows; ++n) {
          float& sum = at[n / 2 % rows][j + n % 2];
          sum = fma(a[n / 2 % rows][0].at[n / 2 / rows], b[n % 2].at[n / 2 / rows], sum);
        }
      }
    }
  }

  void add_fragment(int i, int j, const u32 (&a)[4], u32 b0, u32 b1) {
    float sums[4] = {at[i][j], at[i][j + 1], at[i + 1][j], at[i + 1][j + 1]};
    multiply_add(T{}, sums, a, b0, b1);
#pragma unroll
    for (int part = 0; part < 4; ++part) at[i + part / 2][j + part % 2] = sums[part];
  }
};

/// Leaves a warp's sums in a dense matrix of floats in shared memory, for other threads to add up.
template <class Sums>
inline void set_aside(const Sums& sums, float* to, int pitch) {
#pragma unroll
  for (int n = 0; n < Sums::rows * Sums::columns; n += 2) {
    const int i = n / Sums::columns;
    const int j = n % Sums::columns;
    *reinterpret_cast<float2*>(to + Sums::row(i) * pitch + Sums::column(j)) = {sums.at[i][j], sums.at[i][j + 1]};
  }
}

}  // namespace tenon::detail::cuda
