#pragma once

// The descriptor of a launch, which is all that a backend sees of an op.

#include <tenon/backend/program.hpp>
#include <tenon/shape.hpp>

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace tenon::backend {

/// What a launch computes. Kinds are only ever appended, and a backend refuses those that it does not know.
enum class OpKind : std::uint8_t {
  /// `program`, which has no reduction, at each point of `shape`.
  Map,
  /// `program` over `shape`. No reduction depends on another, and each output has one element for each row.
  Reduce,
  /// [..., M, K] times [..., K, N], plus an optional third input, which may be the output itself. Every matrix but
  /// the third input has a unit stride on one axis and a valid BLAS leading dimension on the other. K is not 0.
  Matmul,
  /// out[i] = source[i with `axis` replaced by index[i]]. Inputs: source, int64 index.
  Gather,
  /// out[i with `axis` replaced by index[i]] = source[i], or += with `accumulate`. Inputs: source, int64 index.
  Scatter,
  /// Running sums along the middle axis of a contiguous [outer, length, inner] of float32, float64 or int64.
  Scan,
  /// The int64 positions that sort each row of a contiguous [rows, length] stably, with NaN as the largest value.
  Sort,
  /// Composite: any `program` over `shape`, such as softmax, a norm or cross-entropy.
  Rows,
  /// Composite: a matmul of the first two inputs, then the map `program`, in which operand 0 is the product.
  FusedMatmul,
  /// Composite: independent `members`, whose arguments follow each other in the launch.
  Batch,
  /// Composite: query [B, H, L, E], key [B, H / G, S, E], value [B, H / G, S, V] and the inputs that
  /// `AttentionAttributes` names give the result, and float32 statistics for the same backend's `AttentionBackward`:
  /// [B, H, L, 1], or [B, H, L, 2] with a mask. Features are contiguous. A query that sees no key gives zeros. If this
  /// or `AttentionBackward` is refused, primitives do both.
  Attention,
  /// From query, key, value, result, statistics, the result's gradient and the further inputs of `Attention`: the first
  /// three's gradients, and optionally that of the scores, [B, H, L, S].
  AttentionBackward,
  /// Composite: image [N, C, H, W] and weight [K, C / groups, KH, KW] give the result [N, K, OH, OW]. Each of this
  /// kind and the next five slides `window` over dense operands of four axes, none of them empty.
  Convolution,
  /// From the weight and the result's gradient: the image's gradient.
  ConvolutionImageGradient,
  /// From the image and the result's gradient: the weight's gradient.
  ConvolutionWeightGradient,
  /// Composite: each window's first largest value, or last NaN, and the row-major number of that tap, as uint8 or
  /// int32. A window that lies wholly in the padding gives -inf, and a tap with all bits set.
  MaxPool,
  /// Composite: each window's sum, in the output's dtype. With taps as a second input, only that tap counts.
  SumPool,
  /// The transpose of `SumPool`: from the result's gradient and the optional taps, the image's gradient.
  SumPoolGradient,
  /// Composite: as `Rows`, but an output with stride 0 along every kept axis takes the sum of its value over all rows,
  /// as a norm's weight gradient does. Those outputs are floating, and dense along the reduced axes.
  RowsAndColumnSums,
  /// A function of the user's, over contiguous operands and scalars. It may read its outputs, or leave parts unwritten.
  User,
  /// One `LinalgRoutine` for each matrix of a batch. Operands are contiguous, with the batch as their first axis, and
  /// none is empty. Matrices are float32 or float64.
  Linalg,
  /// Composite: the steps of a recurrent layer, in order, over `shape` [T, N, H]. Step t multiplies matrix t of the
  /// first input, [T, N, K], by the second, [K, G * H]. Then it runs the map `program`, whose first G operands are the
  /// product's runs of H columns, and whose others are the further inputs. The first K / H outputs are the runs of the
  /// next step's matrix. A further input may be an output that lies one step earlier, element for element.
  Recurrence,
  /// Composite: `members` in order, whose arguments follow each other in the launch. All work on the same rows, of
  /// which there are more than 128, each of at most 128 elements. A member is a `Map`, a `Matmul` or `FusedMatmul` by a
  /// shared right factor, or a sum over the rows: a `Matmul` whose depth they are, or a `Reduce` of axis 0 that sums
  /// inputs as they are. Memory that a member writes is touched only by later ones, which read it with the same
  /// `link`, and never read a sum. So a block of rows can pass through them all.
  Chain,
  /// The discrete Fourier transform over all axes of `shape` but the first, of which there are one to three, none
  /// empty. The input and the output are contiguous, float32 or float64, and do not overlap. A complex one has a
  /// further axis for its two parts. The spectrum of a real signal has n / 2 + 1 frequencies along its last axis.
  Fft,
  /// As `Convolution` and its two gradients, over contiguous operands of five axes. If one that a call needs is
  /// refused, the depth is unfolded into the channels of images.
  VolumeConvolution,
  VolumeImageGradient,
  VolumeWeightGradient,
  /// Composite: a `Convolution`, or a `ConvolutionImageGradient`, of the first two inputs, then the map `program`, in
  /// which operand 0 is its result.
  FusedConvolution,
  FusedImageGradient,
  /// As `Scatter`, but each element becomes the larger, or the smaller, of itself and the source's; NaN wins. If they
  /// are refused, the index is sorted.
  ScatterMax,
  ScatterMin,
  /// Composite: weighted sums of pixels, from a contiguous [N, H, W, C] of float32 or float64 to one of `shape`. The
  /// next inputs are contiguous int64 indices and their weights, both [W', taps], and if H changes the same for it.
  /// The indices are in range, and each tap's never decrease. A tap whose weight is 0 does not count.
  Resample,
  ResampleGradient,  ///< The transpose of that, with the same taps.
  /// As `Scan`, but by the `ScanFold` of its attributes.
  FoldingScan,
};

/// Kinds that share their attributes.
enum class OpFamily : std::uint8_t {
  Unknown,
  Program,
  Matmul,
  Indexing,
  Scan,
  Sort,
  Group,  ///< Made of `members`.
  Attention,
  Convolution,
  Pool,
  User,
  Linalg,
  Recurrence,
  Fft,
  Volume,
  Resampling
};

struct OpKindTraits {
  const char* name = "unknown";  ///< As plans and profiles show it.
  OpFamily family = OpFamily::Unknown;
  bool is_tunable = false;  ///< Libraries offer several kernels for it, which are worth timing for a compiled step.
  bool updates = false;     ///< What its outputs held before matters.
};

/// The table of op kinds. It is a switch so that the compiler reports a missing row.
constexpr OpKindTraits traits_of(OpKind kind) noexcept {
  switch (kind) {
    case OpKind::Map: return {"map", OpFamily::Program};
    case OpKind::Reduce: return {"reduce", OpFamily::Program};
    case OpKind::Rows: return {"rows", OpFamily::Program};
    case OpKind::RowsAndColumnSums: return {"rows+sums", OpFamily::Program};
    case OpKind::Matmul: return {"matmul", OpFamily::Matmul, true};
    case OpKind::FusedMatmul: return {"matmul+map", OpFamily::Matmul, true};
    case OpKind::Gather: return {"gather", OpFamily::Indexing};
    case OpKind::Scatter:
    case OpKind::ScatterMax:
    case OpKind::ScatterMin: return {"scatter", OpFamily::Indexing, false, true};
    case OpKind::Scan:
    case OpKind::FoldingScan: return {"scan", OpFamily::Scan};
    case OpKind::Sort: return {"sort", OpFamily::Sort};
    case OpKind::Batch: return {"batch", OpFamily::Group};
    case OpKind::Attention: return {"attention", OpFamily::Attention, true};
    case OpKind::AttentionBackward: return {"attention", OpFamily::Attention};
    case OpKind::Convolution:
    case OpKind::ConvolutionImageGradient:
    case OpKind::ConvolutionWeightGradient: return {"convolution", OpFamily::Convolution, true};
    case OpKind::MaxPool:
    case OpKind::SumPool:
    case OpKind::SumPoolGradient: return {"pool", OpFamily::Pool};
    case OpKind::User: return {"user", OpFamily::User, false, true};
    case OpKind::Linalg: return {"linalg", OpFamily::Linalg};
    case OpKind::Recurrence: return {"recurrence", OpFamily::Recurrence, false, true};
    case OpKind::Chain: return {"chain", OpFamily::Group};
    case OpKind::Fft: return {"fft", OpFamily::Fft};
    case OpKind::VolumeConvolution:
    case OpKind::VolumeImageGradient:
    case OpKind::VolumeWeightGradient: return {"convolution", OpFamily::Volume, true};
    case OpKind::FusedConvolution:
    case OpKind::FusedImageGradient: return {"conv+map", OpFamily::Convolution};
    case OpKind::Resample:
    case OpKind::ResampleGradient: return {"resample", OpFamily::Resampling};
  }
  return {};
}

/// Where an operand's values come from, and so what its launch argument holds.
enum class Source : std::uint8_t {
  Memory,    ///< The address of its first element.
  Scalar,    ///< The value itself: a double for float64, else an integer.
  Position,  ///< An integer to which coordinates times strides are added; nothing is read.
  Link,      ///< Nothing: it passes from one member of a `Chain` to others, and is never stored.
};

/// The axis along which `Take` and `Put` choose. It is not among the axes of the op's shape.
struct TableAxis {
  std::int64_t size = 0;
  std::int64_t stride = 0;

  friend bool operator==(const TableAxis&, const TableAxis&) = default;
};

struct Operand {
  Source source = Source::Memory;
  DType dtype = float32;
  Shape shape{};
  Strides strides{};  ///< In elements; 0 along broadcast axes, and possibly negative.
  std::optional<TableAxis> table{};
  int link = -1;  ///< In a `Chain`, each matrix with its rows has a number, whether it is read transposed or not.
};

/// Tap t of output position o lies at o * stride + t * dilation - padding. Taps outside the image are skipped.
struct WindowAxis {
  std::int32_t size = 1;
  std::int32_t stride = 1;
  std::int32_t padding = 0;
  std::int32_t dilation = 1;

  friend bool operator==(const WindowAxis&, const WindowAxis&) = default;
};

struct Window {
  WindowAxis down{};
  WindowAxis along{};
  std::int32_t groups = 1;
  bool channels_last = false;  ///< In every operand, the second axis is the innermost in memory.
  WindowAxis deep{};           ///< Of a volume.

  friend bool operator==(const Window&, const Window&) = default;
};

struct ProgramAttributes {
  std::uint64_t reduced_axes = 0;  ///< One bit for each axis of `shape`.

  friend bool operator==(const ProgramAttributes&, const ProgramAttributes&) = default;
};

struct IndexingAttributes {
  int axis = 0;
  bool accumulate = false;

  friend bool operator==(const IndexingAttributes&, const IndexingAttributes&) = default;
};

enum class ScanFold : std::uint8_t {
  Product,
  ArgMax,  ///< The int64 position of the last largest element so far, or of the last NaN.
  ArgMin,
  Linear,            ///< From reals a and b: h[0] = b[0], and h[t] = a[t] h[t - 1] + b[t].
  TransposedLinear,  ///< Likewise from the end, with h[t] = a[t + 1] h[t + 1] + b[t].
};

struct ScanAttributes {
  ScanFold fold = ScanFold::Product;

  friend bool operator==(const ScanAttributes&, const ScanAttributes&) = default;
};

struct SortAttributes {
  bool descending = false;
  std::int64_t leading = 0;  ///< If it is above 0, only so many positions at the front of each row will be read.

  friend bool operator==(const SortAttributes&, const SortAttributes&) = default;
};

struct AttentionAttributes {
  bool causal = false;
  double scale = 1;          ///< Of the scores.
  bool lower_right = false;  ///< If `causal`, the last query sees the last key; otherwise the first only the first.
  /// A further input broadcasts to [B, H, L, S]: a bool that is true for a key that is seen, or a real that is added
  /// to the score.
  bool has_mask = false;
  /// If it is above 0, the last two inputs are odd uint32 seeds, [B, H, L, 1] and [B, H / G, 1, S]. A weight is dropped
  /// where their product modulo 2^32 lies below `dropout_p` times 2^32, rounded down.
  double dropout_p = 0;

  /// 0 if the first query sees the first key alone, 1 if it sees two, and so on. Only if `causal`.
  std::int64_t causal_lead(std::int64_t queries, std::int64_t keys) const { return lower_right ? keys - queries : 0; }
  std::uint32_t dropout_threshold() const { return static_cast<std::uint32_t>(dropout_p * 0x1p32); }

  friend bool operator==(const AttentionAttributes&, const AttentionAttributes&) = default;
};

/// Of convolutions and pools.
struct WindowAttributes {
  Window window{};

  friend bool operator==(const WindowAttributes&, const WindowAttributes&) = default;
};

/// A status is int32: 0, or the position from 1 of the first pivot that failed. The results of a matrix that is not
/// finite are unspecified, except that those of `Eigh` and `Svd` are NaN.
enum class LinalgRoutine : std::uint8_t {
  /// From the lower triangle: the lower factor with zeros above it, and a status.
  Cholesky,
  /// From a square matrix: both factors in one, the int32 row exchanges counted from 1, and a status.
  Lu,
  /// From `Lu`'s row exchanges: the int64 order of the rows that they give. One out of range makes all of it -1.
  RowOrder,
  /// From a triangle of A [n, n], and B [n, k]: the X in A X = B.
  TriangularSolve,
  /// From the first two results of `Lu`, and B [n, k]: the X in A X = B.
  LuSolve,
  /// From [m, n]: Q [m, c] and R [c, n], where c is m or min(m, n).
  Qr,
  /// From the lower triangle: the rising eigenvalues, and optionally the eigenvectors as columns.
  Eigh,
  /// From [m, n]: the falling singular values, and optionally U and the transpose of V, both reduced or both square.
  Svd,
};

struct LinalgAttributes {
  LinalgRoutine routine = LinalgRoutine::Cholesky;
  bool upper = false;          ///< The triangle that `TriangularSolve` reads.
  bool transposed = false;     ///< That routine, or `LuSolve`, solves with the transpose.
  bool unit_diagonal = false;  ///< Of the triangle.

  friend bool operator==(const LinalgAttributes&, const LinalgAttributes&) = default;
};

enum class FftType : std::uint8_t {
  Forward,
  Inverse,
  FromReal,  ///< Forward.
  ToReal,    ///< Inverse. What no real signal's spectrum could hold, such as an imaginary mean, is ignored.
};

struct FftAttributes {
  FftType fft_type = FftType::Forward;
  double fft_scale = 1;  ///< Multiplies the plain sums.

  friend bool operator==(const FftAttributes&, const FftAttributes&) = default;
};

struct Op;

/// A user's kernel, for each kind of device. A backend that has no function here refuses the op.
struct UserKernel : std::enable_shared_from_this<UserKernel> {
  /// `stream` is the device's native one, or null.
  using Function = std::function<void(const Op& op, std::span<const Word> arguments, void* stream)>;

  Function cpu;
  Function cuda;
  bool may_be_captured = true;  ///< Into a `Segment`, which is updated before each of its launches.
};

struct UserAttributes {
  const UserKernel* user_kernel = nullptr;  ///< A backend keeps it alive with `shared_from_this`.

  friend bool operator==(const UserAttributes&, const UserAttributes&) = default;
};

/// What a kernel of any kind may or must do.
struct KernelOptions {
  bool allow_tf32 = false;
  bool deterministic = false;
  bool is_replayed = false;  ///< By a compiled step, so that time spent on choosing its kernel pays.

  friend bool operator==(const KernelOptions&, const KernelOptions&) = default;
};

/// The settings of an op that do not depend on its operands. Those of other families keep their defaults.
struct OpAttributes : KernelOptions,
                      ProgramAttributes,
                      IndexingAttributes,
                      SortAttributes,
                      AttentionAttributes,
                      WindowAttributes,
                      UserAttributes,
                      LinalgAttributes,
                      FftAttributes,
                      ScanAttributes {};

/// One launch, as data. The operands of a program have the rank of `shape`; an output with one element for each row
/// has stride 0 along the reduced axes. An output overlaps an input only element for element.
struct Op : OpAttributes {
  OpKind kind = OpKind::Map;
  std::string name;  ///< The public operation, for messages.
  Shape shape;       ///< The space that the op runs over.
  std::shared_ptr<const Program> program;
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
  std::vector<Op> members;
};

}  // namespace tenon::backend
