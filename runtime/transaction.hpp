#pragma once

// Updates of several tensors that happen wholly or not at all.

#include "runtime/profile_log.hpp"

#include <functional>

namespace tenon::detail {

/// Holds back this thread's launches and transfers until `commit`. Each gets its kernel and its memory at once, so
/// running out of memory leaves every tensor as it was. No value may be read on the host in between.
class Transaction : Scope {
 public:
  explicit Transaction(std::size_t expected_launches);
  ~Transaction();

  void commit();

  /// For the session: new storage, which must last until its launches have been enqueued.
  void keep(Ref<Storage> storage) { storages_.push_back(std::move(storage)); }
  void add_launch(Session& session, StreamContext& context, const Launch& launch,
                  std::shared_ptr<const StreamContext::Entry> kernel, std::span<const Word> arguments, void* workspace);
  void add_transfer(std::function<void()> transfer) { steps_.push_back({.transfer = std::move(transfer)}); }

 private:
  struct HeldStep {
    Session* session = nullptr;
    StreamContext* context = nullptr;
    std::shared_ptr<const StreamContext::Entry> kernel{};
    std::size_t argument_count = 0;
    void* workspace = nullptr;
    std::unique_ptr<Work> work{};  ///< Only under a profiler.
    std::function<void()> transfer{};
  };

  Recorder* recorder_ = nullptr;  ///< A compiled step's recorder holds the launches back itself.
  std::vector<HeldStep> steps_;
  std::vector<Word> arguments_;
  SmallVector<Ref<Storage>, 4> storages_;
};

}  // namespace tenon::detail
