// Gives each short kernel one thread, and the others all threads in turn.

#include "kernels/cpu/side_by_side.hpp"

#include "kernels/cpu/thread_pool.hpp"

namespace tenon::detail::cpu {
namespace {

void run_in_turn(std::span<const BoundKernel> calls) {
  for (const auto& [kernel, arguments, workspace] : calls) kernel->run(arguments, workspace);
}

/// Times are in operations.
struct ShortKernels {
  ShortKernels(std::span<const BoundKernel> calls, std::int64_t most_operations) {
    for (const BoundKernel& call : calls) {
      const std::int64_t operations = call.kernel->operations;
      if (operations > most_operations) continue;
      const std::int64_t threads = threads_for(operations);
      time_in_turn += threads > 1 ? operations / threads + operations_of_a_barrier : operations;
      total += operations;
      longest = std::max(longest, operations);
    }
  }

  /// The threads do not finish together.
  std::int64_t time_at_once() const {
    return std::max(longest, total / threads_for(total) + longest / 4) + operations_of_a_barrier;
  }

  std::int64_t total = 0;
  std::int64_t longest = 0;
  std::int64_t time_in_turn = 0;
};

}  // namespace

void run_side_by_side(std::span<BoundKernel> calls) {
  if (calls.size() < 2 || threads_free() == 1) return run_in_turn(calls);
  ShortKernels chosen(calls, most_operations_side_by_side);
  while (threads_for(chosen.total) > 1 && chosen.time_at_once() >= chosen.time_in_turn)
    chosen = ShortKernels(calls, chosen.longest / 2);
  const std::int64_t threads = threads_for(chosen.total);
  if (threads == 1) return run_in_turn(calls);
  const auto is_long = [&](const BoundKernel& call) { return call.kernel->operations > chosen.longest; };
  const std::span<const BoundKernel> together = std::ranges::partition(calls, is_long);
  run_in_turn(calls.first(calls.size() - together.size()));
  share_among(threads, std::ssize(together),
              [&](std::int64_t begin, std::int64_t end) { run_in_turn(together.subspan(begin, end - begin)); });
}

}  // namespace tenon::detail::cpu
