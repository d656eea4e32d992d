// Activation checkpointing. The function is taped as usual, but its nodes' saved tensors are dropped, and made again
// by a second run when backward first asks for one.

#include "autograd/random_state.hpp"
#include "autograd/tape.hpp"
#include "core/fail.hpp"
#include "runtime/primitives.hpp"
#include "runtime/provenance.hpp"

#include <tenon/autograd.hpp>

#include <unordered_map>

namespace tenon {
namespace detail {
namespace {

class Checkpoint final : public Recomputation {
 public:
  Checkpoint(TensorListFunction function, const TensorList& inputs)
      : function_(std::move(function)), random_(copied(random_state(), int64)) {
    for (const Tensor& input : inputs) inputs_.emplace_back(Saved::of(view_of(input)), input.requires_grad());
  }

  std::size_t keep(const View& view) override {
    if (!is_repeating_) {
      entries_.push_back({Saved::of(view), provenance_of(view)});
    } else if (next_ >= entries_.size() || entries_[next_].saved.view.shape != view.shape) {
      fail_different_run();
    } else if (Entry& entry = entries_[next_]; entry.is_dropped) {
      if (entry.provenance != provenance_of(view)) fail_changed_capture();
      entry.saved = Saved::of(view);
      entry.is_dropped = false;
    }
    return next_++;
  }

  View fetch(std::size_t ticket, const char* op) override {
    if (entries_[ticket].is_dropped) run_again();
    return entries_[ticket].saved.checked(op);
  }

  void forget(std::size_t ticket) noexcept override {
    if (is_repeating_) return;
    entries_[ticket].saved.view.storage = {};
    entries_[ticket].is_dropped = false;
  }

  Tensor run(const TensorList& inputs) {
    const Override generation(modes.checkpoint_generation,
                              modes.checkpoint != nullptr ? modes.checkpoint_generation : Storage::begin_generation());
    const Override<Recomputation*> collector(modes.checkpoint, this);
    set_provenance(*random_state().storage, 0);  // Both runs start from the same state.
    return function_(inputs);
  }

  /// What others hold too, such as parameters, costs nothing to keep, and stays checked for changes.
  void drop_activations() {
    std::unordered_map<const Storage*, int> own_handles;
    for (const Entry& entry : entries_) ++own_handles[entry.saved.view.storage.get()];
    for (Entry& entry : entries_) {
      const Storage* storage = entry.saved.view.storage.get();
      entry.is_dropped = storage != nullptr && visible_handles(*storage) == own_handles[storage];
    }
    for (Entry& entry : entries_) {
      if (entry.is_dropped) entry.saved.view.storage = {};
    }
  }

 private:
  struct Entry {
    Saved saved;
    std::uint64_t provenance = 0;
    bool is_dropped = false;
  };

  [[noreturn]] static void fail_different_run() {
    fail<AutogradError>("checkpoint: the function did not repeat its first run; it must take the same path each time");
  }

  [[noreturn]] static void fail_changed_capture() {
    fail<AutogradError>(
        "checkpoint: a tensor or number that the function uses has been changed, in place or by assignment, since its "
        "first run; change it after backward, or let the function capture a clone() or a copy");
  }

  void run_again() {
    TensorList inputs;
    for (const auto& [saved, required] : inputs_) {
      inputs.push_back(make_tensor(saved.checked("checkpoint")).requires_grad_(required));
    }
    const DeviceSession::Activation session(*session_);
    const Override gradients(modes.gradients, true);
    const Override recomputing(modes.recomputing, true);
    const Override phase(modes.phase, Phase::Forward);
    const Override autocast(modes.autocast, autocast_);
    const Override<HostAccessLog*> unwatched(modes.host_access, nullptr);
    const Override repeating(is_repeating_, true);
    const View later = copied(random_state(), int64);
    copy_elements(random_state(), random_);
    next_ = 0;
    try {
      run(inputs);
    } catch (...) {
      copy_elements(random_state(), later);
      throw;
    }
    copy_elements(random_state(), later);
    if (next_ != entries_.size()) fail_different_run();
  }

  TensorListFunction function_;
  Ref<Session> session_{&current_session()};
  std::optional<DType> autocast_ = modes.autocast.dtype();
  View random_;
  std::vector<std::pair<Saved, bool>> inputs_;
  std::vector<Entry> entries_;
  std::size_t next_ = 0;
  bool is_repeating_ = false;
};

}  // namespace
}  // namespace detail

Tensor checkpoint(const TensorListFunction& function, const TensorList& inputs) {
  if (!is_grad_enabled()) return function(inputs);
  const auto frame = detail::Ref<detail::Checkpoint>::make(function, inputs);
  Tensor output = frame->run(inputs);
  frame->drop_activations();
  return output;
}

Tensor checkpoint(const TensorFunction& function, const Tensor& input) {
  return checkpoint([function](const TensorList& inputs) { return function(inputs[0]); }, TensorList{input});
}

}  // namespace tenon
