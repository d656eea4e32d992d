#pragma once

// Takes a long row's maximum and its sum of exponentials in one pass over memory (Milakov and Gimelshein, 2018). The
// first two sweeps take turns over stretches that stay in cache, and the sum is scaled down whenever the maximum rises.

#include "kernels/ir/schedule.hpp"

#include <optional>

namespace tenon::detail::cpu {

/// The value `shift`, if the second sweep only adds up exp(x - shift) in float32, and the first finds that as the
/// largest x.
std::optional<int> find_softmax_shift(const Schedule& schedule);

/// Makes sums of exp(x - before) those of exp(x - after).
void rescale_sums(double* sums, const float* before, const float* after, std::int64_t rows);
/// Moves the `used` shifts, and their sums, to those that the maxima so far call for, unless these are near. Both are
/// then the shifts for the next stretch.
void follow_maxima(double* sums, float* used, float* wanted, std::int64_t rows);

}  // namespace tenon::detail::cpu
