#pragma once

// What every backend needs to know of the members of a `Chain`.

#include "kernels/ir/loop_nest.hpp"

#include <optional>
#include <span>

namespace tenon::detail {

inline constexpr std::int64_t widest_in_chain = 128;

/// With at most so many rows for each of a card's multiprocessors, a chain saves latency rather than memory traffic.
inline constexpr std::int64_t short_chain_rows = 48;

enum class ChainRole : std::uint8_t { Map, Product, ProductSum, ColumnSum };

constexpr bool is_sum(ChainRole role) { return role == ChainRole::ProductSum || role == ChainRole::ColumnSum; }

/// Nothing if a chain cannot hold the op.
std::optional<ChainRole> role_in_chain(const Op& op);

/// One that a chain can hold, with the positions of its operands in the launch.
struct ChainMember {
  const Op& op;
  ChainRole role;
  std::size_t first_argument = 0;

  std::int64_t rows() const { return role == ChainRole::ProductSum ? op.inputs[0].shape[1] : op.shape[0]; }
  /// The axis of an operand that runs over the chain's rows, if it has one.
  std::optional<std::size_t> row_axis(std::size_t operand) const;
  /// Of an operand's part of one row; 0 if it has no such axis.
  std::int64_t row_bytes(std::size_t operand) const;
};

std::vector<ChainMember> members_of(const Op& chain);

/// An operand that has a row axis, as a matrix of those rows.
struct RowLayout {
  RowLayout(const Shape& shape, const Strides& strides, std::size_t row_axis);

  std::int64_t rows;
  std::int64_t row_stride;
  std::int64_t width = 1;  ///< Also 1 if it repeats along a row.
  std::int64_t stride = 1;

  friend bool operator==(const RowLayout&, const RowLayout&) = default;
};

/// The `Reduce` that finishes a sum from `count` partial sums, which are dense and in the register type. They replace
/// the factors of a product, or each input of a reduction that has a row axis.
Op join_of(const ChainMember& sum, std::int64_t count);

/// Memory that is in use from one member to another, both included.
struct LinkLifetime {
  std::int64_t bytes = 0;
  std::size_t first = 0;
  std::size_t last = 0;
  std::int64_t offset = 0;
};

}  // namespace tenon::detail
