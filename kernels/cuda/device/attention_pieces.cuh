#pragma once

// Attention's products in float32, by BF16x6.

#include "piece_tile.cuh"

namespace tenon::detail::cuda {

/// An infinity has no pieces, and those of huge numbers overflow. The warp then takes its sums again, term by term.
template <int Columns>
bool has_overflowed(const WarpTile<BFloat, 16, Columns>& sums, float another = 0) {
  float zero_if_finite = another * 0;
#pragma unroll
  for (int n = 0; n < Columns / 2; ++n) zero_if_finite = fma(sums.at[n % 2][n / 2], 0.0F, zero_if_finite);
  return __any_sync(~0U, zero_if_finite != 0);
}

/// Makes `sums`, which are zeros, the products of a warp's 16 lines of `left` with all lines of `right`. One that
/// overflows is NaN, since -inf would pass for a hidden key.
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
#pragma unroll
  for (int n = 0; n < Columns / 2; ++n) {
    float& sum = sums.at[n % 2][n / 2];
    sum = fma(sum, product_scale, sum * 0);
  }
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
  for (int n = 0; n < count / 2; ++n) {
    float& sum = sums.at[n % 2][First / 4 + n / 2];
    sum = fma(product.at[n % 2][n / 2], product_scale, sum);
  }
  if constexpr (First + count < Columns) add_weighted_pieces<First + count>(sums, weights, lines);
}

template <int Columns, int Depth, int Length>
__forceinline__ void add_weighted_pieces(WarpTile<BFloat, 16, Columns>& sums, WarpTile<BFloat, 16, Depth> weights,
                                         const PieceTile<Depth, Length>& lines) {
  u32 pieces[3][Depth / 4];
#pragma unroll
  for (int n = 0; n < Depth / 2; ++n) weights.at[n % 2][n / 2] *= piece_scale;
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
