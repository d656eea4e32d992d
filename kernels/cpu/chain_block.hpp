#pragma once

// The kernels that take one block of rows through all members of a chain, so that it stays in one core's cache.

#include "kernels/cpu/gemm/fetch_list.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/map/vector_loops.hpp"
#include "kernels/ir/chain.hpp"

namespace tenon::detail::cpu {

/// What a block, or the end of a chain, runs on.
struct ChainPosition {
  const Word* arguments;
  std::byte* scratch;
  std::byte* partials;
  std::int64_t row = 0;
};

/// Where a launch argument of a member comes from.
struct ChainArgument {
  enum class From : std::uint8_t { Launch, Scratch, Partials };

  From from;
  std::int64_t position;  ///< In the launch, or in bytes.
  std::int64_t step = 0;  ///< From row to row.
  int dense_link = -1;    ///< Of a matrix in memory whose rows follow each other.
};

/// Kernels that run one after another.
struct ChainCalls {
  /// A matrix that a product fetches for the members after it.
  struct Fetch {
    ChainArgument argument;
    bool is_of_next_block;
  };
  struct Call {
    Prepared kernel;
    std::vector<ChainArgument> arguments;
    bool multiplies = false;
    std::vector<Fetch> fetches{};

    void run(const ChainPosition& at, void* workspace) const;
  };

  void add(const Op& op, std::vector<ChainArgument> arguments);

  std::vector<Call> calls;
  std::size_t workspace_bytes = 0;
  std::string refusal;
};

/// The sums over a chain's rows. Blocks add to partial ones, which lie side by side.
class ChainSums {
 public:
  explicit ChainSums(std::span<const ChainMember> members);

  /// Of one set of partial sums. 0 if the chain has none.
  std::int64_t bytes() const noexcept { return bytes_; }
  std::int64_t offset(std::size_t sum) const noexcept { return sums_[sum].begin; }
  const ChainCalls& ends() const noexcept { return ends_; }
  /// Adds a range of one set's bytes to another's.
  void add(std::byte* totals, const std::byte* terms, std::int64_t begin, std::int64_t end) const;
  /// Writes the chain's results, from the totals.
  void finish(const Word* arguments, std::byte* totals, void* workspace) const;

 private:
  struct Sum {
    std::int64_t begin;
    std::int64_t end;
    std::int64_t element_bytes;
    MapLoop add;
  };

  std::vector<Sum> sums_;
  std::int64_t bytes_ = 0;
  ChainCalls ends_;
};

class BlockOfRows {
 public:
  BlockOfRows(std::span<const ChainMember> members, const ChainSums& sums, std::int64_t rows);

  std::size_t scratch_bytes() const noexcept { return link_bytes_ + members_.workspace_bytes; }
  const std::string& refusal() const noexcept { return members_.refusal; }
  void run(const ChainPosition& at, FetchList& upcoming) const;

 private:
  void plan_fetches();

  std::int64_t rows_;
  std::int64_t link_bytes_ = 0;
  ChainCalls members_;
};

}  // namespace tenon::detail::cpu
