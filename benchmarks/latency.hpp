#pragma once

// The policy that latency.cpp and onnxruntime_peer.cpp run, and how they time it.

#include "command_line.hpp"
#include "timing.hpp"

#include <vector>

namespace benchmarks {

/// With ELU between the layers, at batch 1.
inline constexpr std::array<std::int64_t, 4> policy_widths{48, 256, 128, 12};

inline cxxopts::Option calls_option() { return {"calls", "How many to time", integer_or(1'000'000), "N"}; }

/// Times each call by itself, after a thousand that warm up.
inline Row time_calls(const Action& call, int count) {
  for (int i = 0; i < 1000; ++i) call();
  std::vector<double> times(count);
  for (double& microseconds : times) {
    const auto start = std::chrono::steady_clock::now();
    call();
    microseconds = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(times);
  const auto quantile = [&](double share) { return rounded(times[static_cast<std::size_t>(share * count)], 2); };
  return {{"median_us", quantile(0.5)}, {"p99_us", quantile(0.99)}, {"p99.99_us", quantile(0.9999)}};
}

}  // namespace benchmarks
