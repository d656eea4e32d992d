#pragma once

// The complex Fourier transform of lines of one length, by the method that suits it.

#include "kernels/cpu/fft/fft_loops.hpp"

#include <complex>
#include <memory>

namespace tenon::detail::cpu {

/// exp(-2 pi i k / n), exact at quarter turns.
std::complex<double> root_of_unity(std::int64_t k, std::int64_t n);

template <class T>
class Dft {
 public:
  /// For `count` lines at a time. Those that cross memory may be transformed in place; others must not be.
  static std::unique_ptr<const Dft> plan(std::int64_t length, std::int64_t count, bool crosses_memory);

  virtual ~Dft() = default;
  /// Shares its work among the threads that are free.
  virtual void run(ComplexLines<const T> in, ComplexLines<T> out, std::int64_t count, bool is_inverse,
                   T scale) const = 0;
  /// Fewer lines at a time would leave lanes empty.
  virtual std::int64_t lines_at_once() const noexcept = 0;
};

}  // namespace tenon::detail::cpu
