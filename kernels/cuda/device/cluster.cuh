#pragma once

// Totals on their way between the blocks of a cluster. Each block stores its own into the shared memory of all, where a
// barrier counts the bytes that come. The cluster's own barrier would also wait for the writes to global memory.

#include "base.cuh"

namespace tenon::detail::cuda {

/// A block has up to `Slots` totals of `Width` numbers each. All threads of the cluster make and use it together.
template <int Blocks, int Slots, int Width>
class ClusterExchange {
 public:
#if __CUDA_ARCH__ >= 900
  ClusterExchange() {
    if (threadIdx.x < turns)
      asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(barrier(threadIdx.x)) : "memory");
    asm volatile("fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed;" ::: "memory");
  }

  /// Folds the totals of all blocks, in the order of their `part`. Of the threads that share a `slot`, of which the
  /// block uses `slots`, each has a `lane` of its own. Between two calls the block must pass a barrier.
  template <class Fold, class T>
  void combine(T (&totals)[Width], u32 part, u32 slot, u32 slots, u32 lane) {
    if (done_ == 0) asm volatile("barrier.cluster.wait;" ::: "memory");
    const u32 counter = barrier(done_ % turns);
    T(&received)[Blocks][Width] = reinterpret_cast<T(&)[Blocks][Width]>(memory().totals[done_ % turns][slot]);
    if (threadIdx.x == 0) {
      asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(counter),
                   "r"(slots * u32{sizeof(received)})
                   : "memory");
    }
    if (lane < Blocks) {
      u32 words[sizeof(totals) / 4];
      memcpy(words, totals, sizeof(totals));
      const u32 to = in_block(__cvta_generic_to_shared(received[part]), lane);
#pragma unroll
      for (u32 i = 0; i < sizeof(totals) / 4; ++i) {
        asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];" ::"r"(to + 4 * i),
                     "r"(words[i]), "r"(in_block(counter, lane))
                     : "memory");
      }
    }
    for (u32 is_complete = 0; is_complete == 0;) {
      asm volatile(
          "{ .reg .pred complete; mbarrier.try_wait.parity.shared::cta.b64 complete, [%1], %2; selp.u32 %0, 1, 0, "
          "complete; }"
          : "=r"(is_complete)
          : "r"(counter), "r"(done_ / turns % 2)
          : "memory");
    }
    ++done_;
#pragma unroll
    for (int i = 0; i < Width; ++i) {
      totals[i] = received[0][i];
#pragma unroll
      for (int other = 1; other < Blocks; ++other) totals[i] = Fold::fold(totals[i], received[other][i]);
    }
  }

 private:
  /// No block can be two calls ahead of another.
  static constexpr u32 turns = 2;

  struct Memory {
    uint4 totals[turns][Slots][(Blocks * Width + 1) / 2];
    u64 barriers[turns];
  };

  static Memory& memory() {
    __shared__ Memory all;
    return all;
  }
  static u32 barrier(u32 turn) { return __cvta_generic_to_shared(memory().barriers + turn); }
  static u32 in_block(u32 shared, u32 rank) {
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(shared) : "r"(rank));
    return shared;
  }

  u32 done_ = 0;
#endif
};

/// A block alone has nothing to exchange.
template <int Slots, int Width>
class ClusterExchange<1, Slots, Width> {
 public:
  template <class Fold, class T>
  void combine(T (& /*totals*/)[Width], u32 /*part*/, u32 /*slot*/, u32 /*slots*/, u32 /*lane*/) {}
};

}  // namespace tenon::detail::cuda
