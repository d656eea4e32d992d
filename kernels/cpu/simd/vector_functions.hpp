#pragma once

// The other functions of floats that networks spend their time in. glibc has vector forms only for some processors and
// compilers. The polynomials are weighted minimax fits, whose own error is under a tenth of a float's rounding.

#include "kernels/cpu/simd/vector_exp.hpp"

namespace tenon::detail::cpu {

/// Highest power first.
template <class... Lower>
static inline Floats polynomial(Floats x, float highest, Lower... lower) {
  Floats sum = repeated(highest);
  ((sum = sum * x + lower), ...);
  return sum;
}

/// `magnitude` must not be negative.
static inline Floats with_sign_of(Floats x, Floats magnitude) {
  return __builtin_bit_cast(
      Floats, __builtin_bit_cast(FloatBits, magnitude) | (__builtin_bit_cast(FloatBits, x) & 0x80000000U));
}

/// Keeps NaN.
static inline Floats capped(Floats x, float limit) { return x > limit ? repeated(limit) : x; }

/// For a series in which a square this small changes nothing, where a subnormal one would take a hundred cycles.
static inline Floats normal_square(Floats magnitude) {
  const Floats bounded = magnitude < 0x1p-30F ? repeated(0x1p-30F) : magnitude;
  return bounded * bounded;
}

static inline Floats vector_tanh(Floats x) {
  const Floats a = capped(magnitudes(x), 10);
  const Floats square = normal_square(a);
  const Floats near_zero = a + a * (square * polynomial(square, -0.00569581287F, 0.0206308253F, -0.0537371412F,
                                                        0.133314103F, -0.333332807F));
  const Floats far = 1 - 2 / (joined(split_exp(a + a)) + 1);
  return with_sign_of(x, a > 0.625F ? far : near_zero);
}

#if defined(__AVX512F__)
/// A polynomial for each eighth of [0, 4), in the distance from its start. One instruction looks up among 32 floats.
static inline Floats vector_erf(Floats x) {
  alignas(64) static constexpr float coefficients[][32] = {
      {0.117989406F,  0.09938075F,   0.07311472F,   0.06323876F,   -0.03326772F,   -0.060339887F, -0.12187724F,
       -0.1329813F,   -0.023755167F, -0.008256543F, -0.076356284F, -0.0015619629F, -0.059215132F, -0.023541547F,
       -0.036223326F, 0.09757218F,   -0.054264907F, -0.028997652F, -0.047156222F,  0.09376602F,   0.09196955F,
       0.07008514F,   -0.026083171F, 0.024767585F,  0.07032687F,   -0.006770662F,  -0.034033496F, -0.08258358F,
       -0.084777914F, 0.00881194F,   0.016716111F,  0.05208041F},
      {-0.0016836103F, 0.0683584F,     0.1261684F,     0.15676142F,   0.1932797F,    0.18480232F,   0.1724261F,
       0.13440496F,    0.0541575F,     0.011050203F,   0.0055136373F, -0.038823284F, -0.027960494F, -0.04135109F,
       -0.032772552F,  -0.0716148F,    -0.0112967845F, -0.012256977F, 0.000565533F,  -0.042732824F, -0.038345702F,
       -0.028222913F,  0.006539964F,   -0.009888298F,  -0.024926286F, 0.0019377292F, 0.011505071F,  0.02829906F,
       0.029104292F,   -0.0030499587F, -0.005756247F,  -0.017910369F},
      {-0.3759575F,    -0.3585949F,    -0.30894312F,  -0.23351033F,  -0.14758064F,  -0.056591243F,  0.024150597F,
       0.09019948F,    0.14021422F,    0.16450875F,   0.16600959F,   0.15890932F,   0.1366168F,     0.11375472F,
       0.08821782F,    0.07110161F,    0.045330238F,  0.031281352F,  0.019277623F,  0.017440915F,   0.012074686F,
       0.007748676F,   0.0015400735F,  0.0025067606F, 0.0037770332F, 8.926012e-05F, -0.0012777742F, -0.0034629502F,
       -0.0036048242F, 0.00039620872F, 0.0007259806F, 0.0022418692F},
      {-6.097254e-06F, -0.13886987F,    -0.2650188F,    -0.36770976F,   -0.4393347F,     -0.47714046F,    -0.4820565F,
       -0.459004F,     -0.41520712F,    -0.35816893F,   -0.29556623F,   -0.23429595F,    -0.17827725F,    -0.130707F,
       -0.09224958F,   -0.063098386F,   -0.0411758F,    -0.026128402F,  -0.015936643F,   -0.009718599F,   -0.005649669F,
       -0.0031696928F, -0.0015456376F,  -0.0008894218F, -0.0005812521F, -0.00018540476F, -1.4278123e-05F, 0.0001514397F,
       0.00018059343F, -2.8686447e-05F, -4.25817e-05F,  -0.00012376733F},
      {1.1283792F,     1.1108855F,     1.0600145F,     0.98035455F,    0.8787814F,     0.76349854F,    0.64292794F,
       0.52474177F,    0.4151097F,     0.3182764F,     0.2365192F,     0.1703609F,     0.118927635F,   0.0804709F,
       0.052772608F,   0.03355029F,    0.020663455F,   0.012338684F,   0.0071393405F,  0.004011018F,   0.0021828408F,
       0.001151372F,   0.0005847914F,  0.0002914577F,  0.00014290397F, 6.4380314e-05F, 2.7390064e-05F, 8.4098965e-06F,
       9.4556094e-07F, 2.6770792e-06F, 1.7583496e-06F, 3.073715e-06F},
      {0.0F,       0.1403162F, 0.2763264F,  0.4041169F,  0.5204999F,  0.6232409F,  0.71115565F, 0.7840751F,
       0.8427008F, 0.8883882F, 0.92290014F, 0.94817007F, 0.96610516F, 0.97844374F, 0.9866717F,  0.99199003F,
       0.9953223F, 0.997346F,  0.9985373F,  0.99921703F, 0.999593F,   0.9997946F,  0.9998994F,  0.99995214F,
       0.9999779F, 0.9999901F, 0.9999957F,  0.9999982F,  0.9999993F,  0.9999997F,  0.9999999F,  0.99999994F}};
  const Floats a = capped(magnitudes(x), 3.99F);
  const __m512i eighth = _mm512_maskz_cvttps_epi32(0xffff, a * 8);
  const Floats distance = a - _mm512_maskz_cvtepi32_ps(0xffff, eighth) * 0.125F;
  const auto coefficient = [&](int row) {
    return Floats{_mm512_permutex2var_ps(load_vector(coefficients[row]), eighth, load_vector(coefficients[row] + 16))};
  };
  Floats sum = coefficient(0);
#pragma GCC unroll 5
  for (int row = 1; row < 6; ++row) sum = sum * distance + coefficient(row);
  return with_sign_of(x, sum);
}
#else
static inline Floats vector_erf(Floats x) {
  const Floats a = capped(magnitudes(x), 4);
  const Floats near_zero = a + a * polynomial(normal_square(a), 7.80690316e-05F, -0.00079978531F, 0.0051871622F,
                                              -0.0268533472F, 0.112835787F, -0.37612626F, 0.128379166F);
  const Floats log_of_rest =
      a * polynomial(a, 0.000210179205F, -0.00318309432F, 0.0227860119F, -0.105096549F, -0.635846496F, -1.12847555F);
  return with_sign_of(x, a > 1 ? 1 - joined(split_exp(log_of_rest)) : near_zero);
}
#endif

/// Of a positive normal float, divided by two to the power of `shift`.
static inline Floats log_of_normal(Floats x, Floats shift) {
  constexpr auto root_of_half = __builtin_bit_cast(std::uint32_t, 0.70710678F);
  const FloatBits bits = __builtin_bit_cast(FloatBits, x) - root_of_half;
  const Floats power = __builtin_convertvector(__builtin_bit_cast(Vector<std::int32_t>, bits) >> 23, Floats) - shift;
  const Floats rest = __builtin_bit_cast(Floats, (bits & 0x7fffffU) + root_of_half) - 1;
  // log(1 + rest) is 2 atanh(ratio), and twice the ratio is rest - rest * ratio.
  const Floats ratio = rest / (2 + rest);
  const Floats square = ratio * ratio;
  const Floats series = square * polynomial(square, 2 * 0.149354711F, 2 * 0.199887902F, 2 * 0.33333388F);
  return power * 0x1.62e4p-1F + (rest - (ratio * (rest - series) - power * 0x1.7f7d1cp-20F));
}

static inline Floats vector_log(Floats x) {
  constexpr float infinity = __builtin_inff();
  const auto is_subnormal = x < 0x1p-126F;
  if (all_less(is_subnormal ? repeated(infinity) : x, infinity)) return log_of_normal(x, Floats{});
  // The bits of a subnormal are its value times 2^149.
  const Floats scaled = __builtin_convertvector(__builtin_bit_cast(Vector<std::int32_t>, x), Floats);
  const Floats value = log_of_normal(is_subnormal ? scaled : x, is_subnormal ? repeated(149.0F) : Floats{});
  const Floats beyond = x == 0 ? repeated(-infinity) : (x < 0 ? repeated(__builtin_nanf("")) : x);
  return (x > 0 ? x : repeated(infinity)) < infinity ? value : beyond;
}

}  // namespace tenon::detail::cpu
