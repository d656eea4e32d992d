#pragma once

// Packs on their way through shared memory. A thread reads only what it fetched itself, so that needs no barrier.

#include "pack.cuh"

namespace tenon::detail::cuda {

/// One thread's slots for one operand. Those of all threads and operands for one round lie together, in `RoundBytes`,
/// so that their addresses differ by constants.
template <class T, int Width, int RoundBytes>
class RowCache {
 public:
  explicit RowCache(u32 byte_offset) : first_(shared_at<Slot>(byte_offset) + threadIdx.x) {}

  /// A whole, aligned pack, in the background.
  void fetch(bool /*starts_aligned*/, int slot, const T* from) const {
    if constexpr (sizeof(Slot) >= 4) {
      start_copy<sizeof(Slot)>(&at(slot), from);
    } else {
      fetch(false, slot, from, 1, Width);
    }
  }

  void fetch(bool starts_aligned, int slot, const T* from, i64 step, int count) const {
    if (starts_aligned && step == 1) {
      // Rare, as the pack is short or not aligned. Unrolled, this would be predicated, and so delay whole packs too.
#pragma unroll 1
      for (int i = 0; i < Width; ++i) at(slot).pack.at[i] = from[i < count ? i : 0];
      return;
    }
    Slot loaded;
    loaded.pack.load(from, step, count);
    at(slot) = loaded;
  }

  Pack<T, Width> operator[](int slot) const {
    Pack<T, Width> pack;
    pack.load(at(slot).pack.at);
    return pack;
  }

  /// For sums, which start at zero.
  void clear(int slots) const {
#pragma unroll 1
    for (int slot = 0; slot < slots; ++slot) at(slot) = {};
  }
  void add(int slot, const Pack<T, Width>& terms) const {
    Slot sums{(*this)[slot]};
#pragma unroll
    for (int i = 0; i < Width; ++i) sums.pack.at[i] += terms.at[i];
    at(slot) = sums;
  }
  /// Leaves the sums of all the block's rows with the first `lanes` threads.
  void add_up_rows(int slots, u32 lanes) const {
#pragma unroll 1
    for (u32 half = blockDim.x / 2; half >= lanes; half /= 2) {
      __syncthreads();
      if (threadIdx.x >= half) continue;
#pragma unroll 1
      for (int slot = 0; slot < slots; ++slot) add(slot, (&at(slot))[half].pack);
    }
  }

 private:
  struct alignas(sizeof(T) * Width < 16 ? sizeof(T) * Width : 16) Slot {
    Pack<T, Width> pack;
  };

  Slot& at(int slot) const { return *reinterpret_cast<Slot*>(reinterpret_cast<char*>(first_) + slot * RoundBytes); }

  Slot* first_;
};

}  // namespace tenon::detail::cuda
