#pragma once

// Attention in plain doubles.

#include <tenon/ops/attention.hpp>

#include "tests/support/array.hpp"

#include <cmath>

namespace tenon::test {

/// Attention over query, key, value and an optional mask, one query at a time. The query has every batch axis.
inline Array attended(Arrays x, const AttentionOptions& options, bool mask_is_bool) {
  const std::size_t rank = x[0].shape.size();
  const int64_t keys = *(x[1].shape.end() - 2);
  const double scale = options.scale.value_or(1 / std::sqrt(x[0].shape.back()));
  const auto at_key = [&](const Array& of, Position at, int64_t key, int64_t feature) {
    if (options.enable_gqa) at[rank - 3] /= x[0].shape[rank - 3] / *(of.shape.end() - 3);
    at[rank - 2] = key;
    at[rank - 1] = feature;
    return of.at(at);
  };
  const Array scores = generate(with(x[0].shape, rank - 1, keys), [&](const Position& at) {
    if ((options.is_causal && at.back() > at[rank - 2]) || (mask_is_bool && x[3].at(at) == 0)) return -inf;
    double score = 0;
    for (int64_t i = 0; i < x[0].shape.back(); ++i)
      score += x[0].at(with(at, rank - 1, i)) * at_key(x[1], at, at.back(), i);
    return score * scale + (x.size() > 3 && !mask_is_bool ? x[3].at(at) : 0);
  });
  const Array weights = zipped(scores, reduced(scores, -1, true, log_sum_exp),
                               [](double score, double all) { return score == -inf ? 0 : std::exp(score - all); });
  return generate(with(x[0].shape, rank - 1, x[2].shape.back()), [&](const Position& at) {
    double mixed = 0;
    for (int64_t key = 0; key < keys; ++key)
      mixed += weights.at(with(at, rank - 1, key)) * at_key(x[2], at, key, at.back());
    return mixed;
  });
}

}  // namespace tenon::test
