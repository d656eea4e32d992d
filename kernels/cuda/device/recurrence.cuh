#pragma once

// All steps of a recurrent layer in one kernel. A block keeps the weights of some units in shared memory, and works out
// those units for some rows of the batch. After each step it waits only for the blocks with the same rows.

#include "cluster.cuh"
#include "indexing.cuh"
#include "tiles.cuh"

namespace tenon::detail::cuda {

/// A block's share of a step. The warps take turns along the depth. Then each of the first `Rows * Units` threads has
/// one element.
template <class T, int Gates, int Rows, int Units, int Columns, int Depth>
class RecurrenceTile {
 public:
  RecurrenceTile(const RecurrencePlan& plan, u32 block)
      : plan_(plan),
        row_group_(block / static_cast<u32>(plan.unit_groups)),
        first_unit_(block % static_cast<u32>(plan.unit_groups) * Units) {}

  int first_row() const { return row_group_ * Rows; }
  int row_step() const { return plan_.row_groups * Rows; }
  bool has_element(int first_row) const {
    return threadIdx.x < Rows * Units && row(first_row) < plan_.state.size && unit() < plan_.units;
  }
  /// A thread that has no element gets the step's first.
  Point<3> element(int step, int first_row) const {
    Point<3> point;
    point.at[0] = step;
    point.at[1] = has_element(first_row) ? row(first_row) : 0;
    point.at[2] = has_element(first_row) ? unit() : 0;
    return point;
  }

  /// Of the thread's element.
  Pack<float, 1> product(int gate) const {
    const float* const terms = partials() + threadIdx.x / Units * pitch + gate * Units + threadIdx.x % Units;
    float sum = 0;
#pragma unroll
    for (int warp = 0; warp < warps; ++warp) sum += terms[warp * Rows * pitch];
    return {{sum}};
  }

 protected:
  using Weights = SharedTile<T, Columns, Depth>;
  using Sums = WarpTile<T, Rows, Columns>;
  static constexpr int warps = block_threads / warp_threads;
  static constexpr int pitch = Columns + recurrence_gap;
  static constexpr u32 states_offset = Weights::bytes + warps * Rows * pitch * sizeof(float);

  /// Null for padding.
  const T* weight_line(const T* weight, int line) const {
    const int unit = first_unit_ + line % Units;
    return line < Gates * Units && unit < plan_.units
               ? weight + (line / Units * plan_.units + unit) * plan_.weight.stride
               : nullptr;
  }

  /// The tile starts at `depth`.
  template <int Length>
  void add_product(Sums& sums, const SharedTile<T, Rows, Length>& states, int depth) const {
    const int own = warp_number() * (Length / warps);
    sums.template add_product<Length / warps>(states.along(0, own), weights_.along(0, depth + own));
  }
  static void share(const Sums& sums) {
    set_aside(sums, partials() + warp_number() * Rows * pitch, pitch);
    __syncthreads();
  }

  static float* partials() { return shared_at<float>(Weights::bytes); }
  int row(int first_row) const { return first_row + threadIdx.x / Units; }
  int unit() const { return first_unit_ + threadIdx.x % Units; }

  const RecurrencePlan& plan_;
  int row_group_;
  int first_unit_;
  Weights weights_{0};
};

/// The state passes through global memory, from which `Chunk` of its depth is fetched at a time. Blocks wait on
/// counters.
template <class T, int Gates, int Rows, int Units, int Columns, int Chunk, int Chunks>
class GridRecurrence : public RecurrenceTile<T, Gates, Rows, Units, Columns, Chunks * Chunk> {
  using Tile = RecurrenceTile<T, Gates, Rows, Units, Columns, Chunks * Chunk>;
  using Tile::plan_;

 public:
  GridRecurrence(const RecurrencePlan& plan, u32 block, const T* states, const T* weight, u32* counters)
      : Tile(plan, block), states_(states), counter_(counters + this->row_group_ * counter_spacing) {
    this->weights_.template fetch<block_threads>([&](int line) { return this->weight_line(weight, line); },
                                                 plan.weight.depth_stride, plan.depth);
  }

  void multiply(int step, int first_row) const {
    if (first_row == this->first_row()) {
      if (threadIdx.x == 0) await_count(counter_, step * plan_.unit_groups);
      __syncthreads();
    }
    const Side& side = plan_.state;
    const T* const state = states_ + step * plan_.state_step + first_row * side.stride;
    const SharedTile<T, Rows, Chunk> tile(Tile::states_offset);
    typename Tile::Sums sums{};
#pragma unroll 1
    for (int depth = 0; depth < Chunks * Chunk; depth += Chunk) {
      if (depth > 0) __syncthreads();
      tile.template fetch<block_threads>(state + depth, side.stride, 1, side.size - first_row, plan_.depth - depth);
      commit_copies();
      await_copies<0>();
      __syncthreads();
      this->add_product(sums, tile, depth);
    }
    Tile::share(sums);
  }

  template <class Next>
  void finish_step(int /*step*/, const Next& /*next*/) const {
    __syncthreads();
    if (threadIdx.x == 0) announce(counter_);
  }

 private:
  const T* states_;
  u32* counter_;
};

/// The `Blocks` with the same rows are a cluster, and store the state straight into each other's shared memory. There
/// each of its `Runs` is padded to the units of all blocks.
template <class T, int Gates, int Rows, int Units, int Columns, int Depth, int Runs, int Blocks>
class ClusterRecurrence : public RecurrenceTile<T, Gates, Rows, Units, Columns, Depth> {
  using Tile = RecurrenceTile<T, Gates, Rows, Units, Columns, Depth>;
  using States = SharedTile<T, Rows, Depth>;
  using Tile::plan_;

 public:
  ClusterRecurrence(const RecurrencePlan& plan, u32 block, const T* states, const T* weight) : Tile(plan, block) {
    load_padded(this->weights_, [&](int line) { return this->weight_line(weight, line); }, plan.weight.depth_stride);
    const auto state_line = [&](int line) {
      const int row = this->first_row() + line;
      return row < plan.state.size ? states + row * plan.state.stride : nullptr;
    };
    load_padded(before(0), state_line, 1);
    // Only the padding that no block sends, so that this need not be done before the first one does.
    for (int number = threadIdx.x; number < Rows * Depth; number += block_threads) {
      if (number % Depth >= Runs * run_length) *before(1).at(number / Depth, number % Depth) = T{};
    }
    if constexpr (Blocks > 1) {
      ClusterRound::start();
      ClusterRound::await_start();
    }
    __syncthreads();
  }

  void multiply(int step, int /*first_row*/) const {
    if constexpr (Blocks == 1) {
      __syncthreads();
    } else if (step > 0) {
      const ClusterRound round(step - 1);
      round.expect(Rows * Runs * run_length * sizeof(T));
      round.await();
    }
    typename Tile::Sums sums{};
    this->add_product(sums, before(step), 0);
    Tile::share(sums);
  }

  /// `next` has the thread's element of each run, or zeros.
  void finish_step(int step, const Pack<T, Runs>& next) const {
    if (threadIdx.x >= Rows * Units || step + 1 == plan_.steps) return;
#pragma unroll
    for (int run = 0; run < Runs; ++run) {
      T* const place = before(step + 1).at(threadIdx.x / Units, run * run_length + this->unit());
      if constexpr (Blocks == 1) {
        *place = next.at[run];
      } else {
        // Neighbours join their elements to 16 bytes, which each sends to other blocks.
        const int member = threadIdx.x % States::run;
        const uint4 joined = join_neighbours(next.at[run]);
#pragma unroll
        for (int first = 0; first < Blocks; first += States::run) {
          if (first + member < Blocks) ClusterRound(step).send(first + member, place - member, joined);
        }
      }
    }
  }

 private:
  static constexpr int run_length = Blocks * Units;

  static States before(int step) { return States(Tile::states_offset + step % ClusterRound::turns * States::bytes); }

  template <int Lines, class Locate>
  void load_padded(const SharedTile<T, Lines, Depth>& tile, const Locate& line_at, i64 step) const {
#pragma unroll 16
    for (int number = threadIdx.x; number < Lines * Depth; number += block_threads) {
      const T* const line = line_at(number / Depth);
      const int run = number % Depth / run_length;
      const int unit = number % Depth % run_length;
      const bool is_real = line != nullptr && run < Runs && unit < plan_.units;
      *tile.at(number / Depth, number % Depth) = is_real ? line[(run * plan_.units + unit) * step] : T{};
    }
  }

  static uint4 join_neighbours(T element) {
    u32 word = 0;
    memcpy(&word, &element, sizeof(T));
    if constexpr (is_half<T>) word |= __shfl_down_sync(~0U, word, 1) << 16;
    const auto part = [&](int number) { return __shfl_sync(~0U, word, number * States::run / 4, States::run); };
    return {part(0), part(1), part(2), part(3)};
  }
};

}  // namespace tenon::detail::cuda
