#pragma once

// A block's share of a recurrent layer's product, on tensor cores. The weights stay on the chip through all steps.
// They are the left factor, so that a tile can have as few as eight rows of the batch.

#include "piece_tile.cuh"

namespace tenon::detail::cuda {

/// A team of `Parts` blocks with `Units` units each shares out the depth, and each block multiplies for all the team's
/// units. The depth is `Runs` runs of the padded units. Its spans of 64 bytes go to the warps in turn, of which each
/// takes `Batches` times `Batch`; if it `IsPadded`, those reach past the end. A float is split into `Pieces`, as for
/// BF16x6.
template <class Stored, int Pieces, int Gates, int Runs, int Rows, int Units, int Parts, int ColumnWarps, int Batch,
          int Batches, bool IsPadded, bool InRegisters>
class RecurrentProduct {
  static constexpr int depth_warps = block_threads / warp_threads / ColumnWarps;
  static constexpr int spans = Batch * Batches;
  static constexpr int shares = Parts * Gates;  ///< The sums of one row and unit.
  static constexpr int octets = Units / ColumnWarps / 8 * shares;
  static constexpr int tiles = (octets + 1) / 2;
  static constexpr int pitch = static_cast<int>(recurrence_pitch(Units * shares));
  static constexpr int weight_bytes = spans * tiles * 2 * block_threads * sizeof(uint4);

 public:
  using T = Stored;
  static constexpr int gates = Gates;
  static constexpr int runs = Runs;
  static constexpr int rows = Rows;
  static constexpr int units = Units;
  static constexpr int parts = Parts;
  static constexpr int batches = Batches;
  static constexpr int pack = sizeof(uint4) / sizeof(T);
  static constexpr int span = 4 * pack;
  static constexpr int shared_bytes = weight_bytes + depth_warps * Rows * pitch * sizeof(float);

  /// A thread's packs of the state for one batch of spans.
  using States = Pack<uint4, Batch * Rows / 8>;

  RecurrentProduct(const RecurrencePlan& plan, int unit_group, const T* weight) : plan_(plan), unit_group_(unit_group) {
    const Side& side = plan.weight;
    if (side.depth_stride == 1 && (side.stride | plan.units) % pack == 0 && Pack<T, pack>::is_aligned(weight)) {
      keep_weights<true>(weight);
    } else {
      keep_weights<false>(weight);
    }
    if constexpr (InRegisters) {
#pragma unroll
      for (int i = 0; i < spans * tiles; ++i) held_[i] = weights_in_shared(i);
    }
  }

  int padded_units() const { return static_cast<int>(plan_.unit_groups) * Units; }
  /// Of an element in a tile's state, which has the rows of each span together.
  static u32 place(u32 row, u32 depth) { return (depth / span * Rows + row) * span + depth % span; }

  /// `load` takes the number of a pack in the tile's state. Padding is not loaded, and is -0.
  template <class Load>
  States load_states(int batch, const Load& load) const {
    States states;
#pragma unroll
    for (int i = 0; i < Batch * Rows / 8; ++i) {
      const int number = span_number(batch * Batch + i / (Rows / 8));
      states.at[i] = {1U << 31, 1U << 31, 1U << 31, 1U << 31};
      if (!IsPadded || depth_in(number) < Runs * padded_units())
        states.at[i] = load((number * (Rows / 8) + i % (Rows / 8)) * warp_threads + lane_number());
    }
    return states;
  }

  /// `states_of` gives each batch in turn. The warps' sums are left in shared memory, which must be free.
  template <class Source>
  void multiply(const Source& states_of) const {
    float sums[tiles][Rows / 8][4] = {};
    constexpr int unrolled = InRegisters ? Batches : 1;
#pragma unroll unrolled
    for (int batch = 0; batch < Batches; ++batch) {
      const States states = states_of(batch);
#pragma unroll
      for (int i = 0; i < Batch; ++i) add_span(sums, batch * Batch + i, states.at + i * (Rows / 8));
    }
#pragma unroll
    for (int n = 0; n < octets / shares * Rows / 4; ++n) {
      const int octet = n / (Rows / 4);
      const int row = n % (Rows / 4);
      Shares own;
#pragma unroll
      for (int i = 0; i < shares; ++i) {
        const int number = octet * shares + i;
        own.at[i] = sums[number / 2][row / 2][number % 2 * 2 + row % 2];
      }
      partial(depth_warp(), row / 2 * 8 + lane_number() % 4 * 2 + row % 2, unit_in(octet)) = own;
    }
    __syncthreads();
  }

  /// For each block of the team, the sums of its gates over this block's part of the depth.
  struct alignas(shares % 4 == 0 ? 16 : shares % 2 == 0 ? 8 : 4) Shares {
    float at[shares];
  };
  static Shares total(int row, int unit) {
    Shares sums = partial(0, row, unit);
#pragma unroll
    for (int warp = 1; warp < depth_warps; ++warp) {
      const Shares terms = partial(warp, row, unit);
#pragma unroll
      for (int i = 0; i < shares; ++i) sums.at[i] += terms.at[i];
    }
    return sums;
  }

 private:
  /// Pairs as a tensor core takes them: of each piece of a float, or of both halves of a half type's span.
  template <int Pairs>
  struct Fragment {
    u32 at[is_half<T> ? 2 : Pieces][Pairs];
  };

  static int depth_warp() { return warp_number() / ColumnWarps; }
  static int unit_in(int octet) {
    return warp_number() % ColumnWarps * (Units / ColumnWarps) + octet * 8 + lane_number() / 4;
  }
  int span_number(int own) const { return (unit_group_ % Parts * spans + own) * depth_warps + depth_warp(); }
  /// The order within a span is free, so each lane has neighbours.
  static int depth_in(int span_number) { return span_number * span + lane_number() % 4 * pack; }

  static Shares& partial(int warp, int row, int unit) {
    return reinterpret_cast<Shares*>(shared_at<float>(weight_bytes) + (warp * Rows + row) * pitch)[unit];
  }
  /// Only this thread reads them.
  static uint4& kept(int number, int half) {
    return shared_at<uint4>(0)[(2 * number + half) * block_threads + threadIdx.x];
  }

  template <bool is_dense>
  void keep_weights(const T* weight) const {
    const Side& side = plan_.weight;
    const int real_units = plan_.units;
    constexpr int unrolled = tiles < 4 ? 4 / tiles : 1;
#pragma unroll unrolled
    for (int own = 0; own < spans; ++own) {
      const int depth = depth_in(span_number(own));
      const int run = Runs == 1 ? 0 : depth / padded_units();
      const int first = depth - run * padded_units();
      const T* const line = weight + (run * real_units + first) * side.depth_stride;
      uint4 words[2 * tiles];
#pragma unroll
      for (int octet = 0; octet < 2 * tiles; ++octet) {
        const int unit = (unit_group_ / Parts * Parts + octet % shares / Gates) * Units + unit_in(octet / shares);
        const int count = octet < octets && unit < real_units && run < Runs ? real_units - first : 0;
        const T* const from = line + (octet % Gates * real_units + unit) * side.stride;
        Pack<T, pack> loaded{};
        if constexpr (is_dense) {
          if (count > 0) loaded.load(from);
        } else {
#pragma unroll
          for (int i = 0; i < pack; ++i) loaded.at[i] = i < count ? from[i * side.depth_stride] : T{};
        }
        memcpy(words + octet, loaded.at, sizeof(uint4));
      }
#pragma unroll
      for (int tile = 0; tile < tiles; ++tile) {
        const uint4 upper = scaled(words[2 * tile]);
        const uint4 lower = scaled(words[2 * tile + 1]);
        kept(own * tiles + tile, 0) = {upper.x, lower.x, upper.y, lower.y};
        kept(own * tiles + tile, 1) = {upper.z, lower.z, upper.w, lower.w};
      }
    }
  }

  static uint4 scaled(uint4 words) {
    const auto scale = [](u32 word) {
      return is_half<T> ? word : __float_as_uint(__uint_as_float(word) * piece_scale);
    };
    return {scale(words.x), scale(words.y), scale(words.z), scale(words.w)};
  }

  template <int Pairs>
  static void split(Fragment<Pairs>& fragment, int pair, u32 first, u32 second) {
    float low = __uint_as_float(first);
    float high = __uint_as_float(second);
#pragma unroll
    for (int piece = 0; piece < Pieces; ++piece) fragment.at[piece][pair] = take_pieces(low, high);
  }

  static Fragment<4> weights_in_shared(int number) {
    Fragment<4> fragment;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint4 words = kept(number, half);
      if constexpr (is_half<T>) {
        memcpy(fragment.at[half], &words, sizeof(words));
      } else {
        split(fragment, 2 * half, words.x, words.z);
        split(fragment, 2 * half + 1, words.y, words.w);
      }
    }
    return fragment;
  }

  static Fragment<2> as_right_factor(uint4 state) {
    Fragment<2> fragment;
    const uint4 words = scaled(state);
    if constexpr (is_half<T>) {
      memcpy(fragment.at, &words, sizeof(words));
    } else {
      split(fragment, 0, words.x, words.y);
      split(fragment, 1, words.z, words.w);
    }
    return fragment;
  }

  void add_span(float (&sums)[tiles][Rows / 8][4], int own, const uint4* states) const {
    Fragment<2> right[Rows / 8];
#pragma unroll
    for (int n = 0; n < Rows / 8; ++n) right[n] = as_right_factor(states[n]);
#pragma unroll
    for (int tile = 0; tile < tiles; ++tile) {
      const Fragment<4> left = InRegisters ? held_[own * tiles + tile] : weights_in_shared(own * tiles + tile);
#pragma unroll
      for (int n = 0; n < Rows / 8; ++n) add_fragments(sums[tile][n], left, right[n]);
    }
  }

  static void add_fragments(float (&sums)[4], const Fragment<4>& left, const Fragment<2>& right) {
    if constexpr (is_half<T>) {
#pragma unroll
      for (int half = 0; half < 2; ++half) multiply_add(T{}, sums, left.at[half], right.at[half][0], right.at[half][1]);
    } else {
      // Tensor cores round towards zero, so they only add up one span.
      float terms[4] = {};
      for_each_pair_of_pieces<Pieces>(
          [&](int a, int b) { multiply_add(BFloat{}, terms, left.at[a], right.at[b][0], right.at[b][1]); });
#pragma unroll
      for (int i = 0; i < 4; ++i) sums[i] = fma(terms[i], product_scale, sums[i]);
    }
  }

  const RecurrencePlan& plan_;
  int unit_group_;
  Fragment<4> held_[InRegisters ? spans * tiles : 1];
};

}  // namespace tenon::detail::cuda
