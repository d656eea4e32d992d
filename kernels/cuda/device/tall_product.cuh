#pragma once

// BF16x6 for many rows times a small matrix, as in a layer over a graph's edges. A block splits that matrix once, and
// keeps the pieces. Its warpgroups then take tiles of rows straight from registers, and never wait for each other.

#include "bf16x6.cuh"

namespace tenon::detail::cuda {

/// A block has `Columns` of the result, whose depth is at most `Steps`. Each warp hands its own 16 rows of a tile to
/// the epilogue, as `Bf16x6Tile` does.
template <int Columns, int Steps>
class TallProduct {
  static constexpr int row_packs = Columns / 4;

 public:
  static constexpr int turns = 16 * row_packs / warp_threads;

  /// `bands` of blocks share out the columns.
  TallProduct(const Bf16x6Plan& plan, u32 bands, u32 block) : plan_(plan) {
    const int blocks_in_band = gridDim.x / bands;
    first_column_ = block % bands * Columns;
    next_tile_ = threadIdx.x / warpgroup_threads * blocks_in_band + block / bands;
    tile_step_ = blocks_in_band * (threads / warpgroup_threads);
    column.at[0] = first_column_ + lane_number() % row_packs * 4;
    count = max(min(plan.last_columns - column.at[0], i64{4}), i64{0});
  }

  template <class Left, class Right>
  void start(const Left& left, const Right& right) {
    load_next_rows(left);
#pragma unroll 4
    for (u32 number = threadIdx.x; number < Steps * 4 * Columns; number += threads) {
      const bool is_along = Right::lines == Lines::AlongDepth;
      hold(right, is_along ? number / (Steps * 4) : number % Columns,
           is_along ? number % (Steps * 4) : number / Columns);
    }
    show_to_tensor_cores();
    __syncthreads();
  }

  /// False if the warpgroup has no more tiles.
  template <class Left, class Right>
  bool multiply(const Left& left, const Right& right) {
    if (next_tile_ * 64 >= plan_.rows) return false;
    float sums[Columns / 2] = {};
    __syncwarp();  // Its lanes leave the epilogue apart.
    add_products(sums);
    set_aside(sums, own_rows(), pitch, product_scale);
    __syncwarp();
    first_row_ = next_row();
    next_tile_ += tile_step_;
    load_next_rows(left);
    mend_sums<turns>([&](int turn) { return own_sums(turn); },
                     [&](int turn, int i) {
                       return sum_by_terms(left, right, first_row_ + row_in(turn), column.at[0] + i, 0, plan_.depth);
                     });
    return true;
  }

  bool take_turn(int turn) {
    const int number = first_row_ + row_in(turn);
    row.at[0] = number;
    return count > 0 && number < static_cast<int>(plan_.rows);
  }
  Pack<float, 4> values(int turn) const {
    Pack<float, 4> pack;
    pack.load(own_sums(turn));
    return pack;
  }

  Point<1> row;
  Point<1> column;
  int count;

 private:
  static constexpr int threads = tall_product_threads(Columns, Steps);
  static constexpr int pitch = Columns + piece_sum_gap;
  static constexpr int piece_bytes = Columns * piece_depth * sizeof(BFloat);

  static u32 right_piece(int step, int piece) {
    return __cvta_generic_to_shared(shared_at<u8>(0)) + (3 * step + piece) * piece_bytes;
  }
  static float* own_rows() { return shared_at<float>(3 * Steps * piece_bytes) + warp_number() * 16 * pitch; }
  static int row_in(int turn) { return turn * (warp_threads / row_packs) + lane_number() / row_packs; }
  static float* own_sums(int turn) { return own_rows() + row_in(turn) * pitch + lane_number() % row_packs * 4; }
  int next_row() const { return next_tile_ * 64 + warp_number() % 4 * 16; }

  /// Tensor cores expect two pairs of depths from a lane, 8 apart. It loads four neighbours instead, so the right
  /// factor's depths are permuted to match.
  template <class Right>
  void hold(const Right& right, int line, int quad) const {
    const float* const first = right.at(first_column_ + line, 4 * quad);
    const i64 step = Right::lines == Lines::AlongDepth ? 1 : right.line_step();
    const int length =
        first_column_ + line < static_cast<int>(plan_.last_columns) ? static_cast<int>(plan_.depth) - 4 * quad : 0;
    float rest[4];
#pragma unroll
    for (int e = 0; e < 4; ++e) rest[e] = e < length ? first[e * step] * piece_scale : 0;
#pragma unroll
    for (int pair = 0; pair < 2; ++pair) {
      const u32 to = Strips<>::address(right_piece(quad / 4, 0), line, quad % 4 * 2 + 8 * pair);
#pragma unroll
      for (int piece = 0; piece < 3; ++piece)
        store_shared(to + piece * piece_bytes, take_pieces(rest[2 * pair], rest[2 * pair + 1]));
    }
  }

  template <class Left>
  void load_next_rows(const Left& left) {
    const int first_depth = lane_number() % 4 * 4;
    const bool is_whole = left.has_whole_packs(plan_.depth);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int number = next_row() + lane_number() / 4 + 8 * half;
      const float* const line = left.at(number, first_depth);
      const int length = number < static_cast<int>(plan_.rows) ? static_cast<int>(plan_.depth) - first_depth : 0;
#pragma unroll
      for (int step = 0; step < Steps; ++step) rows_[step][half] = {};
      if (is_whole) {
#pragma unroll
        for (int step = 0; step < Steps; ++step) {
          if (step * piece_depth < length) rows_[step][half].load(line + step * piece_depth);
        }
      } else {
#pragma unroll
        for (int i = 0; i < 4 * Steps; ++i) {
          const int depth = i / 4 * piece_depth + i % 4;
          if (depth < length) rows_[i / 4][half].at[i % 4] = line[depth];
        }
      }
    }
  }

  static void start_piece(float (&sums)[Columns / 2], const u32 (&left)[4], u32 right) {
    start_product<BFloat, Columns, false>(sums, left, Strips<>::descriptor(right));
  }

  /// Tensor cores round towards zero. So all small terms come first, and only one addition for each step loses a bit.
  void add_products(float (&sums)[Columns / 2]) {
    u32 largest[Steps][4];
#pragma unroll
    for (int step = 0; step < Steps; ++step) {
      u32 middle[4];
      u32 least[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        float low = rows_[step][i % 2].at[i / 2 * 2] * piece_scale;
        float high = rows_[step][i % 2].at[i / 2 * 2 + 1] * piece_scale;
        largest[step][i] = take_pieces(low, high);
        middle[i] = take_pieces(low, high);
        least[i] = take_pieces(low, high);
      }
      pin(largest[step]);
      pin(middle);
      pin(least);
      pin(sums);
      open_products();
      start_piece(sums, least, right_piece(step, 0));
      start_piece(sums, middle, right_piece(step, 1));
      start_piece(sums, largest[step], right_piece(step, 2));
      start_piece(sums, middle, right_piece(step, 0));
      start_piece(sums, largest[step], right_piece(step, 1));
      commit_products();
      await_products(sums);
    }
    open_products();
#pragma unroll
    for (int step = 0; step < Steps; ++step) start_piece(sums, largest[step], right_piece(step, 0));
    commit_products();
    await_products(sums);
  }

  const Bf16x6Plan& plan_;
  int first_column_;
  int first_row_;
  int next_tile_;
  int tile_step_;
  Pack<float, 4> rows_[Steps][2];  ///< Of the next tile.
};

}  // namespace tenon::detail::cuda
