// The untyped part of `DeviceBuffer`.

#include <tenon/buffer.hpp>

#include "backends/storage.hpp"
#include "core/fail.hpp"

#include <algorithm>

namespace tenon::detail {

RawBuffer::RawBuffer(const Device& device, std::size_t count, std::size_t element_bytes, bool zeroed)
    : count_(count), element_bytes_(element_bytes) {
  std::size_t bytes = 0;
  if (__builtin_mul_overflow(count, element_bytes, &bytes)) {
    fail<ShapeError>("DeviceBuffer: {} elements of {} bytes overflow 64 bits", count, element_bytes);
  }
  Queue& queue = device.state().queue(0);
  storage_ = make_storage(device.state(), bytes, queue);
  if (zeroed && bytes > 0) {
    // Copies that double in size need nothing of the backend but its copy.
    const std::vector<std::byte> zeros(std::min<std::size_t>(bytes, 1 << 16));
    queue.upload(data(), zeros.data(), zeros.size());
    for (std::size_t done = zeros.size(); done < bytes; done *= 2) {
      queue.copy(storage_->data() + done, data(), std::min(done, bytes - done));
    }
  }
  queue.drain();  // The program may use the memory on a stream of its own.
}

// NOLINTNEXTLINE(bugprone-exception-escape): the storage of a buffer always has memory.
void* RawBuffer::data() const noexcept { return storage_ ? storage_->data() : nullptr; }

void RawBuffer::check_range(const char* action, std::size_t count, std::size_t offset) const {
  if (offset > size() || count > size() - offset) {
    fail<ShapeError>("DeviceBuffer: cannot {} {} elements at offset {} of a buffer of {}", action, count, offset,
                     size());
  }
}

void RawBuffer::upload(const void* from, std::size_t count, std::size_t offset) {
  check_range("upload", count, offset);
  if (count == 0) return;
  storage_->device().drain();  // Kernels on any session's stream may still be using the address.
  Queue& queue = storage_->device().queue(0);
  queue.upload(storage_->data() + offset * element_bytes_, from, count * element_bytes_);
  queue.drain();
}

void RawBuffer::download(void* to, std::size_t count, std::size_t offset) const {
  check_range("download", count, offset);
  if (count == 0) return;
  storage_->device().drain();
  storage_->device().queue(0).download(to, storage_->data() + offset * element_bytes_, count * element_bytes_);
}

}  // namespace tenon::detail
