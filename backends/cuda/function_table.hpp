#pragma once

// The kernels that are loaded on one card.

#include "backends/cuda/driver.hpp"
#include "backends/cuda/nvrtc.hpp"
#include "kernels/cuda/call.hpp"

#include <map>
#include <shared_mutex>

namespace tenon::detail::cuda {

/// A card's loaded kernels. Each is compiled once, and different ones at the same time.
class FunctionTable {
 public:
  explicit FunctionTable(SharedCard card) : card_(std::move(card)) {}

  Owned<CUfunction> function(const KernelSource& source);

 private:
  Owned<CUfunction> load(const KernelSource& source) const;

  SharedCard card_;
  DiskCache disk_;
  Lazy<std::optional<Compiler>> compiler_;
  std::shared_mutex mutex_;
  std::map<KernelSource, Lazy<Owned<CUfunction>>> functions_;
};

}  // namespace tenon::detail::cuda
