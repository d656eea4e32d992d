// The forms that programs take over more than 2^20 elements.

#include "core/fail.hpp"
#include "tests/backends/cuda/programs.hpp"

namespace tenon::test {
namespace {

using detail::AxisMask;
using detail::text;
using Inputs = const std::vector<int>&;
using enum Opcode;

void add_held_rows(Cases& cases) {
  // The first is unrolled. The others are held in shared memory: short and long, aligned or not, along memory or across
  // it. The last takes a cluster, where the card has them.
  for (const auto& [shape, axes] : std::vector<std::pair<Shape, AxisMask>>{{{400'001, 3}, 0b10},
                                                                           {{200'001, 6}, 0b10},
                                                                           {{22'001, 49}, 0b10},
                                                                           {{70'001, 16}, 0b10},
                                                                           {{40'001, 32}, 0b10},
                                                                           {{20'001, 64}, 0b10},
                                                                           {{6001, 197}, 0b10},
                                                                           {{1403, 768}, 0b10},
                                                                           {{1100, 1001}, 0b10},
                                                                           {{23, 50'304}, 0b10},
                                                                           {{23, 50'257}, 0b10},
                                                                           {{33, 40'000}, 0b01},
                                                                           {{1301, 1001}, 0b01},
                                                                           {{530, 120'008}, 0b10}}) {
    for (const DType dtype : {bfloat16, float32}) {
      if (dtype == bfloat16 && shape[0] == 530) continue;
      Case& added = cases.emplace_back(
          Case{text("shares of {} {} over {:b}", dtype, shape, axes), shares_op(dense(dtype, shape), axes), {-60, 60}});
      if (dtype == float32) added.same_as = {{1, 0}};
    }
  }
}

void add_peeled_rows(Cases& cases) {
  for (const DType dtype : {bfloat16, float32}) {
    // The fewest packs of a row are a whole number of rounds, one less, and one more.
    for (const Shape& shape : {Shape{2101, 505}, Shape{2101, 510}, Shape{2101, 513}, Shape{3, 400'003}}) {
      for (const Opcode opcode : {ReduceSum, ReduceMax}) {
        cases.push_back({text("reduction {} of odd rows of {} {}", static_cast<int>(opcode), dtype, shape),
                         reduce_op(opcode, dense(dtype, shape), 0b10)});
      }
      if (shape[0] == 3) continue;
      cases.push_back(
          {text("shares of odd rows of {} {}", dtype, shape), shares_op(dense(dtype, shape), 0b10), {-60, 60}});
      cases.emplace_back(Case(cases.back())).misalignment = 1;
      cases.push_back({text("sums of whole packs at odd distances in {} {}", dtype, shape),
                       reduce_op(ReduceSum, {Source::Memory, dtype, {shape[0], 504}, {shape[1], 1}}, 0b10)});
      cases.emplace_back(Case(cases.back())).op.inputs[0].strides[0] *= -1;
    }
  }
}

/// Each has a kernel of its own, and ends in part of a warp.
void add_short_rows(Cases& cases) {
  for (const auto& [dtype, length] :
       {std::pair(bfloat16, 5), {bfloat16, 12}, {float32, 4}, {float32, 10}, {float32, 31}, {float64, 7}}) {
    const Operand x = dense(dtype, {(1 << 20) / length / 32 * 32 + 45, length});
    cases.push_back({text("sums of short rows of {} {}", dtype, x.shape), reduce_op(ReduceSum, x, 0b10)});
    cases.push_back({text("shares of short rows of {} {}", dtype, x.shape), shares_op(x, 0b10), {-60, 60}});
    if (length == 10) cases.back().same_as = {{1, 0}};
  }
}

void add_permuted_sums(Cases& cases) {
  const auto weighted = [](ProgramBuilder& builder, Inputs x) {
    return std::vector{apply(builder, ReduceSum, {apply(builder, Mul, {x[0], x[1]})})};
  };
  const Shape shape{36, 301, 13, 31};
  const Operand x{Source::Memory, float32, shape, {1, 36 * 13 * 31, 36 * 31, 36}};
  for (const AxisMask axes : {0b0010, 0b1000, 0b0101}) {
    const Operand total = repeated(float32, shape, axes);
    cases.push_back(
        {text("weighted sums of a permuted tensor over {:b}", axes),
         program_op(OpKind::Reduce, axes, {repeated(float32, shape, axes ^ 0b1010), x}, {total}, weighted)});
  }
  cases.push_back({"a batch with a member that turns its weights",
                   batch_op({cases.back().op, reduce_op(ReduceSum, dense(float32, {5, 7}), 0b10)})});
  cases.push_back({"a map of a permuted tensor and one that repeats",
                   program_op(OpKind::Map, 0, {repeated(bfloat16, shape, 0b0010), x}, {x}, multiply_add), reals});
}

void add_gaps(Cases& cases) {
  for (const Shape& shape : {Shape{600, 2100}, Shape{30'001, 37}, Shape{8201, 129}, Shape{3, 400'003}}) {
    const Operand x{Source::Memory, shape[0] == 600 ? float32 : bfloat16, shape, {2 * shape[1] + 1, 2}};
    cases.push_back({text("sums of rows with gaps {}", shape), reduce_op(ReduceSum, x, 0b10)});
    cases.push_back({text("a map of rows with gaps {}", shape),
                     program_op(OpKind::Map, 0, {x, x}, {dense(x.dtype, shape)}, multiply_add), reals});
    if (shape[0] > 3) cases.push_back({text("shares of rows with gaps {}", shape), shares_op(x, 0b10), {-60, 60}});
  }
}

void add_mixed_operands(Cases& cases) {
  // Operands of several widths, of which some repeat. With `centres`, a second sweep needs the first one's sum.
  const auto add_mix = [&](const Shape& shape, AxisMask axes, bool centres) -> Case& {
    const auto mix = [=](ProgramBuilder& builder, Inputs x) {
      const int term = apply(builder, Add, {apply(builder, Mul, {x[0], x[2]}), x[3]});
      const int total = apply(builder, ReduceSum, {apply(builder, Select, {x[4], term, x[0]})});
      const int place = builder.convert(x[5], float32);
      return std::vector{apply(builder, Add, {apply(builder, Sub, {x[1], place}), centres ? total : term}), total,
                         apply(builder, ReduceMax, {term})};
    };
    const Operand row = repeated(float32, shape, axes);
    const Operand position{Source::Position, int64, shape, dense(int64, shape).strides};
    return cases.emplace_back(Case{text("mix {} over {:b}, centred: {}", shape, axes, centres),
                                   program_op(OpKind::Rows, axes,
                                              {dense(bfloat16, shape), dense(float32, shape),
                                               repeated(float32, shape, ~axes), row, dense(bool_, shape), position},
                                              {dense(float32, shape), row, row}, mix)});
  };
  for (const Shape& shape : {Shape{1403, 768}, Shape{1100, 1001}, Shape{90'001, 12}, Shape{12, 90'004}}) {
    for (const AxisMask axes : {0b01, 0b10}) add_mix(shape, axes, false).same_as = {{6, 1}};
  }
  for (const Shape& shape : {Shape{1403, 768}, Shape{1100, 1001}}) add_mix(shape, 0b10, true);
  add_mix({14'001, 77}, 0b10, true);
  add_mix({3, 9001, 58}, 0b010, false);
  add_mix({8, 2, 100, 768}, 0b0011, true);
  add_mix({101, 2, 50, 2, 64}, 0b01010, true).same_as = {{6, 1}};
  add_mix({400'001, 3}, 0b10, true);
  add_mix({120'001, 9}, 0b10, true);
}

void add_column_sums(Cases& cases) {
  const auto with_column_sums = [](ProgramBuilder& builder, Inputs x) {
    const int lowered = apply(builder, Sub, {x[0], apply(builder, ReduceMax, {x[0]})});
    const int total = apply(builder, ReduceSum, {lowered});
    return std::vector{lowered, apply(builder, Mul, {lowered, x[1]}), total, x[1]};
  };
  for (const Shape& shape : {Shape{3, 2001, 768}, Shape{1, 1100, 1001}, Shape{7, 20'001, 10}, Shape{2, 300, 4100}}) {
    const DType dtype = shape[2] == 768 ? bfloat16 : float32;
    const Operand x = dense(dtype, shape);
    cases.push_back({.name = text("column sums beside rows of {}", shape),
                     .op = program_op(OpKind::RowsAndColumnSums, 0b100, {x, dense(bfloat16, shape)},
                                      {x, repeated(float32, shape, 0b011), repeated(float32, shape, 0b100),
                                       repeated(bfloat16, shape, 0b011)},
                                      with_column_sums),
                     .same_as = {{2, 0}}});
  }
}

void add_labels(Cases& cases) {
  const auto at_label = [](ProgramBuilder& builder, Inputs x) {
    return std::vector{
        apply(builder, ReduceSum,
              {apply(builder, Select, {apply(builder, Equal, {x[1], x[2]}), x[0], builder.constant(0, float32)})})};
  };
  const Shape scores{1100, 1001};
  cases.push_back(
      {.name = "the element at each row's label",
       .op = program_op(
           OpKind::Reduce, 0b10,
           {dense(float32, scores), {Source::Position, int64, scores, {0, 1}}, repeated(int64, scores, 0b10)},
           {repeated(float32, scores, 0b10)}, at_label),
       .own_values = {{2, {-50, 1050, true, true}}}});
}

void add_tiles_and_odd_rows(Cases& cases) {
  for (const DType dtype : {bfloat16, float32}) {
    const auto add_map = [&](const char* name, const Operand& a, const Operand& b) {
      cases.push_back({text("{} {} {}", name, dtype, a.shape),
                       program_op(OpKind::Map, 0, {a, b}, {dense(dtype, a.shape)}, multiply_add), reals});
    };
    for (const Shape& shape : {Shape{1, 1024, 1032}, Shape{3, 517, 701}, Shape{2, 3, 200'001}, Shape{2, 200'001, 3}}) {
      add_map("transposed", transposed(dtype, shape), dense(dtype, shape));
      add_map("row", dense(dtype, shape), repeated(float32, shape, 0b011));
    }
    // Lines that start in the middle of a sector: on a pack's edge, and shorter than two of a tile's.
    for (const Shape& shape : {Shape{1, 1024, 1028}, Shape{1, 1028, 1024}, Shape{1, 12'001, 99}, Shape{1, 99, 12'001}})
      add_map("transposed", transposed(dtype, shape), dense(dtype, shape));
    add_map("both transposed", transposed(dtype, {1, 1501, 707}), transposed(float64, {1, 1501, 707}));
    Operand permuted = dense(dtype, {130, 70, 131});
    permuted.strides = {-1, 130, 130 * 70};
    add_map("permuted", permuted, repeated(dtype, permuted.shape, 0b100));
  }
}

void add_float64_and_shared_sums(Cases& cases) {
  for (const Shape& shape : {Shape{1024, 1024}, Shape{601, 1001}}) {
    for (const AxisMask axes : {0b01, 0b10}) {
      const Operand x = dense(float64, shape);
      cases.push_back({text("sums of float64 {} over {:b}", shape, axes), reduce_op(ReduceSum, x, axes)});
      cases.push_back({text("shares of float64 {} over {:b}", shape, axes), shares_op(x, axes), {-60, 60}});
    }
  }
  // More groups of rows than multiprocessors, and so parts that even them out.
  cases.push_back({"sums in balanced parts", reduce_op(ReduceSum, dense(float32, {150, 2003, 64}), 0b010)});
}

void add_scaling(Cases& cases) {
  const auto scale = [](ProgramBuilder& builder, Inputs x) { return std::vector{apply(builder, Mul, {x[0], x[1]})}; };
  const Operand x = dense(float32, {1'100'003});
  for (const double factor : {1, 2}) {
    cases.push_back({.name = text("times {}", factor),
                     .op = program_op(OpKind::Map, 0, {x, repeated(float32, x.shape, 0b1)}, {x}, scale),
                     .own_values = {{1, {factor, factor, false}}}});
    cases.emplace_back(Case(cases.back())).same_as = {{2, 0}};
  }
}

/// Launches take turns to go forwards and backwards, and have a form of their own for addresses that are not aligned.
Cases in_every_way(Cases cases) {
  for (std::size_t i = 0, count = cases.size(); i < count; ++i) {
    if (detail::element_count(cases[i].op.shape) > 1 << 23) continue;
    cases[i].launches = 2;
    if (cases[i].op.shape.empty() || cases[i].op.shape.back() % 8 == 0)
      cases.emplace_back(Case(cases[i])).misalignment = 1;
  }
  return cases;
}

}  // namespace

Cases large_cases() {
  Cases cases;
  add_held_rows(cases);
  add_peeled_rows(cases);
  add_short_rows(cases);
  add_permuted_sums(cases);
  add_gaps(cases);
  add_mixed_operands(cases);
  add_column_sums(cases);
  add_labels(cases);
  add_float64_and_shared_sums(cases);
  add_scaling(cases);
  add_tiles_and_odd_rows(cases);
  // The last wave of blocks is short: of blocks in one case, and of rounds in the other.
  for (const int64_t count : {(8448 + 1900) * 1024 + 5, (8448 + 3400) * 1024}) {
    const Operand line = dense(float32, {count});
    cases.push_back(
        {text("a map of {} in waves", count), program_op(OpKind::Map, 0, {line, line}, {line}, multiply_add), reals});
  }
  const Operand x = dense(float32, {1403, 768});
  cases.push_back({"members that fill the card",
                   batch_op({shares_op(x, 0b10), reduce_op(ReduceSum, x, 0b11), reduce_op(ReduceSum, x, 0b01)}),
                   {-60, 60}});
  return in_every_way(std::move(cases));
}

Cases cluster_cases() {
  Cases cases;
  for (const auto& [shape, axes] : std::vector<std::pair<Shape, AxisMask>>{
           {{9, 128'256}, 0b10}, {{5, 400'001}, 0b10}, {{9001, 136}, 0b01}, {{20'011, 53}, 0b01}}) {
    for (const DType dtype : {bfloat16, float32}) {
      cases.push_back({text("a cluster's shares of {} {} over {:b}", dtype, shape, axes),
                       shares_op(dense(dtype, shape), axes),
                       {-20, 20}});
    }
  }
  return in_every_way(std::move(cases));
}

}  // namespace tenon::test
