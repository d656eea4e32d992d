#pragma once

// Attention that never stores its scores. A block keeps a tile of queries, each warp some rows of it, while tiles of
// keys and values stream through shared memory and a running softmax weighs them (Dao and others, 2022).

#include "tiles.cuh"

namespace tenon::detail::cuda {

template <class T>
struct Heads {
  T* first;
  const HeadStrides* strides;
};

/// Those that it does not have are null.
template <class T, class Mask>
struct AttentionInputs {
  Heads<const T> query;
  Heads<const T> key;
  Heads<const T> value;
  Heads<const Mask> mask;
  Heads<const u32> query_seeds;
  Heads<const u32> key_seeds;
};

/// `Group` heads share keys. A block works on `RowTile` rows by `KeyTile` keys at a time. `by_group`, its warps
/// multiply together.
template <class T, class Mask, int Features, int Values, int Group, int RowTile, int KeyTile, MaskShape mask_shape,
          bool causal, bool drops, bool by_group>
class Attention {
 public:
  using Element = T;
  static constexpr int values = Values;
  static constexpr int padded_features = (Features + 15) / 16 * 16;
  static constexpr int padded_values = (Values + 15) / 16 * 16;

  Attention(const AttentionPlan& plan, const AttentionInputs<T, Mask>& inputs, u32 block) : plan_(plan), in_(inputs) {
    const u32 parts = plan.parts;
    const u32 tiles = plan.tiles;
    const u32 heads = plan.key_heads;
    part_ = block % parts;
    tile_ = block / parts % tiles;
    head_ = block / parts / tiles % heads;
    sample_ = block / parts / tiles / heads;
  }

  /// `Statistics` is 1 for the logsumexp, or 2 for its two terms, of which the largest score may swallow the other.
  template <int Statistics, class Out>
  void forward(Heads<Out> out, Heads<float> statistics) const {
    using Weights = WarpTile<T, warp_rows, KeyTile>;
    const int first_row = first_row_of_block();
    const Queries queries(2 * KeyStage::bytes);
    fetch_rows(queries, in_.query, first_row, Features);
    const int own = warp_number() * warp_rows;
    WarpTile<T, warp_rows, padded_values> sums{};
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
          weights.at[i][j] = is_dropped(seeds[i], stage.seeds, Weights::column(j)) ? 0 : weight;
        }
      }
      add_weighted(sums, weights, stage.values);
    });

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
  static constexpr int warp_rows = RowTile * warp_threads / attention_threads;
  static constexpr int row_tile = RowTile;
  static constexpr int key_tile = KeyTile;
  static constexpr int features = Features;
  static constexpr bool is_by_group = by_group;
  using MaskTile = SharedTile<Mask, mask_shape == MaskShape::Full ? RowTile : 1, KeyTile>;
  using Queries = SharedTile<T, RowTile, padded_features, by_group>;
  using Gradients = SharedTile<T, RowTile, padded_values, by_group>;
  using KeyTiles = SharedTile<T, KeyTile, padded_features, by_group>;
  using ValueTiles = SharedTile<T, KeyTile, padded_values, by_group>;
  using SeedTile = SharedTile<u32, 1, KeyTile>;

  /// All that a tile of keys brings to shared memory.
  struct KeyStage {
    static constexpr int bytes =
        stage_bytes_of(KeyTiles::bytes + ValueTiles::bytes + MaskTile::bytes + SeedTile::bytes, by_group);

    explicit KeyStage(u32 at)
        : keys(at),
          values(at + KeyTiles::bytes),
          mask(at + KeyTiles::bytes + ValueTiles::bytes),
          seeds(at + bytes - SeedTile::bytes) {}

    KeyTiles keys;
    ValueTiles values;
    MaskTile mask;
    SeedTile seeds;
  };

  static constexpr float log2_e = 1.44269504F;

  /// The products of the warp's lines of `left`, from `own` on, with all lines of `right`.
  template <int Depth, class Sums, class Left, class Right>
  __forceinline__ static void add_dots(Sums& sums, const Left& left, int own, const Right& right) {
    if constexpr (by_group) {
      sums.template add_group_product<Depth>(left, right);
    } else {
      sums.template add_product<Depth>(left.along(own), right.along(0));
    }
  }
  template <class Sums, class Weights, class Tile>
  __forceinline__ static void add_weighted(Sums& sums, const Weights& weights, const Tile& lines) {
    if constexpr (by_group) {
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
  float kept_scale() const { return drops ? kept_scale_ : 1; }

  template <class U>
  U* of_row(const Heads<U>& x, int row) const {
    const HeadStrides& s = *x.strides;
    return x.first + part_ * s.part + sample_ * s.sample + (head_ * Group + u32(row) % Group) * s.head +
           u32(row) / Group * s.line;
  }
  template <class U>
  U* of_key(const Heads<U>& x, int key) const {
    return x.first + sample_ * x.strides->sample + head_ * x.strides->head + key * x.strides->line;
  }

  /// Under a causal mask the last rows take longest, so they start first.
  int first_row_of_block() const { return (causal ? plan_.tiles - 1 - tile_ : tile_) * RowTile; }
  int keys_seen_by(int row) const {
    return causal ? min(static_cast<int>(plan_.keys), row / Group + static_cast<int>(plan_.lead) + 1) : plan_.keys;
  }
  int first_row_to_see(int key) const { return causal ? max(key - static_cast<int>(plan_.lead), 0) * Group : 0; }

  u32 seed_of(int row) const { return drops && row < plan_.rows ? *of_row(in_.query_seeds, row) : 0; }
  bool is_dropped(u32 row_seed, const SeedTile& seeds, int key) const {
    return drops && row_seed * *seeds.at(0, key) < static_cast<u32>(plan_.threshold);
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
    stage.keys.template fetch<attention_threads>(of_key(in_.key, first_key), in_.key.strides->line, 1, left, Features);
    stage.values.template fetch<attention_threads>(of_key(in_.value, first_key), in_.value.strides->line, 1, left,
                                                   Values);
    if constexpr (drops)
      stage.seeds.template fetch<attention_threads>(of_key(in_.key_seeds, 0) + first_key, 0, 1, 1, left);
  }

  static float masked(float product, float scale, Flag sees) { return sees != Flag{} ? product * scale : -infinity(); }
  template <class Real>
  static float masked(float product, float scale, Real bias) {
    return fma(product, scale, widen(bias));
  }
  /// From a product of a query and a key, at their places in the tile.
  float score_of(float product, const MaskTile& mask, int row, int key) const {
    if constexpr (mask_shape == MaskShape::None) return product * scale_;
    return masked(product, scale_, *mask.at(mask_shape == MaskShape::Full ? row : 0, key));
  }

  /// Whether the mask hides `count` keys, from `key` on, from all rows. The whole warp asks.
  static bool is_padding(const MaskTile& mask, int key, int count) {
    if constexpr (mask_shape != MaskShape::ByKey) return false;
    bool is_hidden = true;
    for (int i = lane_number(); i < count; i += warp_threads)
      is_hidden &= masked(0, 0, *mask.at(0, key + i)) == -infinity();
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
      if (first >= begin) await_stage();
      if (first + KeyTile < end) {
        const KeyStage empty(full ^ KeyStage::bytes);
        fetch_keys(empty, first + KeyTile);
        fetch_mask(empty.mask, first_row, first + KeyTile);
      }
      commit_copies();
      const KeyStage stage(full);
      if (first < begin || own >= plan_.rows) continue;
      if (!skips || (first < keys_seen_by(last) && !is_padding(stage.mask, 0, KeyTile))) work(stage, first);
    }
  }

  /// Of the warp's rows.
  WarpTile<T, warp_rows, KeyTile> scores(const Queries& queries, const KeyStage& stage, int first_row,
                                         int first_key) const {
    const int own = warp_number() * warp_rows;
    WarpTile<T, warp_rows, KeyTile> tile{};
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

  /// Row `i` of a lane's sums, times `factor`.
  template <int Length, class Out, class Sums>
  static void store_line(Out* line, const Sums& sums, int i, float factor, int length = Length) {
    const auto pair = [&](int j) {
      return narrowed<Out>(Pack<float, 2>{{sums.at[i][j] * factor, sums.at[i][j + 1] * factor}});
    };
    if (Length % 16 == 0 && length >= Length && Pack<Out, 2>::is_aligned(line)) {
#pragma unroll
      for (int j = 0; j < Sums::columns; j += 2) pair(j).store(line + Sums::column(j));
    } else {
#pragma unroll
      for (int j = 0; j < Sums::columns; j += 2) pair(j).store(line + Sums::column(j), 1, length - Sums::column(j));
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

  const AttentionPlan& plan_;
  AttentionInputs<T, Mask> in_;
  float scale_ = plan_.scale;
  float kept_scale_ = plan_.kept_scale;
  u32 part_;
  u32 tile_;
  u32 head_;
  u32 sample_;
};

}  // namespace tenon::detail::cuda
