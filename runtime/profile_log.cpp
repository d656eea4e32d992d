// Times enqueued work by the device's clock, or else by waiting for it.

#include "runtime/profile_log.hpp"

#include <algorithm>

namespace tenon::detail {
namespace {

/// Each holds two of the device's timestamps, and a long profile must not use them up.
constexpr std::size_t max_pending_work = 4096;

ProfileLog::Time time_between(const backend::Timestamp& earlier, const backend::Timestamp& later) {
  const std::chrono::duration<double> seconds(std::max(later.seconds_since(earlier), 0.0));
  return std::chrono::round<ProfileLog::Time>(seconds);
}

}  // namespace

std::uint64_t bytes_touched(const View& operand) {
  if (operand.source != Source::Memory) return 0;
  return operand.without_repeats().numel() * element_size(operand.dtype);
}

Work work_of(const Launch& launch) {
  Work work{launch.name, traits_of(launch.kind).name, launch.shape, 0, launch.is_fallback ? 1U : 0U};
  for (const ViewList* operands : {&launch.inputs, &launch.outputs}) {
    for (const View* operand : *operands) work.bytes += bytes_touched(*operand);
  }
  return work;
}

ProfileLog::Stamp ProfileLog::Track::stamp() const {
  return queue->with_stream(
      [&](backend::Stream* stream) { return stream != nullptr ? device->backend().timestamp(*stream) : nullptr; });
}

ProfileLog::Track& ProfileLog::track_of(StreamContext& context) {
  if (const auto known = std::ranges::find(tracks_, &context.queue(), &Track::queue); known != tracks_.end()) {
    return *known;
  }
  Track track{Ref(&context.device()), &context.queue()};
  track.last = track.stamp();
  // Waiting for it ties the device's clock to the host's.
  if (track.last) track.last->seconds_since(*track.last);
  track.last_time = now();
  return tracks_.emplace_back(std::move(track));
}

ProfileRow& ProfileLog::row_of(const DeviceState& device, const Work& work) {
  const std::string shape = to_string(work.shape);
  const auto [entry, is_new] = rows_.try_emplace({work.op, work.kind, device.id(), shape});
  if (is_new) entry->second = {work.op, work.kind, device.id(), shape};
  return entry->second;
}

void ProfileLog::add(ProfileRow& row, const Event& event) {
  if (events_.size() < max_events_) {
    events_.push_back(event);
  } else {
    ++left_out_;
  }
  ++row.calls;
  row.seconds += std::chrono::duration<double>(event.on_device.length).count();
  row.bytes += event.bytes;
  row.fallbacks += event.fallbacks;
}

void ProfileLog::settle(Track& track, std::size_t keep) {
  for (; track.pending.size() > keep; track.pending.pop_front()) {
    auto& [event, row, begin, end] = track.pending.front();
    // From one stamp to the next, since CUDA's float milliseconds would blur a long span.
    event.on_device = {track.last_time + time_between(*track.last, *begin), time_between(*begin, *end)};
    add(*row, event);
    track.last = std::move(end);
    track.last_time = event.on_device.start + event.on_device.length;
  }
}

void ProfileLog::time(StreamContext& context, const Work& work, const std::function<void()>& enqueue) {
  const std::scoped_lock lock(mutex_);
  const Override unseen(modes.profiler, nullptr);  // A backend may itself run ops.
  Track& track = track_of(context);
  ProfileRow& row = row_of(context.device(), work);
  Event event{&row, context.queue().number(), {}, {}, work.bytes, work.fallbacks};
  if (!track.last) {
    context.queue().drain();
    const Time start = now();
    enqueue();
    context.queue().drain();
    event.on_device = {start, now() - start};
    return add(row, event);
  }
  settle(track, max_pending_work);
  const Time start = now();
  Stamp begin = track.stamp();
  enqueue();
  Stamp end = track.stamp();
  event.on_host = {start, now() - start};
  track.pending.push_back({event, &row, std::move(begin), std::move(end)});
}

std::vector<ProfileRow> ProfileLog::rows() {
  const std::scoped_lock lock(mutex_);
  for (Track& track : tracks_) settle(track, 0);
  std::vector<ProfileRow> all;
  for (const auto& [key, row] : rows_) {
    if (row.calls > 0) all.push_back(row);
  }
  return all;
}

std::uint64_t ProfileLog::visit_events(const std::function<void(const Event&)>& visit) {
  const std::scoped_lock lock(mutex_);
  for (Track& track : tracks_) settle(track, 0);
  std::ranges::for_each(events_, visit);
  return left_out_;
}

}  // namespace tenon::detail
