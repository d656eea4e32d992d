// Compiled once for each instruction set; TENON_MATRICES names this copy's table.

#include "kernels/cpu/gemm/matrix_loops.hpp"

#include "kernels/cpu/simd/moves.hpp"

namespace tenon::detail::cpu {
namespace {

using std::int64_t;

template <class To, class From>
[[gnu::noinline]] void copy_matrix(MatrixSteps to, MatrixSteps from, int64_t rows, int64_t columns) {
  if (rows > 1 && (columns == 1 || (to.column_step != 1 && to.row_step == 1))) {
    return copy_matrix<To, From>({to.first, to.column_step, to.row_step}, {from.first, from.column_step, from.row_step},
                                 columns, rows);
  }
  auto* target = static_cast<To*>(to.first);
  const auto* source = static_cast<const From*>(from.first);
  if (to.column_step == 1 && from.column_step == 1) {
    const bool is_one_line = to.row_step == columns && from.row_step == columns;
    return copy_lines(target, to.row_step, source, from.row_step, is_one_line ? 1 : rows,
                      is_one_line ? rows * columns : columns);
  }
  if (to.column_step == 1 && from.row_step == 1 && rows > 2) {
    return copy_transposed(target, to.row_step, source, from.column_step, columns, rows);
  }
  for (; rows > 0; --rows, target += to.row_step, source += from.row_step) {
    for (int64_t i = 0; i < columns; ++i) {
      if constexpr (std::is_same_v<To, From>) {
        target[i * to.column_step] = source[i * from.column_step];
      } else {
        store_narrowed(target + i * to.column_step, load_widened(source + i * from.column_step, 1), 1);
      }
    }
  }
}

template <class To, class From>
void copy_stack(const StackSteps& to, const StackSteps& from, int64_t count, int64_t rows, int64_t columns) {
  auto* target = static_cast<To*>(to.matrix.first);
  auto* source = static_cast<From*>(from.matrix.first);
  const auto has_short_rows = [=](const MatrixSteps& x) { return x.row_step == 1 && x.column_step == rows; };
  const bool to_lines = to.matrix.column_step == 1 && has_short_rows(from.matrix);
  const bool from_lines = from.matrix.column_step == 1 && has_short_rows(to.matrix);
  for (; count > 0; --count, target += to.step, source += from.step) {
    if constexpr (std::is_same_v<To, From>) {
      if (to_lines && transpose_if_short<true>(target, source, rows, columns, to.matrix.row_step)) continue;
      if (from_lines && transpose_if_short<false>(target, source, rows, columns, from.matrix.row_step)) continue;
    }
    copy_matrix<To, From>({target, to.matrix.row_step, to.matrix.column_step},
                          {source, from.matrix.row_step, from.matrix.column_step}, rows, columns);
  }
}

/// How many vectors a thin product takes at once.
constexpr int most_vectors = vector_registers / 8;

/// Adds `sums[i + count / 2]` to `sums[i]`, each with its runs of `run` lanes folded in pairs, until one is left. Once
/// `run` has come down to 1, lane i holds the total of the i-th of all vectors.
template <class T, int count, int run>
[[gnu::always_inline]] inline Vector<T> fold_together(Vector<T>* sums) {
  if constexpr (count == 1) {
    return sums[0];
  } else {
#pragma GCC unroll 8
    for (int i = 0; i < count / 2; ++i) {
      exchange_runs<run>(sums[i], sums[i + count / 2], std::make_integer_sequence<int, lanes<T>>());
      sums[i] += sums[i + count / 2];
    }
    return fold_together<T, count / 2, run / 2>(sums);
  }
}

/// As the transpose of a matrix with so many `rows`.
template <int rows, class V, int... lane>
V transposed_lanes(V values, std::integer_sequence<int, lane...> /*lanes*/) {
  return __builtin_shufflevector(values, values, (lane % rows * (int{sizeof...(lane)} / rows) + lane / rows)...);
}

/// The dot products of a vector's worth of rows from `first` on. Their order of sums does not depend on `vectors`.
template <class Stored, int vectors, class T = Widened<Stored>>
void dot_some_rows(const ThinGemm& product, int64_t first, int64_t first_vector) {
  constexpr int together = lanes<T> < 4 ? lanes<T> : 4;
  constexpr int turns = lanes<T> / together;
  constexpr int64_t line = 64 / sizeof(Stored);
  // Short rows that follow each other are fetched as one stream, beyond those that are being read.
  const bool is_one_stream = product.row_step == product.columns && product.columns <= 64 * line;
  const int height = lanes_within<T>(product.rows - first);
  const int64_t vector_step = product.vector_step;
  const T* const factors = static_cast<const T*>(product.vectors) + first_vector * vector_step;
  Vector<T> partial[vectors][turns];
  for (int turn = 0; turn < turns; ++turn) {
    if (turn * together >= height) {
      for (int v = 0; v < vectors; ++v) partial[v][turn] = Vector<T>{};
      continue;
    }
    const Stored* rows[together];
    const Stored* ahead[together];
    for (int i = 0; i < together; ++i) {
      const int row = turn * together + (turn * together + i < height ? i : 0);
      rows[i] = static_cast<const Stored*>(product.matrix) + (first + row) * product.row_step;
      ahead[i] = is_one_stream ? rows[0] + together * product.columns + (32 + i) * line : rows[i] + 16 * line;
    }
    Vector<T> totals[vectors][together];
#pragma GCC unroll 16
    for (int i = 0; i < vectors * together; ++i) totals[i / together][i % together] = Vector<T>{};
    const auto add_terms = [&](int64_t k, int count) __attribute__((always_inline)) {
      Vector<T> values[together];
#pragma GCC unroll 4
      for (int i = 0; i < together; ++i) values[i] = load_widened(rows[i] + k, count);
#pragma GCC unroll 4
      for (int v = 0; v < vectors; ++v) {
        const Vector<T> factor = load_some(factors + v * vector_step + k, count);
#pragma GCC unroll 4
        for (int i = 0; i < together; ++i) totals[v][i] += factor * values[i];
      }
    };
    const int64_t pace = is_one_stream ? together : 1;
    int64_t k = 0;
    for (; first_vector == 0 && k + line <= product.columns; k += line) {
#pragma GCC unroll 4
      for (int i = 0; i < together; ++i) __builtin_prefetch(ahead[i] + k * pace);
      for (int64_t done = 0; done < line; done += lanes<T>) add_terms(k + done, lanes<T>);
    }
    for (; k + lanes<T> <= product.columns; k += lanes<T>) add_terms(k, lanes<T>);
    if (k < product.columns) add_terms(k, static_cast<int>(product.columns - k));
#pragma GCC unroll 4
    for (int v = 0; v < vectors; ++v) partial[v][turn] = fold_together<T, together, lanes<T> / 2>(totals[v]);
  }
  for (int v = 0; v < vectors; ++v) {
    const Vector<T> by_turns = fold_together<T, turns, turns / 2>(partial[v]);
    store_some(static_cast<T*>(product.out) + (first_vector + v) * product.out_step + first,
               transposed_lanes<together>(by_turns, std::make_integer_sequence<int, lanes<T>>()), height);
  }
}

template <class Stored, int vectors = most_vectors>
void dot_rows_from(const ThinGemm& product, int64_t row, int64_t vector) {
  for (; vector + vectors <= product.vector_count; vector += vectors) {
    dot_some_rows<Stored, vectors>(product, row, vector);
  }
  if constexpr (vectors > 1) dot_rows_from<Stored, vectors - 1>(product, row, vector);
}

template <class Stored>
void dot_rows(const ThinGemm& product) {
  for (int64_t row = 0; row < product.rows; row += lanes<Widened<Stored>>) dot_rows_from<Stored>(product, row, 0);
}

/// Meanwhile it fetches the rows that come next.
template <class Stored, int rows, int vectors, class T = Widened<Stored>>
void add_some_rows(const ThinGemm& product, int64_t first, int64_t first_vector) {
  const int64_t step = product.row_step;
  const int64_t out_step = product.out_step;
  const Stored* const values = static_cast<const Stored*>(product.matrix) + first * step;
  T* const sums = static_cast<T*>(product.out) + first_vector * out_step;
  Vector<T> factors[vectors][rows];
#pragma GCC unroll 16
  for (int i = 0; i < vectors * rows; ++i) {
    const int64_t at = (first_vector + i / rows) * product.vector_step + first + i % rows;
    factors[i / rows][i % rows] = repeated(static_cast<const T*>(product.vectors)[at]);
  }
  const auto add_terms = [&](int64_t column, int count) __attribute__((always_inline)) {
    Vector<T> terms[rows];
#pragma GCC unroll 4
    for (int i = 0; i < rows; ++i) terms[i] = load_widened(values + i * step + column, count);
#pragma GCC unroll 4
    for (int v = 0; v < vectors; ++v) {
      Vector<T> total = load_some(sums + v * out_step + column, count);
#pragma GCC unroll 4
      for (int i = 0; i < rows; ++i) total += factors[v][i] * terms[i];
      store_some(sums + v * out_step + column, total, count);
    }
  };
  constexpr int64_t line = 64 / sizeof(Stored);
  const int64_t columns = product.columns;
  const Stored* const ahead = values + step * rows * (columns < 16 * line ? 4 : 1);
  // Rows that follow each other are fetched as one stream, which the processor then runs ahead of.
  const bool is_one_stream = step == columns && columns < 16 * line;
  const int64_t pace = is_one_stream ? rows : 1;
  const int64_t apart = is_one_stream ? line : step;
  int64_t column = 0;
  for (; first_vector == 0 && column + line <= columns; column += line) {
#pragma GCC unroll 4
    for (int i = 0; i < rows; ++i) {
      const Stored* at = ahead + i * apart + column * pace;
      is_one_stream ? __builtin_prefetch(at) : prefetch(at);
    }
    for (int64_t done = 0; done < line; done += lanes<T>) add_terms(column + done, lanes<T>);
  }
  for (; column + lanes<T> <= columns; column += lanes<T>) add_terms(column, lanes<T>);
  if (column < columns) add_terms(column, static_cast<int>(columns - column));
}

template <class Stored, int rows, int vectors = most_vectors>
void add_rows_from(const ThinGemm& product, int64_t row, int64_t vector) {
  for (; vector + vectors <= product.vector_count; vector += vectors) {
    add_some_rows<Stored, rows, vectors>(product, row, vector);
  }
  if constexpr (vectors > 1) add_rows_from<Stored, rows, vectors - 1>(product, row, vector);
}

template <class Stored>
void add_rows(const ThinGemm& product) {
  int64_t row = 0;
  for (; row + 4 <= product.rows; row += 4) add_rows_from<Stored, 4>(product, row, 0);
  for (; row < product.rows; ++row) add_rows_from<Stored, 1, 1>(product, row, 0);
}

template <class Stored>
constexpr MatrixLoops matrix_loops_of{copy_matrix<Widened<Stored>, Stored>,
                                      copy_matrix<Stored, Widened<Stored>>,
                                      copy_stack<Widened<Stored>, Stored>,
                                      copy_stack<Stored, Widened<Stored>>,
                                      dot_rows<Stored>,
                                      add_rows<Stored>};

}  // namespace

const MatrixLoopSet TENON_MATRICES{matrix_loops_of<Float16>, matrix_loops_of<BFloat16>, matrix_loops_of<float>,
                                   matrix_loops_of<double>};

}  // namespace tenon::detail::cpu
