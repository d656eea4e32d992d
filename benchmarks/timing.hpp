#pragma once

// The timing method of torch_peer.py, for the programs written in C++.

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <functional>
#include <string_view>

namespace benchmarks {

using Row = nlohmann::ordered_json;
using Action = std::function<void()>;

/// The step of these two is one addition of four elements; `add-grad` also records it for backward.
inline bool is_addition(std::string_view workload) { return workload == "add" || workload == "add-grad"; }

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
  int count = std::max(2, static_cast<int>(0.2 / seconds_each(3)));
  // Three steps of a single op mostly time the clock.
  if (count > 20'000) count = std::max(2, static_cast<int>(0.2 / seconds_each(2'000)));
  std::array<double, 7> batches{};
  for (double& seconds : batches) seconds = seconds_each(count);
  std::ranges::sort(batches);
  const double microseconds = 1e6 * batches[batches.size() / 2];
  return {{"step_us", rounded(microseconds, microseconds < 10 ? 3 : 1)},
          {"warm_up_s", rounded(warm_up, 4)},
          {"first_step_s", rounded(first_step, 4)}};
}

}  // namespace benchmarks
