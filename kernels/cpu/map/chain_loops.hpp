#pragma once

// Runs a chain over a few vectors at a time. Included by vector_loops.cpp alone; see half.hpp for why all is static.

#include "kernels/cpu/map/vector_loops.hpp"
#include "kernels/cpu/simd/vector_math.hpp"

namespace tenon::detail::cpu {

static inline void fetch_share(const char* lines, int pace, std::int64_t first, std::int64_t last) {
  const char* end = lines + 64 * (last * pace >> pace_bits);
#pragma GCC unroll 4
  for (lines += 64 * (first * pace >> pace_bits); lines != end; lines += 64) prefetch(lines);
}

/// Of a power of two of vectors, in pairs.
template <int count, class V>
static inline V sum_of(const V* values) {
  if constexpr (count == 1) {
    return *values;
  } else {
    return sum_of<count / 2>(values) + sum_of<count / 2>(values + count / 2);
  }
}

/// Where a block of a tile starts.
struct BlockStart {
  std::int64_t line;
  std::int64_t column;
  std::int64_t done;  ///< The elements of earlier blocks.
};

/// Over a block of so many `lines` and `vectors`. One vector may have fewer lanes, at the end of a line.
template <class T, int lines, int vectors>
[[gnu::always_inline]] static inline void follow_links(const ChainCall& chain, BlockStart start, std::int64_t width) {
  Vector<T> values[lines * vectors] = {};
  const int count = vectors > 1 ? lanes<T> : lanes_within<T>(width - start.column);
  const auto each = [&](auto change) __attribute__((always_inline)) {
#pragma GCC unroll 16
    for (int i = 0; i < lines * vectors; ++i) values[i] = change(values[i], i / vectors, i % vectors * lanes<T>);
  };
  const auto [begin, end, registers, ahead] = chain;
  const std::int64_t first = start.line * width + start.column;
  for (const Link* link = begin; link != end; ++link) {
    const auto held = [link, all = registers] { return static_cast<T*>(all[link->held]); };
    const auto with_tile = [&](auto function) __attribute__((always_inline)) {
      const std::int64_t step = link->is_by_lines ? 0 : width;
      const T* const tile = held() + (link->is_by_lines ? start.column : first);
      each([&](Vector<T> x, int line, int at) {
        const T* const from = tile + line * step + at;
        return function(x, vectors > 1 ? load_vector(from) : load_first(from, count));
      });
    };
    const auto with_number = [&](auto function) __attribute__((always_inline)) {
      const std::int64_t step = link->is_by_lines ? 1 : 0;
      const T* const numbers = held() + (link->is_by_lines ? start.line : 0);
      each([&](Vector<T> x, int line, int /*at*/) { return function(x, repeated(numbers[line * step])); });
    };
    const auto alone = [&](auto function) __attribute__((always_inline)) {
      each([&](Vector<T> x, int /*line*/, int /*at*/) { return function(x); });
    };
    using enum Link::Action;
    switch (link->action) {
      case Take: with_tile([](auto /*x*/, auto other) { return other; }); break;
      case TakeNumber: with_number([](auto /*x*/, auto other) { return other; }); break;
      case Keep:
        each([&, tile = held() + first](Vector<T> x, int line, int at) {
          vectors > 1 ? store_vector(tile + line * width + at, x) : store_first(tile + line * width, x, count);
          return x;
        });
        break;
      case Sum:
#pragma GCC unroll 16
        for (int line = 0; line < lines; ++line) {
          Vector<T> sum = sum_of<vectors>(values + line * vectors);
          if (vectors == 1) sum = lane_numbers<T>() < static_cast<T>(count) ? sum : Vector<T>{};
          static_cast<double*>(registers[link->held])[start.line + line] +=
              fold_lanes<double>(folded_as_doubles<add_values>(sum), add_values);
        }
        break;
      case Fetch:
        fetch_share(ahead[link->held], link->pace, start.done, start.done + std::int64_t{lines} * vectors * count);
        break;
      case Negate: alone([](Vector<T> x) { return -x; }); break;
      case Root: alone([](Vector<T> x) { return square_roots(x); }); break;
      case Square: alone([](Vector<T> x) { return x * x; }); break;
      case AddTile: with_tile(add_values); break;
      case AddNumber: with_number(add_values); break;
      case SubtractTile: with_tile(subtract_values); break;
      case SubtractNumber: with_number(subtract_values); break;
      case SubtractFromTile: with_tile([](auto x, auto other) { return other - x; }); break;
      case SubtractFromNumber: with_number([](auto x, auto other) { return other - x; }); break;
      case MultiplyByTile: with_tile(multiply_values); break;
      case MultiplyByNumber: with_number(multiply_values); break;
      case DivideByTile: with_tile(divide_values); break;
      case DivideByNumber: with_number(divide_values); break;
      case DivideIntoTile: with_tile([](auto x, auto other) { return divide_values(other, x); }); break;
      case DivideIntoNumber: with_number([](auto x, auto other) { return divide_values(other, x); }); break;
      default: __builtin_unreachable();
    }
  }
}

/// Over the columns from `start` up to `end`, in blocks of so many `lines` while they last, and then of fewer.
template <class T, int lines, int vectors>
static inline void follow_in_blocks(const ChainCall& chain, BlockStart start, std::int64_t end, std::int64_t all_lines,
                                    std::int64_t width) {
  for (const std::int64_t first = start.column; start.line + lines <= all_lines; start.line += lines) {
    for (std::int64_t column = first; column < end; column += vectors * lanes<T>)
      follow_links<T, lines, vectors>(chain, {start.line, column, start.done + lines * (column - first)}, width);
    start.done += lines * (end - first);
  }
  if constexpr (lines > 1) follow_in_blocks<T, (lines + 3) / 4, vectors>(chain, start, end, all_lines, width);
}

template <class T>
static void run_chain(const ChainCall& chain, std::int64_t lines, std::int64_t width) {
  // Half of the registers; choosing a link's action takes about as long as doing it to eight vectors.
  constexpr int vectors = vector_registers / 2;
  const std::int64_t wide = width - width % (vectors * lanes<T>);
  const std::int64_t narrow = width - width % (4 * lanes<T>);
  // The commonest case, in which all that tells lines apart folds away.
  for (std::int64_t column = 0; lines == 1 && column < wide; column += vectors * lanes<T>)
    follow_links<T, 1, vectors>(chain, {0, column, column}, width);
  if (lines > 1 && wide > 0) follow_in_blocks<T, 1, vectors>(chain, {}, wide, lines, width);
  if (narrow > wide) follow_in_blocks<T, vectors / 4, 4>(chain, {0, wide, lines * wide}, narrow, lines, width);
  if (width > narrow) follow_in_blocks<T, vectors, 1>(chain, {0, narrow, lines * narrow}, width, lines, width);
}

}  // namespace tenon::detail::cpu
