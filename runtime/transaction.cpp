// Holds launches and transfers back, and then enqueues them all.

#include "runtime/transaction.hpp"

#include "runtime/session.hpp"

namespace tenon::detail {

Transaction::Transaction(std::size_t expected_launches) {
  if (modes.recorder != nullptr) {
    modes.recorder->begin_transaction();
    recorder_ = modes.recorder;
  } else if (!modes.detect_anomaly) {  // That reads each result as soon as it is launched.
    constexpr std::size_t usual_arguments = 16;
    steps_.reserve(expected_launches);
    arguments_.reserve(expected_launches * usual_arguments);
    modes.transaction = this;
  }
}

Transaction::~Transaction() {
  modes.transaction = nullptr;
  if (recorder_ != nullptr) recorder_->end_transaction(false);
}

void Transaction::add_launch(Session& session, StreamContext& context, const Launch& launch,
                             std::shared_ptr<const StreamContext::Entry> kernel, std::span<const Word> arguments,
                             void* workspace) {
  arguments_.insert(arguments_.end(), arguments.begin(), arguments.end());
  steps_.push_back({&session, &context, std::move(kernel), arguments.size(), workspace,
                    is_profiling() ? std::make_unique<Work>(work_of(launch)) : nullptr});
}

void Transaction::commit() {
  modes.transaction = nullptr;
  if (recorder_ != nullptr) return std::exchange(recorder_, nullptr)->end_transaction(true);
  const Word* arguments = arguments_.data();
  for (const HeldStep& step : steps_) {
    if (step.transfer) {
      step.transfer();
      continue;
    }
    const auto enqueue = [&] {
      step.context->queue().launch(*step.kernel->prepared.kernel, {arguments, step.argument_count}, step.workspace);
    };
    profiled(*step.context, [&] { return *step.work; }, enqueue);
    step.session->count_launches(step.context->device(), 1);
    arguments += step.argument_count;
  }
}

}  // namespace tenon::detail
