// Compiled once for each instruction set; TENON_LOOPS names the table that this copy defines.

#include "kernels/cpu/vector_loops.hpp"

#include "kernels/cpu/half.hpp"
#include "kernels/cpu/scalar_math.hpp"

// Plain arrays here: std::array's inline members would be shared between instruction sets.

namespace tenon::detail::cpu {
namespace {

using backend::Instruction;
using backend::Opcode;
using std::int64_t;

template <class Out, class In, auto function>
void map(void* out, const void* a, const void* b, const void* /*c*/, int64_t count) {
  auto* result = static_cast<Out*>(out);
  const auto* first = static_cast<const In*>(a);
  const auto* second = static_cast<const In*>(b);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    if constexpr (std::is_invocable_v<decltype(function), In>) {
      result[i] = function(first[i]);
    } else {
      result[i] = function(first[i], second[i]);
    }
  }
}

/// Pads the tail to whole vectors: the scalar maths routines round differently, and an element's result must not
/// depend on its position.
template <class T, auto function>
void padded_map(void* out, const void* a, const void* b, const void* /*c*/, int64_t count) {
  constexpr int64_t lanes = 64 / sizeof(T);
  const int64_t body = count / lanes * lanes;
  const MapLoop volatile loop = map<T, T, function>;  // One copy of the loop serves both calls.
  loop(out, a, b, nullptr, body);
  if (body == count) return;
  T first[lanes];
  T second[lanes];
  for (int64_t i = 0; i < lanes; ++i) {
    const int64_t at = body + i < count ? body + i : body;
    first[i] = static_cast<const T*>(a)[at];
    second[i] = std::is_invocable_v<decltype(function), T> ? T{} : static_cast<const T*>(b)[at];
  }
  loop(first, first, second, nullptr, lanes);
  for (int64_t i = body; i < count; ++i) static_cast<T*>(out)[i] = first[i - body];
}

template <class T>
void select(void* out, const void* a, const void* b, const void* c, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    const T chosen = static_cast<const T*>(b)[i];
    const T otherwise = static_cast<const T*>(c)[i];
    static_cast<T*>(out)[i] = static_cast<const Mask*>(a)[i] != 0 ? chosen : otherwise;
  }
}

void random_bits(void* out, const void* a, const void* b, const void* c, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    static_cast<int64_t*>(out)[i] =
        philox(static_cast<const int64_t*>(a)[i], static_cast<const int64_t*>(b)[i], static_cast<const int64_t*>(c)[i]);
  }
}

/// How a dtype is kept in memory and in a tile.
template <class Memory, class Register>
struct Plain {
  using Stored = Memory;
  using Held = Register;
  static Held load(Stored x) { return static_cast<Held>(x); }
  static Stored store(Held x) { return static_cast<Stored>(x); }
};
template <auto widen, auto narrow>
struct Half {
  using Stored = std::uint16_t;
  using Held = float;
  static Held load(Stored x) { return widen(x); }
  static Stored store(Held x) { return narrow(x); }
};

template <class Visitor>
auto visit_format(DType dtype, Visitor visitor) {
  switch (dtype) {
    case bool_: return visitor(Plain<std::uint8_t, Mask>());
    case uint8: return visitor(Plain<std::uint8_t, int64_t>());
    case int32: return visitor(Plain<std::int32_t, int64_t>());
    case uint32: return visitor(Plain<std::uint32_t, int64_t>());
    case int64: return visitor(Plain<int64_t, int64_t>());
    case float16: return visitor(Half<from_float16, to_float16>());
    case bfloat16: return visitor(Half<from_bfloat16, to_bfloat16>());
    case float32: return visitor(Plain<float, float>());
    default: return visitor(Plain<double, double>());
  }
}

template <class Visitor>
auto visit_register(DType type, Visitor visitor) {
  if (type == float32) return visitor(float{});
  if (type == float64) return visitor(double{});
  return type == int64 ? visitor(int64_t{}) : visitor(Mask{});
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

template <class T>
using Total = std::conditional_t<std::is_integral_v<T>, int64_t, double>;

/// Each row is contiguous in the tile. It is folded in lanes, and only the lanes' result in the wide type.
template <class T, auto fold>
void reduce_along(void* totals, const void* tile, int64_t rows, int64_t columns) {
  constexpr int64_t lanes = 16;
  for (int64_t row = 0; row < rows; ++row) {
    const T* values = static_cast<const T*>(tile) + row * columns;
    Total<T> total = static_cast<Total<T>*>(totals)[row];
    int64_t done = 0;
    if (columns >= lanes) {
      T partial[lanes];
      for (int64_t i = 0; i < lanes; ++i) partial[i] = values[i];
      for (done = lanes; done + lanes <= columns; done += lanes) {
#pragma omp simd
        for (int64_t i = 0; i < lanes; ++i) partial[i] = fold(partial[i], values[done + i]);
      }
#pragma omp simd
      for (int64_t i = 0; i < 8; ++i) partial[i] = fold(partial[i], partial[i + 8]);
#pragma omp simd
      for (int64_t i = 0; i < 4; ++i) partial[i] = fold(partial[i], partial[i + 4]);
      total = fold(total, Total<T>{fold(fold(partial[0], partial[2]), fold(partial[1], partial[3]))});
    }
    for (; done < columns; ++done) total = fold(total, Total<T>{values[done]});
    static_cast<Total<T>*>(totals)[row] = total;
  }
}

/// Each column is contiguous in the tile.
template <class T, auto fold>
void reduce_across(void* totals, const void* tile, int64_t rows, int64_t columns) {
  auto* total = static_cast<Total<T>*>(totals);
  for (int64_t column = 0; column < columns; ++column) {
    const T* values = static_cast<const T*>(tile) + column * rows;
#pragma omp simd
    for (int64_t row = 0; row < rows; ++row) total[row] = fold(total[row], Total<T>{values[row]});
  }
}

constexpr auto add_values = [](auto a, auto b) { return add(a, b); };
constexpr auto multiply_values = [](auto a, auto b) { return multiply(a, b); };
constexpr auto lesser_value = [](auto a, auto b) { return lesser(a, b); };
constexpr auto greater_value = [](auto a, auto b) { return greater(a, b); };

template <class T>
MapLoop floating_loop(Opcode opcode) {
  constexpr bool single = sizeof(T) == 4;
  switch (opcode) {
    case Opcode::Floor: return map<T, T, [](T x) -> T { return single ? __builtin_floorf(x) : __builtin_floor(x); }>;
    case Opcode::Ceil: return map<T, T, [](T x) -> T { return single ? __builtin_ceilf(x) : __builtin_ceil(x); }>;
    case Opcode::Round: return map<T, T, [](T x) -> T { return single ? __builtin_rintf(x) : __builtin_rint(x); }>;
    case Opcode::Sqrt: return map<T, T, [](T x) -> T { return single ? __builtin_sqrtf(x) : __builtin_sqrt(x); }>;
    case Opcode::Exp: return padded_map<T, exponential<T>>;
    case Opcode::Expm1: return padded_map<T, [](T x) { return math_expm1(x); }>;
    case Opcode::Log: return padded_map<T, [](T x) { return math_log(x); }>;
    case Opcode::Log1p: return padded_map<T, [](T x) { return math_log1p(x); }>;
    case Opcode::Sin: return padded_map<T, [](T x) { return math_sin(x); }>;
    case Opcode::Cos: return padded_map<T, [](T x) { return math_cos(x); }>;
    case Opcode::Tan: return padded_map<T, [](T x) { return math_tan(x); }>;
    case Opcode::Asin: return padded_map<T, [](T x) { return math_asin(x); }>;
    case Opcode::Acos: return padded_map<T, [](T x) { return math_acos(x); }>;
    case Opcode::Atan: return padded_map<T, [](T x) { return math_atan(x); }>;
    case Opcode::Sinh: return padded_map<T, [](T x) { return math_sinh(x); }>;
    case Opcode::Cosh: return padded_map<T, [](T x) { return math_cosh(x); }>;
    case Opcode::Tanh: return padded_map<T, [](T x) { return math_tanh(x); }>;
    case Opcode::Erf: return padded_map<T, [](T x) { return math_erf(x); }>;
    case Opcode::Pow: return padded_map<T, [](T a, T b) { return math_pow(a, b); }>;
    case Opcode::Atan2: return padded_map<T, [](T a, T b) { return math_atan2(a, b); }>;
    default: return nullptr;
  }
}

template <class T>
MapLoop arithmetic_loop(Opcode opcode) {
  switch (opcode) {
    case Opcode::Neg: return map<T, T, negate<T>>;
    case Opcode::Abs: return map<T, T, [](T x) { return absolute(x); }>;
    case Opcode::Add: return map<T, T, add<T>>;
    case Opcode::Sub: return map<T, T, subtract<T>>;
    case Opcode::Mul: return map<T, T, multiply<T>>;
    case Opcode::Div: return map<T, T, divide<T>>;
    case Opcode::Mod: return map<T, T, [](T a, T b) { return modulo(a, b); }>;
    case Opcode::Min: return map<T, T, lesser<T>>;
    case Opcode::Max: return map<T, T, greater<T>>;
    case Opcode::Less: return map<Mask, T, [](T a, T b) -> Mask { return a < b; }>;
    case Opcode::LessEqual: return map<Mask, T, [](T a, T b) -> Mask { return a <= b; }>;
    case Opcode::Equal: return map<Mask, T, [](T a, T b) -> Mask { return a == b; }>;
    default: break;
  }
  if constexpr (std::is_floating_point_v<T>) {
    return floating_loop<T>(opcode);
  } else {
    constexpr auto shift = [](T a, T b) { return static_cast<T>(static_cast<std::uint64_t>(a) >> (b & 63)); };
    if (opcode == Opcode::ShiftRight) return map<T, T, shift>;
    if (opcode == Opcode::Pow) return map<T, T, integer_power>;
    return opcode == Opcode::Philox ? random_bits : nullptr;
  }
}

template <class Format>
typename Format::Held narrow(typename Format::Held x) {
  return Format::load(Format::store(x));
}

MapLoop find_map(const Instruction& instruction, DType argument) {
  switch (instruction.opcode) {
    case Opcode::Convert:
      return visit_register(instruction.type, [&]<class To>(To) {
        return visit_register(argument, []<class From>(From) -> MapLoop { return map<To, From, convert<To, From>>; });
      });
    case Opcode::Narrow:
      return visit_format(static_cast<DType>(instruction.immediate.integer), []<class Format>(Format) -> MapLoop {
        return map<typename Format::Held, typename Format::Held, narrow<Format>>;
      });
    case Opcode::Select: return visit_register(argument, []<class T>(T) -> MapLoop { return select<T>; });
    case Opcode::Not: return map<Mask, Mask, [](Mask x) { return x ^ 1; }>;
    case Opcode::And: return map<Mask, Mask, [](Mask a, Mask b) { return a & b; }>;
    case Opcode::Or: return map<Mask, Mask, [](Mask a, Mask b) { return a | b; }>;
    default: break;
  }
  if (argument == float32) return arithmetic_loop<float>(instruction.opcode);
  return argument == float64 ? arithmetic_loop<double>(instruction.opcode)
                             : arithmetic_loop<int64_t>(instruction.opcode);
}

CopyLoop find_load(DType dtype) {
  return visit_format(dtype, []<class Format>(Format) -> CopyLoop { return load<Format>; });
}

CopyLoop find_store(DType dtype) {
  return visit_format(dtype, []<class Format>(Format) -> CopyLoop { return store<Format>; });
}

template <auto fold>
ReduceLoop fold_loop(DType type, bool rows_adjacent) {
  if (type == float32) return rows_adjacent ? reduce_across<float, fold> : reduce_along<float, fold>;
  if (type == float64) return rows_adjacent ? reduce_across<double, fold> : reduce_along<double, fold>;
  return rows_adjacent ? reduce_across<int64_t, fold> : reduce_along<int64_t, fold>;
}

ReduceLoop find_reduce(Opcode opcode, DType type, bool rows_adjacent) {
  switch (opcode) {
    case Opcode::ReduceSum: return fold_loop<add_values>(type, rows_adjacent);
    case Opcode::ReduceProd: return fold_loop<multiply_values>(type, rows_adjacent);
    case Opcode::ReduceMin: return fold_loop<lesser_value>(type, rows_adjacent);
    default: return fold_loop<greater_value>(type, rows_adjacent);
  }
}

}  // namespace

const VectorLoops TENON_LOOPS{find_map, find_load, find_store, find_reduce};

}  // namespace tenon::detail::cpu
