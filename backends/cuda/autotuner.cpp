// Times a library's algorithms on scratch operands, and remembers the fastest.

#include "backends/cuda/autotuner.hpp"

#include "backends/cuda/timestamp.hpp"
#include "core/fail.hpp"
#include "kernels/ir/loop_nest.hpp"

#include <algorithm>
#include <bit>
#include <chrono>

namespace tenon::detail::cuda {
namespace {

using backend::Word;

std::string description(const Op& op) {
  std::string all = text("kind {} tf32 {} causal {} groups {}", static_cast<int>(op.kind), op.allow_tf32, op.causal,
                         op.window.groups);
  for (const backend::WindowAxis& axis : {op.window.deep, op.window.down, op.window.along}) {
    all += text(" window {} {} {}", axis.stride, axis.padding, axis.dilation);
  }
  for (std::size_t i = 0; i < argument_count(op); ++i) {
    const Operand& operand = operand_at(op, i);
    all += text(" {} {} {}", operand.dtype, operand.shape, operand.strides);
  }
  return all;
}

/// Runs a call on stand-ins for the operands, on a stream of its own. Throws `OutOfMemory` without room for them.
class Trial {
 public:
  Trial(const SharedCard& card, BackendDevice& device, const Op& op) : card_(card), device_(device), stream_(card) {
    for (std::size_t i = 0; i < argument_count(op); ++i) {
      const Operand& operand = operand_at(op, i);
      const Extent extent = reach(operand.shape, operand.strides);
      const auto size = static_cast<std::int64_t>(element_size(operand.dtype));
      arguments_.push_back({allocate(extent.size() * size).integer - extent.begin * size});
      operand_bytes_ += extent.size() * size;
    }
  }

  /// The number of the fastest algorithm.
  int run(TunableCall& call) {
    const int usual = call.algorithm();
    // A step keeps its workspace, so an algorithm may not buy speed with much more of it.
    const std::size_t most_workspace = std::max({call.workspace_bytes(), operand_bytes_, std::size_t{33} << 20U});
    workspace_ = allocate(most_workspace);
    seconds_each(call);
    constexpr double too_brief_to_time = 25e-6;
    const double seconds = seconds_each(call);
    if (seconds < too_brief_to_time) return usual;

    // A library may have to load or compile a kernel first. So tuning a step takes a few hundred steps at most.
    constexpr double runs_worth_spending = 500;
    const auto deadline =
        std::chrono::steady_clock::now() + std::chrono::duration<double>(runs_worth_spending * seconds);
    std::map<int, double> times{{usual, seconds}};
    for (int algorithm = 0; algorithm < call.algorithm_count() && std::chrono::steady_clock::now() < deadline;
         ++algorithm) {
      if (!call.use_algorithm(algorithm) || call.workspace_bytes() > most_workspace) continue;
      try {
        times.emplace(algorithm, seconds_each(call));
      } catch (const DeviceError&) {
        if (algorithm == usual) throw;  // The library may list an algorithm that it then declines to launch.
      }
    }
    // In turns, so that a change of the card's clock favours none. The first run also loaded the code.
    for (int turn = 0; turn < 4; ++turn) {
      for (auto& [algorithm, time] : times) {
        call.use_algorithm(algorithm);
        time = std::min(time, seconds_each(call));
      }
      std::erase_if(times, [limit = 1.2 * times[usual]](const auto& entry) { return entry.second > limit; });
    }
    const auto best = std::ranges::min_element(times, {}, [](const auto& entry) { return entry.second; });
    // A smaller lead is often lost beside other kernels.
    return best->second < 0.95 * times[usual] ? best->first : usual;
  }

 private:
  Word allocate(std::size_t bytes) {
    const std::size_t words = bytes / 4 + 1;
    memory_.push_back(device_.allocate_scratch(4 * words));
    if (!memory_.back()) throw OutOfMemory("there is no room to time kernels");
    const auto memory = std::bit_cast<CUdeviceptr>(memory_.back().get());
    constexpr unsigned small_in_every_dtype = 0x2b5c2d37;
    TENON_CUDA(cuMemsetD32Async, memory, small_in_every_dtype, words, stream_.handle());
    return Word::of(memory_.back().get());
  }

  /// The first launch keeps the card busy while the timed ones are enqueued.
  double seconds_each(const TunableCall& call) {
    constexpr int timed = 2;
    const auto launch = [&] { call.launch(arguments_, workspace_.pointer(), stream_.handle()); };
    launch();
    const CudaTimestamp start(card_, stream_);
    for (int i = 0; i < timed; ++i) launch();
    return CudaTimestamp(card_, stream_).seconds_since(start) / timed;
  }

  SharedCard card_;
  BackendDevice& device_;
  CudaStream stream_;
  std::vector<std::shared_ptr<void>> memory_;
  std::vector<Word> arguments_;
  std::size_t operand_bytes_ = 0;
  Word workspace_;
};

}  // namespace

void Autotuner::tune(TunableCall& call, const Op& op) {
  if (call.algorithm_count() < 2) return;
  const ContextScope scope(*card_);
  const std::string key =
      text("fastest algorithm on {} by {}: {}", card_->facts().name, call.library(), description(op));
  const std::scoped_lock lock(mutex_);
  const int usual = call.algorithm();
  if (!chosen_.contains(key)) {
    if (const std::optional<std::string> stored = disk_.find(key)) {
      chosen_[key] = std::stoi(*stored);
    } else {
      try {
        chosen_[key] = Trial(card_, device_, op).run(call);
        disk_.store(key, std::to_string(chosen_[key]));
      } catch (const OutOfMemory&) {
        chosen_[key] = usual;
      }
    }
  }
  if (!call.use_algorithm(chosen_[key])) call.use_algorithm(usual);
}

}  // namespace tenon::detail::cuda
