#pragma once

// The launchers of the primitives. They work on views, and know nothing of gradients.

#include "runtime/routing.hpp"

namespace tenon::detail {

/// A map, a reduction or a composite of both, with its decomposition.
LaunchHeader program_header(const char* name, const Program& program, const Shape& shape, AxisMask reduced_axes,
                            OpKind kind);

/// Converts and broadcasts `from` into `to`, on the device of `to` whatever the session's switches say.
/// `to` and `from` may overlap.
void copy_elements(const View& to, const View& from, const char* name = "copy");
Launch copy_launch(const View& to, const View& from, const char* name = "copy");

/// A contiguous copy on the same device.
View copied(const View& x, DType dtype);
/// A dense copy on the same device, in which repeated elements stay repeated.
View packed(const View& x);
/// Whether packing it before a transfer costs less than moving the gaps too, or those are the host program's.
bool is_sparse(const View& x);
View filled(DeviceState& device, const Shape& shape, Scalar value, DType dtype);
View filled(DeviceState& device, const Shape& shape, const Strides& strides, Scalar value, DType dtype);

/// Waits, and writes the elements in row-major order.
void read_values(const View& x, void* to, DType dtype);

/// `out` = `a` times `b`, plus `addend` if it is not null. Batch axes and the addend broadcast to `out`, which must
/// overlap neither factor.
void multiply(const Route& route, const char* name, const View& out, const View& a, const View& b, const View* addend);

/// See `OpKind`. `index` is int64, and all operands have one rank.
View gather_elements(const char* name, const View& source, std::size_t axis, const View& index);
void scatter_elements(const char* name, const View& out, std::size_t axis, const View& index, const View& source,
                      bool accumulate);

/// In the register type of `x`; int64 for bool.
View running_sums(const char* name, const View& x, std::size_t axis);
/// Likewise by another fold. A linear one takes its factors from `x`.
View running_folds(const char* name, backend::ScanFold fold, const View& x, std::size_t axis,
                   const View* terms = nullptr);
/// The positions that sort the last axis.
View sorting_order(const char* name, const View& x, const backend::SortAttributes& attributes);

}  // namespace tenon::detail
