#pragma once

// Numbers for objects, by their addresses.

#include <tenon/detail/small_vector.hpp>

#include <bit>

namespace tenon::detail {

/// Open addressing. A step looks up thousands of nodes, and `std::unordered_map` divides and allocates for each.
class AddressIndex {
 public:
  static constexpr int absent = -1;

  AddressIndex() { slots_.resize(inline_slots); }

  int find(const void* address) const noexcept { return slots_[position_of(address)].number; }
  /// The number that `address` has, or else `number`, which it has from now on.
  int insert(const void* address, int number) {
    std::size_t at = position_of(address);
    if (slots_[at].address != nullptr) return slots_[at].number;
    if (2 * ++count_ > slots_.size()) [[unlikely]] {
      grow();
      at = position_of(address);
    }
    slots_[at] = {address, number};
    return number;
  }

 private:
  struct Slot {
    const void* address = nullptr;
    int number = absent;
  };
  static constexpr std::size_t inline_slots = 32;

  std::size_t position_of(const void* address) const noexcept {
    for (std::size_t at = std::bit_cast<std::uintptr_t>(address) * 0x9E3779B97F4A7C15U >> 32U;; ++at) {
      at &= slots_.size() - 1;
      if (slots_[at].address == address || slots_[at].address == nullptr) return at;
    }
  }
  [[gnu::noinline]] void grow() {
    const auto old = slots_;
    slots_.clear();
    slots_.resize(4 * old.size());
    for (const Slot& slot : old) {
      if (slot.address != nullptr) slots_[position_of(slot.address)] = slot;
    }
  }

  SmallVector<Slot, inline_slots> slots_;
  std::size_t count_ = 0;
};

}  // namespace tenon::detail
