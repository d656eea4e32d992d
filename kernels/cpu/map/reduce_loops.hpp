#pragma once

// Folds of a tile into a total for each row. Included by vector_loops.cpp alone; see half.hpp for why all is static.

#include "kernels/cpu/map/move_loops.hpp"

namespace tenon::detail::cpu {

/// Of `load(0)` to `load(count - 1)`, which are at least one, in four chains that hide each other's latency.
template <auto fold, class Load>
static inline auto fold_vectors(std::int64_t count, const Load& load) {
  auto total = load(0);
  std::int64_t done = 1;
  if (count >= 4) {
    auto second = load(1);
    auto third = load(2);
    auto fourth = load(3);
    for (done = 4; done + 4 <= count; done += 4) {
      total = fold(total, load(done));
      second = fold(second, load(done + 1));
      third = fold(third, load(done + 2));
      fourth = fold(fourth, load(done + 3));
    }
    total = fold(fold(total, second), fold(third, fourth));
  }
  for (; done < count; ++done) total = fold(total, load(done));
  return total;
}

/// Each column is contiguous in the tile.
template <class T, auto fold>
static void reduce_across(void* totals, const void* tile, std::int64_t rows, std::int64_t columns) {
  if (columns == 1) {
    auto* total = static_cast<double*>(totals);
#pragma omp simd
    for (std::int64_t row = 0; row < rows; ++row)
      total[row] = fold(total[row], double{static_cast<const T*>(tile)[row]});
    return;
  }
  constexpr int half = lanes<double>;
  constexpr std::int64_t longest_chains = 64;
  const auto fold_rows = [&](std::int64_t row, const T* values, std::int64_t count,
                             int height) __attribute__((always_inline)) {
    const Vector<T> partial =
        fold_vectors<fold>(count, [&](std::int64_t i) { return load_some(values + i * rows + row, height); });
    for (int done = 0; done < height; done += half) {
      double* total = static_cast<double*>(totals) + row + done;
      const int width = height - done < half ? height - done : half;
      store_some(total, fold(load_some(total, width), as_doubles(partial, done)), width);
    }
  };
  for (std::int64_t column = 0; column < columns; column += longest_chains) {
    const T* values = static_cast<const T*>(tile) + column * rows;
    const std::int64_t count = columns - column < longest_chains ? columns - column : longest_chains;
    std::int64_t row = 0;
    for (; row + lanes<T> <= rows; row += lanes<T>) fold_rows(row, values, count, lanes<T>);
    if (row < rows) fold_rows(row, values, count, static_cast<int>(rows - row));
  }
}

/// Folds `of_row(i)`, a vector for each row, into that row's total. As many rows as it has lanes share their shuffles.
template <class T, auto fold, class OfRow>
[[gnu::always_inline]] static inline void fold_into_totals(double* totals, std::int64_t rows, const OfRow& of_row) {
  for (std::int64_t first = 0; first < rows; first += lanes<T>) {
    const int count = lanes_within<T>(rows - first);
    Vector<T> each[lanes<T>];
    for (int i = 0; i < count; ++i) each[i] = of_row(first + i);
    if (count < lanes<T>) {
      for (int i = 0; i < count; ++i) totals[first + i] = fold(totals[first + i], double{fold_lanes<T>(each[i], fold)});
      return;
    }
    const Vector<T> folded = fold_lanes_of_each<T>(each, fold);
    for (int done = 0; done < lanes<T>; done += lanes<double>)
      store_vector(totals + first + done, fold(load_vector(totals + first + done), as_doubles(folded, done)));
  }
}

/// For rows of a vector or more. If it `widens`, the floats of a row of over four vectors become doubles after two
/// roundings, or one in 16-byte vectors.
template <class T, auto fold, bool widens>
static void reduce_long_rows(void* totals, const void* tile, std::int64_t rows, std::int64_t columns) {
  const std::int64_t vectors = columns / lanes<T>;
  const auto is_in_tail = lane_numbers<T>() >= static_cast<T>(lanes<T> - columns % lanes<T>);
  const auto row_at = [&](std::int64_t row) { return static_cast<const T*>(tile) + row * columns; };
  const auto first_and_tail = [&](const T* values, std::int64_t count) __attribute__((always_inline)) {
    const Vector<T> first =
        fold_vectors<fold>(count, [&](std::int64_t i) { return load_vector(values + i * lanes<T>); });
    if (columns % lanes<T> == 0) return first;
    return is_in_tail ? fold(first, load_vector(values + columns - lanes<T>)) : first;
  };
  auto* const total = static_cast<double*>(totals);
  if (!widens || vectors <= 4) {
    return fold_into_totals<T, fold>(total, rows,
                                     [&](std::int64_t row) { return first_and_tail(row_at(row), vectors); });
  }
  fold_into_totals<double, fold>(total, rows, [&](std::int64_t row) {
    constexpr auto widened = folded_as_doubles<fold, Vector<T>>;
    const auto at = [values = row_at(row)](std::int64_t i) { return load_vector(values + i * lanes<T>); };
    std::int64_t done = (vectors - 1) % 4 + 1;
    Vector<double> wide = widened(first_and_tail(row_at(row), done));
    for (; done < vectors; done += 4) {
      const Vector<T> first = fold(at(done), at(done + 1));
      const Vector<T> second = fold(at(done + 2), at(done + 3));
      wide = fold(wide, vector_bytes > 16 ? widened(fold(first, second)) : fold(widened(first), widened(second)));
    }
    return wide;
  });
}

/// Folds neighbours into `count` results. `to` may be `from`.
template <class T, auto fold>
static void fold_pairs(T* to, const T* from, std::int64_t count) {
  const auto folded = [](Vector<T> a, Vector<T> b) {
    return fold(every_other_lane<T, 0>(a, b), every_other_lane<T, 1>(a, b));
  };
  for (; count >= lanes<T>; count -= lanes<T>, to += lanes<T>, from += 2 * lanes<T>) {
    store_vector(to, folded(load_vector(from), load_vector(from + lanes<T>)));
  }
  if (count == 0) return;
  const int low = lanes_within<T>(2 * count);
  store_vector(to, folded(load_some(from, low), load_first(from + low, static_cast<int>(2 * count) - low)));
}

/// Each row is contiguous in the tile. Those shorter than a vector are folded side by side: in pairs while their length
/// is even, and then transposed.
template <class T, auto fold, bool widens>
static void reduce_along(void* totals, const void* tile, std::int64_t rows, std::int64_t columns) {
  if (columns >= lanes<T>) return reduce_long_rows<T, fold, widens>(totals, tile, rows, columns);
  for (const std::int64_t most = largest_tile / (columns > 0 ? columns : 1); rows > most; rows -= most) {
    reduce_along<T, fold, widens>(totals, tile, most, columns);
    totals = static_cast<double*>(totals) + most;
    tile = static_cast<const T*>(tile) + most * columns;
  }
  alignas(64) T halved[largest_tile / 2 + lanes<T>];
  for (; columns % 2 == 0; tile = halved)
    fold_pairs<T, fold>(halved, static_cast<const T*>(tile), rows * (columns /= 2));
  alignas(64) T transposed[largest_tile];
  if (columns > 1) load_reals<T>(transposed, tile, {columns, 1, rows, columns});
  reduce_across<T, fold>(totals, columns > 1 ? transposed : tile, rows, columns);
}

static inline void moments_along(double* sums, double* squares, const float* tile, const double* origins,
                                 std::int64_t rows, std::int64_t columns, const char* ahead) {
  constexpr std::int64_t chains = 4;
  Vector<double> row_sums[lanes<double>];
  Vector<double> row_squares[lanes<double>];
  for (std::int64_t row = 0; row < rows; ++row, tile += columns, ahead += columns * sizeof(float)) {
    Vector<double> first[chains] = {};
    Vector<double> second[chains] = {};
    const auto add_terms = [&](std::int64_t chain, Vector<double> distances) __attribute__((always_inline)) {
      first[chain] += distances;
      second[chain] += distances * distances;
    };
    const Vector<double> origin = repeated(origins[row]);
    std::int64_t done = 0;
    for (; done + chains * lanes<double> <= columns; done += chains * lanes<double>) {
      for (std::int64_t line = 0; line < chains * vector_bytes / 2; line += 64)
        prefetch_near(ahead + done * sizeof(float) + line);
#pragma GCC unroll 4
      for (std::int64_t i = 0; i < chains; ++i) add_terms(i, load_as_doubles(tile + done + i * lanes<double>) - origin);
    }
    for (; done < columns; done += lanes<double>) {
      const int count = lanes_within<double>(columns - done);
      const Vector<double> distances = as_doubles(load_first(tile + done, count), 0) - origin;
      add_terms(0, lane_numbers<double>() < count ? distances : Vector<double>{});
    }
    const std::int64_t place = row % lanes<double>;
    row_sums[place] = (first[0] + first[1]) + (first[2] + first[3]);
    row_squares[place] = (second[0] + second[1]) + (second[2] + second[3]);
    if (place + 1 < lanes<double> && row + 1 < rows) continue;
    fold_into_totals<double, add_values>(sums + row - place, place + 1, [&](std::int64_t i) { return row_sums[i]; });
    fold_into_totals<double, add_values>(squares + row - place, place + 1,
                                         [&](std::int64_t i) { return row_squares[i]; });
  }
}

static inline void moments_across(double* sums, double* squares, const float* tile, const double* origins,
                                  std::int64_t rows, std::int64_t columns, const char* ahead) {
  const auto add_rows = [&](std::int64_t row, int height, bool fetches) __attribute__((always_inline)) {
    const Vector<double> origin = load_some(origins + row, height);
    Vector<double> first = load_some(sums + row, height);
    Vector<double> second = load_some(squares + row, height);
    for (std::int64_t at = row; at < columns * rows; at += rows) {
      if (fetches) prefetch_near(ahead + at * sizeof(float));
      const Vector<double> distances =
          (height == lanes<double> ? load_as_doubles(tile + at) : as_doubles(load_first(tile + at, height), 0)) -
          origin;
      first += distances;
      second += distances * distances;
    }
    store_some(sums + row, first, height);
    store_some(squares + row, second, height);
  };
  std::int64_t row = 0;
  for (; row + lanes<float> <= rows; row += lanes<float>) {
    add_rows(row, lanes<double>, true);
    add_rows(row + lanes<double>, lanes<double>, false);
  }
  for (; row < rows; row += lanes<double>) add_rows(row, lanes_within<double>(rows - row), true);
}

template <auto fold>
static void reduce_integers_along(void* totals, const void* tile, std::int64_t rows, std::int64_t columns) {
  const auto* values = static_cast<const std::int64_t*>(tile);
  for (std::int64_t row = 0; row < rows; ++row) {
    std::int64_t total = static_cast<std::int64_t*>(totals)[row];
    for (std::int64_t i = 0; i < columns; ++i) total = fold(total, values[row * columns + i]);
    static_cast<std::int64_t*>(totals)[row] = total;
  }
}

template <auto fold>
static void reduce_integers_across(void* totals, const void* tile, std::int64_t rows, std::int64_t columns) {
  auto* total = static_cast<std::int64_t*>(totals);
  for (std::int64_t column = 0; column < columns; ++column) {
    const std::int64_t* values = static_cast<const std::int64_t*>(tile) + column * rows;
#pragma omp simd
    for (std::int64_t row = 0; row < rows; ++row) total[row] = fold(total[row], values[row]);
  }
}

}  // namespace tenon::detail::cpu
