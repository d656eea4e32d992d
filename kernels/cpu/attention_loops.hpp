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

struct AttentionLoops {
  /// Turns scores into weights, and gives each query's logsumexp. `bias` is null, or laid out as the scores are.
  void (*weigh)(const ScoreBlock& block, const float* bias, float* logsumexp);
  /// Turns the gradient of the weights in `block` into that of the scores, in place.
  void (*differentiate)(const ScoreBlock& block, float* gradient);
  /// Copies [rows, columns] to [columns, rows].
  void (*transpose)(float* to, std::int64_t to_step, const float* from, std::int64_t from_step, std::int64_t rows,
                    std::int64_t columns);
};

extern const AttentionLoops avx2_attention;
extern const AttentionLoops avx512_attention;

}  // namespace tenon::detail::cpu
