// Turns each recorded launch into a step over numbered storages.

#include "compiler/trace/step_log.hpp"

#include <tenon/detail/collective.hpp>

namespace tenon::detail {

int StepLog::number_of(const Ref<Storage>& storage) {
  if (const auto known = numbers_.find(storage.get()); known != numbers_.end()) return known->second;
  storages.push_back({storage});
  return numbers_[storage.get()] = static_cast<int>(storages.size()) - 1;
}

void StepLog::adopt(Session& /*session*/, const Ref<Storage>& storage) {
  storages[number_of(storage)].is_adopted = true;
}

bool StepLog::holds(const Storage& storage) const noexcept {
  const auto known = numbers_.find(&storage);
  return known != numbers_.end() && storages[known->second].is_adopted;
}

void StepLog::end_transaction(bool commits) {
  while (!commits && steps.size() > before_transaction_) steps.pop_back();
}

Access StepLog::access_to(const View& view) {
  if (is_complex(view.dtype)) {
    Access parts = access_to(view.as_reals());
    parts.holds_parts = true;
    return parts;
  }
  if (view.storage && dtypes_.try_emplace(number_of(view.storage), view.dtype).first->second != view.dtype)
    fail_two_dtypes();
  return {{{}, view.shape, view.strides, view.offset, view.dtype, view.source},
          view.storage ? number_of(view.storage) : -1};
}

void StepLog::launch(Session& session, DeviceState& device, const Launch& launch) {
  Step step = Step::of(session, device, launch);
  for (const View* input : launch.inputs) step.inputs.push_back(access_to(*input));
  for (const View* output : launch.outputs) step.outputs.push_back(access_to(*output));
  step.fit_operands();
  steps.push_back(std::move(step));
}

void StepLog::transfer(Session& session, const View& to, const View& from) {
  Step step = Step::transfer(session, to, from);
  step.inputs = {access_to(from)};
  step.outputs = {access_to(to)};
  steps.push_back(std::move(step));
}

void StepLog::collective(Session& session, const std::shared_ptr<const Collective>& exchange, const View& to,
                         const View& from) {
  transfer(session, to, from);
  steps.back().name = exchange->name();
  steps.back().collective = exchange;
}

}  // namespace tenon::detail
