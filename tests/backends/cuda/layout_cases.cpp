// Products, gathers, scatters, scans and sorts.

#include "core/fail.hpp"
#include "tests/backends/cuda/cases.hpp"

namespace tenon::test {
namespace {

using detail::text;
using Inputs = const std::vector<int>&;

struct ProductSize {
  int64_t rows;
  int64_t depth;
  int64_t columns;

  Shape left() const { return {rows, depth}; }
  Shape right() const { return {depth, columns}; }
  Shape out() const { return {rows, columns}; }
};

Case& add_product(Cases& cases, const std::string& name, const Op& op) {
  // cuBLASLt may round a product before it adds to it, so then the sums stay within bfloat16's whole numbers.
  const Values values = op.inputs.size() > 2 && op.inputs[0].dtype == bfloat16 ? Values{-1, 2} : Values{};
  return cases.emplace_back(
      Case{text("{}: {} {} by {} times {} by {} into {}", name, op.inputs[0].dtype, op.inputs[0].shape,
                op.inputs[0].strides, op.inputs[1].shape, op.inputs[1].strides, op.outputs[0].strides),
           op, values});
}

void add_plain_products(Cases& cases, DType dtype, ProductSize size) {
  for (const auto left : {dense, transposed, padded}) {
    for (const auto right : {dense, transposed}) {
      add_product(cases, "plain",
                  product_op(left(dtype, size.left()), right(dtype, size.right()), dense(dtype, size.out())));
    }
  }
  for (const auto layout : {dense, transposed}) {
    const Operand out = layout(dtype, size.out());
    const Op plain = product_op(dense(dtype, size.left()), transposed(dtype, size.right()), out);
    for (const Operand& addend : {out, repeated(dtype, size.out(), 0b01), repeated(dtype, size.out(), 0b10)}) {
      Op op = plain;
      op.inputs.push_back(addend);
      add_product(cases, text("adding by {}", addend.strides), op);
      add_product(cases, text("misaligned, adding by {}", addend.strides), op).misalignment = 1;
      if (addend.strides == out.strides) add_product(cases, "accumulating", op).same_as = {{3, 2}};
    }
  }
}

void add_batched_products(Cases& cases, DType dtype) {
  const Operand left = dense(dtype, {2, 3, 17, 40});
  const Operand right = transposed(dtype, {2, 3, 40, 24});
  const Operand out = dense(dtype, {2, 3, 17, 24});
  add_product(cases, "batched", product_op(left, right, out));
  add_product(cases, "reversed batches", product_op(reversed(left, 1), right, out));
  Op shared = product_op(padded(dtype, left.shape), repeated(dtype, right.shape, 0b01), out);
  shared.inputs.push_back(repeated(dtype, out.shape, 0b0111));
  add_product(cases, "broadcast batches", shared);
  add_product(cases, "many batches",
              product_op(dense(dtype, {70'000, 2, 3}), dense(dtype, {70'000, 3, 2}), dense(dtype, {70'000, 2, 2})));
}

void add_small_stacks(Cases& cases, DType dtype) {
  for (const auto& [rows, depth, columns] : {std::array<int64_t, 3>{49, 32, 49}, {77, 127, 24}, {17, 5, 100}}) {
    const Shape out{3, 47, rows, columns};
    for (const auto left : {dense, transposed}) {
      for (const auto other : {dense, transposed, padded}) {
        add_product(
            cases, "small stack",
            product_op(left(dtype, {3, 47, rows, depth}), other(dtype, {3, 47, depth, columns}), other(dtype, out)));
      }
    }
  }
  Op shared =
      product_op(dense(dtype, {3, 47, 64, 72}), repeated(dtype, {3, 47, 72, 40}, 0b01), dense(dtype, {3, 47, 64, 40}));
  shared.inputs.push_back(repeated(dtype, shared.shape, 0b0111));
  add_product(cases, "small stack, aligned", shared);
  add_product(cases, "small stack, misaligned", shared).misalignment = 1;
}

Op fused_layer(DType dtype, ProductSize size) {
  const Shape shape = size.out();
  const auto layer = [](ProgramBuilder& builder, Inputs x) {
    const int sum = apply(builder, Opcode::Add, {x[0], x[1]});
    const int floor = builder.convert(x[3], builder.type(sum));
    return std::vector{apply(builder, Opcode::Mul, {apply(builder, Opcode::Max, {sum, floor}), x[2]}),
                       apply(builder, Opcode::Less, {floor, sum})};
  };
  return fused_product_op(dense(dtype, size.left()), transposed(dtype, size.right()),
                          {repeated(dtype, shape, 0b01), transposed(dtype, shape), scalar(float64, shape)},
                          {dense(dtype, shape), dense(bool_, shape)}, layer);
}

void add_folding_scans(Cases& cases, const Operand& x) {
  using enum backend::ScanFold;
  for (const backend::ScanFold fold : {Product, ArgMax, ArgMin, Linear, TransposedLinear}) {
    const bool is_linear = fold == Linear || fold == TransposedLinear;
    const bool gives_positions = fold == ArgMax || fold == ArgMin;
    if (is_linear && x.dtype == int64) continue;
    Op op = make_op(OpKind::FoldingScan, x.shape, std::vector(is_linear ? 2 : 1, x),
                    {gives_positions ? dense(int64, x.shape) : x});
    op.fold = fold;
    // Factors of -1 keep whole numbers small, and lose nothing of what came before.
    cases.push_back({.name = text("scan {} {} by fold {}", x.dtype, x.shape, static_cast<int>(fold)),
                     .op = op,
                     .own_values = {{0, gives_positions ? awkward : Values{-1, x.shape[1] < 40 ? 2.0 : 0.0}}}});
  }
}

}  // namespace

Cases product_cases() {
  // From one element, through every tile size and a split depth, to what cuBLASLt takes over.
  const std::vector<ProductSize> small{{1, 1, 1},      {32, 16, 64},  {129, 685, 250}, {4096, 64, 64},
                                       {64, 4096, 64}, {1000, 33, 1}, {1, 5001, 7}};
  Cases cases;
  for (const DType dtype : {float16, bfloat16, float32, float64}) {
    for (const ProductSize size : small) add_plain_products(cases, dtype, size);
    add_plain_products(cases, dtype, {520, 600, 528});
    add_batched_products(cases, dtype);
    if (detail::is_half(dtype)) add_small_stacks(cases, dtype);
    for (const int64_t columns : {3, 12}) {
      const Operand out = dense(dtype, {1201, 5, columns});
      add_product(cases, "tiny", product_op(dense(dtype, {1201, 5, 9}), dense(dtype, {1201, 9, columns}), out));
      add_product(cases, "tiny",
                  product_op(transposed(dtype, {1201, 5, 9}), transposed(dtype, {1201, 9, columns}), out));
    }
    const auto add_bias = [](ProgramBuilder& builder, Inputs x) {
      return std::vector{apply(builder, Opcode::Add, {x[0], x[1]})};
    };
    add_product(cases, "fused bias",
                fused_product_op(dense(dtype, {520, 600}), dense(dtype, {600, 528}),
                                 {repeated(dtype, {520, 528}, 0b01)}, {dense(dtype, {520, 528})}, add_bias));
  }
  for (const DType dtype : {bfloat16, float32, float64}) {
    for (ProductSize size : small) {
      // In float64 cuBLASLt takes over sooner.
      if (dtype == float64 && size.rows == 129) size.columns = 150;
      add_product(cases, "fused", fused_layer(dtype, size));
    }
  }
  // Each tiling of BF16x6, and a depth in parts or shared by a pair of blocks.
  for (const ProductSize size : {ProductSize{30'001, 131, 63},
                                 {29, 301, 30'002},
                                 {131, 40'003, 70},
                                 {30'003, 200, 31},
                                 {1403, 333, 1501},
                                 {61, 290, 50'001},
                                 {33'001, 290, 61},
                                 {501, 517, 503},
                                 {509, 1001, 1021},
                                 {1021, 261, 510},
                                 {61, 1030, 4001},
                                 {30, 2050, 4093},
                                 {61, 530, 2041}}) {
    add_product(cases, "large, fused", fused_layer(float32, size));
    add_product(cases, "large",
                product_op(transposed(float32, size.left()), dense(float32, size.right()), dense(float32, size.out())));
  }
  // Each width and depth of tall ones, with several tiles for each warpgroup, and several bands of columns.
  for (const ProductSize size :
       {ProductSize{60'001, 128, 128}, {90'003, 27, 101}, {70'000, 96, 32}, {50'001, 60, 50}, {11'001, 125, 390}}) {
    add_product(cases, "tall, fused", fused_layer(float32, size));
    add_product(
        cases, "tall",
        product_op(padded(float32, size.left()), transposed(float32, size.right()), dense(float32, size.out())));
    add_product(cases, "tall",
                product_op(dense(float32, size.left()), dense(float32, size.right()), dense(float32, size.out())));
  }
  add_product(cases, "large batches",
              product_op(padded(float32, {3, 7, 250, 131}), repeated(float32, {3, 7, 131, 190}, 0b01),
                         dense(float32, {3, 7, 250, 190})));
  add_product(cases, "fused, tall and narrow", fused_layer(float32, {400'001, 23, 30}));
  add_product(cases, "fused, tall and narrow", fused_layer(bfloat16, {40'001, 70, 90}));
  // Long enough for each of cuBLASLt's ways to be timed.
  Op replayed =
      product_op(dense(bfloat16, {2048, 4096}), transposed(bfloat16, {4096, 2048}), dense(bfloat16, {2048, 2048}));
  replayed.is_replayed = true;
  add_product(cases, "tuned", replayed);
  // TF32 keeps 11 bits, and would round these factors.
  Case& true_float32 =
      add_product(cases, "not TF32",
                  product_op(dense(float32, {1024, 512}), dense(float32, {512, 1024}), dense(float32, {1024, 1024})));
  true_float32.own_values = {{0, {4096, 8192}}};
  add_product(cases, "TF32 allowed", Op(true_float32.op)).op.allow_tf32 = true;
  return cases;
}

Cases indexing_cases() {
  struct Scattering {
    bool accumulate = false;
    bool deterministic = false;
  };
  Cases cases;
  // So many rows of the last meet in each element that the table gets copies.
  for (const Shape& shape : {Shape{1, 1}, Shape{5, 7}, Shape{3000, 33}, Shape{12'001, 4}}) {
    for (const int axis : {0, 1}) {
      Shape indexed = shape;
      indexed[axis] = 11;
      for (const Operand& index : {transposed(int64, shape), repeated(int64, shape, axis == 0 ? 0b10 : 0b01)}) {
        const auto add = [&](const char* name, OpKind kind, DType dtype, Scattering how) {
          const bool gathers = kind == OpKind::Gather;
          Op op = make_op(kind, shape, {padded(dtype, gathers ? indexed : shape), index},
                          {dense(dtype, gathers ? shape : indexed)});
          op.axis = axis;
          op.accumulate = how.accumulate;
          op.deterministic = how.deterministic;
          cases.push_back({.name = text("{} {} {} by {} on axis {}", name, dtype, shape, index.strides, axis),
                           .op = op,
                           .own_values = {{1, {0, 11}}}});
          return &cases.back();
        };
        for (const DType dtype : {uint8, float16, float32, int64}) {
          add("gather", OpKind::Gather, dtype, {});
          add("ordered scatter", OpKind::Scatter, dtype, {.deterministic = true});
          // Repeated indices race, so all carry one value.
          add("scatter", OpKind::Scatter, dtype, {})->own_values[0] = {7, 8};
        }
        for (const DType dtype : {float32, float64, int64}) {
          add("scatter of maxima", OpKind::ScatterMax, dtype, {})->values = shape[0] < 10 ? awkward : reals;
          add("scatter of minima", OpKind::ScatterMin, dtype, {})->values = shape[0] < 10 ? awkward : reals;
          add("scatter-add", OpKind::Scatter, dtype, {.accumulate = true});
          add("ordered scatter-add", OpKind::Scatter, dtype, {.accumulate = true, .deterministic = true})->values =
              reals;
        }
      }
    }
  }
  return cases;
}

Cases ordering_cases() {
  Cases cases;
  for (const DType dtype : {float32, float64, int64}) {
    for (const Shape& shape : {Shape{1, 1, 1}, Shape{3, 7, 5}, Shape{700, 33, 1}, Shape{5, 64, 1}, Shape{2, 2049, 1},
                               Shape{2, 1031, 37}, Shape{1, 4'300'000, 1}}) {
      cases.push_back({text("scan {} {}", dtype, shape),
                       make_op(OpKind::Scan, shape, {dense(dtype, shape)}, {dense(dtype, shape)})});
      if (shape[1] < 1'000'000 || dtype == float32) add_folding_scans(cases, dense(dtype, shape));
    }
    for (const Shape& shape :
         {Shape{1, 1}, Shape{700, 5}, Shape{33, 100}, Shape{3, 2048}, Shape{3, 2049}, Shape{2, 70'001}}) {
      for (const bool descending : {false, true}) {
        Op op = make_op(OpKind::Sort, shape, {dense(dtype, shape)}, {dense(int64, shape)});
        op.descending = descending;
        cases.push_back({text("sort {} {}, descending: {}", dtype, shape, descending), op, awkward});
      }
    }
  }
  return cases;
}

}  // namespace tenon::test
