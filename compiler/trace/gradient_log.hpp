#pragma once

// The gradients that a piece has replaced, to put back those that eager code would not have got to.

#include "autograd/tensor_impl.hpp"
#include "compiler/trace/piece.hpp"

#include <optional>

namespace tenon::detail {

class GradientLog {
 public:
  /// Comes before the gradient of `leaf` is replaced.
  void note(TensorImpl& leaf, const Piece& piece) {
    if (piece.size() == 0) return;
    Change& change = changes_.emplace_back(Change{Ref(&leaf), piece.size(), leaf.loss_scale});
    if (!leaf.grad.defined()) return;
    const View& old = view_of(leaf.grad);
    change.buffer = piece.buffer_of(*old.storage);
    // A handle would make the plan store a temporary. Only on the host can another lend its memory meanwhile.
    if (change.buffer < 0 && !piece.may_throw() && !old.device()->is_host()) return;
    change.old = old;
    if (change.buffer >= 0) change.old->storage = {};
  }

  /// So that their gradients need not outlive the piece.
  void forget_dropped_leaves() {
    std::erase_if(changes_, [](const Change& change) { return change.leaf->use_count() == 1; });
  }

  /// Those of the piece that `undo_after` may need, in ascending order.
  std::vector<int> buffers() const {
    std::vector<int> all;
    for (const Change& change : changes_) {
      if (change.buffer >= 0) all.push_back(change.buffer);
    }
    std::ranges::sort(all);
    return all;
  }

  /// Offers the old gradients that only this log keeps to `borrow`. False if there are none.
  bool offer_abandoned() {
    offers_.clear();
    for (Change& change : changes_) {
      if (!change.old || change.buffer >= 0) continue;
      const Ref<Storage>& storage = change.old->storage;
      const bool is_plain = storage->device().is_host() && storage->capacity() > 0 && !storage->is_exposed();
      change.is_lent = is_plain && storage->use_count() == 1;
      if (change.is_lent) offers_.push_back({storage->bytes(), &storage});
    }
    std::ranges::sort(offers_, {}, [](const Offer& offer) { return std::pair(offer.bytes, offer.storage); });
    return !offers_.empty();
  }

  /// The next offer of that size, or null.
  const Ref<Storage>* borrow(std::size_t bytes) noexcept {
    const auto first = std::ranges::lower_bound(offers_, bytes, {}, &Offer::bytes);
    if (first == offers_.end() || first->bytes != bytes) return nullptr;
    const auto next = first + first->taken;
    if (next == offers_.end() || next->bytes != bytes) return nullptr;
    ++first->taken;
    return next->storage;
  }

  /// Lets go of the old gradients that were dropped before `launch`, once all earlier ones have run.
  void release_up_to(std::size_t launch) noexcept {
    for (; released_ < changes_.size() && changes_[released_].launches_before <= launch; ++released_) {
      if (changes_[released_].buffer < 0) changes_[released_].old.reset();
    }
  }

  /// For a run that may have written to the memory that `borrow` gave.
  void release_lent() noexcept {
    for (Change& change : changes_) {
      if (std::exchange(change.is_lent, false)) change.old.reset();
    }
  }

  void undo_after(std::size_t launch, const Piece& piece) {
    for (; !changes_.empty() && changes_.back().launches_before > launch; changes_.pop_back()) {
      Change& change = changes_.back();
      if (change.buffer >= 0) change.old->storage = piece.buffers()[change.buffer].storage;
      change.leaf->grad = Tensor();
      change.leaf->loss_scale = change.loss_scale;
      if (change.old && change.old->storage && change.old->storage->has_memory())
        change.leaf->grad = make_tensor(*change.old);
    }
  }

  /// For a failure that leaves no memory to undo anything with.
  // NOLINTNEXTLINE(bugprone-exception-escape): a gradient is no member of a module, so assigning to it cannot throw.
  void drop_those_without_values() noexcept {
    for (const Change& change : changes_) {
      Tensor& gradient = change.leaf->grad;
      if (gradient.defined() && !view_of(gradient).storage->has_memory()) gradient = Tensor();
    }
  }

  void clear() noexcept {
    changes_.clear();
    released_ = 0;
  }

 private:
  struct Change {
    Ref<TensorImpl> leaf;
    std::size_t launches_before;
    std::shared_ptr<const LossScale> loss_scale;
    std::optional<View> old{};
    int buffer = -1;  ///< Of `old`, in place of its storage.
    bool is_lent = false;
  };

  struct Offer {
    std::size_t bytes;
    const Ref<Storage>* storage;
    int taken = 0;  ///< In the first of a size: how many of that size are gone.
  };

  std::vector<Change> changes_;
  std::vector<Offer> offers_;
  std::size_t released_ = 0;
};

}  // namespace tenon::detail
