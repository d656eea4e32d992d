#pragma once

// A checkpoint holds a seed and a position, not the order itself, so what this file computes must never change.

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

namespace tenon::detail {

/// Output number `n + 1` of a SplitMix64 generator that starts at `key`.
constexpr std::uint64_t derived_key(std::uint64_t key, std::uint64_t n) noexcept {
  std::uint64_t z = key + (n + 1) * 0x9e3779b97f4a7c15;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
  z = (z ^ z >> 27) * 0x94d049bb133111eb;
  return z ^ z >> 31;
}

/// The sample at `position` in a shuffle of `size` of them. It is a Feistel network over the next power of four,
/// repeated until the result is in range: a billion samples need no table, and any position is found at once.
constexpr std::int64_t shuffled_index(std::int64_t position, std::int64_t size, std::uint64_t key) noexcept {
  constexpr int rounds = 12;
  constexpr int min_half_bits = 4;  // Narrower halves mix unevenly.
  const auto limit = static_cast<std::uint64_t>(size);
  const int half_bits = std::max(min_half_bits, static_cast<int>(std::bit_width(limit - 1) + 1) / 2);
  const std::uint64_t mask = (std::uint64_t{1} << half_bits) - 1;
  auto index = static_cast<std::uint64_t>(position);
  do {
    std::uint64_t left = index >> half_bits;
    std::uint64_t right = index & mask;
    for (std::uint64_t round = 0; round < rounds; ++round) {
      left = std::exchange(right, left ^ (derived_key(key, round << 32 | right) & mask));
    }
    index = left << half_bits | right;
  } while (index >= limit);
  return static_cast<std::int64_t>(index);
}

}  // namespace tenon::detail
