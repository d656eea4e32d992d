#pragma once

// The inner loops of convolutions, for one instruction set. Offsets and steps are in elements.

#include "kernels/cpu/gemm/gemm_loops.hpp"

#include <array>
#include <cstdint>

namespace tenon::detail::cpu {

/// Where something starts in each of two arrays.
struct OffsetPair {
  std::int64_t first;
  std::int64_t second;
};

/// A GEMM whose left factor is never laid out: its rows, and the segments of its depth, start anywhere in `a`.
template <class T>
struct ImplicitGemm {
  const T* a;
  const T* b;
  T* out;
  const OffsetPair* rows;  ///< In `a` and in `out`. The last repeats until the count is a multiple of `strip_rows`.
  std::int64_t row_count;
  const OffsetPair* segments;  ///< In `a` and in `b`.
  std::int64_t segment_count;
  std::int64_t segment_length;
  std::int64_t a_depth_step;
  std::int64_t columns;  ///< A multiple of `cell_lanes`, and the step along the depth of `b`.
  bool adds;
  Upcoming* upcoming;
};

/// The lanes that a stencil treats as one cell, whatever the width of the processor's vectors.
template <class T>
inline constexpr std::int64_t cell_lanes = 64 / sizeof(T);

/// The cells that a stencil keeps in registers at once.
inline constexpr std::int64_t strip_cells = 8;

/// The target channels that can share each load of a stencil's source.
inline constexpr std::int64_t most_stencil_targets = 3;

/// At each place, each lane of `out` is the sum, over the taps, of that lane in `in` times its weight.
template <class T>
struct Stencil {
  const T* in;
  T* out;
  T* weights;
  const OffsetPair* places;  ///< In `in` and in `out`.
  std::int64_t place_count;
  const OffsetPair* taps;  ///< In `in` and in `weights`.
  std::int64_t tap_count;
  std::int64_t lanes;  ///< At each place.
  std::int64_t out_lane_step;
  std::int64_t out_target_step;
  std::int64_t weight_target_step;
  bool adds;
};

/// There is a loop for one target channel, one for two, and so on.
template <class T>
using StencilLoops = std::array<void (*)(const Stencil<T>& stencil), most_stencil_targets>;

template <class T>
struct ConvolutionLoops {
  void (*multiply)(const ImplicitGemm<T>& product);
  /// For whole cells. The last place repeats until the count is a multiple of `strip_cells`.
  StencilLoops<T> apply_stencil;
  /// Takes `out` as a gradient whose lanes are neighbours, and adds the gradient of the weights to `weights`.
  StencilLoops<T> add_stencil_gradient;
};

struct ConvolutionLoopSet {
  ConvolutionLoops<float> floats;
  ConvolutionLoops<double> doubles;
};

extern const ConvolutionLoopSet baseline_convolutions;
extern const ConvolutionLoopSet avx2_convolutions;
extern const ConvolutionLoopSet avx512_convolutions;

}  // namespace tenon::detail::cpu
