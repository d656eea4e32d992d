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

/// From element `first` on. Unless it `is_whole`, the one vector has only `width` lanes.
template <class T, int vectors, bool is_whole>
[[gnu::always_inline]] static inline void follow_links(const ChainCall& chain, std::int64_t first,
                                                       int width = lanes<T>) {
  Vector<T> values[vectors] = {};
  const auto each = [&](auto change) __attribute__((always_inline)) {
#pragma GCC unroll 16
    for (int i = 0; i < vectors; ++i) values[i] = change(values[i], i * lanes<T>);
  };
  const auto [begin, end, registers, ahead] = chain;
  for (const Link* link = begin; link != end; ++link) {
    const auto held = [link, all = registers] { return static_cast<T*>(all[link->held]); };
    const auto with_tile = [&](auto function) __attribute__((always_inline)) {
      const T* tile = held() + first;
      each([&](Vector<T> x, int at) {
        return function(x, is_whole ? load_vector(tile + at) : load_first(tile, width));
      });
    };
    const auto with_number = [&](auto function) __attribute__((always_inline)) {
      each([&, number = repeated(*held())](Vector<T> x, int /*at*/) { return function(x, number); });
    };
    using enum Link::Action;
    switch (link->action) {
      case Take: with_tile([](auto /*x*/, auto other) { return other; }); break;
      case Keep:
        each([&, tile = held() + first](Vector<T> x, int at) {
          is_whole ? store_vector(tile + at, x) : store_first(tile, x, width);
          return x;
        });
        break;
      case Fetch: fetch_share(ahead[link->held], link->pace, first, first + vectors * lanes<T>); break;
      case Negate: each([](Vector<T> x, int /*at*/) { return -x; }); break;
      case Root: each([](Vector<T> x, int /*at*/) { return square_roots(x); }); break;
      case Square: each([](Vector<T> x, int /*at*/) { return x * x; }); break;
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

template <class T>
static void run_chain(const ChainCall& chain, std::int64_t count) {
  // Half of the registers; choosing a link's action takes about as long as doing it to eight vectors.
  constexpr int vectors = vector_registers / 2;
  std::int64_t done = 0;
  for (; done + vectors * lanes<T> <= count; done += vectors * lanes<T>) {
    follow_links<T, vectors, true>(chain, done);
  }
  for (; done + 4 * lanes<T> <= count; done += 4 * lanes<T>) follow_links<T, 4, true>(chain, done);
  for (; done < count; done += lanes<T>) {
    follow_links<T, 1, false>(chain, done, count - done < lanes<T> ? count - done : lanes<T>);
  }
}

}  // namespace tenon::detail::cpu
