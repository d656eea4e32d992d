// How long each launch of `step_cases` takes inside a graph, when every launch waits for the one before it.

#include "tests/backends/cuda/compile_kernels.hpp"
#include "tests/backends/cuda/harness.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <numeric>

namespace tenon::test {
namespace {

using backend::SegmentStep;

double seconds_taken(const std::function<void()>& action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// The median time of one pass over `steps`.
double microseconds_in_chain(Gpu& gpu, std::span<const SegmentStep> steps) {
  constexpr int passes = 50;
  constexpr int replays = 20;
  std::vector<int> numbers(passes * steps.size());
  std::iota(numbers.begin(), numbers.end(), 0);
  std::vector<SegmentStep> chain;
  for (const int number : numbers) {
    chain.push_back(steps[number % steps.size()]);
    if (number > 0) chain.back().after = std::span(numbers).subspan(number - 1, 1);
  }
  const auto graph = gpu.backend.capture(chain, gpu.stream.get());
  std::array<double, 7> times{};
  for (double& time : times) {
    time = seconds_taken([&] {
      for (int replay = 0; replay < replays; ++replay) graph->launch(gpu.stream.get());
      gpu.backend.synchronize(gpu.stream.get());
    });
  }
  std::ranges::sort(times);
  return times[times.size() / 2] * 1e6 / (passes * replays);
}

void print_times() {
  Gpu gpu;
  const Cases cases = step_cases();
  std::vector<backend::Prepared> prepared(cases.size());
  const double preparing =
      seconds_taken([&] { in_parallel(cases.size(), [&](std::size_t i) { prepared[i] = gpu.prepare(cases[i].op); }); });
  fmt::print("{}: {} launches prepared in {:.2f} s\n", gpu.backend.info().name, cases.size(), preparing);

  std::deque<std::vector<Word>> arguments;
  std::vector<SegmentStep> steps;
  double total = 0;
  for (std::size_t i = 0; i < cases.size(); ++i) {
    steps.push_back({prepared[i].kernel.get(), arguments.emplace_back(draw_arguments(gpu, cases[i])),
                     gpu.allocate(prepared[i].workspace_bytes)});
    const double time = microseconds_in_chain(gpu, std::span(steps).last(1));
    fmt::print("{:8.2f} us  {}\n", time, cases[i].name);
    total += time;
  }
  // A kernel that follows itself finds its code and data in the caches.
  fmt::print("{:8.2f} us  the sum of these\n{:8.2f} us  all in turn\n", total, microseconds_in_chain(gpu, steps));
}

}  // namespace
}  // namespace tenon::test

int main() {
  try {
    tenon::test::print_times();
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
