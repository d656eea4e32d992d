#pragma once

// Lists memory for the calling thread's next products to fetch, so that what follows them does not wait for it.

#include "kernels/cpu/gemm/gemm_loops.hpp"

#include <tenon/detail/ref.hpp>

#include <array>

namespace tenon::detail::cpu {

/// While it lives, the thread's products fetch its lines. Those that do not fit are left out.
class FetchList : Scope {
 public:
  /// Smaller operands are likely to be in cache already.
  static constexpr std::int64_t least_operand_bytes = 32 << 10;

  FetchList() noexcept;
  ~FetchList();

  /// Of the innermost list on this thread; null without one.
  static Upcoming* upcoming() noexcept;

  void clear() noexcept {
    upcoming_ = {runs_.data(), runs_.data()};
    room_ = most_lines;
  }
  /// So many runs of `bytes`, which start `step` bytes apart. Any address will do.
  void add(std::int64_t address, std::int64_t bytes, std::int64_t runs = 1, std::int64_t step = 0) noexcept;

 private:
  /// More would push the product's own operands out of the L2 cache.
  static constexpr std::int64_t most_lines = 4096;

  void append(std::int64_t address, std::int64_t step, std::int64_t count) noexcept;

  std::array<LineRun, 512> runs_;
  std::int64_t room_;  ///< In lines.
  Upcoming upcoming_;
  Upcoming* outer_;
};

}  // namespace tenon::detail::cpu
