#pragma once

// Bitwise ops on integers and bools, and their operators. Floating operands throw `DTypeError`.

#include <tenon/tensor.hpp>

namespace tenon {

TENON_API Tensor bitwise_and(const TensorOrScalar& a, const TensorOrScalar& b);
TENON_API Tensor bitwise_or(const TensorOrScalar& a, const TensorOrScalar& b);
TENON_API Tensor bitwise_xor(const TensorOrScalar& a, const TensorOrScalar& b);
TENON_API Tensor bitwise_not(const Tensor& x);
/// Not for bools. A count that is negative, or not less than the width, shifts all bits out. The right shift keeps the
/// sign.
TENON_API Tensor bitwise_left_shift(const TensorOrScalar& a, const TensorOrScalar& b);
TENON_API Tensor bitwise_right_shift(const TensorOrScalar& a, const TensorOrScalar& b);

inline Tensor operator&(const TensorOrScalar& a, const TensorOrScalar& b) { return bitwise_and(a, b); }
inline Tensor operator|(const TensorOrScalar& a, const TensorOrScalar& b) { return bitwise_or(a, b); }
inline Tensor operator^(const TensorOrScalar& a, const TensorOrScalar& b) { return bitwise_xor(a, b); }
inline Tensor operator<<(const TensorOrScalar& a, const TensorOrScalar& b) { return bitwise_left_shift(a, b); }
inline Tensor operator>>(const TensorOrScalar& a, const TensorOrScalar& b) { return bitwise_right_shift(a, b); }
inline Tensor operator~(const Tensor& x) { return bitwise_not(x); }

inline const Tensor& operator&=(const Tensor& a, const TensorOrScalar& b) { return a.bitwise_and_(b); }
inline const Tensor& operator|=(const Tensor& a, const TensorOrScalar& b) { return a.bitwise_or_(b); }
inline const Tensor& operator^=(const Tensor& a, const TensorOrScalar& b) { return a.bitwise_xor_(b); }
inline const Tensor& operator<<=(const Tensor& a, const TensorOrScalar& b) { return a.bitwise_left_shift_(b); }
inline const Tensor& operator>>=(const Tensor& a, const TensorOrScalar& b) { return a.bitwise_right_shift_(b); }
inline const Tensor& operator&=(Tensor&& a, const TensorOrScalar& b) { return a.bitwise_and_(b); }
inline const Tensor& operator|=(Tensor&& a, const TensorOrScalar& b) { return a.bitwise_or_(b); }
inline const Tensor& operator^=(Tensor&& a, const TensorOrScalar& b) { return a.bitwise_xor_(b); }
inline const Tensor& operator<<=(Tensor&& a, const TensorOrScalar& b) { return a.bitwise_left_shift_(b); }
inline const Tensor& operator>>=(Tensor&& a, const TensorOrScalar& b) { return a.bitwise_right_shift_(b); }

/// On `x[picks]`, these write to `x`.
inline void operator&=(const Tensor&& a, const TensorOrScalar& b) { detail::Picks::write_back(a.bitwise_and_(b)); }
inline void operator|=(const Tensor&& a, const TensorOrScalar& b) { detail::Picks::write_back(a.bitwise_or_(b)); }
inline void operator^=(const Tensor&& a, const TensorOrScalar& b) { detail::Picks::write_back(a.bitwise_xor_(b)); }
inline void operator<<=(const Tensor&& a, const TensorOrScalar& b) {
  detail::Picks::write_back(a.bitwise_left_shift_(b));
}
inline void operator>>=(const Tensor&& a, const TensorOrScalar& b) {
  detail::Picks::write_back(a.bitwise_right_shift_(b));
}

}  // namespace tenon
