#pragma once

// The geometry that the host hands to kernels. Compiled by both sides, and made of whole words only.

namespace tenon::detail::cuda {

using i64 = long long;
using u64 = unsigned long long;

inline constexpr int block_bits = 8;
inline constexpr int block_threads = 1 << block_bits;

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
  i64 lines;
  i64 length;
  i64 inner;
  i64 lane_bits;
  i64 chunks;
};

inline constexpr int sort_tile = 1024;

struct SortPlan {
  i64 rows;
  i64 length;
  i64 run;  ///< A power of two: the length of the runs that are sorted, or merged in pairs.
  i64 descending;
};

/// The sizes of a pooling kernel's input.
struct PoolPlan {
  i64 height;
  i64 width;
  i64 lanes;
};

/// One member of a batched launch.
struct BatchEntry {
  unsigned first_block;
  unsigned short first_word;
  unsigned short program;
};

}  // namespace tenon::detail::cuda
