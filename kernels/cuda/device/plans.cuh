#pragma once

// The geometry that the host hands to kernels. Compiled by both sides, and made of whole words only.

namespace tenon::detail::cuda {

using i64 = long long;
using u64 = unsigned long long;

inline constexpr int block_bits = 8;
inline constexpr int block_threads = 1 << block_bits;
inline constexpr int line_bits = 2;  // Four packs side by side are 64 bytes, the least that memory moves at full speed.

/// A size, with the multiplier that divides by it (Granlund and Montgomery, 1994).
struct Divisor {
  i64 size;
  u64 multiplier;
};

/// A long sum is `Split` into parts that go to the workspace, and a second launch of the same kernel joins them.
enum class Stage : i64 { Whole, Split, Join };

/// Which way a thread's pack of neighbouring elements lies.
enum class Mode : unsigned char {
  Flat,    ///< Along the only row.
  Along,   ///< Along a row.
  Across,  ///< Across rows, as in a sum over the first axis.
};

/// Rows and columns are counted in packs along the packed axis.
struct TraversalPlan {
  i64 rows;
  i64 columns;
  i64 packed_length;  ///< Elements along the packed axis.
  i64 lane_bits;      ///< The logarithm of the threads that share a row.
  i64 parts;
  i64 wave_bits;    ///< A map's parts come in waves. This is the logarithm of the most in one.
  i64 wave_length;  ///< The columns that one wave takes.
  i64 row_step;     ///< If rows are peeled: from each to the next, in elements.
  Stage stage;
};

/// A patch of the last two loops. From the lowest, the bits of a column's number pick a pack in a line, a step of the
/// outer loop, a line, and the patch.
struct TilePlan {
  i64 height;  ///< The outer loop's size.
  i64 line_bits;
  i64 height_bits;
  i64 lines_bits;
};

/// One side of a product: the rows of the left matrix or the columns of the right one.
struct Side {
  i64 size;
  i64 stride;
  i64 depth_stride;
};

inline constexpr int panel_elements = 4 * block_threads;

/// Which way a factor's contiguous lines run.
enum class Lines : unsigned char { AlongDepth, AcrossDepth };

struct MatmulPlan {
  Side left;
  Side right;
  i64 depth;
  i64 part_depth;
  i64 part_bits;  ///< The logarithm of the number of parts.
  Stage stage;
};

/// From line to line of a matrix in shared memory. The gap puts neighbouring lines in different banks.
constexpr i64 tile_pitch_bytes(i64 length, i64 element_bytes) { return length * element_bytes + 16; }

inline constexpr int warp_threads = 32;

/// How a small product in a half type passes through shared memory.
inline constexpr int half_stages = 3;
constexpr int half_panel_depth(int tile) { return 4096 / tile; }
constexpr i64 half_panel_bytes(int tile) {
  const i64 along = tile * tile_pitch_bytes(half_panel_depth(tile), 2);
  const i64 across = half_panel_depth(tile) * tile_pitch_bytes(tile, 2);
  return along > across ? along : across;
}

/// The side of a tile in a stack of small products, and the threads that share it.
inline constexpr int stack_tile = 64;
inline constexpr int stack_threads = 4 * warp_threads;

/// The depth of one instruction of a BF16x6 product, and the gap between the rows of its sums in shared memory.
inline constexpr int piece_depth = 16;
inline constexpr int piece_sum_gap = 8;
inline constexpr int warpgroup_threads = 4 * warp_threads;
/// A warpgroup takes up to 64 rows of a tile.
constexpr int piece_threads(int rows) { return (rows + 63) / 64 * warpgroup_threads; }

/// As many warpgroups as have registers for a tile's rows and sums.
constexpr int tall_product_threads(int columns, int steps) {
  return (8 * steps + columns / 2 <= 80 ? 4 : 3) * warpgroup_threads;
}

struct Bf16x6Plan {
  i64 rows;
  i64 columns;       ///< With the padding.
  i64 last_columns;  ///< The last axis of the columns, without it.
  i64 depth;
  i64 part_depth;
};

/// The permutation within the widest strips of a warpgroup's factor repeats after so many bytes.
inline constexpr int strip_alignment = 1024;
/// Of one stage of attention's tiles in shared memory.
constexpr i64 stage_bytes_of(i64 bytes, bool in_strips) {
  return in_strips ? (bytes + strip_alignment - 1) / strip_alignment * strip_alignment : bytes;
}

inline constexpr int attention_threads = 4 * warp_threads;

/// The rows of attention are the queries of all heads that share keys, with the head changing fastest.
struct AttentionPlan {
  i64 key_heads;
  i64 rows;
  i64 keys;
  i64 lead;   ///< The keys that a query sees beyond the one of its own number.
  i64 tiles;  ///< The blocks that share the rows, or for the keys' gradients the keys.
  i64 parts;  ///< The blocks that share what streams past one tile: keys, or for the keys' gradients rows.
  i64 part_length;
  i64 threshold;  ///< Of dropout.
  double scale;
  double kept_scale;
};

/// Of an operand of attention.
struct HeadStrides {
  i64 part;
  i64 sample;
  i64 head;
  i64 line;
  i64 element;
};

enum class MaskShape : unsigned char { None, ByKey, Full };

/// Of a row of partial sums, so that a warp's stores go to all banks.
constexpr i64 recurrence_pitch(i64 sums) { return sums + 4; }

struct RecurrencePlan {
  i64 steps;
  i64 units;
  i64 unit_groups;
  i64 row_groups;
  i64 state_words;
  i64 mailbox_words;
  i64 mailboxes;  ///< In the ring of each tile of rows.
  Side state;
  Side weight;
};

/// The axis that an index selects along.
struct IndexedAxis {
  i64 size;
  i64 stride;
  i64 name;  ///< The number under which the host knows the op's name.
};

/// `name_and_size` is 0 until there is an error. Its low bits hold the name, so that one store writes the record.
struct alignas(16) IndexErrorRecord {
  i64 index;
  i64 name_and_size;
};

inline constexpr int name_bits = 16;

inline constexpr int scan_span = 8;

struct ScanPlan {
  Divisor lines[2];  ///< The axes before and after the scanned one.
  i64 length;
  i64 lane_bits;
  i64 chunks;
};

inline constexpr int sort_span = 8;
inline constexpr int sort_tile = sort_span * block_threads;

struct SortPlan {
  Divisor runs[2];  ///< The rows, and the runs in each.
  i64 length;
  i64 run_bits;  ///< The logarithm of the length of the runs that are sorted, or merged in pairs.
  i64 kept;      ///< Of each sorted run.
  i64 result_length;
  i64 descending;
};

/// The sizes of a pooling kernel's input.
struct PoolPlan {
  i64 height;
  i64 width;
  i64 lanes;
};

/// The sizes and strides of a batch of images.
struct Planes {
  i64 height;
  i64 width;
  i64 sample;
  i64 channel;
  i64 row;
  i64 column;
};

struct ConvolutionPlan {
  Planes image;
  Planes result;
  i64 strips;   ///< In all rows of all samples.
  i64 workers;  ///< That share the strips, for the weight's gradient.
};

struct PatchPlan {
  Planes image;
  Divisor channels;
  Divisor rows;        ///< Of windows, in one image.
  Divisor row_length;  ///< With the padding.
  i64 columns;         ///< Without it.
  i64 positions;       ///< Of the factor.
  i64 top;             ///< The padding above and on the left, which may be negative.
  i64 left;
};

/// One member of a batched launch.
struct BatchEntry {
  unsigned first_block;
  unsigned short first_word;
  unsigned short program;
};

}  // namespace tenon::detail::cuda
