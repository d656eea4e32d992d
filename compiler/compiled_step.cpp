// What all compiled steps do with their arguments and results.

#include "autograd/tape.hpp"
#include "compiler/step_runner.hpp"
#include "core/fail.hpp"
#include "runtime/primitives.hpp"

#include <algorithm>
#include <unordered_set>

namespace tenon::detail {
namespace {

Tensor as_number(View element) {
  Tensor tensor = make_tensor(std::move(element));
  tensor.impl().is_number = true;
  return tensor;
}

/// Inside another compiled step, and while anomalies are sought, the function simply runs.
void run_eagerly(const StepArguments& arguments, const StepBody& body, StepResults& results) {
  StepTensors numbers;
  for (const double value : arguments.numbers) {
    numbers.push_back(as_number(filled(current_session().device(), {}, value, float64)));
  }
  body(numbers.data(), results);
  if (modes.recorder != nullptr) return;
  for (Tensor& result : results.tensors) result = result.defined() ? result.detach() : result;
}

bool backward_can_reach_a_leaf(const Node& root) {
  std::vector<const Node*> waiting{&root};
  std::unordered_set<const Node*> seen;
  while (!waiting.empty()) {
    const Node& node = *waiting.back();
    waiting.pop_back();
    for (const Edge& edge : node.edges) {
      if (edge.leaf) return true;
      if (edge.node && !edge.node->is_spent && seen.insert(edge.node.get()).second) waiting.push_back(edge.node.get());
    }
  }
  return false;
}

}  // namespace

void NumberArguments::append_to(StepArguments& arguments) {
  if (arguments.numbers.empty()) return;
  Session& session = current_session();
  if (!can_reuse(arguments.numbers.size(), session.device())) {
    const View all = session.allocate(session.device(), {arguments.numbers.size()}, float64);
    tensors_.clear();
    for (std::int64_t i = 0; i < all.numel(); ++i) tensors_.push_back(as_number(all.selected(0, i)));
  }
  Storage& storage = *view_of(tensors_[0]).storage;
  StreamContext& context = session.stream_context(session.device());
  storage.before_write(context.queue());
  session.upload_bytes(context, storage.data(), arguments.numbers.data(), storage.bytes());
  arguments.tensors.append(tensors_);
}

bool NumberArguments::can_reuse(std::size_t count, const DeviceState& device) const {
  return tensors_.size() == count && std::ranges::all_of(tensors_, [&](const Tensor& number) {
           const TensorImpl& impl = number.impl();
           return impl.use_count() == 1 && !impl.requires_grad && impl.view.device() == &device &&
                  impl.view.storage->use_count() == std::ssize(tensors_);
         });
}

void detach_if_spent(Tensor& result) {
  if (!requires_gradient(result) || !result.impl().node) return;
  const Node& node = *result.impl().node;
  if (node.is_spent || !backward_can_reach_a_leaf(node)) result = result.detach();
}

CompiledStep::CompiledStep(const CompileOptions& options) : is_frozen_(options.freeze) {
  if (options.max_plans == 0) fail<ValueError>("compile: max_plans must be at least 1");
  runner_ = options.freeze ? make_frozen_step(options) : make_traced_step(options);
}

Plan CompiledStep::plan() const { return runner_->plan(); }
CompileStats CompiledStep::stats() const { return runner_->stats(); }
void CompiledStep::clear() const { runner_->clear(); }

void CompiledStep::call(StepArguments& arguments, const StepBody& body, StepResults& results) const {
  if (modes.recorder != nullptr || modes.detect_anomaly) return run_eagerly(arguments, body, results);
  runner_->call(arguments, body, results);
}

void CompiledStep::refuse_types() {
  fail<CompileError>(
      "compile: a frozen step takes tensors, lists of tensors, bools, integers, enums and reals, and returns tensors, "
      "alone or in vectors, pairs, tuples and arrays; for other types, compile without freeze");
}

}  // namespace tenon::detail
