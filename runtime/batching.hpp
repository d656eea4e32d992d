#pragma once

// The heart of `vmap`. Its function runs once, on tensors with one sample's shape. A storage whose values differ
// between samples has no memory, and points to one that holds them all. Each launch on such a storage runs at once
// with one more axis. So there is a rule for each kind of op, and none for each op.

#include "runtime/recorder.hpp"
#include "runtime/session.hpp"

#include <functional>

namespace tenon::detail {

/// One call of a `vmap`. It lasts until the derivatives of that call have been taken.
class Batching final : public Counted {
 public:
  /// `draw_states` gives a random key and counter for each sample, as [count, 2]; if empty, all share the session's.
  Batching(std::int64_t count, std::function<View()> draw_states);

  std::int64_t count() const noexcept { return count_; }
  /// What stands for each row of the contiguous `all`. It cannot be written to.
  View argument(const View& all) const;
  bool differs(const View& x) const noexcept { return x.storage && has_samples(*x.storage); }
  /// Whether `x` shows the memory of an argument.
  bool is_argument(const View& x) const noexcept { return differs(x) && find(*x.storage)->is_argument; }
  /// `x` with the samples as a new first axis, along which a shared one repeats.
  View all_of(const View& x) const;

  /// In this scope, the thread's launches run for all samples.
  class Active final : public Recorder {
   public:
    explicit Active(Batching& batching) noexcept : batching_(batching) { vmap_ = batching.generation_; }

    void launch(Session& session, DeviceState& device, const Launch& launch) override;
    void transfer(Session& session, const View& to, const View& from) override;
    void collective(Session& session, const std::shared_ptr<const Collective>& exchange, const View& to,
                    const View& from) override;
    void adopt(Session& session, const Ref<Storage>& storage) override;
    bool holds(const Storage& storage) const noexcept override { return outer_ != nullptr && outer_->holds(storage); }
    void begin_transaction() override;
    void end_transaction(bool commits) override;
    void before_host_access(Session& session, const Ref<Storage>& storage) override;
    void with_all_samples(const View& x, const std::function<void(const View&)>& read) override;
    const View* random_state() override;
    void touch(TensorImpl& tensor) override;
    void touch_gradient(TensorImpl& leaf, bool reads) override;
    void touch_flag(HostFlag& flag, bool reads) override;

    /// Unless something has been written to `storage`, it becomes one that all samples share.
    void share(Session& session, const Ref<Storage>& storage) const;

   private:
    /// Readies the operands, and tells whether the work differs between samples.
    bool prepare(Session& session, const char* op, const ViewList& inputs, const ViewList& outputs) const;
    void spread(Session& session, const char* op, const View& output) const;

    Batching& batching_;
    Recorder* outer_ = modes.recorder;
    Override<Recorder*> recorder_{modes.recorder, this};
    // The first would read each result, and the second would run the function again as another call.
    Override<bool> detect_anomaly_{modes.detect_anomaly, false};
    Override<Recomputation*> checkpoint_{modes.checkpoint, nullptr};
  };

 private:
  Storage::Samples* find(const Storage& storage) const noexcept;
  bool has_samples(const Storage& storage) const noexcept { return find(storage) != nullptr && find(storage)->all; }
  Storage::Samples& add_to(Storage& storage) const;

  std::int64_t count_;
  std::uint64_t generation_ =
      Storage::begin_generation();  ///< Tells it apart, and what it has made from what it has not.
  std::function<View()> draw_states_;
  View random_state_;
};

/// Does `launch` for all samples. Its outputs differ between them.
void launch_for_all(const Batching& batching, Session& session, DeviceState& device, const Launch& launch);

}  // namespace tenon::detail
