#pragma once

// Random bits as expressions, for ops that draw inside their own formula.

#include "autograd/formula/expr.hpp"
#include "kernels/ir/position_hash.hpp"

namespace tenon::detail {

/// 64 random bits for each element, from the symbols of a `RandomCall` and of the element's position.
inline Expr random_bits(const Expr& key, const Expr& counter, const Expr& position) {
  return operation(Opcode::Philox,
                   {read_as(key, Kind::Index), read_as(position, Kind::Index), read_as(counter, Kind::Index)});
}

inline Expr shifted_right(const Expr& bits, const Expr& count) { return operation(Opcode::ShiftRight, {bits, count}); }

/// 32 bits for each element at a fifth of the cost, from 64 random bits for all. It scrambles a Weyl sequence, as
/// SplitMix does (Steele, Lea and Flood, 2014).
inline Expr hashed_bits(const Expr& seed, const Expr& position) {
  namespace hash = position_hash;
  const auto low_half = [](const Expr& x) { return operation(Opcode::BitAnd, {x, std::int64_t{UINT32_MAX}}); };
  const auto folded = [](const Expr& x, int count) { return operation(Opcode::BitXor, {x, shifted_right(x, count)}); };
  const Expr salt = read_as(seed, Kind::Index);
  const Expr start = shifted_right(read_as(position, Kind::Index) * hash::golden_ratio + salt, 32);
  const Expr salted = low_half(folded(start, hash::first_fold) * std::int64_t{hash::first_factor} + salt);
  return low_half(folded(salted, hash::second_fold) * std::int64_t{hash::second_factor});
}

/// A float64 in [0, 1).
inline Expr unit_fraction(const Expr& bits) { return as_kind(shifted_right(bits, 11), Kind::Wide) * 0x1p-53; }

}  // namespace tenon::detail
