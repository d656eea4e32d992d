#pragma once

// The loops of the Fourier transform, for one instruction set. Each vector lane holds a line of its own.

#include <cstdint>

namespace tenon::detail::cpu {

/// A length with a larger prime factor has no butterfly.
inline constexpr int largest_radix = 47;

/// Lines of complex elements, whose parts lie side by side. One of the two steps is 1.
template <class T>
struct ComplexLines {
  T* first;
  std::int64_t line_step;
  std::int64_t step;
};

/// The forward transform of one length.
template <class T>
struct RadixPlan {
  std::int64_t length;
  const int* radices;         ///< From the last pass to the first.
  const T* roots;             ///< The `length` roots of unity, clockwise.
  const std::int32_t* order;  ///< Where each input lies before the first pass.
};

template <class T>
struct FftBlock {
  RadixPlan<T> plan;
  ComplexLines<const T> in;
  ComplexLines<T> out;  ///< May be `in`.
  int lines;            ///< At most `FftLoops::lanes`.
  bool is_inverse;
  T scale;
  /// If not null, result k is multiplied by element k of each: one complex number, and one split vector of them.
  const T* block_twiddles;
  const T* lane_twiddles;
  T* scratch;  ///< A split vector for each element.
};

template <class T>
struct FftLoops {
  int lanes;
  void (*transform)(const FftBlock<T>& block);
  /// A real line of length 2h is transformed as h complex numbers. This turns their spectrum into its own h + 1
  /// frequencies, in place. `roots` are the first h / 2 + 1 of order 2h, real parts first.
  void (*separate)(T* spectrum, std::int64_t h, const T* roots);
  /// The reverse, into other memory.
  void (*combine)(T* to, const T* spectrum, std::int64_t h, const T* roots);
};

struct FftLoopSet {
  FftLoops<float> floats;
  FftLoops<double> doubles;
};

extern const FftLoopSet baseline_transforms;
extern const FftLoopSet avx2_transforms;
extern const FftLoopSet avx512_transforms;

}  // namespace tenon::detail::cpu
