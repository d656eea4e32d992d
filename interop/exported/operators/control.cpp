// Branches, loops and `vmap`. A condition that is a tensor waits for the device.

#include "core/fail.hpp"
#include "interop/exported/operator.hpp"

#include <tenon/ops/indexing.hpp>
#include <tenon/ops/views.hpp>
#include <tenon/transforms.hpp>

namespace tenon::detail::exported {
namespace {

using Values = std::vector<Value>;

Values joined(Values first, const Values& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// The arguments from `first` on, with lists flattened.
Values operands_from(const Call& c, std::size_t first) {
  Values operands;
  for (std::size_t i = first; i < c.size(); ++i) operands = joined(std::move(operands), c.values(i));
  return operands;
}

Values run_while(const Call& c) {
  Values carried = c.values(2);
  const Values others = operands_from(c, 3);
  for (;;) {
    const Values goes_on = run(c.graph(0), joined(carried, others), c.precision());
    if (goes_on.size() != 1) fail<ValueError>("while_loop: the condition gives {} values", goes_on.size());
    if (!(goes_on[0].number ? *goes_on[0].number : item_of(goes_on[0].tensor)).to<bool>()) return carried;
    carried = run(c.graph(1), joined(carried, others), c.precision());
  }
}

/// For each position of the first axis, that of each tensor.
std::vector<Values> steps_of(const TensorList& sequences) {
  std::vector<Values> steps(sequences.empty() ? 0 : sequences[0].size(0));
  if (steps.empty()) fail<ShapeError>("Exported: a scan or a map needs at least one step");
  for (const Tensor& sequence : sequences) {
    const std::vector<Tensor> slices = unbind(sequence);
    if (slices.size() != steps.size()) fail<ShapeError>("Exported: the sequences of a scan or a map differ in length");
    for (std::size_t i = 0; i < slices.size(); ++i) steps[i].push_back({slices[i]});
  }
  return steps;
}

Values stacked(const std::vector<Values>& steps) {
  Values results;
  for (std::size_t i = 0; i < steps[0].size(); ++i) {
    TensorList slices;
    for (const Values& step : steps) slices.push_back(i < step.size() ? step[i].tensor : Tensor());
    results.push_back({stack(slices)});
  }
  return results;
}

/// The body takes what is carried, a step and the other operands, and gives what is carried and a step of results.
Values run_scan(const Call& c, Values carried, std::size_t sequences_at) {
  const Values others = operands_from(c, sequences_at + 1);
  std::vector<Values> steps = steps_of(c.tensors(sequences_at));
  for (Values& step : steps) {
    step = run(c.graph(0), joined(joined(carried, step), others), c.precision());
    if (step.size() < carried.size()) fail<ValueError>("scan: the body gives too few values");
    carried.assign(step.begin(), step.begin() + std::ssize(carried));
    step.erase(step.begin(), step.begin() + std::ssize(carried));
  }
  return joined(carried, stacked(steps));
}

Values run_associative_scan(const Call& c) {
  const Values others = operands_from(c, 2);
  std::vector<Values> steps = steps_of(c.tensors(1));
  for (std::size_t i = 1; i < steps.size(); ++i) {
    steps[i] = run(c.graph(0), joined(joined(steps[i - 1], steps[i]), others), c.precision());
  }
  return stacked(steps);
}

/// Takes the graph, the samples and their axes, the values that they share, the results' axes, and the randomness.
std::vector<Tensor> run_mapped(const Call& c) {
  VmapOptions options{.in_dims = {}};
  for (const std::int64_t axis : c.sizes(2)) options.in_dims.emplace_back(axis);
  if (c.is_text(5) && c.text(5) == "same") options.randomness = Randomness::Same;
  const auto body = [&](const TensorList& samples) {
    Values inputs;
    for (const Tensor& sample : samples) inputs.push_back({sample});
    TensorList results;
    for (const Value& result : run(c.graph(0), joined(inputs, c.values(3)), c.precision()))
      results.push_back(result.tensor);
    return results;
  };
  std::vector<Tensor> results = run_vmap(body, c.tensors(1), options);
  const Shape axes = c.sizes(4);
  for (std::size_t i = 0; i < std::min(results.size(), axes.size()); ++i) results[i] = movedim(results[i], 0, axes[i]);
  return results;
}

}  // namespace

Operators control_operators() {
  using enum Operator::Kind;
  static constexpr Operator table[] = {
      {"higher_order.cond", "*",
       [](Call& c) { return run(c.graph(c.flag(0) ? 1 : 2), operands_from(c, 3), c.precision()); }, Effect},
      {"higher_order.while_loop", "*", [](Call& c) { return run_while(c); }, Effect},
      {"higher_order.vmap", "*", [](Call& c) { return run_mapped(c); }, Effect},
      {"vmap_mark torch._functorch.predispatch.lazy_load_decompositions "
       "torch._functorch.predispatch._vmap_increment_nesting torch._functorch.predispatch._vmap_decrement_nesting "
       "torch._functorch.predispatch._add_batch_dim torch._functorch.predispatch._remove_batch_dim",
       "*", [](Call&) {}},
      {"higher_order.scan", "*", [](Call& c) { return run_scan(c, c.values(1), 2); }, Effect},
      {"higher_order.map_impl", "*", [](Call& c) { return run_scan(c, {}, 1); }, Effect},
      {"higher_order.associative_scan", "*", [](Call& c) { return run_associative_scan(c); }, Effect},
  };
  return table;
}

}  // namespace tenon::detail::exported
