// Compiled once for each instruction set that has products; TENON_ATTENTION names this copy's table.

#include "kernels/cpu/attention_loops.hpp"

#include "kernels/cpu/simd/vector_exp.hpp"

namespace tenon::detail::cpu {
namespace {

/// The keys that any query of the vector from `first` on sees.
std::int64_t keys_seen(const ScoreBlock& block, std::int64_t first) {
  const std::int64_t by_last = block.seen + first + lanes<float> - 1;
  return by_last < block.keys ? by_last : block.keys;
}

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
      // Beside the largest weight, which is 1, a subnormal one adds nothing but slows every product.
      const Floats x = load_vector(scores + at) - top;
      const Floats weight = x < -87 ? Floats{} : (x <= 0 ? joined(split_exp(x)) : x);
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

}  // namespace

const AttentionLoops TENON_ATTENTION{weigh_scores, differentiate_weights, copy_transposed<float>};

}  // namespace tenon::detail::cpu
