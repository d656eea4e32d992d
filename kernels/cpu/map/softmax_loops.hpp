#pragma once

// The loops of a softmax. Included by vector_loops.cpp alone; see half.hpp for why all is static.

#include "kernels/cpu/map/reduce_loops.hpp"
#include "kernels/cpu/simd/vector_functions.hpp"

namespace tenon::detail::cpu {

/// It may miss a NaN, which then reaches the sum.
static constexpr auto larger_score = [](Floats a, Floats b) { return chosen_by_order<true>(a, b); };

/// exp(lead) within 1e-7, for a sum that holds the 1 of the largest score. There the last bits of the others matter
/// little, and a lead below -80 not at all.
static inline Floats summed_weight(Floats lead) {
  constexpr float log2_of_e = 0x1.715476p0F;
  constexpr float biased_rounder = rounder + 127;
  lead = larger_score(repeated(-80.0F), lead);
  const Floats shifted = lead * log2_of_e + biased_rounder;
  const Floats rest = lead * log2_of_e - (shifted - biased_rounder);
  Floats series = rest * 0.00132647F + 0.009671534F;
  series = series * rest + 0.05550734F;
  series = series * rest + 0.24022242F;
  series = series * rest + 0.693147F;
  return (series * rest + 1) * __builtin_bit_cast(Floats, __builtin_bit_cast(FloatBits, shifted) << 23U);
}

/// What a row's leads are less by, or its weights are scaled by.
template <bool takes_log>
static inline Floats normalizer(Floats sums) {
  return takes_log ? vector_log(sums) : 1 / sums;
}

/// Stores the lead or its weight, whichever `normalized` will take, and gives the weight.
template <bool takes_log>
[[gnu::always_inline]] static inline Floats weigh(float* out, Floats lead, int count) {
  const Floats weight = takes_log ? summed_weight(lead) : vector_exp(lead);
  store_some(out, takes_log ? lead : weight, count);
  return weight;
}

template <bool takes_log>
static inline Floats normalized(Floats weighed, Floats by) {
  return takes_log ? weighed - by : weighed * by;
}

template <bool takes_log>
static void softmax_along(float* out, const float* x, std::int64_t rows, std::int64_t length, const float* ahead) {
  constexpr std::int64_t longest_float_sum = 8;
  const std::int64_t vectors = length / lanes<float>;
  const std::int64_t body = vectors * lanes<float>;
  const auto tail = static_cast<int>(length - body);
  const auto is_in_tail = lane_numbers<float>() < static_cast<float>(tail);
  // As many rows as a vector has lanes share the shuffles of their folds.
  for (; rows > 0; rows -= lanes<float>) {
    const int count = lanes_within<float>(rows);
    Floats each[lanes<float>];
    for (int row = count; row < lanes<float>; ++row) each[row] = Floats{};
    for (int row = 0; row < count; ++row) {
      const float* const scores = x + row * length;
      const auto vector_at = [=](std::int64_t i) { return load_vector(scores + i * lanes<float>); };
      each[row] = vectors > 0 ? fold_vectors<larger_score>(vectors, vector_at) : repeated(*scores);
      if (tail > 0) each[row] = is_in_tail ? larger_score(each[row], load_first(scores + body, tail)) : each[row];
    }
    float maxima[lanes<float>];
    store_vector(maxima, fold_lanes_of_each<float>(each, larger_score));
    for (int row = count; row < lanes<float>; ++row) each[row] = repeated(1.0F);
    for (int row = 0; row < count; ++row, x += length, ahead += length) {
      float* const weighed = out + row * length;
      const Floats largest = repeated(maxima[row]);
      Vector<double> total{};
      Floats sum{};
      for (std::int64_t at = 0; at < body; at += lanes<float>) {
        prefetch(ahead + at);
        sum += weigh<takes_log>(weighed + at, load_vector(x + at) - largest, lanes<float>);
        if ((at + lanes<float>) % (longest_float_sum * lanes<float>) != 0) continue;
        total += folded_as_doubles<add_values>(sum);
        sum = Floats{};
      }
      if (tail > 0) {
        prefetch(ahead + body);
        const Floats lead = is_in_tail ? load_first(x + body, tail) - largest : Floats{};
        const Floats weight = weigh<takes_log>(weighed + body, lead, tail);
        sum += is_in_tail ? weight : Floats{};
      }
      if (vectors >= longest_float_sum) sum[0] += static_cast<float>(fold_lanes<double>(total, add_values));
      each[row] = sum;
    }
    float normalizers[lanes<float>];
    store_vector(normalizers, normalizer<takes_log>(fold_lanes_of_each<float>(each, add_values)));
    for (int row = 0; row < count; ++row, out += length) {
      const Floats by = repeated(normalizers[row]);
      for (std::int64_t at = 0; at < body; at += lanes<float>)
        store_vector(out + at, normalized<takes_log>(load_vector(out + at), by));
      if (tail > 0) store_first(out + body, normalized<takes_log>(load_first(out + body, tail), by), tail);
    }
  }
}

template <bool takes_log>
static void softmax_across(float* tile, const Patch& patch, const FetchedLines& ahead) {
  const std::int64_t lines = patch.outer;
  const std::int64_t step = patch.outer_stride;
  const std::int64_t width = patch.inner;
  const auto [first_fetched, fetched_lines, fetched_step] = ahead;
  for (std::int64_t column = 0; column < width; column += lanes<float>) {
    const int count = lanes_within<float>(width - column);
    float* const scores = tile + column;
    const auto line_at = [=](std::int64_t line) { return load_some(scores + line * step, count); };
    const Floats largest = fold_vectors<larger_score>(lines, line_at);
    Vector<double> low{};
    Vector<double> high{};
    for (std::int64_t line = 0; line < lines;) {
      Floats sum{};
#pragma GCC unroll 1
      for (const std::int64_t end = lines - line < 4 ? lines : line + 4; line < end; ++line) {
        if (line < fetched_lines) prefetch(first_fetched + line * fetched_step + column * sizeof(float));
        sum += weigh<takes_log>(scores + line * step, line_at(line) - largest, count);
      }
      low += as_doubles(sum, 0);
      high += as_doubles(sum, lanes<double>);
    }
    const Floats by = normalizer<takes_log>(as_floats(low, high));
    for (std::int64_t line = 0; line < lines; ++line)
      store_some(scores + line * step, normalized<takes_log>(line_at(line), by), count);
  }
}

/// `add_to_softmax_totals` for some lines, which it keeps in registers. It fetches the next ones one after another,
/// which memory serves more quickly than all side by side.
template <int lines>
static void add_lines_to_totals(float* maxima, double* sums, const float* x, std::int64_t step, std::int64_t width) {
  const float* fetched_line = x + lines * step;
  std::int64_t fetched = 0;
  const auto add_vector = [&](std::int64_t column, int count) __attribute__((always_inline)) {
    Floats scores[lines];
#pragma GCC unroll 16
    for (int line = 0; line < lines; ++line) scores[line] = load_some(x + line * step + column, count);
    const Floats before = load_some(maxima + column, count);
    Floats largest[2] = {before, before};
#pragma GCC unroll 16
    for (int line = 0; line < lines; ++line) largest[line % 2] = larger_score(scores[line], largest[line % 2]);
    const Floats after = larger_score(largest[0], largest[1]);
    store_some(maxima + column, after, count);
    Floats chains[4] = {};
#pragma GCC unroll 16
    for (int line = 0; line < lines; ++line) {
      prefetch(fetched_line + fetched + std::int64_t{line} * lanes<float>);
      chains[line % 4] += summed_weight(scores[line] - after);
    }
    const Floats sum = (chains[0] + chains[1]) + (chains[2] + chains[3]);
    fetched += std::int64_t{lines} * lanes<float>;
    if (fetched >= width && step != width) fetched = 0, fetched_line += step;
    const Floats decay = summed_weight(before - after);
    for (int done = 0; done < count; done += lanes<double>) {
      double* const total = sums + column + done;
      const int some = lanes_within<double>(count - done);
      store_some(total, load_some(total, some) * as_doubles(decay, done) + as_doubles(sum, done), some);
    }
  };
  std::int64_t column = 0;
  for (; column + lanes<float> <= width; column += lanes<float>) add_vector(column, lanes<float>);
  if (column < width) add_vector(column, static_cast<int>(width - column));
}

static inline void add_to_softmax_totals(float* maxima, double* sums, const float* x, const Patch& patch) {
  constexpr int block = vector_registers / 2;
  const std::int64_t step = patch.outer_stride;
  std::int64_t line = 0;
  for (; line + block <= patch.outer; line += block)
    add_lines_to_totals<block>(maxima, sums, x + line * step, step, patch.inner);
  for (; line < patch.outer; ++line) add_lines_to_totals<1>(maxima, sums, x + line * step, step, patch.inner);
}

template <bool takes_log>
static void write_softmax(float* out, const float* x, std::int64_t count, const SoftmaxTotals& totals,
                          const float* ahead, bool streams) {
  const float* const maxima = totals.maxima;
  const float* const normalizers = totals.normalizers;
  const std::int64_t period = totals.period;
  std::int64_t place = 0;
  const auto next = [&](std::int64_t at, int some) __attribute__((always_inline)) {
    const Floats lead = load_some(x + at, some) - load_vector(maxima + place);
    const Floats by = load_vector(normalizers + place);
    place += some;
    if (place >= period) place -= period;
    return normalized<takes_log>(takes_log ? lead : vector_exp(lead), by);
  };
  const auto write_some = [&](std::int64_t at, std::int64_t some) __attribute__((noinline)) {
    if (some > 0) store_first(out + at, next(at, static_cast<int>(some)), static_cast<int>(some));
  };
  const auto to_boundary = static_cast<std::int64_t>(-__builtin_bit_cast(std::uintptr_t, out) % vector_bytes / 4);
  std::int64_t done = to_boundary < count ? to_boundary : count;
  write_some(0, done);
  for (; done + lanes<float> <= count; done += lanes<float>) {
    prefetch(ahead + done);
    const Floats result = next(done, lanes<float>);
    streams ? stream_vector(out + done, result) : store_vector(out + done, result);
  }
  write_some(done, count - done);
}

template <bool takes_log>
static constexpr SoftmaxLoops softmax_loops{softmax_along<takes_log>, softmax_across<takes_log>, add_to_softmax_totals,
                                            write_softmax<takes_log>};

}  // namespace tenon::detail::cpu
