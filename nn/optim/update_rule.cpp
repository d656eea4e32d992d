// Launches an optimizer's formula on one parameter.

#include "nn/optim/update_rule.hpp"

namespace tenon::detail {

Expr UpdateRule::number(double value) {
  numbers_.emplace_back(arity_, View::scalar(value));
  return symbol(arity_++);
}

Expr UpdateRule::coefficient(const Expr& value) {
  coefficients_.push_back({arity_, value});
  return symbol(arity_++);
}

Expr UpdateRule::momentum(double fixed) {
  if (!has_scheduled_momentum_) return number(fixed);
  if (!momentum_operand_) momentum_operand_ = arity_++;
  return symbol(*momentum_operand_);
}

Expr UpdateRule::momentum_complement(double fixed) {
  return has_scheduled_momentum_ ? coefficient(1 - momentum(fixed)) : number(1 - fixed);
}

Expr UpdateRule::direction(Direction function) {
  direction_ = std::move(function);
  direction_operand_ = arity_++;
  return symbol(direction_operand_);
}

Expr UpdateRule::moment(const char* name, const std::function<Expr(const Expr&)>& next) {
  const std::size_t operand = arity_++;
  moments_.push_back({operand, next(symbol(operand))});
  moment_names_.push_back(name);
  return moments_.back().value;
}

void UpdateRule::finish(const char* name, const Expr& new_parameter) {
  const Expr proceeds = symbol(Proceeds, Kind::Truth);
  const Expr count = symbol(Count, Kind::Index);
  std::vector<Expr> outputs{count + 1};
  for (const Result& result : coefficients_) outputs.push_back(result.value);
  advance_.plain = Ref<Formula>::make(name, arity_, outputs);
  outputs[0] = where(proceeds, outputs[0], count);
  advance_.skippable = Ref<Formula>::make(name, arity_, outputs);

  outputs = {new_parameter};
  std::vector<Expr> guarded{where(proceeds, new_parameter, parameter())};
  for (const auto& [operand, value] : moments_) {
    outputs.push_back(value);
    guarded.push_back(where(proceeds, value, symbol(operand)));
  }
  update_ = {Ref<Formula>::make(name, arity_, outputs), Ref<Formula>::make(name, arity_, guarded)};
}

ViewList UpdateRule::operands_for(const Shared& shared) const {
  ViewList operands;
  operands.resize(arity_);
  operands[Rate] = &shared.lr;
  operands[Proceeds] = shared.proceeds;
  if (momentum_operand_) operands[*momentum_operand_] = &view_of(shared.momentum);
  for (const auto& [operand, value] : numbers_) operands[operand] = &value;
  return operands;
}

void UpdateRule::advance(const Shared& shared, const View& counts, const View& coefficients) const {
  ViewList operands = operands_for(shared);
  operands[Count] = &counts;
  SmallVector<View, 4> rows;
  for (std::int64_t i = 0; i < coefficient_count(); ++i) rows.push_back(coefficients.selected(0, i));
  ViewList outputs{&counts};
  for (const View& row : rows) outputs.push_back(&row);
  advance_.for_step(shared).write(float64, std::move(operands), outputs);
}

void UpdateRule::update(const Shared& shared, const View& parameter, const View& gradient, const Tensor& direction,
                        const TensorList& moments, const View& coefficients) const {
  if (is_complex(parameter.dtype)) {
    // As in PyTorch, each part is a parameter of its own.
    TensorList parts;
    for (const Tensor& moment : moments) parts.push_back(make_tensor(view_of(moment).as_reals()));
    return update(shared, parameter.as_reals(), gradient.as_reals(), direction, parts, coefficients);
  }
  ViewList operands = operands_for(shared);
  operands[Parameter] = &parameter;
  operands[Gradient] = &gradient;
  if (direction_) operands[direction_operand_] = &view_of(direction);
  SmallVector<View, 4> numbers;
  for (std::int64_t i = 0; i < coefficient_count(); ++i) numbers.push_back(coefficients.selected(0, i));
  for (std::size_t i = 0; i < numbers.size(); ++i) operands[coefficients_[i].operand] = &numbers[i];
  ViewList outputs{&parameter};
  for (std::size_t i = 0; i < moments.size(); ++i) {
    outputs.push_back(&view_of(moments[i]));
    operands[moments_[i].operand] = outputs.back();
  }
  update_.for_step(shared).write(parameter.dtype, std::move(operands), outputs);
}

}  // namespace tenon::detail
