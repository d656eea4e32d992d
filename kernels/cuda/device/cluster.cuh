#pragma once

// Values on their way between the blocks of a cluster. Each block stores its own into the shared memory of all, where a
// barrier counts the bytes that come. The cluster's own barrier would also wait for the writes to global memory.

#include "base.cuh"

namespace tenon::detail::cuda {

/// The address of the same shared memory in block `rank` of the cluster.
inline u32 in_block(u32 shared, u32 rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(shared) : "r"(rank));
  return shared;
}

/// All threads of the cluster call this. It orders their accesses before it with those after.
inline void meet_cluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

inline float4 load_from_block(const float* place, u32 rank) {
  float4 x;
  asm volatile("ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(x.x), "=f"(x.y), "=f"(x.z), "=f"(x.w)
               : "r"(in_block(__cvta_generic_to_shared(place), rank))
               : "memory");
  return x;
}

/// What the blocks of a cluster send each other in one round. No block may be `turns` rounds ahead of another.
class ClusterRound {
 public:
  static constexpr u32 turns = 2;

  /// All threads of the cluster call this, and then `await_start` before the first round.
  static void start() {
    // By one thread, since compute-sanitizer misreads the addresses when several lanes do it at once.
    if (threadIdx.x == 0) {
#pragma unroll
      for (u32 turn = 0; turn < turns; ++turn)
        asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(barrier(turn)) : "memory");
    }
    asm volatile("fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed;" ::: "memory");
  }
  static void await_start() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

  explicit ClusterRound(u32 number) : number_(number) {}

  /// From all blocks together.
  void expect(u32 bytes) const {
    if (threadIdx.x > 0) return;
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(counter()), "r"(bytes) : "memory");
  }

  /// To the same `place` in the shared memory of block `rank`.
  void send(u32 rank, const void* place, u32 word) const {
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];" ::"r"(
                     in_block(__cvta_generic_to_shared(place), rank)),
                 "r"(word), "r"(in_block(counter(), rank))
                 : "memory");
  }
  void send(u32 rank, const void* place, const uint4& words) const {
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(
            in_block(__cvta_generic_to_shared(place), rank)),
        "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w), "r"(in_block(counter(), rank))
        : "memory");
  }

  void await() const {
    for (u32 is_complete = 0; is_complete == 0;) {
      asm volatile(
          "{ .reg .pred complete; mbarrier.try_wait.parity.shared::cta.b64 complete, [%1], %2; selp.u32 %0, 1, 0, "
          "complete; }"
          : "=r"(is_complete)
          : "r"(counter()), "r"(number_ / turns % 2)
          : "memory");
    }
  }

 private:
  static u32 barrier(u32 turn) {
    __shared__ u64 barriers[turns];
    return __cvta_generic_to_shared(barriers + turn);
  }
  u32 counter() const { return barrier(number_ % turns); }

  u32 number_;
};

/// A block has up to `Slots` totals of `Width` numbers each. All threads of the cluster make and use it together.
template <int Blocks, int Slots, int Width>
class ClusterExchange {
 public:
  ClusterExchange() { ClusterRound::start(); }

  /// Folds the totals of all blocks, in the order of their `part`. Of the threads that share a `slot`, of which the
  /// block uses `slots`, each has a `lane` of its own. Between two calls the block must pass a barrier.
  template <class Fold, class T>
  void combine(T (&totals)[Width], u32 part, u32 slot, u32 slots, u32 lane) {
    if (done_ == 0) ClusterRound::await_start();
    const ClusterRound round(done_);
    T(&received)[Blocks][Width] = reinterpret_cast<T(&)[Blocks][Width]>(memory()[done_ % ClusterRound::turns][slot]);
    round.expect(slots * u32{sizeof(received)});
    if (lane < Blocks) {
      u32 words[sizeof(totals) / 4];
      memcpy(words, totals, sizeof(totals));
#pragma unroll
      for (u32 i = 0; i < sizeof(totals) / 4; ++i)
        round.send(lane, reinterpret_cast<u32*>(received[part]) + i, words[i]);
    }
    round.await();
    ++done_;
#pragma unroll
    for (int i = 0; i < Width; ++i) {
      totals[i] = received[0][i];
#pragma unroll
      for (int other = 1; other < Blocks; ++other) totals[i] = Fold::fold(totals[i], received[other][i]);
    }
  }

 private:
  static auto& memory() {
    __shared__ uint4 totals[ClusterRound::turns][Slots][(Blocks * Width + 1) / 2];
    return totals;
  }

  u32 done_ = 0;
};

/// A block alone has nothing to exchange.
template <int Slots, int Width>
class ClusterExchange<1, Slots, Width> {
 public:
  template <class Fold, class T>
  void combine(T (& /*totals*/)[Width], u32 /*part*/, u32 /*slot*/, u32 /*slots*/, u32 /*lane*/) {}
};

}  // namespace tenon::detail::cuda
