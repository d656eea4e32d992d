#pragma once

#include "nn/batch_source.hpp"

#include <condition_variable>
#include <deque>
#include <future>
#include <thread>

namespace tenon::detail {

/// Threads that make the batches from a cursor on, a few ahead of the one that is taken, and across epochs.
class Prefetcher {
 public:
  Prefetcher(const BatchSource& source, const LoaderCursor& first);
  /// Waits for the batches that are being made.
  ~Prefetcher();

  /// The next batch in order, or what making it threw. If this itself throws, that batch is still the next.
  std::future<data::Batch> take();

 private:
  using Order = std::packaged_task<data::Batch(std::optional<BatchMaker>&)>;

  void order_next();
  void work(const std::stop_token& stop);

  const BatchSource& source_;
  LoaderCursor unordered_;
  std::deque<std::future<data::Batch>> results_;
  std::mutex mutex_;  ///< Guards `orders_`, which is all that the workers share with the taker.
  std::condition_variable_any has_order_;
  std::deque<Order> orders_;
  std::vector<std::jthread> workers_;
};

}  // namespace tenon::detail
