#pragma once

// Numbers on their way between blocks that run at once, through global memory. A word is zero until it has been sent,
// so its reader waits for the word itself. A counter would add a fence and a second trip to every wait.

#include "pack.cuh"

namespace tenon::detail::cuda {

inline void store_for_all(u32* to, u32 word) {
  asm volatile("st.relaxed.gpu.global.b32 [%0], %1;" ::"l"(to), "r"(word) : "memory");
}

/// A float or two halves, as terms of a sum. There -0 can stand in for 0.
inline void post(u32* to, u32 word) { store_for_all(to, word == 0 ? 1U << 31 : word); }
inline void withdraw(u32* to) { store_for_all(to, 0); }

/// Must lie between a word's withdrawal and the next look at it, in the writer and then in the reader.
inline void settle_withdrawals() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }

inline u32 peek(const u32* from) {
  u32 word;
  asm volatile("ld.relaxed.gpu.global.b32 %0, [%1];" : "=r"(word) : "l"(from) : "memory");
  return word;
}
inline uint4 peek(const uint4* from) {
  uint4 words;
  asm volatile("ld.relaxed.gpu.global.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
               : "l"(from)
               : "memory");
  return words;
}

inline u32 least_word(u32 word) { return word; }
inline u32 least_word(const uint4& words) { return min(min(words.x, words.y), min(words.z, words.w)); }

/// In all lanes of the warp.
template <class Word, int Count>
inline bool have_come(const Pack<Word, Count>& words) {
  u32 least = ~0U;
#pragma unroll
  for (int i = 0; i < Count; ++i) least = min(least, least_word(words.at[i]));
  return __all_sync(~0U, least != 0);
}

}  // namespace tenon::detail::cuda
