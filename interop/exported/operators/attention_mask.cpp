// Finds out what kind of mask a graph computes.

#include "interop/exported/operators/attention_mask.hpp"

#include "runtime/modes.hpp"

#include <tenon/ops/creation.hpp>
#include <tenon/ops/indexing.hpp>

namespace tenon::detail::exported {
namespace {

Tensor computed_mask(const Call& c) { return run(c.graph(0), c.values(1), c.precision())[0].tensor; }

/// It waits for the device, but does not split a compiled step.
MaskKind classified(const Call& c) {
  const Unrecorded at_once;
  const Tensor mask = computed_mask(c);
  const bool is_added = mask.is_floating_point();
  const Tensor is_visible = is_added ? mask == 0 : mask;
  if (all(is_visible).item<bool>()) return MaskKind::HidesNothing;
  if (mask.dim() < 2 || mask.size(-1) != mask.size(-2) || mask.size(-1) < 2) return MaskKind::Other;
  const Tensor is_past = tril(ones({mask.size(-1), mask.size(-1)}, {.dtype = bool_}));
  const Tensor is_hidden = is_added ? mask <= finfo(mask.dtype()).min : logical_not(mask);
  return all(where(is_past, is_visible, is_hidden)).item<bool>() ? MaskKind::Causal : MaskKind::Other;
}

void give_mask(Call& c) {
  constexpr std::size_t most_known = 4096;
  MaskKinds& kinds = *c.node().mask_kinds;
  const std::vector<double> numbers = c.reals(1);
  std::optional<MaskKind> kind;
  if (const std::scoped_lock lock(kinds.mutex); kinds.known.contains(numbers)) kind = kinds.known.at(numbers);
  if (!kind) {
    kind = classified(c);
    const std::scoped_lock lock(kinds.mutex);
    if (kinds.known.size() == most_known) kinds.known.clear();
    kinds.known.emplace(numbers, *kind);
  }
  if (kind == MaskKind::Other) return c.give(computed_mask(c));
  c.give(Scalar(static_cast<int>(*kind)));
}

}  // namespace

const Operator& attention_mask_operator() {
  static constexpr Operator op{"", "*", [](Call& c) { give_mask(c); }};
  return op;
}

}  // namespace tenon::detail::exported
