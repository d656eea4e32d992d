#pragma once

// The models and batches that torch_peer.py times, in Tenon.

#include <tenon/tenon.hpp>

#include <functional>
#include <span>
#include <string_view>
#include <vector>

namespace benchmarks {

/// A model with a random batch, on the current session's device. Without parameters it is inference.
struct Problem {
  std::vector<tenon::Tensor> parameters;
  std::function<tenon::Tensor()> loss;
};

struct Workload {
  std::string_view name;
  Problem (*build)();
  bool autocast_on_gpu = false;
};

std::span<const Workload> more_workloads();

/// Throws for an unknown name, listing the known ones.
const Workload& find_workload(std::string_view name);

}  // namespace benchmarks
