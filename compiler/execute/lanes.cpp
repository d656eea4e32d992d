// Assigns launches to streams, and finds the fewest events that keep their order.

#include "compiler/execute/lanes.hpp"

#include <algorithm>

namespace tenon::detail {
namespace {

constexpr std::size_t lane_count = 1 + Queue::side_stream_count;

/// For each lane, the last launch there that is known to have finished, or -1.
using Progress = std::array<int, lane_count>;

std::vector<bool> longest_path(std::span<const Lanes::Launch> launches) {
  std::vector<double> ends;
  std::vector<int> awaited;
  for (const Lanes::Launch& launch : launches) {
    const auto last = std::ranges::max_element(launch.after, {}, [&](int earlier) { return ends[earlier]; });
    awaited.push_back(last == launch.after.end() ? -1 : *last);
    ends.push_back(launch.seconds + (awaited.back() < 0 ? 0 : ends[awaited.back()]));
  }
  std::vector<bool> is_on_path(launches.size());
  for (auto at = std::ranges::max_element(ends) - ends.begin(); at >= 0; at = awaited[at]) is_on_path[at] = true;
  return is_on_path;
}

}  // namespace

Lanes::Lanes(std::span<const Launch> launches, BackendDevice& backend) : places_(launches.size()) {
  choose_lanes(launches);
  Progress nothing;
  nothing.fill(-1);
  std::vector<Progress> by_lane(lane_count, nothing);
  std::vector<Progress> by_launch;
  for (int position = 0; position < std::ssize(launches); ++position) {
    Place& place = places_[position];
    Progress& known = by_lane[place.lane];
    for (auto earlier = launches[position].after.rbegin(); earlier != launches[position].after.rend(); ++earlier) {
      Place& awaited = places_[*earlier];
      if (known.at(awaited.lane) >= *earlier) continue;
      place.waits.push_back(*earlier);
      if (!awaited.done) awaited.done = backend.create_event();
      std::ranges::transform(known, by_launch[*earlier], known.begin(), [](int a, int b) { return std::max(a, b); });
    }
    known.at(place.lane) = position;
    by_launch.push_back(known);
  }
}

// Each launch goes where it could start first. Among equals it follows what it waits for, which takes no event.
void Lanes::choose_lanes(std::span<const Launch> launches) {
  const std::vector<bool> is_on_path = longest_path(launches);
  std::array<double, lane_count> free_at{};
  std::vector<double> ends;
  for (const Launch& launch : launches) {
    double ready = 0;
    for (const int earlier : launch.after) ready = std::max(ready, ends[earlier]);
    std::size_t& lane = places_[ends.size()].lane;
    if (!launch.stays && !is_on_path[ends.size()]) {
      const auto start = [&](double free) { return std::pair(std::max(free, ready), -free); };
      lane = std::ranges::min_element(free_at.begin() + 1, free_at.end(), {}, start) - free_at.begin();
    }
    ends.push_back(free_at.at(lane) = std::max(free_at.at(lane), ready) + launch.seconds);
  }
}

void Lanes::run(Queue& queue, const std::function<void(std::size_t, backend::Stream*)>& launch) const {
  queue.with_side_streams([&](std::span<backend::Stream* const> streams) {
    for (std::size_t position = 0; position < places_.size(); ++position) {
      const auto& [lane, waits, done] = places_[position];
      for (const int earlier : waits) places_[earlier].done->block(*streams[lane]);
      launch(position, streams[lane]);
      if (done) done->record(*streams[lane]);
    }
  });
}

}  // namespace tenon::detail
