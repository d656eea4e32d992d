#pragma once

// Runs a chain over a few vectors at a time. Included by vector_loops.cpp alone; see half.hpp for why all is static.

#include "kernels/cpu/map/vector_loops.hpp"
#include "kernels/cpu/simd/vector_math.hpp"

namespace tenon::detail::cpu {

template <auto fetch>
static inline void fetch_share(const char* lines, int pace, std::int64_t first, std::int64_t count) {
  const char* end = lines + 64 * ((first + count) * pace >> pace_bits);
#pragma GCC unroll 4
  for (lines += 64 * (first * pace >> pace_bits); lines != end; lines += 64) fetch(lines);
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

namespace {

/// The running values of a block of so many `lines` and `vectors`. One vector may have fewer lanes, at a line's end.
template <class T, int lines, int vectors>
class ChainBlock {
 public:
  [[gnu::always_inline]] ChainBlock(std::int64_t line, std::int64_t column, std::int64_t width)
      : line_(line),
        column_(column),
        width_(width),
        first_(line * width + column),
        count_(vectors > 1 ? lanes<T> : lanes_within<T>(width - column)) {}

  [[gnu::always_inline]] std::int64_t elements() const { return std::int64_t{lines} * vectors * count_; }

  [[gnu::always_inline]] void alone(auto function) {
    each([&](Vector<T> x, int /*line*/, int /*at*/) { return function(x); });
  }
  [[gnu::always_inline]] void with_tile(const Link& link, const T* held, auto function) {
    const std::int64_t step = link.is_by_lines ? 0 : width_;
    const T* const tile = held + (link.is_by_lines ? column_ : first_);
    each([&](Vector<T> x, int line, int at) {
      const T* const from = tile + line * step + at;
      return function(x, vectors > 1 ? load_vector(from) : load_first(from, count_));
    });
  }
  [[gnu::always_inline]] void with_number(const Link& link, const T* held, auto function) {
    const std::int64_t step = link.is_by_lines ? 1 : 0;
    each([&](Vector<T> x, int line, int /*at*/) { return function(x, repeated(held[(line_ + line) * step])); });
  }
  [[gnu::always_inline]] void keep(T* held) {
    each([&, tile = held + first_](Vector<T> x, int line, int at) {
      vectors > 1 ? store_vector(tile + line * width_ + at, x) : store_first(tile + line * width_, x, count_);
      return x;
    });
  }
  [[gnu::always_inline]] void add_to(double* totals) const {
#pragma GCC unroll 16
    for (int line = 0; line < lines; ++line) {
      Vector<T> sum = sum_of<vectors>(values_ + line * vectors);
      if (vectors == 1) sum = lane_numbers<T>() < static_cast<T>(count_) ? sum : Vector<T>{};
      totals[line_ + line] += fold_lanes<double>(folded_as_doubles<add_values>(sum), add_values);
    }
  }

 private:
  [[gnu::always_inline]] void each(auto change) {
#pragma GCC unroll 16
    for (int i = 0; i < lines * vectors; ++i) values_[i] = change(values_[i], i / vectors, i % vectors * lanes<T>);
  }

  Vector<T> values_[lines * vectors] = {};
  std::int64_t line_;
  std::int64_t column_;
  std::int64_t width_;
  std::int64_t first_;
  int count_;
};

}  // namespace

/// Over some columns of a tile's lines from `line` on, in blocks of so many `lines` while they last, and then of fewer.
/// Each action jumps straight to the next: a loop around a switch takes three jumps a link, which last longer than its
/// arithmetic. The arguments all fit registers, since a copied struct would wait for the tile's stores.
template <class T, int lines, int vectors>
[[gnu::noinline]] static void follow_links(const ChainCall& chain, std::int64_t line, std::int64_t first_column,
                                           std::int64_t end_column, std::int64_t all_lines, std::int64_t width) {
  // In the order of `Link::Action`.
  static const void* const actions[] = {&&take,
                                        &&take_number,
                                        &&keep,
                                        &&sum,
                                        &&fetch,
                                        &&fetch_to_write,
                                        &&negate,
                                        &&root,
                                        &&square,
                                        &&add_tile,
                                        &&add_number,
                                        &&subtract_tile,
                                        &&subtract_number,
                                        &&subtract_from_tile,
                                        &&subtract_from_number,
                                        &&multiply_by_tile,
                                        &&multiply_by_number,
                                        &&divide_by_tile,
                                        &&divide_by_number,
                                        &&divide_into_tile,
                                        &&divide_into_number,
                                        &&at_least_number,
                                        &&at_most_number,
                                        &&number_at_least,
                                        &&number_at_most,
                                        &&end};
  static_assert(std::size(actions) == static_cast<std::size_t>(Link::Action::End) + 1);
  constexpr auto other = [](auto /*x*/, auto y) { return y; };
  constexpr auto subtract_from = [](auto x, auto y) { return y - x; };
  constexpr auto divide_into = [](auto x, auto y) { return divide_values(y, x); };
  const Link* const first_link = chain.links;
  void* const* const registers = chain.registers;
  const char* const* const ahead = chain.ahead;
  std::int64_t done = all_lines * first_column + line * (end_column - first_column);
  for (; line + lines <= all_lines; line += lines) {
    for (std::int64_t column = first_column; column < end_column; column += vectors * lanes<T>) {
      ChainBlock<T, lines, vectors> block(line, column, width);
      const auto held = [=](const Link* link) { return static_cast<T*>(registers[link->held]); };
      for (const Link* link = first_link;; ++link) {
        // clang-format off
        goto* actions[static_cast<int>(link->action)];
      take: block.with_tile(*link, held(link), other); continue;
      take_number: block.with_number(*link, held(link), other); continue;
      keep: block.keep(held(link)); continue;
      sum: block.add_to(static_cast<double*>(registers[link->held])); continue;
      fetch: fetch_share<prefetch>(ahead[link->held], link->pace, done, block.elements()); continue;
      fetch_to_write:
        fetch_share<prefetch_to_write>(ahead[link->held], link->pace, done, block.elements()); continue;
      negate: block.alone([](Vector<T> x) { return -x; }); continue;
      root: block.alone([](Vector<T> x) { return square_roots(x); }); continue;
      square: block.alone([](Vector<T> x) { return x * x; }); continue;
      add_tile: block.with_tile(*link, held(link), add_values); continue;
      add_number: block.with_number(*link, held(link), add_values); continue;
      subtract_tile: block.with_tile(*link, held(link), subtract_values); continue;
      subtract_number: block.with_number(*link, held(link), subtract_values); continue;
      subtract_from_tile: block.with_tile(*link, held(link), subtract_from); continue;
      subtract_from_number: block.with_number(*link, held(link), subtract_from); continue;
      multiply_by_tile: block.with_tile(*link, held(link), multiply_values); continue;
      multiply_by_number: block.with_number(*link, held(link), multiply_values); continue;
      divide_by_tile: block.with_tile(*link, held(link), divide_values); continue;
      divide_by_number: block.with_number(*link, held(link), divide_values); continue;
      divide_into_tile: block.with_tile(*link, held(link), divide_into); continue;
      divide_into_number: block.with_number(*link, held(link), divide_into); continue;
      at_least_number: block.with_number(*link, held(link), greater_value); continue;
      at_most_number: block.with_number(*link, held(link), lesser_value); continue;
      number_at_least: block.with_number(*link, held(link), [](auto x, auto y) { return greater_value(y, x); }); continue;
      number_at_most: block.with_number(*link, held(link), [](auto x, auto y) { return lesser_value(y, x); }); continue;
      end: break;
        // clang-format on
      }
      done += block.elements();
    }
  }
  if constexpr (lines > 1) {
    if (line < all_lines)
      follow_links<T, (lines + 3) / 4, vectors>(chain, line, first_column, end_column, all_lines, width);
  }
}

template <class T>
static void run_chain(const ChainCall& chain, std::int64_t lines, std::int64_t width) {
  // Half of the registers; choosing a link's action takes about as long as doing it to eight vectors.
  constexpr int vectors = vector_registers / 2;
  const std::int64_t wide = width - width % (vectors * lanes<T>);
  const std::int64_t narrow = width - width % (4 * lanes<T>);
  if (wide > 0) follow_links<T, 1, vectors>(chain, 0, 0, wide, lines, width);
  if (narrow > wide) follow_links<T, vectors / 4, 4>(chain, 0, wide, narrow, lines, width);
  if (width > narrow) follow_links<T, vectors, 1>(chain, 0, narrow, width, lines, width);
}

}  // namespace tenon::detail::cpu
