#pragma once

// Attention's gradients, by two kernels that each make the weights again. One keeps queries while keys stream past, the
// other keys while queries do. No block adds to another's results, so they repeat bit for bit.

#include "attention.cuh"

namespace tenon::detail::cuda {

/// What the first kernel leaves of each row for the second, in the order of the rows.
struct alignas(16) RowFacts {
  float top;
  float rest;   ///< The binary logarithm of the sum of exp(score - top).
  float level;  ///< The weighted mean of the gradients of the row's weights.
  u32 seed;
};

/// For a plan with parts, each of which has left a dense gradient of `count` elements. A thread adds up one.
template <int Length, class T>
void add_parts(const float* parts, int part_count, i64 count, u32 heads, u32 lines, Heads<T> out, u32 block) {
  const u32 element = block * attention_threads + threadIdx.x;
  if (element >= count) return;
  float sum = 0;
#pragma unroll 4
  for (int part = 0; part < part_count; ++part) sum += parts[part * count + element];
  const u32 line = element / Length;
  const HeadStrides& s = *out.strides;
  out.first[line / lines / heads * s.sample + line / lines % heads * s.head + line % lines * s.line +
            element % Length] = narrow<T>(sum);
}

template <class Forward>
class AttentionBackward : Forward {
  using T = typename Forward::Element;
  using Forward::features, Forward::values, Forward::padded_features, Forward::padded_values;
  using Forward::in_, Forward::plan_, Forward::row_tile, Forward::key_tile, Forward::warp_rows;
  using typename Forward::Gradients;
  using typename Forward::KeyStage;
  using typename Forward::MaskTile;
  using typename Forward::Queries;
  template <int Rows, int Columns>
  using Sums = typename Forward::template Sums<Rows, Columns>;

 public:
  using Forward::Forward;

  /// With `of_scores`, it stores their gradient too.
  template <int Statistics, class Out, class... Scores>
  void differentiate_queries(Heads<const T> result, Heads<const float> statistics, Heads<const T> given,
                             RowFacts* facts, Heads<Out> of_queries, Scores... of_scores) const {
    using Weights = Sums<warp_rows, key_tile>;
    const int first_row = this->first_row_of_block();
    const int own = warp_number() * warp_rows;
    const Queries queries(KeyStage::both_bytes);
    const Gradients gradients(KeyStage::both_bytes + Queries::bytes);
    this->hold_rows(queries, in_.query, first_row, features);
    this->hold_rows(gradients, given, first_row, values);
    RowFacts rows[Weights::rows];
#pragma unroll
    for (int i = 0; i < Weights::rows; ++i) {
      const int row = first_row + own + Weights::row(i);
      rows[i] = find_facts<Statistics>(result, statistics, given, min(row, static_cast<int>(plan_.rows) - 1));
    }

    Sums<warp_rows, padded_features> sums{};
    this->template for_each_key_tile<sizeof...(Scores) == 0>(first_row, [&](const KeyStage& stage, int first_key) {
      const Weights scores = this->scores(queries, stage, first_row, first_key);
      Weights slopes{};
      this->template add_dots<padded_values>(slopes, gradients, own, stage.values);
      if (is_half<T> && plan_.keys <= key_tile) find_exact_levels(rows, scores, slopes, stage);
#pragma unroll
      for (int i = 0; i < Weights::rows; ++i) {
#pragma unroll
        for (int j = 0; j < Weights::columns; ++j) {
          const bool is_dropped = this->is_dropped(rows[i].seed, stage.seeds.at(0, Weights::column(j)));
          slopes.at[i][j] = of_score(weight(scores.at[i][j], rows[i]), slopes.at[i][j], is_dropped, rows[i]);
        }
        const int row = first_row + own + Weights::row(i);
        if (row >= plan_.rows) continue;
        (this->template store_line<key_tile>(this->of_row(of_scores, row) + first_key, slopes, i, 1,
                                             plan_.keys - first_key),
         ...);
      }
      this->add_weighted(sums, slopes, stage.keys);
    });
    if constexpr (Forward::in_pieces) {
      if (has_overflowed(sums)) sum_for_queries_by_terms(sums, rows, given, first_row + own, of_scores...);
    }

#pragma unroll
    for (int i = 0; i < Weights::rows; ++i) {
      const int row = first_row + own + Weights::row(i);
      if (row >= plan_.rows) continue;
      this->template store_line<features>(this->of_row(of_queries, row), sums, i, plan_.scale);
      if (Weights::column(0) == 0 && this->part_ == 0) facts_of_head(facts)[row] = rows[i];
    }
  }

  /// Here a warp's rows are keys, and its columns are queries.
  template <class Out>
  void differentiate_keys(Heads<const T> given, const RowFacts* facts, Heads<Out> of_keys, Heads<Out> of_values) const {
    using Weights = Sums<warp_keys, row_tile>;
    const int first_key = this->tile_ * key_tile;
    const int own = warp_number() * warp_keys;
    const KeyStage held(RowStage::both_bytes, true);
    this->fetch_keys(held, first_key);
    this->split_keys(held, first_key);
    Sums<warp_keys, padded_features> key_sums{};
    Sums<warp_keys, padded_values> value_sums{};

    const int start = this->part_ * plan_.part_length;
    const int begin = max(start, this->first_row_to_see(first_key) / row_tile * row_tile);
    const int end = min(plan_.rows, start + plan_.part_length);
    u32 full = RowStage::bytes;
#pragma unroll 1
    for (int first = begin - row_tile; first < end; first += row_tile, full ^= RowStage::bytes) {
      const RowStage stage(full);
      if (first >= begin) {
        split_rows(stage, given, first);
        this->await_stage();
      }
      if (first == begin && this->is_padding(stage.mask, 0, key_tile)) break;
      if (first + row_tile < end)
        fetch_stage(RowStage(full ^ RowStage::bytes), given, facts, first + row_tile, first_key);
      commit_copies();
      if (first < begin || (!Forward::is_by_group && first_key + own >= plan_.keys)) continue;

      Weights weights{};
      Weights slopes{};
      this->template add_dots<padded_features>(weights, held.keys, own, stage.queries);
      this->template add_dots<padded_values>(slopes, held.values, own, stage.gradients);
#pragma unroll
      for (int n = 0; n < Weights::rows * Weights::columns; ++n) {
        float& score = weights.at[n % Weights::rows][n / Weights::rows];
        score = this->score_of(score, stage.mask, Weights::column(n / Weights::rows),
                               own + Weights::row(n % Weights::rows));
      }
      if (first + row_tile > plan_.rows || this->keys_seen_by(first) < first_key + own + warp_keys)
        hide_unseen(weights, first, first_key + own);
#pragma unroll
      for (int j = 0; j < Weights::columns; ++j) {
        const RowFacts row = reinterpret_cast<const RowFacts*>(stage.facts.first)[Weights::column(j)];
#pragma unroll
        for (int i = 0; i < Weights::rows; ++i) {
          const float whole = weight(weights.at[i][j], row);
          const bool is_dropped = this->is_dropped(row.seed, held.seeds.at(0, own + Weights::row(i)));
          slopes.at[i][j] = of_score(whole, slopes.at[i][j], is_dropped, row);
          weights.at[i][j] = is_dropped ? 0 : whole;
        }
      }
      this->add_weighted(value_sums, weights, stage.gradients);
      this->add_weighted(key_sums, slopes, stage.queries);
    }

    if constexpr (Forward::in_pieces) {
      if (has_overflowed(key_sums) || has_overflowed(value_sums))
        sum_for_keys_by_terms(key_sums, value_sums, given, facts_of_head(facts), first_key + own, begin, end);
    }

    of_keys.first += this->part_ * of_keys.strides->part;
    of_values.first += this->part_ * of_values.strides->part;
#pragma unroll
    for (int i = 0; i < Weights::rows; ++i) {
      const int key = first_key + own + Weights::row(i);
      if (key >= plan_.keys) continue;
      this->template store_line<features>(this->of_key(of_keys, key), key_sums, i, plan_.scale);
      this->template store_line<values>(this->of_key(of_values, key), value_sums, i, this->kept_scale());
    }
  }

 private:
  static constexpr int warp_keys = key_tile * warp_threads / attention_threads;
  using FactTile = SharedTile<float, 1, 4 * row_tile>;

  /// All that a tile of rows brings to shared memory.
  struct RowStage : StageLayout<Queries::bytes + Gradients::bytes, MaskTile::bytes + FactTile::bytes,
                                Forward::is_by_group, Forward::in_pieces> {
    explicit RowStage(u32 at)
        : queries(this->lines(at, false)),
          gradients(this->lines(at, false) + Queries::bytes),
          mask(this->extras(at)),
          facts(this->extras(at) + MaskTile::bytes) {}

    Queries queries;
    Gradients gradients;
    MaskTile mask;
    FactTile facts;
  };

  template <class Facts>
  Facts* facts_of_head(Facts* all) const {
    return all + (this->sample_ * plan_.key_heads + this->head_) * plan_.rows;
  }

  /// The four lanes of the row share the work.
  template <int Statistics>
  RowFacts find_facts(const Heads<const T>& result, const Heads<const float>& statistics, const Heads<const T>& given,
                      int row) const {
    using Lanes = Sums<16, 16>;
    constexpr int run = sizeof(uint4) / sizeof(T);
    float level = 0;
#pragma unroll
    for (int first = 0; first < values; first += 4 * run) {
      const int place = first + Lanes::column(0) / 2 * run;
      const int count = min(values - place, run);
      if (count <= 0) continue;
      const auto a = load_pack<run>(this->of_row(result, row) + place, 1, count);
      const auto b = load_pack<run>(this->of_row(given, row) + place, 1, count);
#pragma unroll
      for (int e = 0; e < run; ++e) level = e < count ? fma(widen(a.at[e]), widen(b.at[e]), level) : level;
    }
    const float* const saved = this->of_row(statistics, row);
    return {saved[0], Statistics == 2 ? saved[1] * Forward::log2_e : 0, Lanes::row_sum(level), this->seed_of(row)};
  }

  /// The result that `find_facts` uses has been rounded, which matters most where few keys share the weight.
  template <class Weights>
  void find_exact_levels(RowFacts (&rows)[Weights::rows], const Weights& scores, const Weights& of_weights,
                         const KeyStage& stage) const {
#pragma unroll
    for (int i = 0; i < Weights::rows; ++i) {
      float level = 0;
#pragma unroll
      for (int j = 0; j < Weights::columns; ++j) {
        const bool is_dropped = this->is_dropped(rows[i].seed, stage.seeds.at(0, Weights::column(j)));
        level = fma(weight(scores.at[i][j], rows[i]), is_dropped ? 0 : of_weights.at[i][j], level);
      }
      rows[i].level = Weights::row_sum(level) * this->kept_scale();
    }
  }

  /// For scores of keys by rows.
  template <class Scores>
  void hide_unseen(Scores& scores, int first_row, int first_key) const {
#pragma unroll
    for (int j = 0; j < Scores::columns; ++j) {
      const int row = first_row + Scores::column(j);
      const int seen = row < plan_.rows ? this->keys_seen_by(row) - first_key : 0;
#pragma unroll
      for (int i = 0; i < Scores::rows; ++i) scores.at[i][j] = Scores::row(i) < seen ? scores.at[i][j] : -infinity();
    }
  }

  static float weight(float score, const RowFacts& row) {
    return quick_exp2(fma(score - row.top, Forward::log2_e, -row.rest));
  }
  float of_score(float weight, float of_weight, bool is_dropped, const RowFacts& row) const {
    return weight * fma(is_dropped ? 0 : of_weight, this->kept_scale(), -row.level);
  }

  template <class Term>
  float of_term(const Term& term, const Heads<const T>& given, int row, int key, const RowFacts& facts) const {
    const float of_weight = Forward::template dot<values>(this->of_row(given, row), this->of_key(in_.value, key));
    return term.is_hidden() ? 0 : of_score(weight(term.score, facts), of_weight, term.is_dropped, facts);
  }

  template <class Tile, class... Scores>
  void sum_for_queries_by_terms(Tile& sums, const RowFacts (&rows)[2], const Heads<const T>& given, int first_row,
                                Heads<Scores>... of_scores) const {
    __syncwarp();  // Other lanes have stored the scores' gradient.
    sums = {};
    this->for_each_term(first_row, [&](int i, int row, int key, auto term) {
      const float slope = of_term(term, given, row, key, rows[i]);
      if (Tile::column(0) == 0) ((this->of_row(of_scores, row)[key] = narrow<Scores>(slope)), ...);
      if (!term.is_hidden()) Forward::template add_line<features>(sums, i, slope, this->of_key(in_.key, key));
    });
  }

  /// Over the rows from `begin` to `end`.
  template <class KeySums, class ValueSums>
  void sum_for_keys_by_terms(KeySums& key_sums, ValueSums& value_sums, const Heads<const T>& given,
                             const RowFacts* facts, int first_key, int begin, int end) const {
    key_sums = {};
    value_sums = {};
#pragma unroll 1
    for (int row = begin; row < end; ++row) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const int key = min(first_key + KeySums::row(i), static_cast<int>(plan_.keys) - 1);
        const auto term = this->term(row, key);
        const float slope = of_term(term, given, row, key, facts[row]);
        if (term.is_hidden()) continue;
        Forward::template add_line<features>(key_sums, i, slope, this->of_row(in_.query, row));
        if (!term.is_dropped)
          Forward::template add_line<values>(value_sums, i, weight(term.score, facts[row]), this->of_row(given, row));
      }
    }
  }

  /// Lines in pieces come only when their turn has, and the last ones have been used.
  void split_rows(const RowStage& stage, const Heads<const T>& given, int first_row) const {
    if constexpr (Forward::in_pieces) {
      const auto queries = this->template load_rows<Queries>(in_.query, first_row);
      const auto gradients = this->template load_rows<Gradients>(given, first_row);
      __syncthreads();
      stage.queries.store(queries);
      stage.gradients.store(gradients);
    }
  }

  void fetch_stage(const RowStage& stage, const Heads<const T>& given, const RowFacts* facts, int first_row,
                   int first_key) const {
    if constexpr (!Forward::in_pieces) {
      this->fetch_rows(stage.queries, in_.query, first_row, features);
      this->fetch_rows(stage.gradients, given, first_row, values);
    }
    this->fetch_mask(stage.mask, first_row, first_key);
    const float* const first = &facts_of_head(facts)[first_row].top;
    stage.facts.template fetch<attention_threads>(first, 0, 1, 1, 4 * (plan_.rows - first_row));
  }
};

}  // namespace tenon::detail::cuda
