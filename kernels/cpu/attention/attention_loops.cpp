// Compiled once for each instruction set; TENON_ATTENTION names this copy's table.

#include "kernels/cpu/attention/attention_loops.hpp"

#include "kernels/cpu/simd/vector_exp.hpp"

namespace tenon::detail::cpu {
namespace {

/// The keys that any query of the vector from `first` on sees.
std::int64_t keys_seen(const ScoreBlock& block, std::int64_t first) {
  const std::int64_t by_last = block.seen + first + lanes<float> - 1;
  return by_last < block.keys ? by_last : block.keys;
}

/// Beside the largest weight, which is 1, a subnormal one adds nothing but slows every product.
Floats weight_of(Floats lead) { return lead < -87 ? Floats{} : (lead <= 0 ? joined(split_exp(lead)) : lead); }

void weigh_scores(const ScoreBlock& block, const float* bias, float* logsumexp) {
  const Floats hidden = repeated(-__builtin_inff());
  const auto [scores, keys, queries, step, seen, scale] = block;
  for (std::int64_t first = 0; first < queries; first += lanes<float>) {
    const std::int64_t end = first + keys_seen(block, first) * step;
    Floats top = hidden;
    for (std::int64_t at = first, lead = 1 - seen - first; at < end; at += step, ++lead) {
      Floats x = load_vector(scores + at) * scale;
      if (bias != nullptr) x += load_vector(bias + at);
      if (lead > 0) x = lane_numbers<float>() < static_cast<float>(lead) ? hidden : x;
      store_vector(scores + at, x);
      top = x > top ? x : top;
    }
    top = top == hidden ? Floats{} : top;

    Floats total{};
    for (std::int64_t at = first; at < end; at += step) {
      const Floats weight = weight_of(load_vector(scores + at) - top);
      store_vector(scores + at, weight);
      total += weight;
    }
    const Floats share = 1 / (total == 0 ? repeated(1.0F) : total);
    for (std::int64_t at = first; at < end; at += step) store_vector(scores + at, load_vector(scores + at) * share);
    for (std::int64_t at = end; at < keys * step; at += step) store_vector(scores + at, Floats{});
    for (int lane = 0; lane < lanes<float> && logsumexp != nullptr; ++lane) {
      logsumexp[first + lane] = top[lane] + __builtin_logf(total[lane]);
    }
  }
}

void differentiate_weights(const ScoreBlock& block, float* gradient) {
  const auto [weights, keys, queries, step, seen, scale] = block;
  for (std::int64_t first = 0; first < queries; first += lanes<float>) {
    const std::int64_t end = first + keys_seen(block, first) * step;
    Floats mean{};
    for (std::int64_t at = first; at < end; at += step) mean += load_vector(weights + at) * load_vector(gradient + at);
    for (std::int64_t at = first; at < end; at += step) {
      store_vector(gradient + at, load_vector(weights + at) * (load_vector(gradient + at) - mean) * scale);
    }
    for (std::int64_t at = end; at < keys * step; at += step) store_vector(gradient + at, Floats{});
  }
}

void drop_weights(const ScoreBlock& block, const SeededDropout& dropout, float* values) {
  const std::uint32_t* const seeds = dropout.query_seeds;
  const std::uint32_t threshold = dropout.threshold;
  const float scale = dropout.scale;
  const std::int64_t step = block.step;
  for (std::int64_t key = 0; key < block.keys; ++key, values += step) {
    const std::uint32_t seed = dropout.key_seeds[key];
#pragma omp simd
    for (std::int64_t i = 0; i < step; ++i) values[i] = seeds[i] * seed < threshold ? 0 : values[i] * scale;
  }
}

void weigh_row(float* scores, const float* bias, std::int64_t keys, float scale, float* statistics) {
  const Floats hidden = repeated(-__builtin_inff());
  Floats tops = hidden;
  for (std::int64_t at = 0; at < keys; at += lanes<float>) {
    const int count = lanes_within<float>(keys - at);
    Floats x = load_some(scores + at, count) * scale;
    if (bias != nullptr) x += load_some(bias + at, count);
    x = lane_numbers<float>() < static_cast<float>(count) ? x : hidden;
    store_vector(scores + at, x);
    tops = x > tops ? x : tops;
  }
  statistics[0] = fold_lanes<float>(tops, [](Floats a, Floats b) { return a > b ? a : b; });
  const float top = statistics[0] == hidden[0] ? 0 : statistics[0];
  Floats total{};
  for (std::int64_t at = 0; at < keys; at += lanes<float>) {
    const Floats weight = weight_of(load_vector(scores + at) - top);
    store_vector(scores + at, weight);
    total += weight;
  }
  statistics[1] = fold_lanes<float>(total, [](Floats a, Floats b) { return a + b; });
}

}  // namespace

const AttentionLoops TENON_ATTENTION{weigh_scores, differentiate_weights, drop_weights, weigh_row};

}  // namespace tenon::detail::cpu
