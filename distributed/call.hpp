#pragma once

// What one collective does, apart from its data.

#include <tenon/distributed.hpp>
#include <tenon/ops/complex.hpp>

namespace tenon::detail {

/// What a collective does to contiguous elements. All but a gather work in place.
struct CollectiveCall {
  enum class Kind : std::uint8_t { AllReduce, Broadcast, AllGather, Barrier };

  Kind kind = Kind::Barrier;
  distributed::ReduceOp op = distributed::ReduceOp::Sum;  ///< Never `Avg`.
  int source = 0;
  DType dtype = uint8;    ///< For a reduction, a `reduction_type`.
  std::size_t count = 0;  ///< Of one rank's elements.

  std::size_t bytes() const noexcept { return count * element_size(dtype); }
  friend bool operator==(const CollectiveCall&, const CollectiveCall&) = default;
};

/// A complex tensor travels as this view of it; any other as it is.
inline Tensor real_parts(const Tensor& x) { return x.is_complex() ? view_as_real(x.detach()) : x; }

/// MPI has no half types, and they would round at every rank.
constexpr DType reduction_type(DType dtype) noexcept {
  if (is_floating_point(dtype)) return dtype == float64 ? float64 : float32;
  return dtype == int64 || dtype == uint32 ? int64 : int32;
}

}  // namespace tenon::detail
