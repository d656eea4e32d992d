#pragma once

// Autotuning of cuBLASLt's and cuDNN's algorithms.

#include "backends/cuda/disk_cache.hpp"
#include "backends/cuda/driver.hpp"
#include "backends/cuda/library_call.hpp"

#include <tenon/backend/device.hpp>

#include <map>

namespace tenon::detail::cuda {

/// Picks among a library's algorithms for an op by timing them, once for each op, card and library version.
class Autotuner {
 public:
  Autotuner(SharedCard card, BackendDevice& device) : card_(std::move(card)), device_(device) {}

  /// Leaves `call` with its fastest algorithm. It keeps the library's own choice if the op is brief, or the pool has no
  /// room for stand-ins of the operands.
  void tune(TunableCall& call, const backend::Op& op);

 private:
  SharedCard card_;
  BackendDevice& device_;
  DiskCache disk_;
  std::mutex mutex_;                   ///< Two trials at once would slow each other.
  std::map<std::string, int> chosen_;  ///< The disk may be read-only.
};

}  // namespace tenon::detail::cuda
