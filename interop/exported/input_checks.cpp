// Checks the inputs of a call against the export.

#include "interop/exported/input_checks.hpp"

#include "core/fail.hpp"
#include "interop/exported/operator.hpp"

namespace tenon::detail::exported {
namespace {

using Variables = SmallVector<std::int64_t, 32>;

[[noreturn]] void refuse_shape(const ExportedTensor& expected, const Tensor& given, const std::string& reason) {
  fail<ShapeError>("Exported: input \"{}\" has shape {}, but the model was exported for [{}]{}", expected.name,
                   given.shape(), listed(expected.sizes), reason);
}

void check_tensor(const ExportedTensor& expected, const Tensor& given, const Precision& precision) {
  const DType dtype = precision.of(expected.dtype);
  if (given.dtype() != dtype && !(precision.is_autocast && dtype == float32 && is_half(given.dtype()))) {
    fail<DTypeError>("Exported: input \"{}\" is {}, but the model takes {}; convert it with to()", expected.name,
                     given.dtype(), dtype);
  }
  if (given.shape().size() != expected.shape.size()) refuse_shape(expected, given, "");
  for (std::size_t axis = 0; axis < expected.shape.size(); ++axis) {
    if (expected.shape[axis] >= 0 && expected.shape[axis] != given.shape()[axis]) {
      refuse_shape(expected, given, text("; to let axis {} change, name it in dynamic_shapes at the export", axis));
    }
  }
}

/// The value of the symbol for which a linear formula gives `size`, if any does.
std::int64_t solved(const InputChecks::FreeSize& free, std::int64_t size, Variables& variables) {
  if (free.formula.is_variable()) return size;
  variables[*free.defines] = 0;
  const Scalar at_zero = free.formula(variables);
  variables[*free.defines] = 1;
  const Scalar slope = python::sub(free.formula(variables), at_zero);
  return slope.to<bool>() ? as_integer(python::floordiv(python::sub(size, at_zero), slope)) : 0;
}

std::string values_of(const SizeFormula& formula, const Variables& variables, const std::vector<std::string>& names) {
  std::string words;
  for (const std::size_t i : formula.variables()) {
    words += text("{}{} is {}", words.empty() ? "" : " and ", names[i], variables[i]);
  }
  return words;
}

}  // namespace

std::vector<Value> InputChecks::check(const std::vector<ExportedTensor>& expected, const TensorList& given,
                                      const Precision& precision) const {
  if (given.size() != expected.size()) {
    std::vector<std::string> names;
    for (const ExportedTensor& input : expected) names.push_back(input.name);
    fail<ValueError>("Exported: the model takes {} inputs ({}), but got {}", expected.size(), listed(names),
                     given.size());
  }
  std::vector<Value> values;
  Variables variables;
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (!given[i].defined()) fail<ValueError>("Exported: input \"{}\" is undefined", expected[i].name);
    check_tensor(expected[i], given[i], precision);
    values.push_back(inputs[i].is_number ? Value{.number = item_of(given[i])} : Value{given[i]});
    variables.append(inputs[i].is_number ? Shape{as_integer(*values.back().number)} : given[i].shape());
  }
  variables.resize(variable_names.size());

  for (const FreeSize& free : free_sizes) {
    const std::int64_t size = variables[inputs[free.input].first_size + free.axis];
    if (free.defines) variables[*free.defines] = solved(free, size, variables);
    if (as_integer(free.formula(variables)) != size) {
      refuse_shape(expected[free.input], given[free.input],
                   free.defines ? "" : ", where " + values_of(free.formula, variables, variable_names));
    }
    if (free.defines && (variables[*free.defines] < free.min || variables[*free.defines] > free.max)) {
      const bool is_low = variables[*free.defines] < free.min;
      refuse_shape(
          expected[free.input], given[free.input],
          text(" with {} {} {}", variable_names[*free.defines], is_low ? ">=" : "<=", is_low ? free.min : free.max));
    }
  }
  for (const SizeFormula& guard : guards) {
    if (guard(variables).to<bool>()) continue;
    fail<ShapeError>("Exported: the export holds only if {}, but {}", guard.text(variable_names),
                     values_of(guard, variables, variable_names));
  }
  return values;
}

}  // namespace tenon::detail::exported
