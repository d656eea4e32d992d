#pragma once

// What a `Device` points to: a backend with its pool and queues.

#include "backends/pool.hpp"
#include "backends/queue.hpp"
#include "core/fork.hpp"

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <string>

namespace tenon::detail {

/// What a `Device` points to: a backend, its streams and its pool.
class DeviceState final : public Counted {
 public:
  /// Storage tracks its readers in one word. Sessions beyond this number share streams.
  static constexpr std::size_t max_queues = 64;

  DeviceState(std::shared_ptr<BackendDevice> backend, bool is_host);
  ~DeviceState() override;

  BackendDevice& backend() const noexcept { return *backend_; }
  const std::string& id() const noexcept { return id_; }
  bool is_host() const noexcept { return is_host_; }
  /// Whether it lasts as long as the process, so that its storages can save the count that all threads would fight
  /// over.
  bool is_permanent() const noexcept { return is_permanent_; }
  /// Before it has any storage.
  void make_permanent() noexcept {
    retain();
    is_permanent_ = true;
  }
  bool is_asynchronous() const noexcept { return queues_[0]->is_asynchronous(); }
  /// Whether its streams belong to the process that this one was forked from. Clean-up must then leave it alone, since
  /// threads that are gone may hold its locks.
  bool is_inherited() const noexcept { return !is_host_ && opened_at_ != fork_depth() && is_asynchronous(); }
  Pool& pool() noexcept { return pool_; }
  Queue& queue(std::size_t number) const noexcept { return *queues_[number]; }

  /// Queues last as long as the device, and pass to later sessions together with the blocks cached for them.
  Queue& borrow_queue();
  void return_queue(const Queue& queue) noexcept;
  /// Puts a borrowed queue on a native stream of the host program, and keeps it from other borrowers until the call
  /// without one. Throws `DeviceError` if it has others already.
  void redirect_queue(Queue& queue, std::optional<void*> native);
  /// As `Queue`'s, for all of them.
  void synchronize();
  void drain();

 private:
  void destroy() const noexcept override {
    if (!is_inherited()) delete this;
  }

  std::shared_ptr<BackendDevice> backend_;
  std::string id_;
  bool is_host_;
  bool is_permanent_ = is_host_;
  int opened_at_ = fork_depth();
  std::mutex mutex_;
  std::array<std::unique_ptr<Queue>, max_queues> queues_;
  std::array<int, max_queues> borrowers_{};
  std::array<bool, max_queues> is_redirected_{};
  std::atomic<std::size_t> queue_count_ = 1;
  Pool pool_;
};

DeviceState& host_device();

/// `auto` and `TENON_DEVICE`, resolved.
struct DeviceChoice {
  Device device;
  std::string reason;
};

DeviceChoice choose_device(std::string_view wanted);

}  // namespace tenon::detail
