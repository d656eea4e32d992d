// Orders streams against each other, and stages transfers through pinned memory.

#include "backends/queue.hpp"

#include "core/layout.hpp"

#include <algorithm>
#include <cstring>

namespace tenon::detail {

using backend::Direction;
using backend::Stream;

Queue::Queue(BackendDevice& backend, std::size_t number)
    : backend_(backend), number_(number), stream_(backend.create_stream()), mark_(backend.create_event()) {}

void Queue::with_side_streams(const std::function<void(std::span<Stream* const>)>& action) {
  const std::scoped_lock lock(mutex_);
  std::array<Stream*, 1 + side_stream_count> streams{stream_.get()};
  mark_->record(*stream_);
  for (std::size_t i = 0; i < side_stream_count; ++i) {
    std::unique_ptr<Stream>& side = side_streams_.at(i);
    if (!side) side = backend_.create_stream();
    mark_->block(*side);
    streams.at(i + 1) = side.get();
  }
  const auto join = [&] {
    for (const std::unique_ptr<Stream>& side : side_streams_) {
      mark_->record(*side);
      mark_->block(*stream_);
    }
  };
  try {
    action(streams);
  } catch (...) {
    join();
    throw;
  }
  join();
}

void Queue::copy(void* to, const void* from, std::size_t bytes) {
  with_stream([&](Stream* stream) { backend_.copy(to, from, bytes, Direction::DeviceToDevice, stream); });
}

void Queue::upload(void* to, const void* from, std::size_t bytes) {
  if (!stream_) return backend_.copy(to, from, bytes, Direction::HostToDevice, nullptr);
  const std::scoped_lock lock(mutex_);
  for (std::size_t done = 0; done < bytes;) {
    const std::size_t piece = std::min(bytes - done, stage_bytes);
    if (stage_used_ + piece > stage_bytes) {
      stages_[stage_].emptied->record(*stream_);
      stage_ = (stage_ + 1) % stages_.size();
      stage_used_ = 0;
      if (stages_[stage_].emptied) stages_[stage_].emptied->synchronize();
    }
    Stage& stage = stages_[stage_];
    if (!stage.memory) stage = {backend_.allocate_pinned(stage_bytes), backend_.create_event()};
    std::byte* pinned = static_cast<std::byte*>(stage.memory.get()) + stage_used_;
    std::memcpy(pinned, static_cast<const std::byte*>(from) + done, piece);
    backend_.copy(static_cast<std::byte*>(to) + done, pinned, piece, Direction::HostToDevice, stream_.get());
    stage_used_ += round_up(piece, 256);
    done += piece;
  }
}

void Queue::download(void* to, const void* from, std::size_t bytes) {
  with_stream([&](Stream* stream) {
    backend_.copy(to, from, bytes, Direction::DeviceToHost, stream);
    backend_.synchronize(stream);
  });
}

void Queue::follow(Queue& other) {
  const std::scoped_lock lock(mutex_, other.mutex_);
  other.mark_->record(*other.stream_);
  other.mark_->block(*stream_);
}

bool Queue::redirect(std::optional<void*> native) {
  if (!stream_) return false;
  const std::scoped_lock lock(mutex_);
  mark_->record(*stream_);
  if (!backend_.redirect(*stream_, native)) return false;
  mark_->block(*stream_);
  return true;
}

void Queue::synchronize() {
  with_stream([&](Stream* stream) { backend_.synchronize(stream); });
}

void Queue::drain() {
  if (!stream_) return;
  const std::scoped_lock lock(mutex_);
  mark_->record(*stream_);
  mark_->synchronize();
}

}  // namespace tenon::detail
