// The op table's rows for special functions, fused arithmetic and the rarer activations.

#include "tests/ops/op_table.hpp"

#include <tenon/tenon.hpp>

namespace tenon::test {

namespace {

constexpr Traits real_function{.gives = Gives::Real, .zero_dim = true};

/// The row of an op on integers, and those of its operator and its assigning operator.
void add_bitwise(OpTable& table, const std::string& name, const std::string& symbol, const std::array<Run, 3>& runs,
                 const std::function<int64_t(int64_t, int64_t)>& bits, Takes takes = Takes::Bits) {
  const std::vector<Input> inputs{real({batch, 4}, -9, 9), real({4}, 0, 2)};
  const Reference reference = [=](Arrays x) {
    return zipped(x[0], x[1],
                  [&](double a, double b) { return bits(static_cast<int64_t>(a), static_cast<int64_t>(b)); });
  };
  table.add(name, inputs, runs[0], reference, {.takes = takes, .zero_dim = true});
  table.add("operator" + symbol, inputs, runs[1], reference, {.takes = takes});
  table.add("operator" + symbol + "=", inputs, runs[2], reference, {.takes = takes, .in_place = true});
}

void add_bitwise_rows(OpTable& table) {
  add_bitwise(table, "bitwise_and", "&",
              {[](Tensors x) { return bitwise_and(x[0], x[1]); }, [](Tensors x) { return x[0] & x[1]; },
               [](Tensors x) { return x[0] &= x[1]; }},
              std::bit_and<>());
  add_bitwise(table, "bitwise_or", "|",
              {[](Tensors x) { return bitwise_or(x[0], x[1]); }, [](Tensors x) { return x[0] | x[1]; },
               [](Tensors x) { return x[0] |= x[1]; }},
              std::bit_or<>());
  add_bitwise(table, "bitwise_xor", "^",
              {[](Tensors x) { return bitwise_xor(x[0], x[1]); }, [](Tensors x) { return x[0] ^ x[1]; },
               [](Tensors x) { return x[0] ^= x[1]; }},
              std::bit_xor<>());
  add_bitwise(
      table, "bitwise_left_shift", "<<",
      {[](Tensors x) { return bitwise_left_shift(x[0], x[1]); }, [](Tensors x) { return x[0] << x[1]; },
       [](Tensors x) { return x[0] <<= x[1]; }},
      [](int64_t a, int64_t b) { return a << b; }, Takes::Integers);
  add_bitwise(
      table, "bitwise_right_shift", ">>",
      {[](Tensors x) { return bitwise_right_shift(x[0], x[1]); }, [](Tensors x) { return x[0] >> x[1]; },
       [](Tensors x) { return x[0] >>= x[1]; }},
      [](int64_t a, int64_t b) { return a >> b; }, Takes::Integers);
  const Reference inverted = [](Arrays x) { return mapped(x[0], [](double a) { return -1 - a; }); };
  const Input whole{.shape = {batch, 4}, .dtype = int16};
  table.add("bitwise_not", {whole}, [](Tensors x) { return bitwise_not(x[0]).to(int64); }, inverted,
            {.gives = Gives::Int64});
  table.add("operator~", {whole}, [](Tensors x) { return (~x[0]).to(int64); }, inverted, {.gives = Gives::Int64});
}

}  // namespace

void add_function_rows(OpTable& table) {
  table.add_anchored("exp2", {real({batch, 4})}, [](Tensors x) { return exp2(x[0]); }, real_function);
  table.add_anchored("asinh", {real({batch, 4})}, [](Tensors x) { return asinh(x[0]); }, real_function);
  table.add_anchored("erfc", {real({batch, 4})}, [](Tensors x) { return erfc(x[0]); }, real_function);
  table.add_anchored("trunc", {real({batch, 4})}, [](Tensors x) { return trunc(x[0]); }, {.zero_dim = true});
  table.add_anchored("log2", {real({batch, 4}, 0.25, 4)}, [](Tensors x) { return log2(x[0]); }, real_function);
  table.add_anchored("log10", {real({batch, 4}, 0.25, 4)}, [](Tensors x) { return log10(x[0]); }, real_function);
  table.add_anchored("acosh", {real({batch, 4}, 1.25, 4)}, [](Tensors x) { return acosh(x[0]); }, real_function);
  table.add_anchored("atanh", {real({batch, 4}, -0.8, 0.8)}, [](Tensors x) { return atanh(x[0]); }, real_function);
  table.add_anchored("erfinv", {real({batch, 4}, -0.8, 0.8)}, [](Tensors x) { return erfinv(x[0]); }, real_function);
  table.add_anchored("lgamma", {real({batch, 4}, 0.5, 4)}, [](Tensors x) { return lgamma(x[0]); }, real_function);
  table.add_anchored("digamma", {real({batch, 4}, 0.5, 4)}, [](Tensors x) { return digamma(x[0]); }, real_function);
  table.add_anchored("logit", {real({batch, 4}, 0.1, 0.9)}, [](Tensors x) { return logit(x[0]); }, real_function);
  table.add_anchored("logit:eps", {real({batch, 4})}, [](Tensors x) { return logit(x[0], 0.125); }, real_function);
  table.add_anchored(
      "hypot", {real({batch, 4}), real({4})}, [](Tensors x) { return hypot(x[0], x[1]); }, real_function);
  table.add_anchored(
      "logaddexp", {real({batch, 4}), real({4})}, [](Tensors x) { return logaddexp(x[0], x[1]); }, real_function);
  table.add_anchored(
      "xlogy", {real({batch, 4}), real({4}, 0.5, 3)}, [](Tensors x) { return xlogy(x[0], x[1]); }, real_function);
  table.add_anchored("add:alpha", {real({batch, 4}), real({4})},
                     [](Tensors x) { return add(x[0], x[1], {.alpha = 2}); }, {.zero_dim = true});
  table.add_anchored("sub:alpha", {real({batch, 4}), real({4})},
                     [](Tensors x) { return sub(x[0], x[1], {.alpha = 2}); },
                     {.takes = Takes::Numbers, .zero_dim = true});
  table.add_anchored("div:trunc", {real({batch, 4}), divisor({4}, 0.6, 2)},
                     [](Tensors x) { return div(x[0], x[1], {RoundingMode::Trunc}); }, {.zero_dim = true});
  table.add_anchored("div:floor", {real({batch, 4}), divisor({4}, 0.6, 2)},
                     [](Tensors x) { return div(x[0], x[1], {RoundingMode::Floor}); }, {.zero_dim = true});
  table.add_anchored("fmod", {real({batch, 4}), divisor({4}, 0.6, 2)}, [](Tensors x) { return fmod(x[0], x[1]); },
                     {.zero_dim = true});
  table.add_anchored("clamp_min", {real({batch, 4}), real({4})}, [](Tensors x) { return clamp_min(x[0], x[1]); },
                     {.zero_dim = true});
  table.add_anchored("clamp_max", {real({batch, 4}), real({4})}, [](Tensors x) { return clamp_max(x[0], x[1]); },
                     {.zero_dim = true});
  table.add_anchored(
      "lerp", {real({batch, 4}), real({4}), real({batch, 1})}, [](Tensors x) { return lerp(x[0], x[1], x[2]); },
      real_function);
  table.add_anchored("addcmul", {real({batch, 4}), real({4}), real({batch, 1})},
                     [](Tensors x) { return addcmul(x[0], x[1], x[2], {.value = 2}); }, {.zero_dim = true});
  table.add_anchored(
      "addcdiv", {real({batch, 4}), real({4}), divisor({batch, 1}, 0.6, 2)},
      [](Tensors x) { return addcdiv(x[0], x[1], x[2], {.value = 0.5}); }, real_function);
  table.add_anchored("nan_to_num", {real({batch, 4})},
                     [](Tensors x) { return nan_to_num(x[0], {.nan = 2, .posinf = 7}); }, {.zero_dim = true});
  table.add_anchored("relu6", {real({batch, 4}, -4, 7)}, [](Tensors x) { return relu6(x[0]); }, {.zero_dim = true});
  table.add_anchored(
      "hardsigmoid", {real({batch, 4}, -4, 7)}, [](Tensors x) { return hardsigmoid(x[0]); }, real_function);
  table.add_anchored("hardswish", {real({batch, 4}, -4, 7)}, [](Tensors x) { return hardswish(x[0]); }, real_function);
  table.add_anchored("mish", {real({batch, 4}, -4, 7)}, [](Tensors x) { return mish(x[0]); }, real_function);
  table.add_anchored("selu", {real({batch, 4}, -4, 7)}, [](Tensors x) { return selu(x[0]); }, real_function);
  table.add_anchored(
      "logsigmoid", {real({batch, 4}, -4, 7)}, [](Tensors x) { return logsigmoid(x[0]); }, real_function);
  table.add_anchored("softsign", {real({batch, 4}, -4, 7)}, [](Tensors x) { return softsign(x[0]); }, real_function);
  table.add_anchored(
      "tanhshrink", {real({batch, 4}, -4, 7)}, [](Tensors x) { return tanhshrink(x[0]); }, real_function);
  table.add_anchored("celu", {real({batch, 4})}, [](Tensors x) { return celu(x[0], 0.5); }, real_function);
  table.add_anchored("hardtanh", {real({batch, 4})}, [](Tensors x) { return hardtanh(x[0], -0.5, 1.25); },
                     {.zero_dim = true});
  table.add_anchored("softshrink", {real({batch, 4})}, [](Tensors x) { return softshrink(x[0]); }, real_function);
  table.add_anchored("hardshrink", {real({batch, 4})}, [](Tensors x) { return hardshrink(x[0]); }, real_function);
  table.add_anchored("threshold", {real({batch, 4})}, [](Tensors x) { return threshold(x[0], 0.5, -4); },
                     {.zero_dim = true});
  table.add_anchored("prelu", {real({batch, 2, 2}), real({2})}, [](Tensors x) { return prelu(x[0], x[1]); },
                     {.gives = Gives::Real});
  table.add_anchored("glu", {real({batch, 4})}, [](Tensors x) { return glu(x[0]); }, {.gives = Gives::Real});
  add_bitwise_rows(table);
  table.add_anchored("frac", {real({batch, 4})}, [](Tensors x) { return frac(x[0]); },
                     {.takes = Takes::Reals, .zero_dim = true});
  table.add_anchored("clip", {real({batch, 4})}, [](Tensors x) { return clip(x[0], -0.75, 1.25); },
                     {.gives = Gives::Real, .zero_dim = true});
  table.add_anchored("deg2rad", {real({batch, 4})}, [](Tensors x) { return deg2rad(x[0]); },
                     {.gives = Gives::Real, .zero_dim = true});
  table.add_anchored("rad2deg", {real({batch, 4})}, [](Tensors x) { return rad2deg(x[0]); },
                     {.gives = Gives::Real, .zero_dim = true});
  table.add_anchored("sinc", {real({batch, 4})}, [](Tensors x) { return sinc(x[0]); },
                     {.gives = Gives::Real, .zero_dim = true});
}

}  // namespace tenon::test
