// A profile in the Trace Event Format: a process for each device, and a thread for each of its streams.

#include "core/fail.hpp"
#include "io/output_file.hpp"
#include "runtime/profile_log.hpp"

#include <nlohmann/json.hpp>

namespace tenon {
namespace detail {
namespace {

/// Written piece by piece: as one JSON value, a million events would take gigabytes.
class ChromeTrace {
 public:
  explicit ChromeTrace(const std::string& path) : file_("export_chrome_trace", path) {}

  void add(const ProfileLog::Event& event) {
    add_slice(event, event.on_device, place_of(event.row->device, text("stream {}", event.stream)));
    if (event.on_host) add_slice(event, *event.on_host, place_of("host", "launches"));
  }

  void finish(std::uint64_t left_out) {
    file_.write(text("{}\n],\"displayTimeUnit\":\"ns\",\"otherData\":{{\"events_left_out\":{}}}}}\n", text_, left_out));
    file_.commit();
  }

 private:
  struct Place {
    std::size_t process;
    std::size_t thread;
  };

  Place place_of(const std::string& process, const std::string& thread) {
    // One series of numbers, since viewers take a thread with its process's number for the main one.
    const auto next = [&] { return processes_.size() + threads_.size() + 1; };
    const auto [owner, is_new_process] = processes_.try_emplace(process, next());
    const auto [track, is_new_thread] = threads_.try_emplace({process, thread}, next());
    const Place place{owner->second, track->second};
    if (is_new_process) append({{"ph", "M"}, {"name", "process_name"}, {"args", {{"name", process}}}}, place);
    if (is_new_thread) append({{"ph", "M"}, {"name", "thread_name"}, {"args", {{"name", thread}}}}, place);
    return place;
  }

  void add_slice(const ProfileLog::Event& event, const ProfileLog::Interval& when, Place place) {
    using Microseconds = std::chrono::duration<double, std::micro>;
    append({{"ph", "X"},
            {"name", event.row->op},
            {"cat", event.row->kind},
            {"ts", Microseconds(when.start).count()},
            {"dur", Microseconds(when.length).count()},
            {"args", {{"shape", event.row->shape}, {"bytes", event.bytes}, {"fallbacks", event.fallbacks}}}},
           place);
  }

  void append(nlohmann::json event, Place place) {
    constexpr std::size_t piece_bytes = 1 << 20;
    event["pid"] = place.process;
    event["tid"] = place.thread;
    text_ += std::exchange(separator_, ",\n");
    // A user's op may have a name that is not UTF-8.
    text_ += event.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
    if (text_.size() >= piece_bytes) file_.write(std::exchange(text_, {}));
  }

  OutputFile file_;
  std::string text_ = "{\"traceEvents\":[";
  const char* separator_ = "\n";
  std::map<std::string, std::size_t> processes_;
  std::map<std::pair<std::string, std::string>, std::size_t> threads_;
};

}  // namespace
}  // namespace detail

void Profiler::export_chrome_trace(const std::string& path) const {
  detail::ChromeTrace trace(path);
  trace.finish(log_->visit_events([&](const detail::ProfileLog::Event& event) { trace.add(event); }));
}

}  // namespace tenon
