#pragma once

// Pooling and resampling of images, for one instruction set.

#include <cstdint>

namespace tenon::detail::cpu {

/// Neighbouring windows of which the same rectangle of taps lies in the image. Steps are in elements.
template <class T>
struct PoolWindows {
  std::int64_t count;
  std::int64_t channels;
  T* image;  ///< At the first window's first tap of the rectangle.
  std::int64_t window_step;
  std::int64_t rows;
  std::int64_t row_step;
  std::int64_t columns;
  std::int64_t column_step;
  T* results;
  void* taps;          ///< One for each result, or null.
  bool has_wide_taps;  ///< They are int32, and not uint8.
  std::int64_t first_tap;
  std::int64_t taps_in_a_row;
  /// Only for maxima. With channels first, the windows of a row pass for the channels of one.
  std::int64_t channel_step = 1;
};

template <class T>
struct Term {
  std::int64_t source;
  T weight;
};

/// Row `i` has the terms from `starts[i]` up to `starts[i + 1]`.
template <class T>
struct SparseRows {
  const std::int64_t* starts;
  const Term<T>* terms;
  std::int64_t count;
};

/// See `OpKind`.
template <class T>
struct PoolingLoops {
  void (*maxima)(const PoolWindows<T>& windows);
  void (*sums)(const PoolWindows<T>& windows);
  /// Adds the results to the image.
  void (*gradient)(const PoolWindows<T>& windows);
  /// The product of `rows` and a dense matrix of this width.
  void (*weighted_sums)(const SparseRows<T>& rows, const T* sources, std::int64_t width, T* results);
  /// See `copy_transposed`.
  void (*transpose)(T* to, std::int64_t to_step, const T* from, std::int64_t from_step, std::int64_t rows,
                    std::int64_t columns);
};

struct PoolingLoopSet {
  PoolingLoops<float> floats;
  PoolingLoops<double> doubles;
};

extern const PoolingLoopSet baseline_pools;
extern const PoolingLoopSet avx2_pools;
extern const PoolingLoopSet avx512_pools;

}  // namespace tenon::detail::cpu
