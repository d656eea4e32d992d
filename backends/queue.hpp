#pragma once

// One of a device's streams, as the core uses it.

#include <tenon/backend/device.hpp>

#include <array>
#include <functional>
#include <memory>
#include <mutex>

namespace tenon::detail {

using backend::Word;

/// A backend's stream with what the core adds: one thread at a time, waiting for another stream, staged uploads.
/// On a synchronous device it has no stream and takes no lock.
class Queue : Scope {
 public:
  Queue(BackendDevice& backend, std::size_t number);

  std::size_t number() const noexcept { return number_; }
  bool is_asynchronous() const noexcept { return stream_ != nullptr; }

  /// Calls `action` with the stream, and no other thread using it.
  template <class Action>
  auto with_stream(const Action& action) {
    const auto lock = stream_ ? std::unique_lock(mutex_) : std::unique_lock<std::mutex>();
    return action(stream_.get());
  }

  static constexpr std::size_t side_stream_count = 3;
  /// Likewise, with more streams after its own. Their work lies between its earlier and its later work. Nobody reads
  /// what their kernels report. Only on an asynchronous device.
  void with_side_streams(const std::function<void(std::span<backend::Stream* const>)>& action);

  void launch(const backend::Kernel& kernel, std::span<const Word> arguments, void* workspace) {
    with_stream([&](backend::Stream* stream) { backend_.launch(kernel, arguments, workspace, stream); });
  }
  void copy(void* to, const void* from, std::size_t bytes);
  /// Does not wait for the device, yet `from` may be overwritten once this returns.
  void upload(void* to, const void* from, std::size_t bytes);
  /// Waits for the copy.
  void download(void* to, const void* from, std::size_t bytes);

  /// Makes later work wait for all that `other` holds now.
  void follow(Queue& other);
  /// As `BackendDevice::redirect`, with later work after all that it holds now.
  bool redirect(std::optional<void*> native);
  /// Waits, and throws what the kernels have reported.
  void synchronize();
  /// Waits, and leaves what the kernels have reported for the stream's own user.
  void drain();

 private:
  /// Pinned memory that uploads fill in turn. It is reused once its event has passed.
  struct Stage {
    std::shared_ptr<void> memory;
    std::unique_ptr<backend::Event> emptied;
  };
  static constexpr std::size_t stage_bytes = 4 << 20;

  BackendDevice& backend_;
  std::size_t number_;
  std::mutex mutex_;
  std::unique_ptr<backend::Stream> stream_;
  std::array<std::unique_ptr<backend::Stream>, side_stream_count> side_streams_;
  std::unique_ptr<backend::Event> mark_;
  std::array<Stage, 4> stages_;
  std::size_t stage_ = 0;
  std::size_t stage_used_ = 0;
};

}  // namespace tenon::detail
