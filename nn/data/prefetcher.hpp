#pragma once

// The threads that make a loader's batches.

#include "nn/data/batch_source.hpp"

#include <condition_variable>
#include <deque>
#include <future>
#include <thread>

namespace tenon::detail {

/// Makes batches in the order in which they were asked for.
class Prefetcher {
 public:
  /// Once it is set, the batches that have not been started come back empty.
  using Cancellation = std::shared_ptr<std::atomic<bool>>;

  explicit Prefetcher(const BatchSource& source);

  std::future<data::Batch> order(const LoaderCursor& at, Cancellation is_cancelled);

 private:
  using Order = std::packaged_task<data::Batch(std::optional<BatchMaker>&)>;

  void work(const std::stop_token& stop);

  const BatchSource& source_;
  std::mutex mutex_;  ///< Guards `orders_`, which is all that the workers share with the taker.
  std::condition_variable_any has_order_;
  std::deque<Order> orders_;
  std::vector<std::jthread> workers_;
};

/// Where the batches of one loader are made: on its workers, which start when they are first needed, or by the caller.
class BatchSupply : Scope {
 public:
  explicit BatchSupply(BatchSource batches) : source(std::move(batches)) {}
  ~BatchSupply() { abandon_inherited_workers(); }

  Prefetcher& workers();
  BatchMaker& own_maker() { return maker_ ? *maker_ : maker_.emplace(source); }

  const BatchSource source;

 private:
  /// A forked child has none of the threads, so it can neither join them nor trust their lock.
  void abandon_inherited_workers() noexcept;

  std::optional<BatchMaker> maker_;
  std::unique_ptr<Prefetcher> workers_;
  int started_at_ = 0;  ///< The `fork_depth` of the workers.
};

/// Takes the batches of one epoch in order, with a few being made ahead.
class EpochReader : Scope {
 public:
  EpochReader(BatchSupply& supply, const LoaderCursor& first) : supply_(supply), cursor_(first) {}
  /// Waits for the batches that are being made, so that the dataset is free to change afterwards.
  ~EpochReader() { drop_orders(); }

  const LoaderCursor& cursor() const noexcept { return cursor_; }
  bool is_at_end() const noexcept { return supply_.source.is_at_end(cursor_); }
  /// The cursor moves on even if the dataset throws, but not if ordering batches does.
  data::Batch take();

 private:
  void order_ahead();
  void drop_orders() noexcept;

  BatchSupply& supply_;
  LoaderCursor cursor_;
  LoaderCursor unordered_;
  std::deque<std::future<data::Batch>> ordered_;
  Prefetcher::Cancellation is_cancelled_;
  std::uint64_t revision_ = 0;  ///< The dataset's, when those were ordered.
  int ordered_at_ = 0;          ///< The `fork_depth` of the workers that make them.
};

}  // namespace tenon::detail
