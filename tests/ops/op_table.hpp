#pragma once

// The op table: a row for each op, with its inputs and a float64 reference.

#include "tests/support/array.hpp"
#include "tests/support/layouts.hpp"

#include <optional>
#include <string>

namespace tenon::test {

/// The size that marks a free axis: each row also runs with all such axes empty, of size 1, and long.
inline constexpr int64_t batch = 3;

struct Input {
  Shape shape{};
  double low = -2;  ///< Integer dtypes take twice the range, and unsigned ones its magnitudes.
  double high = 2;
  bool differentiable = true;
  std::optional<DType> dtype{};                    ///< If it does not follow the dtype under test.
  std::function<double(const Position&)> value{};  ///< If the values are not random.
  bool is_divisor = false;                         ///< As bool it is all true; its range keeps the other dtypes from 0.
};

inline Input real(const Shape& shape, double low = -2, double high = 2) { return {shape, low, high}; }
inline Input constant(const Shape& shape, double low, double high) { return {shape, low, high, false}; }
inline Input divisor(const Shape& shape, double low, double high) {
  return {.shape = shape, .low = low, .high = high, .is_divisor = true};
}
inline Input mask(const Shape& shape) { return {.shape = shape, .dtype = bool_}; }
/// Positions below `count`.
inline Input indices(const Shape& shape, int count, DType dtype = int64) {
  return {.shape = shape, .low = 0, .high = count / 2.0, .dtype = dtype};
}

/// A vector of these positions, whose number must not be `batch`.
Input fixed(const Line& positions);

/// Any other dtype must be refused with a `DTypeError`. `Bits` are the integers and bool.
enum class Takes : std::uint8_t { Anything, Numbers, Reals, Bits, Integers };
/// `Real` is float32, and `Wide` is int64, for dtypes that are not floating.
enum class Gives : std::uint8_t { Same, Real, Wide, Bool, Int64 };

struct Traits {
  Takes takes = Takes::Anything;
  Gives gives = Gives::Same;
  bool zero_dim = false;       ///< It also runs with every input 0-d.
  bool refuses_empty = false;  ///< With an empty free axis it throws `ShapeError`.
  bool in_place = false;       ///< It writes to its first input, and returns that.
};

inline constexpr Traits reals{.takes = Takes::Reals};

using Run = std::function<Tensor(Tensors)>;
using Reference = std::function<Array(Arrays)>;

/// One way to call one op.
struct OpRow {
  std::string family;
  std::string name;  ///< `op`, or `op:variant`.
  std::vector<Input> inputs;
  Run run;
  Reference reference;
  Traits traits;
  bool is_anchored = false;

  std::string op() const { return name.substr(0, name.find(':')); }
  bool takes(DType dtype) const;
  DType result_dtype(DType dtype) const;
};

/// The inputs of one call of a row.
class Sample {
 public:
  /// `free_size` replaces `batch`; with none, every input is 0-d.
  Sample(const OpRow& row, DType dtype, Layout layout, std::optional<int64_t> free_size = batch);

  /// Fresh tensors on the current device.
  std::vector<Tensor> tensors(bool requires_grad = false) const;
  /// Runs the row and leaves `inputs` as they are: an in-place row writes to a copy in the same layout.
  Tensor run(Tensors inputs) const;
  bool is_differentiable(std::size_t input) const;

  const OpRow& row;
  DType dtype;
  Layout layout;
  std::vector<Array> arrays;
};

class OpTable {
 public:
  void add(const std::string& name, const std::vector<Input>& inputs, const Run& run, const Reference& reference,
           const Traits& traits = {}) {
    rows.push_back({family, name, inputs, run, reference, traits});
  }
  /// For a row that has a case in pytorch_values.txt, which fixes its values and gradients. Its reference is then the
  /// op itself, on the CPU, in float64 and contiguous.
  void add_anchored(const std::string& name, const std::vector<Input>& inputs, const Run& run,
                    const Traits& traits = {});

  std::string family;  ///< Of the rows that are added next.
  std::vector<OpRow> rows;
};

const std::vector<OpRow>& op_rows();

void add_attention_rows(OpTable& table);
void add_complex_rows(OpTable& table);
void add_contraction_rows(OpTable& table);
void add_creation_rows(OpTable& table);
void add_function_rows(OpTable& table);
void add_image_rows(OpTable& table);
void add_indexing_rows(OpTable& table);
void add_layer_rows(OpTable& table);
void add_loss_rows(OpTable& table);
void add_map_rows(OpTable& table);
void add_product_rows(OpTable& table);
void add_random_rows(OpTable& table);
void add_reduction_rows(OpTable& table);
void add_scan_rows(OpTable& table);
void add_scatter_rows(OpTable& table);
void add_shape_rows(OpTable& table);
void add_view_rows(OpTable& table);
void add_volume_rows(OpTable& table);

}  // namespace tenon::test
