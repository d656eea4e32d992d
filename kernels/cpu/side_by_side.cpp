// Gives each short kernel one thread, and the others all threads in turn.

#include "kernels/cpu/side_by_side.hpp"

#include "core/layout.hpp"

namespace tenon::detail::cpu {
namespace {

void run_in_turn(std::span<const BoundKernel> calls) {
  for (const auto& [kernel, arguments, workspace] : calls) kernel->run(arguments, workspace);
}

std::int64_t operations_of(const BoundKernel& call) { return call.kernel->operations; }

/// The threads that the calls should have side by side, or 1 if they are faster in turn. The longest come first.
std::int64_t threads_at_once(std::span<const BoundKernel> calls) {
  std::int64_t total = 0;
  std::int64_t time_in_turn = 0;
  for (const BoundKernel& call : calls) {
    const std::int64_t operations = operations_of(call);
    const std::int64_t threads = threads_for(operations);
    // The threads of one kernel repeat some work, such as packing a factor.
    time_in_turn += threads > 1 ? (operations + operations / 8) / threads + operations_of_a_barrier : operations;
    total += operations;
  }
  const std::int64_t threads = std::min(threads_for(total), std::ssize(calls));
  // Those that start late keep the threads from finishing together.
  const std::int64_t late = threads < std::ssize(calls) ? operations_of(calls[threads]) / 4 : 0;
  const std::int64_t time = std::max(operations_of(calls[0]), total / threads + late) + operations_of_a_barrier;
  return time < time_in_turn ? threads : 1;
}

/// Deals the calls out in rounds, so that each thread starts on one of the longest.
void run_at_once(std::span<const BoundKernel> calls, std::int64_t threads) {
  const std::int64_t rounds = ceil_div(std::ssize(calls), threads);
  share_among(threads, threads * rounds, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t item = begin; item < end; ++item) {
      const std::int64_t number = item % rounds * threads + item / rounds;
      if (number < std::ssize(calls)) run_in_turn(calls.subspan(number, 1));
    }
  });
}

}  // namespace

void run_side_by_side(std::span<BoundKernel> calls) {
  if (calls.size() < 2 || threads_free() == 1) return run_in_turn(calls);
  std::ranges::sort(calls, std::greater(), operations_of);
  for (std::int64_t most = most_operations_side_by_side(); !calls.empty();) {
    if (const std::int64_t longest = operations_of(calls[0]); longest <= most) {
      if (const std::int64_t threads = threads_at_once(calls); threads > 1) return run_at_once(calls, threads);
      most = longest / 2;
    }
    run_in_turn(calls.first(1));
    calls = calls.subspan(1);
  }
}

}  // namespace tenon::detail::cpu
