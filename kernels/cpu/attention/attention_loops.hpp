#pragma once

// The vector loops of attention's softmax, for one instruction set.

#include <cstdint>

namespace tenon::detail::cpu {

/// A row for each key and a column for each query, so that a softmax runs down the lanes of vectors.
struct ScoreBlock {
  float* scores;
  std::int64_t keys;
  std::int64_t queries;
  std::int64_t step;  ///< From key to key: a multiple of 16, with finite padding.
  std::int64_t seen;  ///< The keys that the first query sees. Each later one sees one more.
  float scale;
};

/// A weight is dropped where the product of its query's seed and its key's lies below `threshold`.
struct SeededDropout {
  const std::uint32_t* query_seeds;  ///< One for each column of a block, with its padding.
  const std::uint32_t* key_seeds;
  std::uint32_t threshold;
  float scale;
};

struct AttentionLoops {
  /// Turns scores into weights, and gives each query's logsumexp. `bias` is null, or laid out as the scores are.
  void (*weigh)(const ScoreBlock& block, const float* bias, float* logsumexp);
  /// Turns the gradient of the weights in `block` into that of the scores, in place.
  void (*differentiate)(const ScoreBlock& block, float* gradient);
  /// `values` are laid out as the scores of `block` are.
  void (*drop)(const ScoreBlock& block, const SeededDropout& dropout, float* values);
  /// Turns one query's scores into exp(score - top), and writes that top score and the sum of those to `statistics`.
  /// The scores have room for a multiple of 16.
  void (*weigh_row)(float* scores, const float* bias, std::int64_t keys, float scale, float* statistics);
};

extern const AttentionLoops baseline_attention;
extern const AttentionLoops avx2_attention;
extern const AttentionLoops avx512_attention;

}  // namespace tenon::detail::cpu
