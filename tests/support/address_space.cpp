// Maps the test backend's addresses to host memory, and checks each access.

#include "tests/support/address_space.hpp"

#include <bit>
#include <cstring>
#include <new>

namespace tenon::test {

void* AddressSpace::allocate(std::size_t bytes) {
  constexpr std::align_val_t alignment{64};
  constexpr std::int64_t gap = 1 << 20;
  const std::shared_ptr<std::byte> memory(static_cast<std::byte*>(::operator new(bytes, alignment)),
                                          [](std::byte* held) { ::operator delete(held, alignment); });
  std::memset(memory.get(), poison, bytes);
  const std::int64_t address = next_address_;
  const auto size = static_cast<std::int64_t>(bytes);
  live_[address] = {memory, size};
  next_address_ += (size / gap + 2) * gap;
  used_bytes_ += bytes;
  return std::bit_cast<void*>(address);
}

bool AddressSpace::free(const void* address) noexcept {
  const auto found = live_.find(std::bit_cast<std::int64_t>(address));
  if (found == live_.end()) return false;
  std::memset(found->second.memory.get(), poison, found->second.bytes);
  used_bytes_ -= found->second.bytes;
  live_.erase(found);
  return true;
}

std::byte* AddressSpace::translate(const void* address, std::int64_t begin, std::int64_t end) const {
  const auto number = std::bit_cast<std::int64_t>(address);
  auto found = live_.upper_bound(number);
  if (found == live_.begin()) return nullptr;
  const auto& [start, allocation] = *--found;
  const std::int64_t offset = number - start;
  return offset + begin >= 0 && offset + end <= allocation.bytes ? allocation.memory.get() + offset : nullptr;
}

}  // namespace tenon::test
