#include "nn/prefetcher.hpp"

namespace tenon::detail {

Prefetcher::Prefetcher(const BatchSource& source, const LoaderCursor& first) : source_(source), unordered_(first) {
  for (int worker = 0; worker < source.options.num_workers; ++worker) {
    for (int ahead = 0; ahead < source.options.prefetch_factor; ++ahead) order_next();
    workers_.emplace_back([this](const std::stop_token& stop) { work(stop); });
  }
}

Prefetcher::~Prefetcher() {
  // All at once: joined one by one, the others would go on taking orders.
  for (std::jthread& worker : workers_) worker.request_stop();
}

std::future<data::Batch> Prefetcher::take() {
  results_.front().wait();
  order_next();
  std::future<data::Batch> result = std::move(results_.front());
  results_.pop_front();
  return result;
}

void Prefetcher::order_next() {
  const LoaderCursor at = source_.settled(unordered_);
  Order order([this, at](std::optional<BatchMaker>& maker) {
    if (!maker) maker.emplace(source_);  // Here, so that a failure reaches the taker too.
    return maker->make(at);
  });
  results_.push_back(order.get_future());
  const std::scoped_lock lock(mutex_);
  try {
    orders_.push_back(std::move(order));
  } catch (const std::bad_alloc&) {
    results_.pop_back();
    throw;
  }
  unordered_ = source_.after(at);
  has_order_.notify_one();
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

}  // namespace tenon::detail
