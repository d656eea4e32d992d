#pragma once

// Random bits as expressions, for ops that draw inside their own formula.

#include "autograd/formula/expr.hpp"

namespace tenon::detail {

/// 64 random bits for each element, from the symbols of a `RandomCall` and of the element's position.
inline Expr random_bits(const Expr& key, const Expr& counter, const Expr& position) {
  return operation(Opcode::Philox,
                   {read_as(key, Kind::Index), read_as(position, Kind::Index), read_as(counter, Kind::Index)});
}

inline Expr shifted_right(const Expr& bits, const Expr& count) { return operation(Opcode::ShiftRight, {bits, count}); }

/// A float64 in [0, 1).
inline Expr unit_fraction(const Expr& bits) { return as_kind(shifted_right(bits, 11), Kind::Wide) * 0x1p-53; }

}  // namespace tenon::detail
