#pragma once

// A float is exactly the sum of three bfloat16s, its pieces. Of the nine products of two such sums, the three least are
// together under a quarter of the last place, and the other six are exact (BF16x6).

#include "tiles.cuh"

namespace tenon::detail::cuda {

/// Factors are scaled by this, so that the pieces of subnormal ones are bfloat16s too.
inline constexpr float piece_scale = 0x1p16F;
/// Takes the scale of both factors out of their product.
inline constexpr float product_scale = 1 / (piece_scale * piece_scale);

/// The nearest bfloat16s, which it subtracts.
inline u32 take_pieces(float& low, float& high) {
  const u32 pair = narrow_pair(BFloat{}, low, high);
  float taken[2];
  widen_pair(BFloat{}, pair, taken[0], taken[1]);
  low -= taken[0];
  high -= taken[1];
  return pair;
}

/// Tensor cores round towards zero, so the least terms come first. `start` takes the numbers of both pieces.
template <int Pieces = 3, class Start>
__forceinline__ void for_each_pair_of_pieces(const Start& start) {
#pragma unroll
  for (int order = Pieces - 1; order >= 0; --order) {
#pragma unroll
    for (int left = 0; left <= order; ++left) start(left, order - left);
  }
}

/// Lines of `Length` floats in shared memory, for a warpgroup's products. Each piece has a matrix of its own, padded
/// with zeros to a multiple of 16. They pass through the registers of `Threads`.
template <int Count, int Length, int Threads = warpgroup_threads>
class PieceTile {
  static constexpr int padded = (Length + 15) / 16 * 16;
  using Piece = SharedTile<BFloat, Count, padded, true>;

 public:
  static constexpr int bytes = 3 * Piece::bytes;
  static constexpr int line_bytes = Piece::Layout::line_bytes;
  static constexpr int packs = Count * padded / 4 / Threads;
  using Loaded = Pack<Pack<float, 4>, packs>;

  explicit PieceTile(u32 byte_offset) : offset_(byte_offset) {}

  Piece piece(int number) const { return Piece(offset_ + number * Piece::bytes); }

  // Of a thread's packs. Half a warp writes 128 bytes of one strip, and so to all banks.
  static int line(int pack) { return half_warp(pack) / strips * (16 / strip_packs) + threadIdx.x % 16 / strip_packs; }
  static int place(int pack) { return (half_warp(pack) % strips * strip_packs + threadIdx.x % strip_packs) * 4; }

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

  void store(const Loaded& loaded) const {
    const u32 first = __cvta_generic_to_shared(piece(0).first);
#pragma unroll
    for (int i = 0; i < packs; ++i) {
      float rest[4];
#pragma unroll
      for (int e = 0; e < 4; ++e) rest[e] = loaded.at[i].at[e] * piece_scale;
      // The permutation repeats after eight lines.
      const int near = i % period;
      const u32 own = Piece::Layout::address(0, line(near), place(near)) + i / period * period_bytes;
#pragma unroll
      for (int number = 0; number < 3; ++number) {
        const u32 low = take_pieces(rest[0], rest[1]);
        store_shared(first + own + number * Piece::bytes, low, take_pieces(rest[2], rest[3]));
      }
    }
  }

 private:
  static constexpr u32 strip_packs = line_bytes / 8;
  static constexpr u32 strips = padded / 4 / strip_packs;
  /// After so many packs, a thread is in the same place of a line that is a multiple of eight further on.
  static constexpr int period = [] {
    int count = 1;
    while (count * Threads * 4 % (8 * padded) != 0) ++count;
    return count;
  }();
  static constexpr int period_bytes = period * Threads * 4 / padded * line_bytes;

  static u32 half_warp(int pack) { return pack * (Threads / 16) + threadIdx.x % Threads / 16; }

  u32 offset_;
};

}  // namespace tenon::detail::cuda
