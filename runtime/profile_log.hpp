#pragma once

// The measurements behind a `Profiler`.

#include "runtime/modes.hpp"
#include "runtime/stream_context.hpp"

#include <tenon/profiler.hpp>

#include <chrono>
#include <deque>
#include <functional>
#include <list>
#include <map>

namespace tenon::detail {

/// What a profiler is told of one kernel or transfer.
struct Work {
  std::string op;
  const char* kind = "transfer";
  Shape shape;
  std::uint64_t bytes = 0;
  std::uint64_t fallbacks = 0;
};

/// The bytes of its distinct elements; none for a scalar.
std::uint64_t bytes_touched(const View& operand);
Work work_of(const Launch& launch);

/// The measurements of a `Profiler`. One thread adds them, and any may read.
class ProfileLog : Scope {
 public:
  using Time = std::chrono::nanoseconds;
  struct Interval {
    Time start;  ///< Since the log was made.
    Time length;
  };
  struct Event {
    const ProfileRow* row;
    std::size_t stream;
    Interval on_device;
    std::optional<Interval> on_host;  ///< The call that enqueued it, if that did not wait.
    std::uint64_t bytes;
    std::uint64_t fallbacks;
  };

  explicit ProfileLog(const ProfilerOptions& options) : max_events_(options.max_trace_events) {}

  /// Calls `enqueue`, which puts `work` on the context's queue.
  void time(StreamContext& context, const Work& work, const std::function<void()>& enqueue);
  void stop() noexcept { is_stopped_ = true; }
  bool is_stopped() const noexcept { return is_stopped_; }

  /// Reading waits for the devices. Rows are grouped by shape; `visit_events` returns how many were left out.
  std::vector<ProfileRow> rows();
  std::uint64_t visit_events(const std::function<void(const Event&)>& visit);

 private:
  using Stamp = std::unique_ptr<backend::Timestamp>;
  struct Pending {
    Event event;
    ProfileRow* row;
    Stamp begin;
    Stamp end;
  };
  /// A queue, and its work whose times the device has yet to give.
  struct Track {
    Ref<DeviceState> device;
    Queue* queue;
    Stamp last;  ///< Null if the device has no clock.
    Time last_time;
    std::deque<Pending> pending;

    Stamp stamp() const;
  };

  Time now() const { return std::chrono::steady_clock::now() - start_; }
  Track& track_of(StreamContext& context);
  ProfileRow& row_of(const DeviceState& device, const Work& work);
  void add(ProfileRow& row, const Event& event);
  void settle(Track& track, std::size_t keep);

  const std::size_t max_events_;
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::atomic<bool> is_stopped_ = false;
  std::mutex mutex_;
  std::map<std::array<std::string, 4>, ProfileRow> rows_;
  std::list<Track> tracks_;
  std::deque<Event> events_;
  std::uint64_t left_out_ = 0;
};

inline bool is_profiling() noexcept { return modes.profiler != nullptr && !modes.profiler->is_stopped(); }

/// Calls `enqueue`; `describe` gives its `Work`, and is called only under a profiler.
template <class Describe, class Enqueue>
void profiled(StreamContext& context, const Describe& describe, const Enqueue& enqueue) {
  if (is_profiling()) [[unlikely]] {
    return modes.profiler->time(context, describe(), enqueue);
  }
  enqueue();
}

template <class Enqueue>
void profiled_transfer(StreamContext& context, const char* op, std::size_t bytes, const Enqueue& enqueue) {
  profiled(context, [&] { return Work{.op = op, .shape = {bytes}, .bytes = bytes}; }, enqueue);
}

}  // namespace tenon::detail
