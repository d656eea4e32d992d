#pragma once

// Attention that never stores its scores. A block keeps a tile of queries, each warp some rows of it, while tiles of
// keys and values stream through shared memory and a running softmax weighs them (Dao and others, 2022).

#include "attention_head.cuh"
#include "attention_pieces.cuh"

namespace tenon::detail::cuda {

/// Tiles of lines and of sums, for a block that multiplies its elements as they are.
template <class T, bool by_group>
struct AttentionTiles {
  static constexpr bool in_pieces = false;
  template <int Count, int Length>
  using Lines = SharedTile<T, Count, (Length + 15) / 16 * 16, by_group>;
  template <int Rows, int Columns>
  using Sums = WarpTile<T, Rows, Columns>;
};
/// Pieces take so much room that all stages share one tile of lines. Other blocks hide the wait for it.
template <>
struct AttentionTiles<float, true> {
  static constexpr bool in_pieces = true;
  template <int Count, int Length>
  using Lines = PieceTile<Count, Length>;
  template <int Rows, int Columns>
  using Sums = WarpTile<BFloat, Rows, Columns>;
};

/// Where the two stages of a stream of tiles lie. Each has its lines and some `Extras`, such as a mask.
template <int LineBytes, int ExtraBytes, bool by_group, bool in_pieces>
struct StageLayout {
  static constexpr int bytes = stage_bytes_of((in_pieces ? 0 : LineBytes) + ExtraBytes, by_group);
  static constexpr int both_bytes = 2 * bytes + (in_pieces ? LineBytes : 0);

  /// Of the stage at 0 or `bytes`, or of one that stands alone behind them.
  static u32 lines(u32 at, bool is_alone) { return !in_pieces ? at : is_alone ? at + bytes : 2 * bytes; }
  static u32 extras(u32 at) { return in_pieces ? at : at + LineBytes; }
};

/// `Group` heads share keys. A block works on `RowTile` rows by `KeyTile` keys at a time. `by_group`, its warps
/// multiply together.
template <class T, class Mask, int Features, int Values, int Group, int RowTile, int KeyTile, MaskShape mask_shape,
          bool causal, bool drops, bool by_group>
class Attention : public AttentionHead<T, Mask, Features, Group, mask_shape, causal, drops> {
  using Head = AttentionHead<T, Mask, Features, Group, mask_shape, causal, drops>;
  using Tiles = AttentionTiles<T, by_group>;

 public:
  template <int Rows, int Columns>
  using Sums = typename Tiles::template Sums<Rows, Columns>;
  using Element = T;
  static constexpr int values = Values;
  static constexpr int padded_features = (Features + 15) / 16 * 16;
  static constexpr int padded_values = (Values + 15) / 16 * 16;

  using Head::Head;

  /// `Statistics` is 1 for the logsumexp, or 2 for its two terms, of which the largest score may swallow the other.
  template <int Statistics, class Out>
  void forward(Heads<Out> out, Heads<float> statistics) const {
    using Weights = Sums<warp_rows, KeyTile>;
    const int first_row = first_row_of_block();
    const Queries queries(KeyStage::both_bytes);
    hold_rows(queries, in_.query, first_row, Features);
    const int own = warp_number() * warp_rows;
    Sums<warp_rows, padded_values> sums{};
    float top[Weights::rows];
    float total[Weights::rows];
    u32 seeds[Weights::rows];
#pragma unroll
    for (int i = 0; i < Weights::rows; ++i) {
      top[i] = -infinity();
      total[i] = 0;
      seeds[i] = seed_of(first_row + own + Weights::row(i));
    }

    for_each_key_tile<true>(first_row, [&](const KeyStage& stage, int first_key) {
      Weights weights = scores(queries, stage, first_row, first_key);
#pragma unroll
      for (int i = 0; i < Weights::rows; ++i) {
        float highest = top[i];
#pragma unroll
        for (int j = 0; j < Weights::columns; ++j) highest = fmaxf(highest, weights.at[i][j]);
        highest = Weights::across_row(highest, [](float a, float b) { return fmaxf(a, b); });
        const float origin = highest == -infinity() ? 0 : highest;
        const float shrink = weight_of(top[i] - origin);
        top[i] = highest;
        total[i] *= shrink;
#pragma unroll
        for (int j = 0; j < sums.columns; ++j) sums.at[i][j] *= shrink;
#pragma unroll
        for (int j = 0; j < Weights::columns; ++j) {
          const float weight = weight_of(weights.at[i][j] - origin);
          total[i] += weight;
          weights.at[i][j] = is_dropped(seeds[i], stage.seeds.at(0, Weights::column(j))) ? 0 : weight;
        }
      }
      add_weighted(sums, weights, stage.values);
    });
    if constexpr (in_pieces) {
      if (has_overflowed(sums, total[0] + total[1])) weigh_by_terms(sums, top, total, first_row + own);
    }

#pragma unroll
    for (int i = 0; i < Weights::rows; ++i) {
      const int row = first_row + own + Weights::row(i);
      const float all = Weights::row_sum(total[i]);
      if (row >= plan_.rows) continue;
      store_line<Values>(of_row(out, row), sums, i, all == 0 ? 0 : kept_scale() / all);
      if (Weights::column(0) == 0) store_statistics<Statistics>(of_row(statistics, row), top[i], all);
    }
  }

  /// For a plan with parts, each of which has left its own result and two statistics. A thread joins one element.
  template <int Statistics>
  void join(Heads<const float> results, Heads<const float> shares, Heads<T> out, Heads<float> statistics,
            int parts) const {
    const int row = (tile_ * attention_threads + threadIdx.x) / Values;
    const int feature = (tile_ * attention_threads + threadIdx.x) % Values;
    if (row >= plan_.rows) return;
    const float* const share = of_row(shares, row);
    float top = -infinity();
#pragma unroll 8
    for (int part = 0; part < parts; ++part) top = fmaxf(top, share[part * shares.strides->part]);
    float sum = 0;
    float total = 0;
#pragma unroll 8
    for (int part = 0; part < parts; ++part) {
      const float* const own = share + part * shares.strides->part;
      const float weight = weight_of(own[0] - (top == -infinity() ? 0 : top) + own[1]);
      sum += weight * of_row(results, row)[part * results.strides->part + feature];
      total += weight;
    }
    of_row(out, row)[feature] = narrow<T>(total == 0 ? 0 : sum / total);
    if (feature == 0) store_statistics<Statistics>(of_row(statistics, row), top, total);
  }

 protected:
  using Head::in_, Head::plan_, Head::part_, Head::tile_;
  using Head::of_row, Head::of_key, Head::keys_seen_by, Head::seed_of, Head::is_dropped, Head::kept_scale;

  static constexpr int warp_rows = RowTile * warp_threads / attention_threads;
  static constexpr int row_tile = RowTile;
  static constexpr int key_tile = KeyTile;
  static constexpr int features = Features;
  static constexpr bool is_by_group = by_group;
  using MaskTile = SharedTile<Mask, mask_shape == MaskShape::Full ? RowTile : 1, KeyTile>;
  static constexpr bool in_pieces = Tiles::in_pieces;
  using Queries = typename Tiles::template Lines<RowTile, Features>;
  using Gradients = typename Tiles::template Lines<RowTile, Values>;
  using KeyTiles = typename Tiles::template Lines<KeyTile, Features>;
  using ValueTiles = typename Tiles::template Lines<KeyTile, Values>;
  using SeedTile = SharedTile<u32, 1, KeyTile>;

  /// All that a tile of keys brings to shared memory.
  struct KeyStage
      : StageLayout<KeyTiles::bytes + ValueTiles::bytes, MaskTile::bytes + SeedTile::bytes, by_group, in_pieces> {
    explicit KeyStage(u32 at, bool is_alone = false)
        : keys(this->lines(at, is_alone)),
          values(this->lines(at, is_alone) + KeyTiles::bytes),
          mask(this->extras(at)),
          seeds(this->extras(at) + MaskTile::bytes) {}

    KeyTiles keys;
    ValueTiles values;
    MaskTile mask;
    SeedTile seeds;
  };

  static constexpr float log2_e = 1.44269504F;

  /// The products of the warp's lines of `left`, from `own` on, with all lines of `right`.
  template <int Depth, class Tile, class Left, class Right>
  __forceinline__ static void add_dots(Tile& sums, const Left& left, int own, const Right& right) {
    if constexpr (in_pieces) {
      add_piece_dots(sums, left, right);
    } else if constexpr (by_group) {
      sums.template add_group_product<Depth>(left, right);
    } else {
      sums.template add_product<Depth>(left.along(own), right.along(0));
    }
  }
  template <class Tile, class Weights, class Lines>
  __forceinline__ static void add_weighted(Tile& sums, const Weights& weights, const Lines& lines) {
    if constexpr (in_pieces) {
      add_weighted_pieces(sums, weights, lines);
    } else if constexpr (by_group) {
      sums.add_group_product(weights, lines);
    } else {
      sums.add_product(weights, lines.across(0));
    }
  }
  static void await_stage() {
    await_copies<0>();
    if constexpr (by_group) show_to_tensor_cores();
    __syncthreads();
  }

  static float weight_of(float lead) { return quick_exp2(lead * log2_e); }

  /// Under a causal mask the last rows take longest, so they start first.
  int first_row_of_block() const { return (causal ? plan_.tiles - 1 - tile_ : tile_) * RowTile; }

  static bool has_aligned_lines(const Heads<const T>& x) {
    const HeadStrides& s = *x.strides;
    return (s.sample | s.head | s.line) % 4 == 0 && Pack<T, 4>::is_aligned(x.first);
  }
  /// For a tile of pieces.
  template <class Tile>
  auto load_rows(const Heads<const T>& x, int first_row) const {
    const T* const first = of_row(x, first_row);
    const auto line_at = [&](int line) {
      return Group == 1 ? first + line * x.strides->line : of_row(x, first_row + line);
    };
    return Tile::load(line_at, static_cast<int>(plan_.rows) - first_row, has_aligned_lines(x));
  }
  template <class Tile>
  auto load_keys(const Heads<const T>& x, int first_key) const {
    const T* const first = of_key(x, first_key);
    return Tile::load([&](int line) { return first + line * x.strides->line; },
                      static_cast<int>(plan_.keys) - first_key, has_aligned_lines(x));
  }
  /// Lines in pieces come only when their turn has, and the last ones have been used.
  void split_keys(const KeyStage& stage, int first_key) const {
    if constexpr (in_pieces) {
      const auto keys = load_keys<KeyTiles>(in_.key, first_key);
      const auto values = load_keys<ValueTiles>(in_.value, first_key);
      __syncthreads();
      stage.keys.store(keys);
      stage.values.store(values);
    }
  }
  template <class Tile>
  void hold_rows(const Tile& tile, const Heads<const T>& x, int first_row, int length) const {
    if constexpr (in_pieces) {
      tile.store(load_rows<Tile>(x, first_row));
    } else {
      fetch_rows(tile, x, first_row, length);
    }
  }

  template <class Tile, class U>
  void fetch_rows(const Tile& tile, const Heads<const U>& x, int first_row, int length, i64 step = 1) const {
    if constexpr (Group == 1) {
      tile.template fetch<attention_threads>(of_row(x, first_row), x.strides->line, step, plan_.rows - first_row,
                                             length);
    } else if (step == 1 && (x.strides->head | x.strides->line) % Tile::run == 0 &&
               Pack<U, Tile::run>::is_aligned(of_row(x, 0))) {
      const auto line_at = [&](int own, int further) {
        return further % Group == 0 ? of_row(x, first_row + own) + further / Group * x.strides->line
                                    : of_row(x, first_row + own + further);
      };
      tile.template fetch_aligned<attention_threads>(line_at, plan_.rows - first_row, length);
    } else {
      tile.template fetch<attention_threads>(
          [&](int line) { return first_row + line < plan_.rows ? of_row(x, first_row + line) : nullptr; }, step,
          length);
    }
  }

  void fetch_mask(const MaskTile& tile, int first_row, int first_key) const {
    if constexpr (mask_shape != MaskShape::None) {
      const i64 step = in_.mask.strides->element;
      fetch_rows(tile, Heads<const Mask>{in_.mask.first + first_key * step, in_.mask.strides}, first_row,
                 min(plan_.keys - first_key, i64{KeyTile}), step);
    }
  }

  void fetch_keys(const KeyStage& stage, int first_key) const {
    const i64 left = plan_.keys - first_key;
    if constexpr (!in_pieces) {
      stage.keys.template fetch<attention_threads>(of_key(in_.key, first_key), in_.key.strides->line, 1, left,
                                                   Features);
      stage.values.template fetch<attention_threads>(of_key(in_.value, first_key), in_.value.strides->line, 1, left,
                                                     Values);
    }
    if constexpr (drops)
      stage.seeds.template fetch<attention_threads>(of_key(in_.key_seeds, 0) + first_key, 0, 1, 1, left);
  }

  /// From a product of a query and a key, at their places in the tile.
  float score_of(float product, const MaskTile& mask, int row, int key) const {
    return Head::score_of(product, mask.at(mask_shape == MaskShape::Full ? row : 0, key));
  }

  /// Whether the mask hides `count` keys, from `key` on, from all rows. The whole warp asks.
  static bool is_padding(const MaskTile& mask, int key, int count) {
    if constexpr (mask_shape != MaskShape::ByKey) return false;
    bool is_hidden = true;
    for (int i = lane_number(); i < count; i += warp_threads)
      is_hidden &= Head::masked(0, 0, *mask.at(0, key + i)) == -infinity();
    return __all_sync(~0U, is_hidden);
  }

  /// While one tile is worked on, the next one loads. With `skips`, a warp leaves out those of which it sees nothing.
  template <bool skips, class Work>
  void for_each_key_tile(int first_row, const Work& work) const {
    // The warps of a group leave out a tile together or not at all.
    const int own = first_row + (by_group ? 0 : warp_number() * warp_rows);
    const int last = own + (by_group ? RowTile : warp_rows) - 1;
    const int begin = part_ * plan_.part_length;
    const int seen = skips ? keys_seen_by(min(first_row + RowTile, static_cast<int>(plan_.rows)) - 1) : plan_.keys;
    const int end = min(i64{seen}, begin + plan_.part_length);
    u32 full = KeyStage::bytes;
#pragma unroll 1
    for (int first = begin - KeyTile; first < end; first += KeyTile, full ^= KeyStage::bytes) {
      const KeyStage stage(full);
      if (first >= begin) {
        split_keys(stage, first);
        await_stage();
      }
      if (first + KeyTile < end) {
        const KeyStage empty(full ^ KeyStage::bytes);
        fetch_keys(empty, first + KeyTile);
        fetch_mask(empty.mask, first_row, first + KeyTile);
      }
      commit_copies();
      if (first < begin || own >= plan_.rows) continue;
      if (!skips || (first < keys_seen_by(last) && !is_padding(stage.mask, 0, KeyTile))) work(stage, first);
    }
  }

  /// Of the warp's rows.
  Sums<warp_rows, KeyTile> scores(const Queries& queries, const KeyStage& stage, int first_row, int first_key) const {
    const int own = warp_number() * warp_rows;
    Sums<warp_rows, KeyTile> tile{};
    add_dots<padded_features>(tile, queries, own, stage.keys);
#pragma unroll
    for (int n = 0; n < tile.rows * tile.columns; ++n) {
      float& score = tile.at[n / tile.columns][n % tile.columns];
      score = score_of(score, stage.mask, own + tile.row(n / tile.columns), tile.column(n % tile.columns));
    }
    if (first_key + KeyTile <= keys_seen_by(first_row + own)) return tile;
#pragma unroll
    for (int n = 0; n < tile.rows * tile.columns; ++n) {
      const int seen = keys_seen_by(first_row + own + tile.row(n / tile.columns)) - first_key;
      if (tile.column(n % tile.columns) >= seen) tile.at[n / tile.columns][n % tile.columns] = -infinity();
    }
    return tile;
  }

  /// Calls `work(i, row, key, term)` for each of a lane's rows, from the warp's first on, and each of the block's keys.
  template <class Work>
  void for_each_term(int first_row, const Work& work) const {
    const int end = min(plan_.keys, (part_ + 1) * plan_.part_length);
#pragma unroll 1
    for (int key = part_ * plan_.part_length; key < end; ++key) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const int row = min(first_row + Sums<16, 16>::row(i), static_cast<int>(plan_.rows) - 1);
        work(i, row, key, this->term(row, key));
      }
    }
  }

  template <class Tile>
  void weigh_by_terms(Tile& sums, float (&top)[2], float (&total)[2], int first_row) const {
    sums = {};
    top[0] = top[1] = -infinity();
    total[0] = total[1] = 0;
    for_each_term(first_row, [&](int i, int /*row*/, int /*key*/, auto term) { top[i] = fmaxf(top[i], term.score); });
    for_each_term(first_row, [&](int i, int /*row*/, int key, auto term) {
      if (term.is_hidden()) return;
      const float weight = weight_of(term.score - top[i]);
      if (Tile::column(0) == 0) total[i] += weight;
      if (!term.is_dropped) Head::template add_line<Values>(sums, i, weight, of_key(in_.value, key));
    });
  }

  /// Row `i` of a lane's sums, times `factor`.
  template <int Length, class Out, class Tile>
  static void store_line(Out* line, const Tile& sums, int i, float factor, int length = Length) {
    const auto pair = [&](int j) {
      return narrowed<Out>(Pack<float, 2>{{sums.at[i][j] * factor, sums.at[i][j + 1] * factor}});
    };
    if (Length % 16 == 0 && length >= Length && Pack<Out, 2>::is_aligned(line)) {
#pragma unroll
      for (int j = 0; j < Tile::columns; j += 2) pair(j).store(line + Tile::column(j));
    } else {
#pragma unroll
      for (int j = 0; j < Tile::columns; j += 2) pair(j).store(line + Tile::column(j), 1, length - Tile::column(j));
    }
  }

  /// A part that has seen nothing keeps its top at -inf, so that it gets no weight.
  template <int Statistics>
  void store_statistics(float* to, float top, float total) const {
    const float origin = total == 0 && plan_.parts == 1 ? 0 : top;
    const float rest = total == 0 ? 0 : logf(total);
    to[0] = Statistics == 1 ? origin + rest : origin;
    if (Statistics == 2) to[1] = rest;
  }
};

}  // namespace tenon::detail::cuda
