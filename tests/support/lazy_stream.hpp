#pragma once

// A stream that runs its work as late as it may.

#include <tenon/backend/device.hpp>

#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <utility>

namespace tenon::test {

/// Work that runs only once something waits for it. The caller holds the device's lock.
class LazyQueue {
 public:
  void push(std::function<void()> task) {
    constexpr std::size_t depth = 4096;  // A real queue is finite too.
    pending_.push_back(std::move(task));
    if (pending_.size() > depth) run_until(started_ + 1);
  }
  std::size_t end() const noexcept { return started_ + pending_.size(); }

  void run_until(std::size_t position) {
    while (started_ < position) {
      const std::function<void()> task = std::move(pending_.front());
      pending_.pop_front();
      ++started_;
      try {
        task();
      } catch (const Error&) {
        if (!first_error_) first_error_ = std::current_exception();
      }
    }
  }

  void synchronize() {
    run_until(end());
    if (first_error_) std::rethrow_exception(std::exchange(first_error_, nullptr));
  }

 private:
  std::deque<std::function<void()>> pending_;
  std::size_t started_ = 0;
  std::exception_ptr first_error_;
};

struct LazyStream final : backend::Stream {
  static LazyQueue& queue_of(backend::Stream& stream) { return *dynamic_cast<LazyStream&>(stream).queue; }

  LazyQueue own;
  LazyQueue* queue = &own;  ///< Also its native handle.
};

class LazyEvent final : public backend::Event {
 public:
  explicit LazyEvent(std::mutex& device_mutex) : mutex_(device_mutex) {}

  void record(backend::Stream& stream) override {
    const std::scoped_lock lock(mutex_);
    LazyQueue& queue = LazyStream::queue_of(stream);
    reach_ = [&queue, position = queue.end()] { queue.run_until(position); };
  }
  void block(backend::Stream& stream) override {
    const std::scoped_lock lock(mutex_);
    LazyStream::queue_of(stream).push(reach_);
  }
  void synchronize() override {
    const std::scoped_lock lock(mutex_);
    reach_();
  }

 private:
  std::mutex& mutex_;
  std::function<void()> reach_ = [] {};
};

}  // namespace tenon::test
