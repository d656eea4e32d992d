// The worker threads that load batches ahead.

#include "nn/data/prefetcher.hpp"

namespace tenon::detail {

Prefetcher::Prefetcher(const BatchSource& source) : source_(source) {
  for (int worker = 0; worker < source.options.num_workers; ++worker) {
    workers_.emplace_back([this](const std::stop_token& stop) { work(stop); });
  }
}

std::future<data::Batch> Prefetcher::order(const LoaderCursor& at, Cancellation is_cancelled) {
  Order order([this, at, is_cancelled = std::move(is_cancelled)](std::optional<BatchMaker>& maker) {
    if (*is_cancelled) return data::Batch();
    if (!maker) maker.emplace(source_);  // Here, so that a failure reaches the taker too.
    return maker->make(at);
  });
  std::future<data::Batch> result = order.get_future();
  const std::scoped_lock lock(mutex_);
  orders_.push_back(std::move(order));
  has_order_.notify_one();
  return result;
}

void Prefetcher::work(const std::stop_token& stop) {
  std::optional<BatchMaker> maker;
  while (true) {
    std::unique_lock lock(mutex_);
    has_order_.wait(lock, stop, [&] { return !orders_.empty(); });
    if (stop.stop_requested()) return;
    Order order = std::move(orders_.front());
    orders_.pop_front();
    lock.unlock();
    order(maker);
  }
}

Prefetcher& BatchSupply::workers() {
  abandon_inherited_workers();
  if (!workers_) workers_ = std::make_unique<Prefetcher>(source);
  started_at_ = fork_depth();
  return *workers_;
}

void BatchSupply::abandon_inherited_workers() noexcept {
  if (started_at_ != fork_depth()) std::ignore = workers_.release();
}

data::Batch EpochReader::take() {
  const BatchSource& source = supply_.source;
  if (source.options.num_workers == 0) {
    BatchMaker& maker = supply_.own_maker();
    return maker.make(std::exchange(cursor_, source.after(cursor_)));
  }
  order_ahead();
  std::future<data::Batch> result = std::move(ordered_.front());
  ordered_.pop_front();
  cursor_ = source.after(cursor_);
  return result.get();
}

void EpochReader::order_ahead() {
  const BatchSource& source = supply_.source;
  const std::uint64_t revision = source.dataset.revision ? source.dataset.revision() : 0;
  if (!is_cancelled_ || revision != revision_ || ordered_at_ != fork_depth()) {
    drop_orders();
    is_cancelled_ = std::make_shared<std::atomic<bool>>(false);
    unordered_ = cursor_;
    revision_ = revision;
    ordered_at_ = fork_depth();
  }
  const std::int64_t ahead = std::int64_t{source.options.num_workers} * source.options.prefetch_factor;
  while (std::ssize(ordered_) <= ahead && !source.is_at_end(unordered_)) {
    // The place comes first, so that no batch is being made that nobody would wait for.
    ordered_.emplace_back();
    try {
      ordered_.back() = supply_.workers().order(unordered_, is_cancelled_);
    } catch (...) {
      ordered_.pop_back();
      throw;
    }
    unordered_ = source.after(unordered_);
  }
}

void EpochReader::drop_orders() noexcept {
  if (is_cancelled_) *is_cancelled_ = true;
  if (ordered_at_ == fork_depth()) {
    for (const std::future<data::Batch>& result : ordered_) result.wait();
  }
  ordered_.clear();
}

}  // namespace tenon::detail
