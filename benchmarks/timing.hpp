#pragma once

// The timing method of torch_peer.py, for the programs written in C++.

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <functional>

namespace benchmarks {

using Row = nlohmann::ordered_json;
using Action = std::function<void()>;

inline double rounded(double value, int decimals) {
  const double scale = std::pow(10, decimals);
  return std::round(value * scale) / scale;
}

/// `step_us` is the median of seven batches of about 0.2 s each. `warm_up_s` covers the first three steps, and
/// `first_step_s` the very first. `wait` returns once the device is idle.
inline Row time_steps(const Action& step, const Action& wait) {
  const auto seconds_each = [&](int count) {
    wait();
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < count; ++i) step();
    wait();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / count;
  };

  const double first_step = seconds_each(1);
  const double warm_up = first_step + 2 * seconds_each(2);
  const int count = std::max(2, static_cast<int>(0.2 / seconds_each(3)));
  std::array<double, 7> batches{};
  for (double& seconds : batches) seconds = seconds_each(count);
  std::ranges::sort(batches);
  return {{"step_us", rounded(1e6 * batches[batches.size() / 2], 1)},
          {"warm_up_s", rounded(warm_up, 4)},
          {"first_step_s", rounded(first_step, 4)}};
}

}  // namespace benchmarks
