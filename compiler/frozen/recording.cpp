// Runs a step's function under a recorder, and notes all host state that it touches.

#include "compiler/frozen/recording.hpp"

#include "autograd/tape.hpp"
#include "compiler/frozen/buffer_roles.hpp"
#include "compiler/frozen/guards.hpp"

#include <algorithm>
#include <unordered_set>

namespace tenon::detail {
namespace {

std::atomic<std::uint64_t> last_recording = 0;

/// Whether a later backward pass from `result` would be expected to reach a leaf outside the step.
bool leads_outside(const Tensor& result, std::uint64_t recording) {
  const Edge root(result);
  std::vector<const Edge*> waiting{&root};
  std::unordered_set<const Node*> seen;
  while (!waiting.empty()) {
    const Edge& edge = *waiting.back();
    waiting.pop_back();
    if (edge.leaf && edge.leaf->trace.recording != recording) return true;
    if (!edge.node || edge.node->has_run || !seen.insert(edge.node.get()).second) continue;
    if (edge.node->recording != recording) return true;
    for (const Edge& next : edge.node->edges) waiting.push_back(&next);
  }
  return false;
}

class StepRecorder final : public StepLog {
 public:
  explicit StepRecorder(const StepTensors& arguments) : arguments_(arguments) {
    for (const Tensor& argument : arguments) {
      const std::size_t tracked = boundary_.tracked_tensors.size();
      boundary_.tracked_tensors.emplace_back();
      notes_.push_back({argument.defined() && argument.impl().requires_grad});
      if (!argument.defined()) continue;
      position_of_.emplace(&argument.impl(), tracked);
      add_input(tracked, false, view_of(argument));
    }
  }

  void touch(TensorImpl& tensor) override {
    if (!gradients_.contains(&tensor)) position_for(tensor);
  }

  void touch_gradient(TensorImpl& leaf, bool reads) override {
    if (leaf.trace.recording == number_) return;
    const std::size_t position = position_for(leaf);
    TrackedTensor& tracked = boundary_.tracked_tensors[position];
    notes_[position].sets_gradient |= !reads;
    if (tracked.gradient != TrackedTensor::Gradient::Untouched) return;
    tracked.gradient = reads ? TrackedTensor::Gradient::Undefined : TrackedTensor::Gradient::Replaced;
    if (!reads || !leaf.grad.defined()) return;
    const Unrecorded unwatched;
    tracked.gradient = TrackedTensor::Gradient::Defined;
    tracked.gradient_strides = leaf.grad.strides();
    tracked.found_loss_scale = leaf.loss_scale;
    gradients_.emplace(&leaf.grad.impl(), leaf.grad);
    add_input(position, true, view_of(leaf.grad));
  }

  void touch_flag(HostFlag& flag, bool reads) override {
    const auto [known, is_new] = flag_of_.try_emplace(&flag, boundary_.flags.size());
    if (is_new) boundary_.flags.push_back({Ref(&flag), reads ? std::optional(flag.value.load()) : std::nullopt});
    if (!reads) boundary_.flags[known->second].sets = false;
  }

  Recording run(std::size_t number_count, const StepBody& body, StepResults& results) {
    Recording recording;
    try {
      const Override recorder(modes.recorder, this);
      const Override number(modes.recording, number_);
      const Override checkpoint(modes.checkpoint, nullptr);
      body(arguments_.end() - number_count, results);
      check_graph_stays_inside(results.tensors);
    } catch (...) {
      recording.error = std::current_exception();
      results = {};
    }

    try {
      for (Tensor& result : results.tensors) boundary_.results.push_back(hand_out(result));
      boundary_.list_sizes = results.list_sizes;
      note_effects();
      note_sessions();
      recording.boundary = std::move(boundary_);
      assign_buffers(recording, *this, input_views_, handed_out_);
    } catch (...) {
      // The launches that would give the new gradients their values will never run.
      for (const auto& [tensor, tracked] : position_of_) {
        if (notes_[tracked].sets_gradient) tensor->grad = Tensor();
      }
      throw;
    }
    return recording;
  }

 private:
  struct Note {
    bool required_grad = false;
    bool sets_gradient = false;
  };

  std::size_t position_for(TensorImpl& tensor) {
    if (const auto known = position_of_.find(&tensor); known != position_of_.end()) return known->second;
    const std::size_t position = notes_.size();
    const std::uint64_t serial = tensor.view.storage ? tensor.view.storage->serial() : 0;
    boundary_.tracked_tensors.push_back({Capture(tensor), serial, autograd_state(tensor)});
    try {
      notes_.push_back({tensor.requires_grad});
      position_of_.emplace(&tensor, position);
    } catch (const std::bad_alloc&) {
      notes_.resize(position);
      boundary_.tracked_tensors.pop_back();
      throw;
    }
    return position;
  }

  void add_input(std::size_t tracked, bool is_gradient, const View& view) {
    boundary_.inputs.push_back({tracked, is_gradient, view.storage->serial(), view.offset});
    input_views_.push_back(view.as_reals());
  }

  void check_graph_stays_inside(const StepTensors& results) const {
    for (const Tensor& result : results) {
      if (modes.gradients && result.defined() && leads_outside(result, number_)) fail_graph_crosses_step("compile");
    }
    for (const auto& [tensor, tracked] : position_of_) {
      if (tensor->node && tensor->node->recording == number_) fail_graph_crosses_step("an in-place write");
    }
  }

  /// Puts a new handle in its place, so that any other handle on the same storage is the program's own.
  Access hand_out(Tensor& tensor) {
    if (!tensor.defined()) return {};
    tensor = tensor.detach();
    const Access access = access_to(view_of(tensor));
    handed_out_.push_back(access.buffer);
    return access;
  }

  void note_effects() {
    for (std::size_t position = 0; position < notes_.size(); ++position) {
      if (position < arguments_.size() && !arguments_[position].defined()) continue;
      TrackedTensor& tracked = boundary_.tracked_tensors[position];
      TensorImpl& tensor = boundary_.tensor(position, arguments_);
      const bool is_own = position_of_.at(&tensor) == position;
      if (is_own && tensor.requires_grad != notes_[position].required_grad)
        tracked.sets_requires_grad = tensor.requires_grad;
      if (!notes_[position].sets_gradient) continue;
      tracked.sets_gradient = hand_out(tensor.grad);
      tracked.sets_loss_scale = tensor.loss_scale;
    }
    std::erase_if(boundary_.flags, [](const FlagUse& use) { return use.flag->use_count() == 1; });
    for (FlagUse& use : boundary_.flags) {
      if (use.sets) use.sets = use.flag->value.load();
    }
  }

  void note_sessions() {
    auto& sessions = boundary_.sessions;
    sessions.emplace_back(Ref(&current_session()), settings_of(current_session()));
    for (const Step& step : steps) {
      if (std::ranges::none_of(sessions, [&](const auto& known) { return known.first == step.session; })) {
        sessions.emplace_back(step.session, settings_of(*step.session));
      }
    }
  }

  const std::uint64_t number_ = ++last_recording;
  const StepTensors& arguments_;
  Boundary boundary_;
  std::vector<Note> notes_;  ///< For each tracked tensor.
  std::vector<View> input_views_;
  std::vector<int> handed_out_;
  std::unordered_map<TensorImpl*, std::size_t> position_of_;
  std::unordered_map<const TensorImpl*, Tensor> gradients_;
  std::unordered_map<const HostFlag*, std::size_t> flag_of_;
};

}  // namespace

Recording record(const StepTensors& arguments, std::size_t number_count, const StepBody& body, StepResults& results) {
  return StepRecorder(arguments).run(number_count, body, results);
}

}  // namespace tenon::detail
