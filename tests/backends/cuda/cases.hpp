#pragma once

// Launches, as data, that reach every path of the CUDA kernels.

#include "kernels/ir/loop_nest.hpp"
#include "kernels/ir/program_builder.hpp"

#include <functional>
#include <map>
#include <string>

namespace tenon::test {

using backend::Op;
using backend::Opcode;
using backend::Operand;
using backend::OpKind;
using backend::Source;
using detail::ProgramBuilder;
using std::int64_t;

/// How the elements of an argument are drawn.
struct Values {
  double low = -3;
  double high = 4;
  bool whole = true;     ///< Sums and products of small whole numbers are exact in any order.
  bool special = false;  ///< Zeros, infinities and NaN among the reals; the extremes among the integers.
};

inline constexpr Values reals{-2, 2, false};
inline constexpr Values awkward{-4, 4, false, true};

struct Case {
  std::string name;
  Op op;
  Values values{};
  double tolerance = 0;                          ///< Relative, and absolute below 1.
  std::map<std::size_t, Values> own_values{};    ///< By argument.
  std::map<std::size_t, std::size_t> same_as{};  ///< Arguments that are an earlier one.
  int64_t misalignment = 0;                      ///< In elements.
  int launches = 1;                              ///< On one stream, each with operands of its own.
};

using Cases = std::vector<Case>;
/// Makes a program's outputs from its inputs.
using Formula = std::function<std::vector<int>(ProgramBuilder&, const std::vector<int>&)>;

Operand dense(DType dtype, const Shape& shape);
/// With the last two axes swapped in memory.
Operand transposed(DType dtype, const Shape& shape);
/// With a gap after every axis, so that no two axes merge.
Operand padded(DType dtype, const Shape& shape);
Operand reversed(Operand operand, std::size_t axis);
/// One element for all positions along `axes`.
Operand repeated(DType dtype, const Shape& shape, detail::AxisMask axes);
Operand scalar(DType dtype, const Shape& shape);

/// An instruction with the type of its last argument, or bool for a comparison.
int apply(ProgramBuilder& builder, Opcode opcode, std::initializer_list<int> arguments);

Op make_op(OpKind kind, const Shape& shape, std::vector<Operand> inputs, std::vector<Operand> outputs);
Op program_op(OpKind kind, detail::AxisMask reduced_axes, std::vector<Operand> inputs, std::vector<Operand> outputs,
              const Formula& formula);
Op product_op(const Operand& left, const Operand& right, const Operand& out);
/// `formula` sees the product, then `extras`.
Op fused_product_op(const Operand& left, const Operand& right, const std::vector<Operand>& extras,
                    const std::vector<Operand>& outputs, const Formula& formula);

Cases opcode_cases();
Cases map_cases();
Cases reduction_cases();
Cases row_cases();
Cases large_cases();
Cases cluster_cases();
Cases batch_cases();
Cases product_cases();
Cases indexing_cases();
Cases ordering_cases();
Cases step_cases();

}  // namespace tenon::test
