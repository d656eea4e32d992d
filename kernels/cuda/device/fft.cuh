#pragma once

// The steps before and after cuFFT's transforms. `at` is the number of a complex element.

#include "base.cuh"

namespace tenon::detail::cuda {

template <class T>
struct alignas(2 * sizeof(T)) Complex {
  T re;
  T im;
};

template <class T>
inline void scale_spectrum(T* parts, double scale, i64 at) {
  Complex<T>& element = reinterpret_cast<Complex<T>*>(parts)[at];
  const Complex<T> z = element;
  element = {z.re * static_cast<T>(scale), z.im * static_cast<T>(scale)};
}

/// cuFFT's way to a real signal overwrites its input, and is undefined unless that is a real signal's spectrum. So the
/// frequencies that are their own negatives along the last axis are averaged with their conjugate partners. `sizes` are
/// those of the spectra, with three axes each.
template <class T>
inline void copy_hermitian(const T* from, T* to, const Divisor* sizes, i64 length, double scale, i64 at) {
  const Point<4> point(at, sizes);
  Complex<T> z{from[2 * at], from[2 * at + 1]};
  if (point.at[3] == 0 || 2 * point.at[3] == length) {
    i64 partner = point.at[0];
    for (int axis = 1; axis < 3; ++axis) {
      partner = partner * sizes[axis].size + (point.at[axis] == 0 ? 0 : sizes[axis].size - point.at[axis]);
    }
    partner = partner * sizes[3].size + point.at[3];
    z = {z.re / 2 + from[2 * partner] / 2, partner == at ? 0 : z.im / 2 - from[2 * partner + 1] / 2};
  }
  reinterpret_cast<Complex<T>*>(to)[at] = {z.re * static_cast<T>(scale), z.im * static_cast<T>(scale)};
}

}  // namespace tenon::detail::cuda
