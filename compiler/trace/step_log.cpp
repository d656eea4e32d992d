// Turns each recorded launch into a step over numbered storages.

#include "compiler/trace/step_log.hpp"

#include <tenon/detail/collective.hpp>

namespace tenon::detail {

StepLog::~StepLog() {
  for (const Seen& seen : storages) {
    if (seen.is_adopted) --seen.storage->trace.recorder_handles;
  }
}

int StepLog::number_of(const Ref<Storage>& storage) {
  if (const auto known = numbers_.find(storage.get()); known != numbers_.end()) return known->second;
  storages.push_back({storage});
  return numbers_[storage.get()] = static_cast<int>(storages.size()) - 1;
}

void StepLog::adopt(const Ref<Storage>& storage) {
  storages[number_of(storage)].is_adopted = true;
  ++storage->trace.recorder_handles;
}

Access StepLog::access_to(const View& view) {
  return {{{}, view.shape, view.strides, view.offset, view.dtype, view.source},
          view.storage ? number_of(view.storage) : -1};
}

void StepLog::launch(Session& session, DeviceState& device, const Launch& launch) {
  Step step;
  static_cast<LaunchHeader&>(step) = launch;
  if (launch.program != nullptr) step.set_program(launch.program->shared_from_this());
  step.session = Ref(&session);
  step.device = &device;
  step.is_recomputed = modes.recomputing;
  const bool is_empty = element_count(launch.shape) == 0;
  if (is_empty) step.fusion_limit = FusionLimit::None;
  const auto operand = [&](const View* view) {
    const Access access = access_to(*view);
    return step.is_program() && !is_empty ? access.fitted(launch.shape) : access;
  };
  for (const View* input : launch.inputs) step.inputs.push_back(operand(input));
  for (const View* output : launch.outputs) step.outputs.push_back(operand(output));
  steps.push_back(std::move(step));
}

void StepLog::transfer(Session& session, const View& to, const View& from) {
  Step step;
  step.is_transfer = true;
  step.name = "transfer";
  step.shape = to.shape;
  step.session = Ref(&session);
  step.device = from.device()->is_host() ? to.device() : from.device();
  step.inputs = {access_to(from)};
  step.outputs = {access_to(to)};
  step.fusion_limit = FusionLimit::None;
  steps.push_back(std::move(step));
}

void StepLog::collective(Session& session, const std::shared_ptr<const Collective>& exchange, const View& to,
                         const View& from) {
  transfer(session, to, from);
  steps.back().name = exchange->name();
  steps.back().collective = exchange;
}

}  // namespace tenon::detail
