#pragma once

// Device memory that the host cannot reach by accident.

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>

namespace tenon::test {

/// Memory behind addresses that fault if the host dereferences them, and that are never handed out twice.
/// Fresh and freed bytes are all ones: NaN in every floating type, and a bad index in every signed one.
class AddressSpace {
 public:
  static constexpr int poison = 0xff;

  void* allocate(std::size_t bytes);
  /// False if `address` is not the start of a live allocation.
  bool free(const void* address) noexcept;
  /// Where the host finds `address`, or null unless bytes [begin, end) from it lie in one live allocation.
  std::byte* translate(const void* address, std::int64_t begin, std::int64_t end) const;

  std::size_t used_bytes() const noexcept { return used_bytes_; }

 private:
  struct Allocation {
    std::shared_ptr<std::byte> memory;
    std::int64_t bytes;
  };

  std::map<std::int64_t, Allocation> live_;
  std::int64_t next_address_ = std::int64_t{1} << 55;  // Beyond what a process can map.
  std::size_t used_bytes_ = 0;
};

}  // namespace tenon::test
