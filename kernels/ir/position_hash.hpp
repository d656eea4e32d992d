#pragma once

// The numbers of the hash from which dropout makes its mask. The op writes it out, and the CPU has a loop for it.

#include <cstdint>

namespace tenon::detail::position_hash {

inline constexpr auto golden_ratio = static_cast<std::int64_t>(0x9E3779B97F4A7C15);
inline constexpr int first_fold = 16;
inline constexpr std::uint32_t first_factor = 0x21F0AAAD;
inline constexpr int second_fold = 15;
inline constexpr std::uint32_t second_factor = 0x735A2D97;

}  // namespace tenon::detail::position_hash
