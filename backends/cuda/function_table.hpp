#pragma once

// The kernels that are loaded on one card.

#include "backends/cuda/driver.hpp"
#include "backends/cuda/nvrtc.hpp"
#include "kernels/cuda/call.hpp"

#include <map>
#include <shared_mutex>

namespace tenon::detail::cuda {

class FunctionTable;

/// The two forms of one kernel. It serves for as long as its table lives.
class Function {
 public:
  /// The form for addresses that are not aligned is rare, and so compiled only when it is first asked for.
  const Owned<CUfunction>& form(bool is_aligned) const;

 private:
  friend FunctionTable;

  const FunctionTable* table_ = nullptr;
  const KernelSource* source_ = nullptr;
  std::array<Lazy<Owned<CUfunction>>, 2> forms_;
};

/// A card's loaded kernels. Each is compiled once, and different ones at the same time.
class FunctionTable {
 public:
  explicit FunctionTable(SharedCard card) : card_(std::move(card)) {}

  /// With its aligned form loaded.
  const Function& function(const KernelSource& source);

 private:
  friend Function;

  Owned<CUfunction> load(const KernelSource& source, bool is_aligned) const;

  SharedCard card_;
  DiskCache disk_;
  Lazy<std::optional<Compiler>> compiler_;
  std::shared_mutex mutex_;
  std::map<KernelSource, Function> functions_;
};

}  // namespace tenon::detail::cuda
