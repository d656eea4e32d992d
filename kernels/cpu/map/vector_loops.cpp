// Compiled once for each instruction set; TENON_LOOPS names the table that this copy defines.

#include "kernels/cpu/map/vector_loops.hpp"

#include "kernels/cpu/map/chain_loops.hpp"
#include "kernels/cpu/map/move_loops.hpp"
#include "kernels/cpu/map/reduce_loops.hpp"
#include "kernels/cpu/map/softmax_loops.hpp"
#include "kernels/cpu/simd/philox.hpp"
#include "kernels/cpu/simd/vector_functions.hpp"
#include "kernels/cpu/simd/vector_math.hpp"
#include "kernels/ir/position_hash.hpp"

// Plain arrays here: std::array's inline members would be shared between instruction sets.

namespace tenon::detail::cpu {
namespace {

using backend::Instruction;
using backend::Opcode;
using std::int64_t;

/// A tile, or one value that stands for all its elements.
template <class T, bool is_single>
class Argument {
 public:
  explicit Argument(const void* address)
      : values_(static_cast<const T*>(address)), single_(is_single ? *values_ : T{}) {}

  T operator[](int64_t i) const { return is_single ? single_ : values_[i]; }
  Vector<T> vector(int64_t i) const { return is_single ? repeated(single_) : load_vector(values_ + i); }

 private:
  const T* values_;
  T single_;
};

template <class Out, class In, auto function, unsigned singles = 0>
void map(void* out, const void* a, const void* b, const void* /*c*/, int64_t count) {
  auto* result = static_cast<Out*>(out);
  const Argument<In, singles == 1> first(a);
  const Argument<In, singles == 2> second(b);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    if constexpr (std::is_invocable_v<decltype(function), In>) {
      result[i] = function(first[i]);
    } else {
      result[i] = function(first[i], second[i]);
    }
  }
}

/// For the commonest opcodes, which are so cheap that counting each vector would double their cost.
template <class T, auto function, unsigned singles>
void unrolled_map(void* out, const void* a, const void* b, const void* /*c*/, int64_t count) {
  auto* result = static_cast<T*>(out);
  const Argument<T, singles == 1> first(a);
  const Argument<T, singles == 2> second(b);
  const auto compute = [&](int64_t i) { store_vector(result + i, function(first.vector(i), second.vector(i))); };
  int64_t done = 0;
  for (; done + 4 * lanes<T> <= count; done += 4 * lanes<T>) {
    for (int64_t i = 0; i < 4; ++i) compute(done + i * lanes<T>);
  }
  for (; done + lanes<T> <= count; done += lanes<T>) compute(done);
  // The constant bound keeps the compiler from vectorising this too.
  for (int i = 1; i < lanes<T> && done < count; ++i, ++done) result[done] = function(first[done], second[done]);
}

template <class T, bool is_single>
void add_products(void* out, const void* a, const void* b, const void* c, int64_t count) {
  const auto* const factors = static_cast<const T*>(c);
  const Vector<T> single = repeated(*factors);
  for (int64_t done = 0; done < count; done += lanes<T>) {
    const int width = lanes_within<T>(count - done);
    const auto load = [&](const void* line) { return load_some(static_cast<const T*>(line) + done, width); };
    store_some(static_cast<T*>(out) + done, load(a) + uncontracted(load(b) * (is_single ? single : load(c))), width);
  }
}

template <Floats (*function)(Floats)>
[[gnu::noinline]] void fetching_map(float* out, const float* x, int64_t count, const char* ahead, int64_t bytes) {
  const int64_t step = bytes > 0 ? bytes * lanes<float> / count : 0;
  for (; count >= lanes<float>; count -= lanes<float>, x += lanes<float>, out += lanes<float>, ahead += step) {
    prefetch(ahead);
    store_vector(out, function(load_vector(x)));
  }
  if (count > 0) store_first(out, function(load_first(x, static_cast<int>(count))), static_cast<int>(count));
}

template <Floats (*function)(Floats)>
void map_of_floats(void* out, const void* a, const void* /*b*/, const void* /*c*/, int64_t count) {
  fetching_map<function>(static_cast<float*>(out), static_cast<const float*>(a), count, static_cast<const char*>(a), 0);
}

FetchingLoop find_fetching(Opcode opcode) {
  switch (opcode) {
    case Opcode::Exp: return fetching_map<vector_exp>;
    case Opcode::Exp2: return fetching_map<vector_exp2>;
    case Opcode::Log: return fetching_map<vector_log>;
    case Opcode::Tanh: return fetching_map<vector_tanh>;
    case Opcode::Erf: return fetching_map<vector_erf>;
    default: return nullptr;
  }
}

/// Pads the tail to whole vectors: the scalar maths routines round differently, and an element's result must not
/// depend on its position.
template <class T, auto function>
void padded_map(void* out, const void* a, const void* b, const void* /*c*/, int64_t count) {
  constexpr int64_t line = 64 / sizeof(T);
  const int64_t body = count / line * line;
  const MapLoop volatile loop = map<T, T, function>;  // One copy of the loop serves both calls.
  loop(out, a, b, nullptr, body);
  if (body == count) return;
  T first[line];
  T second[line];
  for (int64_t i = 0; i < line; ++i) {
    const int64_t at = body + i < count ? body + i : body;
    first[i] = static_cast<const T*>(a)[at];
    second[i] = std::is_invocable_v<decltype(function), T> ? T{} : static_cast<const T*>(b)[at];
  }
  loop(first, first, second, nullptr, line);
  for (int64_t i = body; i < count; ++i) static_cast<T*>(out)[i] = first[i - body];
}

/// `fmod`, whose routine takes a step for each bit of the quotient. While that quotient is a small integer, rounding
/// can only make it one too large, and a fused multiply-add leaves the exact remainder.
template <class T>
void remainders(void* out, const void* a, const void* b, const void* /*c*/, int64_t count) {
  constexpr int64_t run = 64;
  constexpr T largest_quotient = sizeof(T) == 4 ? 0x1p22 : 0x1p51;
  for (int64_t first = 0; first < count; first += run) {
    const T* const dividends = static_cast<const T*>(a) + first;
    const T* const divisors = static_cast<const T*>(b) + first;
    const int64_t length = count - first < run ? count - first : run;
    T rests[run];
    int failures = 0;
#pragma omp simd reduction(| : failures)
    for (int64_t i = 0; i < length; ++i) {
      const T divisor = absolute(divisors[i]);
      const T quotient = round_down(absolute(dividends[i]) / divisor);
      const T rest = multiply_add(-quotient, divisor, absolute(dividends[i]));
      rests[i] = with_sign(rest < 0 ? rest + divisor : rest, dividends[i]);
      failures |= static_cast<int>(!((quotient < largest_quotient) & (absolute(rest) < divisor)));
    }
    for (int64_t i = 0; failures != 0 && i < length; ++i) rests[i] = modulo(dividends[i], divisors[i]);
    for (int64_t i = 0; i < length; ++i) static_cast<T*>(out)[first + i] = rests[i];
  }
}

/// No processor divides vectors of integers, but doubles give the exact quotients of those that fit 32 bits.
template <bool gives_remainders>
void divide_integers(void* out, const void* a, const void* b, const void* /*c*/, int64_t count) {
  constexpr int64_t run = 256;
  for (int64_t first = 0; first < count; first += run) {
    const int64_t* const dividends = static_cast<const int64_t*>(a) + first;
    const int64_t* const divisors = static_cast<const int64_t*>(b) + first;
    int64_t* const results = static_cast<int64_t*>(out) + first;
    const int64_t length = count - first < run ? count - first : run;
    std::uint64_t bits = 0;
#pragma omp simd reduction(| : bits)
    for (int64_t i = 0; i < length; ++i)
      bits |= static_cast<std::uint64_t>(absolute(dividends[i]) | (absolute(divisors[i]) | -int64_t{divisors[i] == 0}));
    if (bits > INT32_MAX) {
      for (int64_t i = 0; i < length; ++i)
        results[i] = gives_remainders ? modulo(dividends[i], divisors[i]) : divide(dividends[i], divisors[i]);
      continue;
    }
#pragma omp simd
    for (int64_t i = 0; i < length; ++i) {
      const auto dividend = static_cast<std::int32_t>(dividends[i]);
      const auto divisor = static_cast<std::int32_t>(divisors[i]);
      const auto quotient = static_cast<std::int32_t>(static_cast<double>(dividend) / divisor);
      results[i] = gives_remainders ? dividend - quotient * divisor : quotient;
    }
  }
}

/// Stirling's series, from 8 up, in doubles: they leave a float all its digits also near the zeros at 1 and 2.
[[gnu::always_inline]] inline float log_gamma_of_positive(float given) {
  const double x = given;
  const double z = x < 8 ? x + 8 : x;
  const double both_ends = x * (x + 7);
  const double skipped = x < 8 ? both_ends * (both_ends + 6) * (both_ends + 10) * (both_ends + 12) : 1;
  const double w = 1 / (z * z);
  const double tail = 1.0 / 1680 - w * (1.0 / 1188 - w * (691.0 / 360360 - w * (1.0 / 156)));
  const double series = (1.0 / 12 - w * (1.0 / 360 - w * (1.0 / 1260 - w * tail))) * w * z;
  const double value = (z - 0.5) * math_log(z) - z + 0.9189385332046728 + series - math_log(skipped);
  return given == 1 || given == 2 ? 0 : static_cast<float>(value);
}

void log_gammas(void* out, const void* a, const void* /*b*/, const void* /*c*/, int64_t count) {
  constexpr int64_t run = 64;
  for (int64_t first = 0; first < count; first += run) {
    const float* const x = static_cast<const float*>(a) + first;
    const int64_t length = count - first < run ? count - first : run;
    float values[run];
    padded_map<float, [](float each) __attribute__((always_inline)) { return log_gamma_of_positive(each); }>(
        values, x, x, nullptr, length);
    for (int64_t i = 0; i < length; ++i) {
      const bool is_plain = x[i] > 0 && x[i] < __builtin_inff();
      static_cast<float*>(out)[first + i] = is_plain ? values[i] : static_cast<float>(log_gamma(x[i]));
    }
  }
}

template <class T, unsigned singles = 0>
void select(void* out, const void* a, const void* b, const void* c, int64_t count) {
  const Argument<T, (singles & 2U) != 0> second(b);
  const Argument<T, (singles & 4U) != 0> third(c);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    const T chosen = second[i];
    const T otherwise = third[i];
    static_cast<T*>(out)[i] = static_cast<const Mask*>(a)[i] != 0 ? chosen : otherwise;
  }
}

template <class T, auto holds>
void choose(void* out, const void* const* arguments, unsigned singles, int64_t count) {
  constexpr int vectors = 4;
  // A single value becomes a short tile that is read again and again, so one loop serves any mix of arguments.
  Vector<T> copies[4][vectors];
  const T* from[4];
  int64_t steps[4];
#pragma GCC unroll 4
  for (unsigned i = 0; i < 4; ++i) {
    const bool is_single = (singles >> i & 1U) != 0;
    const auto* const given = static_cast<const T*>(arguments[i]);
    for (int v = 0; is_single && v < vectors; ++v) copies[i][v] = repeated(*given);
    from[i] = is_single ? reinterpret_cast<const T*>(copies[i]) : given;
    steps[i] = is_single ? 0 : vectors * lanes<T>;
  }
  const auto compute = [&](T* to, int at, int width) __attribute__((always_inline)) {
    const auto load = [&](int i) { return load_some(from[i] + at, width); };
    const Vector<T> chosen = load(2);
    const Vector<T> otherwise = load(3);
    store_some(to + at, holds(load(0), load(1)) ? chosen : otherwise, width);
  };
  auto* result = static_cast<T*>(out);
  for (; count >= vectors * lanes<T>; count -= vectors * lanes<T>, result += vectors * lanes<T>) {
#pragma GCC unroll 4
    for (int v = 0; v < vectors; ++v) compute(result, v * lanes<T>, lanes<T>);
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) from[i] += steps[i];
  }
  for (int at = 0; at < count; at += lanes<T>) compute(result, at, lanes_within<T>(count - at));
}

void random_bits(void* out, const void* a, const void* b, const void* c, int64_t count) {
  for (int64_t done = 0; done < count; done += lanes<double>) {
    const int width = lanes_within<double>(count - done);
    const auto bits = [&](const void* tile) {
      return __builtin_bit_cast(WideBits, load_some(static_cast<const double*>(tile) + done, width));
    };
    const WideBits result = philox(bits(a), bits(b), bits(c));
    store_some(static_cast<double*>(out) + done, __builtin_bit_cast(Vector<double>, result), width);
  }
}

void dropout_mask(void* out, const void* a, const void* b, const void* c, int64_t count) {
  namespace hash = position_hash;
  auto* const keeps = static_cast<Mask*>(out);
  const auto* const positions = static_cast<const std::uint64_t*>(a);
  const std::uint64_t salt = *static_cast<const std::uint64_t*>(b);
  const int64_t threshold = *static_cast<const int64_t*>(c);
  const auto least = static_cast<std::uint32_t>(threshold > 0 ? threshold : 0);
  const Mask yes = threshold > UINT32_MAX ? 0 : 1;
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    auto bits = static_cast<std::uint32_t>((positions[i] * hash::golden_ratio + salt) >> 32U);
    bits = (bits ^ bits >> hash::first_fold) * hash::first_factor + static_cast<std::uint32_t>(salt);
    keeps[i] = (bits ^ bits >> hash::second_fold) * hash::second_factor >= least ? yes : 0;
  }
}

template <class Visitor>
auto visit_register(DType type, Visitor visitor) {
  if (type == float32) return visitor(float{});
  if (type == float64) return visitor(double{});
  return type == int64 ? visitor(int64_t{}) : visitor(Mask{});
}

template <class T>
MapLoop floating_loop(Opcode opcode) {
  constexpr bool single = sizeof(T) == 4;
  switch (opcode) {
    case Opcode::Floor: return map<T, T, [](T x) { return round_down(x); }>;
    case Opcode::Ceil: return map<T, T, [](T x) -> T { return single ? __builtin_ceilf(x) : __builtin_ceil(x); }>;
    case Opcode::Round: return map<T, T, [](T x) -> T { return single ? __builtin_rintf(x) : __builtin_rint(x); }>;
    case Opcode::Sqrt: return map<T, T, [](T x) -> T { return single ? __builtin_sqrtf(x) : __builtin_sqrt(x); }>;
    case Opcode::Mod: return remainders<T>;
    case Opcode::Exp: return single ? map_of_floats<vector_exp> : padded_map<double, exponential>;
    case Opcode::Expm1: return padded_map<T, [](T x) { return math_expm1(x); }>;
    case Opcode::Log:
      return single ? map_of_floats<vector_log> : padded_map<double, [](double x) { return math_log(x); }>;
    case Opcode::Log1p: return padded_map<T, [](T x) { return math_log1p(x); }>;
    case Opcode::Sin: return padded_map<T, [](T x) { return math_sin(x); }>;
    case Opcode::Cos: return padded_map<T, [](T x) { return math_cos(x); }>;
    case Opcode::Tan: return padded_map<T, [](T x) { return math_tan(x); }>;
    case Opcode::Asin: return padded_map<T, [](T x) { return math_asin(x); }>;
    case Opcode::Acos: return padded_map<T, [](T x) { return math_acos(x); }>;
    case Opcode::Atan: return padded_map<T, [](T x) { return math_atan(x); }>;
    case Opcode::Sinh: return padded_map<T, [](T x) { return math_sinh(x); }>;
    case Opcode::Cosh: return padded_map<T, [](T x) { return math_cosh(x); }>;
    case Opcode::Tanh:
      return single ? map_of_floats<vector_tanh> : padded_map<double, [](double x) { return math_tanh(x); }>;
    case Opcode::Erf:
      return single ? map_of_floats<vector_erf> : padded_map<double, [](double x) { return math_erf(x); }>;
    case Opcode::Exp2:
      return single ? map_of_floats<vector_exp2> : padded_map<double, [](double x) { return math_exp2(x); }>;
    case Opcode::Log2: return padded_map<T, [](T x) { return math_log2(x); }>;
    case Opcode::Log10: return padded_map<T, [](T x) { return math_log10(x); }>;
    case Opcode::Asinh: return padded_map<T, [](T x) { return math_asinh(x); }>;
    case Opcode::Acosh: return padded_map<T, [](T x) { return math_acosh(x); }>;
    case Opcode::Atanh: return padded_map<T, [](T x) { return math_atanh(x); }>;
    case Opcode::Hypot: return padded_map<T, [](T a, T b) { return math_hypot(a, b); }>;
    case Opcode::Erfc: return padded_map<T, [](T x) { return math_erfc(x); }>;
    case Opcode::Lgamma: return single ? log_gammas : map<double, double, log_gamma>;
    case Opcode::Pow: return padded_map<T, [](T a, T b) { return math_pow(a, b); }>;
    case Opcode::Atan2: return padded_map<T, [](T a, T b) { return math_atan2(a, b); }>;
    default: return nullptr;
  }
}

MapLoop integer_loop(Opcode opcode) {
  using Bits = std::uint64_t;
  switch (opcode) {
    case Opcode::ShiftRight: return map<Bits, Bits, [](Bits a, Bits b) { return (a >> (b & 63U)); }>;
    case Opcode::ShiftLeft: return map<Bits, Bits, [](Bits a, Bits b) { return a << (b & 63U); }>;
    case Opcode::BitAnd: return map<Bits, Bits, [](Bits a, Bits b) { return a & b; }>;
    case Opcode::BitOr: return map<Bits, Bits, [](Bits a, Bits b) { return a | b; }>;
    case Opcode::BitXor: return map<Bits, Bits, [](Bits a, Bits b) { return a ^ b; }>;
    case Opcode::Pow: return map<int64_t, int64_t, integer_power>;
    case Opcode::Mod: return divide_integers<true>;
    case Opcode::Philox: return random_bits;
    default: return nullptr;
  }
}

template <class T, auto function, unsigned singles>
MapLoop common_loop() {
  if constexpr (std::is_floating_point_v<T>) {
    return unrolled_map<T, function, singles>;
  } else {
    return map<T, T, function, singles>;
  }
}

template <class T, unsigned singles>
MapLoop binary_loop(Opcode opcode) {
  switch (opcode) {
    case Opcode::Add: return common_loop<T, add_values, singles>();
    case Opcode::Sub: return common_loop<T, subtract_values, singles>();
    case Opcode::Mul: return common_loop<T, multiply_values, singles>();
    case Opcode::Div:
      if constexpr (std::is_integral_v<T>) {
        return divide_integers<false>;
      } else {
        return common_loop<T, divide_values, singles>();
      }
    case Opcode::Min: return common_loop<T, lesser_value, singles>();
    case Opcode::Max: return common_loop<T, greater_value, singles>();
    case Opcode::Less: return map<Mask, T, [](T a, T b) -> Mask { return a < b; }, singles>;
    case Opcode::LessEqual: return map<Mask, T, [](T a, T b) -> Mask { return a <= b; }, singles>;
    case Opcode::Equal: return map<Mask, T, [](T a, T b) -> Mask { return a == b; }, singles>;
    default: return nullptr;
  }
}

template <class T>
MapLoop arithmetic_loop(Opcode opcode) {
  if (const MapLoop loop = binary_loop<T, 0>(opcode)) return loop;
  switch (opcode) {
    case Opcode::Neg: return map<T, T, negate<T>>;
    case Opcode::Abs: return map<T, T, [](T x) { return absolute(x); }>;
    default: break;
  }
  if constexpr (std::is_floating_point_v<T>) {
    return floating_loop<T>(opcode);
  } else {
    return integer_loop(opcode);
  }
}

template <class Format>
typename Format::Held narrow(typename Format::Held x) {
  return Format::load(Format::store(x));
}

Floats rounded_to_float16(Floats x) { return widened(narrowed(x, Float16{}), Float16{}); }

MapLoop find_map(const Instruction& instruction, DType argument) {
  switch (instruction.opcode) {
    case Opcode::Convert:
      return visit_register(instruction.type, [&]<class To>(To) {
        return visit_register(argument, []<class From>(From) -> MapLoop { return map<To, From, convert<To, From>>; });
      });
    case Opcode::Narrow:
      if (static_cast<DType>(instruction.immediate.integer) == float16) return map_of_floats<rounded_to_float16>;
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

template <class T>
MapLoop loop_with_singles(Opcode opcode, unsigned singles) {
  if (opcode != Opcode::Select) return singles == 1 ? binary_loop<T, 1>(opcode) : binary_loop<T, 2>(opcode);
  if (singles == 2) return select<T, 2>;
  return singles == 4 ? select<T, 4> : nullptr;
}

MapLoop find_map_with_singles(Opcode opcode, DType argument, unsigned singles) {
  if (argument == float32) return loop_with_singles<float>(opcode, singles);
  return argument == float64 ? loop_with_singles<double>(opcode, singles) : nullptr;
}

template <class T>
ChoiceLoop choice_loop(Opcode comparison) {
  if (comparison == Opcode::Less) return choose<T, [](Vector<T> a, Vector<T> b) { return a < b; }>;
  if (comparison == Opcode::LessEqual) return choose<T, [](Vector<T> a, Vector<T> b) { return a <= b; }>;
  return choose<T, [](Vector<T> a, Vector<T> b) { return a == b; }>;
}

ChoiceLoop find_choice(Opcode comparison, DType type) {
  return type == float32 ? choice_loop<float>(comparison) : choice_loop<double>(comparison);
}

MapLoop find_add_products(DType type, bool is_single) {
  if (type == float32) return is_single ? add_products<float, true> : add_products<float, false>;
  return is_single ? add_products<double, true> : add_products<double, false>;
}

ChainLoop find_chain(DType type) { return type == float32 ? run_chain<float> : run_chain<double>; }

template <auto fold, bool rounds>
ReduceLoop fold_loop(DType type, bool rows_adjacent) {
  if (type == float32) return rows_adjacent ? reduce_across<float, fold> : reduce_along<float, fold, rounds>;
  if (type == float64) return rows_adjacent ? reduce_across<double, fold> : reduce_along<double, fold, false>;
  return rows_adjacent ? reduce_integers_across<fold> : reduce_integers_along<fold>;
}

ReduceLoop find_reduce(Opcode opcode, DType type, bool rows_adjacent) {
  switch (opcode) {
    case Opcode::ReduceSum: return fold_loop<add_values, true>(type, rows_adjacent);
    case Opcode::ReduceProd: return fold_loop<multiply_values, true>(type, rows_adjacent);
    // With the total second, the next step need not wait for a test of it.
    case Opcode::ReduceMin:
      return fold_loop<[](auto total, auto x) { return lesser_value(x, total); }, false>(type, rows_adjacent);
    default: return fold_loop<[](auto total, auto x) { return greater_value(x, total); }, false>(type, rows_adjacent);
  }
}

}  // namespace

const VectorLoops TENON_LOOPS{find_map,
                              find_map_with_singles,
                              find_fetching,
                              find_choice,
                              find_add_products,
                              find_chain,
                              find_load,
                              find_store,
                              stream,
                              find_take,
                              are_below,
                              find_reduce,
                              dropout_mask,
                              moments_along,
                              moments_across,
                              softmax_loops<false>,
                              softmax_loops<true>,
                              write_positions};

}  // namespace tenon::detail::cpu
