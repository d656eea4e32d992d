#pragma once

// Packs on their way through shared memory. A thread reads only what it fetched itself, so that needs no barrier.

#include "pack.cuh"

namespace tenon::detail::cuda {

/// One thread's slots for one operand.
template <class T, int Width, int Threads>
class RowCache {
 public:
  explicit RowCache(u32 byte_offset) : first_(shared_at<Slot>(byte_offset) + threadIdx.x) {}

  /// A whole, aligned pack, in the background.
  void fetch(int slot, const T* from) const {
    if constexpr (sizeof(Slot) >= 4) {
      start_copy<sizeof(Slot)>(first_ + slot * Threads, from);
    } else {
      fetch(slot, from, 1, Width);
    }
  }

  void fetch(int slot, const T* from, i64 step, int count) const {
    if (step == 1) {
      // Rare, as the pack is short or not aligned. Unrolled, this would be predicated, and so delay whole packs too.
#pragma unroll 1
      for (int i = 0; i < Width; ++i) first_[slot * Threads].pack.at[i] = from[i < count ? i : 0];
      return;
    }
    Slot loaded;
    loaded.pack.load(from, step, count);
    first_[slot * Threads] = loaded;
  }

  Pack<T, Width> operator[](int slot) const {
    Pack<T, Width> pack;
    pack.load(first_[slot * Threads].pack.at);
    return pack;
  }

  /// For sums, which start at zero. `packs` counts the slots of the whole block.
  void clear(u32 packs) const {
    for (u32 at = 0; at + threadIdx.x < packs; at += Threads) first_[at] = {};
  }
  void add(int slot, const Pack<T, Width>& terms) const {
    Slot sums{(*this)[slot]};
#pragma unroll
    for (int i = 0; i < Width; ++i) sums.pack.at[i] += terms.at[i];
    first_[slot * Threads] = sums;
  }
  /// Leaves the sums of all the block's rows with the first `lanes` threads.
  void add_up_rows(u32 packs, u32 lanes) const {
    for (u32 half = Threads / 2; half >= lanes; half /= 2) {
      __syncthreads();
      if (threadIdx.x >= half) continue;
      for (u32 slot = 0; slot < packs / Threads; ++slot) add(slot, first_[slot * Threads + half].pack);
    }
  }

 private:
  struct alignas(sizeof(T) * Width < 16 ? sizeof(T) * Width : 16) Slot {
    Pack<T, Width> pack;
  };

  Slot* first_;
};

}  // namespace tenon::detail::cuda
