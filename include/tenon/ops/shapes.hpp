#pragma once

// Ops that copy elements into a new arrangement.

#include <tenon/tensor.hpp>

namespace tenon {

/// As `repeat`, but missing counts are 1.
TENON_API Tensor tile(const Tensor& x, const Shape& counts);

struct RepeatInterleaveOptions {
  std::optional<std::int64_t> output_size{};  ///< The sum of the counts. Without it the op waits for the device.
};
/// Repeats each position of `axis`, or each element of the flattened tensor, in its place.
TENON_API Tensor repeat_interleave(const Tensor& x, std::int64_t count, std::optional<std::int64_t> axis = {});
TENON_API Tensor repeat_interleave(const Tensor& x, const Tensor& counts, std::optional<std::int64_t> axis = {},
                                   const RepeatInterleaveOptions& options = {});

/// `cat` along the second axis, or the only one; and along the first, with vectors as rows.
TENON_API Tensor hstack(const TensorList& tensors);
TENON_API Tensor vstack(const TensorList& tensors);

/// The matrix with a vector on a diagonal, or a copy of a matrix's diagonal.
TENON_API Tensor diag(const Tensor& x, std::int64_t offset = 0);
/// Zeros, with the last axis of `x` on a diagonal of the result's axes `a` and `b`.
TENON_API Tensor diag_embed(const Tensor& x, std::int64_t offset = 0, std::int64_t a = -2, std::int64_t b = -1);

/// From [..., C * factor^2, H, W] to [..., C, H * factor, W * factor], and back.
TENON_API Tensor pixel_shuffle(const Tensor& x, std::int64_t factor);
TENON_API Tensor pixel_unshuffle(const Tensor& x, std::int64_t factor);

enum class PaddingSide : std::uint8_t { Right, Left };
struct PadSequenceOptions {
  bool batch_first = false;
  Scalar padding_value = 0;
  PaddingSide padding_side = PaddingSide::Right;
};
/// Stacks sequences [length, ...] of any lengths as [longest, batch, ...].
TENON_API Tensor pad_sequence(const TensorList& sequences, const PadSequenceOptions& options = {});

}  // namespace tenon
