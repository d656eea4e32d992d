#pragma once

// Quick hashes of words.

#include <array>
#include <bit>
#include <cstdint>
#include <span>

namespace tenon::detail {

constexpr std::uint64_t mix_hash(std::uint64_t hash, std::int64_t value) noexcept {
  return (std::rotl(hash, 23) ^ static_cast<std::uint64_t>(value)) * 0x9E3779B97F4A7C15U;
}

/// Fletcher's sums, in which no word waits for a multiplication. Only for where a collision costs nothing but time.
inline std::uint64_t hash_words(std::span<const std::int64_t> words, std::uint64_t hash = 0) noexcept {
  constexpr std::size_t lanes = 2;
  std::array<std::uint64_t, lanes> sums{};
  std::array<std::uint64_t, lanes> weighted{};
  for (; words.size() >= lanes; words = words.subspan(lanes)) {
#pragma GCC unroll 2
    for (std::size_t i = 0; i < lanes; ++i) weighted[i] += sums[i] += words[i];
  }
  for (std::size_t i = 0; i < lanes; ++i)
    hash = mix_hash(mix_hash(hash, static_cast<std::int64_t>(sums[i])), static_cast<std::int64_t>(weighted[i]));
  return words.empty() ? hash : mix_hash(hash, words[0]);
}

}  // namespace tenon::detail
