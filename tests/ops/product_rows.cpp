// The op table's rows for matmuls and einsum.

#include <tenon/ops/products.hpp>

#include "tests/ops/op_table.hpp"

#include <map>

namespace tenon::test {
namespace {

constexpr Traits numbers{.takes = Takes::Numbers};

/// Sums over every value of every letter, with one term for each input.
Reference contraction(const std::vector<std::string>& terms, const std::string& result) {
  return [=](Arrays x) {
    std::map<char, int64_t> sizes;
    for (std::size_t i = 0; i < terms.size(); ++i) {
      for (std::size_t axis = 0; axis < terms[i].size(); ++axis) {
        int64_t& size = sizes.try_emplace(terms[i][axis], 1).first->second;
        if (size == 1) size = x[i].shape[axis];
      }
    }
    std::string letters;
    Shape space;
    for (const auto& [letter, size] : sizes) {
      letters += letter;
      space.push_back(size);
    }
    const auto pick = [&](const std::string& term, const Position& at) {
      Position picked;
      for (const char letter : term) picked.push_back(at[letters.find(letter)]);
      return picked;
    };
    Array out = filled(pick(result, space), 0);
    for_each_position(space, [&](const Position& at) {
      double term = 1;
      for (std::size_t i = 0; i < terms.size(); ++i) term *= x[i].at(pick(terms[i], at));
      out.values[out.offset(pick(result, at))] += term;
    });
    return out;
  };
}

/// `reference` of just two of the inputs.
Reference of(std::size_t first, std::size_t second, const Reference& reference) {
  return [=](Arrays x) { return reference(std::vector{x[first], x[second]}); };
}

void add_matmuls(OpTable& table) {
  const auto add = [&](const std::string& variant, const Shape& a, const Shape& b, const Reference& reference) {
    table.add(
        "matmul:" + variant, {real(a), real(b)}, [](Tensors x) { return matmul(x[0], x[1]); }, reference, numbers);
  };
  const Reference plain = contraction({"ik", "kj"}, "ij");
  add("matrices", {batch, 4}, {4, 5}, plain);
  add("inner", {2, batch}, {batch, 4}, plain);
  add("vectors", {batch}, {batch}, contraction({"k", "k"}, ""));
  add("row", {4}, {batch, 4, 2}, contraction({"k", "bkj"}, "bj"));
  add("column", {2, batch, 4}, {4}, contraction({"bik", "k"}, "bi"));
  add("batched", {batch, 2, 4}, {batch, 4, 2}, contraction({"bik", "bkj"}, "bij"));
  add("folded", {2, batch, 4}, {4, 2}, contraction({"bik", "kj"}, "bij"));
  add("broadcast", {2, 1, 2, 4}, {batch, 4, 2}, contraction({"abik", "bkj"}, "abij"));
  table.add("matmul_out", {real({batch, 5}), real({batch, 4}), real({4, 5})},
            [](Tensors x) { return matmul_out(x[0], x[1], x[2]); }, of(1, 2, plain),
            {.takes = Takes::Numbers, .in_place = true});
  table.add(
      "dot", {real({batch}), real({batch})}, [](Tensors x) { return dot(x[0], x[1]); }, contraction({"k", "k"}, ""),
      numbers);
  table.add(
      "outer", {real({batch}), real({4})}, [](Tensors x) { return outer(x[0], x[1]); }, contraction({"i", "j"}, "ij"));
}

void add_matmul_gradients(OpTable& table) {
  const Input a = real({batch, 2, 4});
  const Input b = real({4, 5});
  const Input upstream = real({batch, 2, 5});
  const Reference for_a = contraction({"bij", "kj"}, "bik");
  const Reference for_b = contraction({"bij", "bik"}, "kj");
  table.add(
      "matmul_backward:a", {upstream, a, b}, [](Tensors x) { return matmul_backward(x[0], x[1], x[2]).a; },
      of(0, 2, for_a), numbers);
  table.add(
      "matmul_backward:b", {upstream, a, b}, [](Tensors x) { return matmul_backward(x[0], x[1], x[2]).b; },
      of(0, 1, for_b), numbers);
  for (const bool first : {true, false}) {
    table.add("matmul_backward_out", {first ? a : b, upstream, a, b},
              [=](Tensors x) {
                matmul_backward_out(first ? MatmulGradients{.a = x[0]} : MatmulGradients{.b = x[0]}, x[1], x[2], x[3]);
                return x[0];
              },
              first ? of(1, 3, for_a) : of(1, 2, for_b), {.takes = Takes::Numbers, .in_place = true});
  }
}

void add_linears(OpTable& table) {
  const Input input = real({batch, 2, 4});
  const Input weight = real({5, 4});
  const auto biased = [](const Reference& reference) {
    return [=](Arrays x) { return zipped(reference(x), x[2], std::plus<>()); };
  };
  const Reference stacked = contraction({"bik", "jk"}, "bij");
  const Run with_bias = [](Tensors x) { return linear(x[0], x[1], x[2]); };
  table.add("linear", {input, weight, real({5})}, with_bias, biased(stacked), numbers);
  table.add("linear:vector", {real({batch}), real({5, batch}), real({5})}, with_bias,
            biased(contraction({"k", "jk"}, "j")), numbers);
  table.add("linear:no_bias", {input, weight}, [](Tensors x) { return linear(x[0], x[1]); }, stacked, numbers);
  table.add(
      "linear_forward", {real({batch, 4}), weight, real({5})},
      [](Tensors x) { return linear_forward(x[0], x[1], x[2]); }, biased(contraction({"ik", "jk"}, "ij")), numbers);

  const std::vector<Input> backward{real({batch, 2, 5}), input, weight};
  table.add(
      "linear_backward:input", backward, [](Tensors x) { return linear_backward(x[0], x[1], x[2]).input; },
      of(0, 2, contraction({"bij", "jk"}, "bik")), numbers);
  table.add(
      "linear_backward:weight", backward, [](Tensors x) { return linear_backward(x[0], x[1], x[2]).weight; },
      contraction({"bij", "bik"}, "jk"), numbers);
  table.add(
      "linear_backward:bias", backward, [](Tensors x) { return linear_backward(x[0], x[1], x[2]).bias; },
      contraction({"bij"}, "j"), numbers);
}

void add_einsums(OpTable& table) {
  const auto add = [&](const std::string& equation, const std::vector<Input>& inputs, const Reference& reference) {
    table.add(
        "einsum:" + equation, inputs, [=](Tensors x) { return einsum(equation, x); }, reference,
        inputs.size() > 1 ? numbers : Traits());
  };
  add("ij,jk", {real({batch, 4}), real({4, 2})}, contraction({"ij", "jk"}, "ik"));
  add("ba", {real({batch, 4})}, contraction({"ba"}, "ab"));
  // A label that one operand alone has is summed over, which widens integers.
  const auto add_sum = [&](const std::string& equation, const std::vector<Input>& inputs, const Reference& reference) {
    table.add("einsum:" + equation, inputs, [=](Tensors x) { return einsum(equation, x); }, reference,
              {.gives = Gives::Wide});
  };
  add_sum("ii", {real({4, 4})}, contraction({"ii"}, ""));
  add_sum("ij,k->", {real({batch, 2}), real({4})}, contraction({"ij", "k"}, ""));
  add("ibi->bi", {real({4, batch, 4})}, contraction({"ibi"}, "bi"));
  add("bqd, bkd -> bkq", {real({batch, 2, 4}), real({batch, 5, 4})}, contraction({"bqd", "bkd"}, "bkq"));
  add("...ij,...j->...i", {real({2, batch, 2, 4}), real({1, 4})}, contraction({"abij", "bj"}, "abi"));
  add("bi,ij,bj->b", {real({batch, 2}, -1, 1), real({2, 4}, -1, 1), real({batch, 4}, -1, 1)},
      contraction({"bi", "ij", "bj"}, "b"));
}

}  // namespace

void add_product_rows(OpTable& table) {
  add_matmuls(table);
  add_matmul_gradients(table);
  add_linears(table);
  add_einsums(table);
}

}  // namespace tenon::test
