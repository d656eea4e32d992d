#pragma once

// Turns ops into kernel launches. Nothing here needs a driver, so every kernel can be compiled without a GPU.

#include "kernels/cuda/call.hpp"
#include "kernels/ir/windows.hpp"

#include <optional>
#include <span>

namespace tenon::detail::cuda {

using Slots = std::span<const Slot>;

struct CardLimits {
  std::int64_t multiprocessors = 0;
  std::int64_t shared_bytes = 0;  ///< The most that one block can have.
  bool has_wgmma = false;         ///< Hopper's products by a warpgroup.
  int cluster_blocks = 1;         ///< The most in a cluster.
};

/// Of shared memory, which the driver takes for each block.
inline constexpr std::int64_t reserved_shared_bytes = 1024;

/// The part of an op that cuSOLVER or cuFFT does.
struct LibraryStep {
  std::size_t position;     ///< So many calls come before it.
  std::vector<Slot> slots;  ///< As the op's `add_` function lists them.
};

/// How to run one op on a card.
struct Recipe {
  Recipe(const Op& op, const CardLimits& limits);

  /// Takes workspace, aligned for any pack.
  Slot reserve(std::int64_t bytes);

  CardLimits card;
  std::vector<Call> calls;
  /// A `Matmul` for cuBLASLt. The only call, if there is one, copies its third input to the output.
  std::optional<Op> library_matmul;
  std::optional<LibraryStep> library_step;
  std::size_t workspace_bytes = 0;
  std::string refusal;
};

// An `add_` function adds the launches of an op whose inputs, then outputs, are in `slots`, or sets the refusal.
void add_program(Recipe& recipe, const Op& op, Slots slots);
/// For a large program over very short rows. False for any other.
bool add_unrolled_rows(Recipe& recipe, const Op& op, Slots slots);
void add_batch(Recipe& recipe, const Op& op, Slots slots);
void add_matmul(Recipe& recipe, const Op& op, Slots slots);
void add_chain(Recipe& recipe, const Op& op, Slots slots);
/// Several that are alike may share the card.
void add_recurrences(Recipe& recipe, std::span<const Op> ops, Slots slots);
void add_attention(Recipe& recipe, const Op& op, Slots slots);
void add_indexing(Recipe& recipe, const Op& op, Slots slots);
void add_scan(Recipe& recipe, const Op& op, Slots slots);
void add_sort(Recipe& recipe, const Op& op, Slots slots);
void add_pooling(Recipe& recipe, const Op& op, Slots slots);
void add_resampling(Recipe& recipe, const Op& op, Slots slots);
void add_convolution(Recipe& recipe, const Op& op, Slots slots);
/// For a convolution or one of its gradients. False if another kernel is faster.
bool add_implicit_gemm(Recipe& recipe, const Op& op, Slots slots);
/// The library's slots are its input and its output.
void add_fft(Recipe& recipe, const Op& op, Slots slots);
/// The library's slots, with column-major matrices that it overwrites:
/// - `Cholesky`: the matrices, and their statuses;
/// - `Lu`: the matrices, pivots and statuses;
/// - `TriangularSolve` and `LuSolve`: the op's own first operand, and the row-major right-hand sides;
/// - `Qr`: the matrices, room for Q, for one matrix's scales, and for a status;
/// - `Eigh`: the matrices, eigenvalues and statuses, and with vectors, room for one matrix;
/// - `Svd`: the transposes, singular values and statuses, and the transposes' U and V.
void add_linalg(Recipe& recipe, const Op& op, Slots slots);

/// In channels.
inline constexpr std::int64_t widest_direct_group = 16;
/// Whether a thread for each strip suits the convolution, or that gradient of it.
bool convolves_directly(OpKind kind, const Window& window, DType dtype, const Shape& image, const Shape& result);

/// Not from the operand's strides, which say nothing along an axis of size 1.
Planes planes_of(const Shape& images, bool has_channels_last);
std::string sliding_type(const WindowAxis& axis);
/// With the groups of `axis` as a first axis of their own.
Operand by_group(Operand operand, std::size_t axis, std::int64_t groups);

void add_copy(Recipe& recipe, const Operand& from, const Operand& to, Slot from_slot, Slot to_slot);
/// A launch with a thread for each of `count` elements. `write` returns a statement in which `at` numbers those.
template <class Write>
void add_for_each(Recipe& recipe, std::string_view name, std::string_view header, std::int64_t count,
                  const Write& write) {
  Call call{.name = name, .header = header, .blocks = ceil_div(count, block_threads)};
  call.body = "const i64 at = thread_number(block);\nif (at >= " + call.pass(count) + ") return;\n";
  call.body += write(call) + ";\n";
  recipe.calls.push_back(std::move(call));
}
Op zero_fill(DType dtype, std::int64_t count);
/// In new workspace.
Slot add_zeros(Recipe& recipe, DType dtype, std::int64_t count);

/// Whether `dtype` is float32, float64 or int64; if not, refuses `what`.
bool require_wide(Recipe& recipe, DType dtype, std::string_view what);

/// The device type that adds a wide dtype; unsigned for integers, so that sums wrap.
std::string_view summed_type(DType dtype);

}  // namespace tenon::detail::cuda
