#pragma once

// Matrices of floats in shared memory as three pieces each, for a warpgroup's products by BF16x6. The pieces are not
// scaled, so floats below 2^-110 lose their last bits, and an infinity gives NaN.

#include "bf16x6.cuh"

namespace tenon::detail::cuda {

/// Lines of `Length` floats, padded with zeros to a multiple of 16. They pass through a warpgroup's registers.
template <int Count, int Length>
class PieceTile {
  static constexpr int padded = (Length + 15) / 16 * 16;
  using Piece = SharedTile<BFloat, Count, padded, true>;

 public:
  static constexpr int bytes = 3 * Piece::bytes;
  using Loaded = Pack<Pack<float, 4>, Count * padded / 4 / warpgroup_threads>;

  explicit PieceTile(u32 byte_offset) : offset_(byte_offset) {}

  Piece piece(int number) const { return Piece(offset_ + number * Piece::bytes); }

  /// The first so many `lines`. If it `is_aligned`, each `line_at` is so for a pack.
  template <class Locate>
  static Loaded load(const Locate& line_at, int lines, bool is_aligned) {
    Loaded loaded{};
    if (Length % 4 == 0 && is_aligned) {
#pragma unroll
      for (int i = 0; i < packs; ++i) {
        if (line(i) < lines && place(i) < Length) loaded.at[i].load(line_at(line(i)) + place(i));
      }
    } else {
#pragma unroll
      for (int n = 0; n < 4 * packs; ++n) {
        const int at = place(n / 4) + n % 4;
        if (line(n / 4) < lines && at < Length) loaded.at[n / 4].at[n % 4] = line_at(line(n / 4))[at];
      }
    }
    return loaded;
  }

  void store(Loaded rest) const {
#pragma unroll
    for (int n = 0; n < 3 * packs; ++n) {
      float* const four = rest.at[n / 3].at;
      const u32 low = take_pieces(four[0], four[1]);
      *reinterpret_cast<uint2*>(piece(n % 3).at(line(n / 3), place(n / 3))) = {low, take_pieces(four[2], four[3])};
    }
  }

 private:
  static constexpr int packs = sizeof(Loaded) / sizeof(Pack<float, 4>);
  static constexpr u32 strip_packs = Piece::Layout::line_bytes / 8;
  static constexpr u32 strips = padded / 4 / strip_packs;

  // Half a warp writes 128 bytes of one strip, and so to all banks.
  static u32 half_warp(int pack) { return pack * (warpgroup_threads / 16) + threadIdx.x % warpgroup_threads / 16; }
  static int line(int pack) { return half_warp(pack) / strips * (16 / strip_packs) + threadIdx.x % 16 / strip_packs; }
  static int place(int pack) { return (half_warp(pack) % strips * strip_packs + threadIdx.x % strip_packs) * 4; }

  u32 offset_;
};

/// Tensor cores round towards zero, so the least terms come first. `start` takes the numbers of both pieces.
template <class Start>
__forceinline__ void for_each_pair_of_pieces(const Start& start) {
#pragma unroll
  for (int order = 2; order >= 0; --order) {
#pragma unroll
    for (int left = 0; left <= order; ++left) start(left, order - left);
  }
}

/// Adds the products of a warp's 16 lines of `left` with all lines of `right`.
template <int Columns, int Length>
__forceinline__ void add_piece_dots(WarpTile<BFloat, 16, Columns>& sums, const PieceTile<64, Length>& left,
                                    const PieceTile<Columns, Length>& right) {
  sums.in_group([&](float* terms, int /*slab*/) {
    for_each_pair_of_pieces([&](int a, int b) {
#pragma unroll
      for (int depth = 0; depth < Length; depth += 16) {
        start_product<BFloat, Columns, false, false>(terms, left.piece(a).descriptor(0, depth),
                                                     right.piece(b).descriptor(0, depth), 1);
      }
    });
  });
}

/// Adds `lines` by their `weights`, from column `First` on. Only this one product is summed on the tensor cores.
template <int First, int Columns, int Depth, int Length>
__forceinline__ void add_weighted_pieces(WarpTile<BFloat, 16, Columns>& sums, u32 (&weights)[3][Depth / 4],
                                         const PieceTile<Depth, Length>& lines) {
  constexpr int count = Columns - First >= 64 ? 64 : Columns - First >= 32 ? 32 : 16;
  WarpTile<BFloat, 16, count> product{};
  product.in_group([&](float* terms, int /*slab*/) {
    for_each_pair_of_pieces([&](int a, int b) {
#pragma unroll
      for (int depth = 0; depth < Depth; depth += 16)
        start_product<BFloat, count, true>(terms, weights[a] + depth / 4, lines.piece(b).descriptor(depth, First));
    });
  });
#pragma unroll
  for (int n = 0; n < count / 2; ++n) sums.at[n % 2][First / 4 + n / 2] += product.at[n % 2][n / 2];
  if constexpr (First + count < Columns) add_weighted_pieces<First + count>(sums, weights, lines);
}

template <int Columns, int Depth, int Length>
__forceinline__ void add_weighted_pieces(WarpTile<BFloat, 16, Columns>& sums, WarpTile<BFloat, 16, Depth> weights,
                                         const PieceTile<Depth, Length>& lines) {
  u32 pieces[3][Depth / 4];
#pragma unroll
  for (int piece = 0; piece < 3; ++piece) {
#pragma unroll
    for (int n = 0; n < Depth / 4; ++n)
      pieces[piece][n] = take_pieces(weights.at[n % 2][n / 2 * 2], weights.at[n % 2][n / 2 * 2 + 1]);
    pin(pieces[piece]);
  }
  add_weighted_pieces<0>(sums, pieces, lines);
#pragma unroll
  for (int piece = 0; piece < 3; ++piece) pin(pieces[piece]);
}

}  // namespace tenon::detail::cuda
