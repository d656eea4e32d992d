#pragma once

// Lets independent kernels overlap where no graph can hold them, as when their sizes change in each run.

#include "backends/queue.hpp"

#include <functional>
#include <vector>

namespace tenon::detail {

/// Shares a run of launches between a queue's own stream, which keeps the longest path, and its side streams.
class Lanes {
 public:
  struct Launch {
    std::span<const int> after;  ///< The earlier ones that must finish first.
    double seconds = 0;
    bool stays = false;  ///< On the queue's own stream.
  };

  Lanes(std::span<const Launch> launches, BackendDevice& backend);

  /// Calls `launch` with each position in order, and its stream. Later work on the queue follows them all.
  void run(Queue& queue, const std::function<void(std::size_t, backend::Stream*)>& launch) const;

 private:
  struct Place {
    std::size_t lane = 0;
    std::vector<int> waits;                ///< For launches in other lanes.
    std::unique_ptr<backend::Event> done;  ///< If another waits for it.
  };

  void choose_lanes(std::span<const Launch> launches);

  std::vector<Place> places_;
};

}  // namespace tenon::detail
