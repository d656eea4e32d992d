#pragma once

// Typed device memory from the pool, for your own kernels.

#include <tenon/device.hpp>

#include <span>
#include <type_traits>
#include <utility>
#include <vector>

namespace tenon {
namespace detail {

class Storage;

/// `DeviceBuffer` without its element type.
class TENON_API RawBuffer {
 public:
  RawBuffer() = default;
  RawBuffer(const Device& device, std::size_t count, std::size_t element_bytes, bool zeroed);

  std::size_t size() const noexcept { return storage_ ? count_ : 0; }
  void* data() const noexcept;
  void upload(const void* from, std::size_t count, std::size_t offset);
  void download(void* to, std::size_t count, std::size_t offset) const;

 private:
  void check_range(const char* action, std::size_t count, std::size_t offset) const;

  Ref<Storage> storage_;
  std::size_t count_ = 0;
  std::size_t element_bytes_ = 0;
};

}  // namespace detail

/// Typed memory from a device's pool, for a program's own kernels. A transfer first waits for the streams of all
/// sessions, and has finished when it returns.
template <class T>
  requires std::is_trivially_copyable_v<T>
class DeviceBuffer {
 public:
  DeviceBuffer() = default;
  /// `count` elements with undefined contents. Throws `OutOfMemory`.
  DeviceBuffer(const Device& device, std::size_t count) : raw_(device, count, sizeof(T), false) {}
  /// A copy of `values`.
  DeviceBuffer(const Device& device, std::span<const T> values) : DeviceBuffer(device, values.size()) {
    upload(values);
  }
  DeviceBuffer(DeviceBuffer&&) noexcept = default;
  DeviceBuffer& operator=(DeviceBuffer&&) noexcept = default;

  static DeviceBuffer zeros(const Device& device, std::size_t count) {
    DeviceBuffer buffer;
    buffer.raw_ = {device, count, sizeof(T), true};
    return buffer;
  }

  std::size_t size() const noexcept { return raw_.size(); }
  /// An address on the device.
  T* data() const noexcept { return static_cast<T*>(raw_.data()); }

  /// A range that does not lie inside the buffer is a `ShapeError`.
  void upload(std::span<const T> values, std::size_t offset = 0) { raw_.upload(values.data(), values.size(), offset); }
  void download(std::span<T> values, std::size_t offset = 0) const {
    raw_.download(values.data(), values.size(), offset);
  }
  std::vector<T> download() const {
    std::vector<T> values(size());
    download(values);
    return values;
  }

  /// Returns the memory to the pool now, and leaves the buffer empty.
  void release() noexcept { raw_ = {}; }

 private:
  detail::RawBuffer raw_;
};

}  // namespace tenon
