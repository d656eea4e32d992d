#pragma once

// Moves between operands and tiles. Included by vector_loops.cpp alone; see half.hpp for why nothing is shared.

#include "kernels/cpu/map/vector_loops.hpp"
#include "kernels/cpu/simd/moves.hpp"
#include "kernels/cpu/simd/scalar_math.hpp"
#include "kernels/cpu/simd/short_lines.hpp"

namespace tenon::detail::cpu {
namespace {

using std::int64_t;

/// How a dtype is kept in memory and in a tile.
template <class Memory, class Register>
struct Plain {
  using Stored = Memory;
  using Held = Register;
  static Held load(Stored x) { return static_cast<Held>(x); }
  static Stored store(Held x) { return static_cast<Stored>(x); }
};
template <auto widen, auto narrow>
struct NarrowReal {
  using Stored = decltype(narrow(0));
  using Held = float;
  static Held load(Stored x) { return widen(x); }
  static Stored store(Held x) { return narrow(x); }
};

using Float16Format = NarrowReal<from_float16, to_float16>;
using BFloat16Format = NarrowReal<from_bfloat16, to_bfloat16>;

template <class Visitor>
auto visit_format(DType dtype, Visitor visitor) {
  switch (dtype) {
    case bool_: return visitor(Plain<std::uint8_t, Mask>());
    case uint8: return visitor(Plain<std::uint8_t, int64_t>());
    case int8: return visitor(Plain<std::int8_t, int64_t>());
    case int16: return visitor(Plain<std::int16_t, int64_t>());
    case int32: return visitor(Plain<std::int32_t, int64_t>());
    case uint32: return visitor(Plain<std::uint32_t, int64_t>());
    case int64: return visitor(Plain<int64_t, int64_t>());
    case float8_e4m3fn: return visitor(NarrowReal<from_float8_e4m3fn, to_float8_e4m3fn>());
    case float8_e5m2: return visitor(NarrowReal<from_float8_e5m2, to_float8_e5m2>());
    case float16: return visitor(Float16Format());
    case bfloat16: return visitor(BFloat16Format());
    case float32: return visitor(Plain<float, float>());
    case complex64:
    case complex128:  // No launch has these.
    case float64: break;
  }
  return visitor(Plain<double, double>());
}

template <class Format>
void load(void* to, const void* from, const Patch& patch) {
  const auto [outer, outer_stride, inner, step] = patch;
  auto* tile = static_cast<typename Format::Held*>(to);
  for (int64_t line = 0; line < outer; ++line, tile += inner) {
    const auto* memory = static_cast<const typename Format::Stored*>(from) + line * outer_stride;
    if (step == 1) {
      for (int64_t i = 0; i < inner; ++i) tile[i] = Format::load(memory[i]);
    } else if (step == 0) {
      const auto value = Format::load(*memory);
      for (int64_t i = 0; i < inner; ++i) tile[i] = value;
    } else if (step == -1) {
      for (int64_t i = 0; i < inner; ++i) tile[i] = Format::load(memory[-i]);
    } else {
      for (int64_t i = 0; i < inner; ++i) tile[i] = Format::load(memory[i * step]);
    }
  }
}

template <class Format>
void store(void* to, const void* from, const Patch& patch) {
  const auto [outer, outer_stride, inner, step] = patch;
  const auto* tile = static_cast<const typename Format::Held*>(from);
  for (int64_t line = 0; line < outer; ++line, tile += inner) {
    auto* memory = static_cast<typename Format::Stored*>(to) + line * outer_stride;
    if (step == 1) {
      for (int64_t i = 0; i < inner; ++i) memory[i] = Format::store(tile[i]);
    } else {
      for (int64_t i = 0; i < inner; ++i) memory[i * step] = Format::store(tile[i]);
    }
  }
}

constexpr int64_t enough_lines = 8;

/// The step of long lines of which a vector spans four elements or more, and otherwise -1.
template <class T>
int64_t near_step(const Patch& patch) {
  const int64_t step = patch.inner_stride;
  return step > 1 && 3 * step < lanes<T> && patch.inner >= enough_lines ? step : -1;
}

/// False unless the patch's lines are the columns of dense rows that would fill only part of a square of vectors.
template <bool to_lines, class T>
bool move_short_rows(T* to, const T* from, const Patch& patch) {
  const auto [count, outer_stride, length, step] = patch;
  return outer_stride == 1 && step == count && transpose_if_short<to_lines>(to, from, count, length, length);
}

/// It reads `step - 1` elements past the last.
template <int step, class T>
Vector<T> load_spaced(const T* from) {
  if constexpr (step == 1) {
    return load_vector(from);
  } else {
    return every_other_lane<T, 0>(load_spaced<step / 2>(from), load_spaced<step / 2>(from + step / 2 * lanes<T>));
  }
}

template <class T>
void load_reals(void* to, const void* from, const Patch& patch) {
  const auto [outer, outer_stride, inner, step] = patch;
  auto* tile = static_cast<T*>(to);
  const auto* memory = static_cast<const T*>(from);
  if (outer >= enough_lines) {
    const ShortLines<T> lines(outer_stride, inner, step);
    if (lines.can_load()) return lines.load(tile, memory, outer);
  }
  if (step == 1) return copy_lines(tile, inner, memory, outer_stride, outer, inner);
  if (move_short_rows<true>(tile, memory, patch)) return;
  if (const ShortLines<T> points(near_step<T>(patch), 1, 0); points.can_load()) {
    for (int64_t line = 0; line < outer; ++line) points.load(tile + line * inner, memory + line * outer_stride, inner);
    return;
  }
  if (step != 0 && outer_stride == 1 && outer >= 4) return copy_transposed(tile, inner, memory, step, inner, outer);
  if (step == 8 && outer == 1) {
    int64_t done = 0;
    for (; done + lanes<T> < inner; done += lanes<T>) store_vector(tile + done, load_spaced<8>(memory + 8 * done));
    return load<Plain<T, T>>(tile + done, memory + 8 * done, {1, 0, inner - done, step});
  }
  if (step != 0) return load<Plain<T, T>>(to, from, patch);
  const int64_t body = inner / lanes<T> * lanes<T>;
  for (int64_t line = 0; line < outer; ++line, tile += inner) {
    const Vector<T> values = repeated(memory[line * outer_stride]);
    for (int64_t i = 0; i < body; i += lanes<T>) store_vector(tile + i, values);
    if (body < inner) store_first(tile + body, values, static_cast<int>(inner - body));
  }
}

template <class T>
void store_reals(void* to, const void* from, const Patch& patch) {
  const auto [outer, outer_stride, inner, step] = patch;
  const auto* tile = static_cast<const T*>(from);
  auto* memory = static_cast<T*>(to);
  if (step == 1) return copy_lines(memory, outer_stride, tile, inner, outer, inner);
  if (move_short_rows<false>(memory, tile, patch)) return;
  if (const ShortLines<T> points(near_step<T>(patch), 1, 0); points.can_store()) {
    for (int64_t line = 0; line < outer; ++line) points.store(memory + line * outer_stride, tile + line * inner, inner);
    return;
  }
  if (outer_stride == 1 && outer >= 4) return copy_transposed(memory, step, tile, inner, outer, inner);
  store<Plain<T, T>>(to, from, patch);
}

/// The processor converts whole vectors of a half type.
template <class Half, class Format>
void load_half_tile(void* to, const void* from, const Patch& patch) {
  const auto [outer, outer_stride, inner, step] = patch;
  auto* const tile = static_cast<float*>(to);
  const auto* const memory = static_cast<const Half*>(from);
  if (step == 1) return copy_lines(tile, inner, memory, outer_stride, outer, inner);
  if (step != 0 && outer_stride == 1 && outer >= 4) return copy_transposed(tile, inner, memory, step, inner, outer);
  load<Format>(to, from, patch);
}

template <class Half, class Format>
void store_half_tile(void* to, const void* from, const Patch& patch) {
  const auto [outer, outer_stride, inner, step] = patch;
  const auto* const tile = static_cast<const float*>(from);
  auto* const memory = static_cast<Half*>(to);
  if (step == 1) return copy_lines(memory, outer_stride, tile, inner, outer, inner);
  if (outer_stride == 1 && outer >= 4) return copy_transposed(memory, step, tile, inner, outer, inner);
  store<Format>(to, from, patch);
}

void write_positions(int64_t* tile, int64_t first, const Patch& patch) {
  constexpr int width = lanes<int64_t>;
  const auto [outer, outer_stride, inner, step] = patch;
  const Vector<int64_t> steps = lane_numbers<int64_t>() * step;
  for (int64_t line = 0; line < outer; ++line, tile += inner, first += outer_stride) {
    int64_t done = 0;
    for (Vector<int64_t> positions = steps + first; done + width <= inner; done += width, positions += width * step)
      store_vector(tile + done, positions);
    // The constant bound keeps the compiler from vectorising this too.
    for (int i = 1; i < width && done < inner; ++i, ++done) tile[done] = first + done * step;
  }
}

bool are_below(const int64_t* indices, int64_t count, int64_t size) {
  std::uint64_t largest = 0;
#pragma omp simd reduction(max : largest)
  for (int64_t i = 0; i < count; ++i) {
    const auto index = static_cast<std::uint64_t>(indices[i]);
    largest = index > largest ? index : largest;
  }
  return largest < static_cast<std::uint64_t>(size);
}

bool are_equal(const int64_t* indices, int64_t count) {
  if (indices[0] != indices[count - 1]) return false;
  int64_t differences = 0;
#pragma omp simd reduction(| : differences)
  for (int64_t i = 0; i < count; ++i) differences |= indices[i] ^ indices[0];
  return differences == 0;
}

/// For lines that share their indices and are neighbours in the table.
template <class T>
void take_transposed(T* tile, const T* table, const Patch& patch, const TableIndices& at) {
  for (int64_t first = 0; first < patch.inner; first += lanes<T>) {
    const auto row_at = [&](int i) { return (first + i) * patch.inner_stride + at.indices[first + i] * at.stride; };
    for (int64_t line = 0; line < patch.outer; line += lanes<T>) {
      transpose_rows<true>(
          tile + line * patch.inner + first, patch.inner, [&](int i) { return table + row_at(i) + line; },
          lanes_within<T>(patch.inner - first), lanes_within<T>(patch.outer - line));
    }
  }
}

template <class Format>
void take_one_by_one(typename Format::Held* tile, const typename Format::Stored* table, int64_t step,
                     const int64_t* indices, int64_t stride, int64_t count) {
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i, table += step) {
    int64_t index = indices[i];
    asm("" : "+r"(index));  // Keeps the loop scalar: vectors would be taken apart and put together again.
    tile[i] = Format::load(table[index * stride]);
  }
}

template <class Format>
void take(void* to, const void* from, const Patch& patch, const TableIndices& at) {
  using Stored = typename Format::Stored;
  const auto [outer, outer_stride, inner, step] = patch;
  const auto [first_index, stride, line_step, is_one_a_line] = at;
  auto* tile = static_cast<typename Format::Held*>(to);
  const auto* table = static_cast<const Stored*>(from);
  if constexpr (std::is_floating_point_v<Stored>) {
    if (line_step == 0 && outer_stride == 1 && outer >= 4) return take_transposed(tile, table, patch, at);
  }
  const int64_t* indices = first_index;
  bool has_one_index = is_one_a_line;
  for (int64_t line = 0; line < outer; ++line, tile += inner, table += outer_stride, indices += line_step) {
    if (!is_one_a_line && (line == 0 || line_step != 0))
      has_one_index = step != 0 && inner >= 8 && are_equal(indices, inner);
    if (!has_one_index) {
      take_one_by_one<Format>(tile, table, step, indices, stride, inner);
      continue;
    }
    if constexpr (std::is_floating_point_v<Stored>) {
      if (step == 1) {
        copy_lines(tile, 0, table + *indices * stride, 0, 1, inner);
        continue;
      }
    }
    load<Format>(tile, table + *indices * stride, {1, 0, inner, step});
  }
}

CopyLoop find_load(DType dtype) {
  if (dtype == float32 || dtype == float64) return dtype == float32 ? load_reals<float> : load_reals<double>;
  if (dtype == float16) return load_half_tile<Float16, Float16Format>;
  if (dtype == bfloat16) return load_half_tile<BFloat16, BFloat16Format>;
  return visit_format(dtype, []<class Format>(Format) -> CopyLoop { return load<Format>; });
}

CopyLoop find_store(DType dtype) {
  if (dtype == float32 || dtype == float64) return dtype == float32 ? store_reals<float> : store_reals<double>;
  if (dtype == float16) return store_half_tile<Float16, Float16Format>;
  if (dtype == bfloat16) return store_half_tile<BFloat16, BFloat16Format>;
  return visit_format(dtype, []<class Format>(Format) -> CopyLoop { return store<Format>; });
}

void stream(std::byte* to, const std::byte* from, int64_t bytes) {
  const auto to_boundary = static_cast<int64_t>(-__builtin_bit_cast(std::uintptr_t, to) % 64);
  int64_t done = to_boundary < bytes ? to_boundary : bytes;
  if (done > 0) __builtin_memcpy(to, from, done);
  for (; done + 64 <= bytes; done += 64) {
    for (int64_t at = done; at < done + 64; at += vector_bytes) {
      Vector<float> values;  // Narrower elements need not lie where a float could.
      __builtin_memcpy(&values, from + at, sizeof values);
      stream_vector(reinterpret_cast<float*>(to + at), values);
    }
  }
  if (done < bytes) __builtin_memcpy(to + done, from + done, bytes - done);
}

TakeLoop find_take(DType dtype) {
  return visit_format(dtype, []<class Format>(Format) -> TakeLoop { return take<Format>; });
}

}  // namespace
}  // namespace tenon::detail::cpu
