#pragma once

// All steps of a recurrent layer in one kernel. A block keeps the weights of some units in shared memory, and works out
// those units for some rows of the batch. After each step it waits only for the blocks with the same rows.

#include "indexing.cuh"
#include "tiles.cuh"

namespace tenon::detail::cuda {

/// The warps take turns along the depth, of which `Chunk` is in shared memory at a time. Then each of the first
/// `Rows * Units` threads has one element.
template <class T, int Gates, int Rows, int Units, int Columns, int Chunk, int Chunks>
class Recurrence {
 public:
  Recurrence(const RecurrencePlan& plan, u32 block)
      : plan_(plan),
        row_group_(block / static_cast<u32>(plan.unit_groups)),
        first_unit_(block % static_cast<u32>(plan.unit_groups) * Units) {}

  void fetch_weights(const T* weight) const {
    const auto line_at = [&](int line) {
      const int unit = first_unit_ + line % Units;
      return line < Gates * Units && unit < plan_.units
                 ? weight + (line / Units * plan_.units + unit) * plan_.weight.stride
                 : nullptr;
    };
    weights_.template fetch<block_threads>(line_at, plan_.weight.depth_stride, plan_.depth);
  }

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

  void await_step(const u32* counters, int step) const {
    if (threadIdx.x == 0) await_count(counters + row_group_ * counter_spacing, step * plan_.unit_groups);
    __syncthreads();
  }
  void finish_step(u32* counters) const {
    __syncthreads();
    if (threadIdx.x == 0) announce(counters + row_group_ * counter_spacing);
  }

  void multiply(const T* states, int step, int first_row) const {
    const Side& side = plan_.state;
    states += step * plan_.state_step + first_row * side.stride;
    WarpTile<T, Rows, Columns> sums{};
#pragma unroll 1
    for (int depth = 0; depth < Chunks * Chunk; depth += Chunk) {
      if (depth > 0) __syncthreads();
      states_.template fetch<block_threads>(states + depth, side.stride, 1, side.size - first_row, plan_.depth - depth);
      commit_copies();
      await_copies<0>();
      __syncthreads();
      const int own = warp_number() * (Chunk / warps);
      sums.template add_product<Chunk / warps>(states_.along(0, own), weights_.along(0, depth + own));
    }
    set_aside(sums, partials() + warp_number() * Rows * pitch, pitch);
    __syncthreads();
  }

  /// Of the thread's element.
  Pack<float, 1> product(int gate) const {
    const float* const terms = partials() + threadIdx.x / Units * pitch + gate * Units + threadIdx.x % Units;
    float sum = 0;
#pragma unroll
    for (int warp = 0; warp < warps; ++warp) sum += terms[warp * Rows * pitch];
    return {{sum}};
  }

 private:
  using Weights = SharedTile<T, Columns, Chunks * Chunk>;
  using States = SharedTile<T, Rows, Chunk>;
  static constexpr int warps = block_threads / warp_threads;
  static constexpr int pitch = Columns + recurrence_gap;

  static float* partials() { return shared_at<float>(Weights::bytes + States::bytes); }
  int row(int first_row) const { return first_row + threadIdx.x / Units; }
  int unit() const { return first_unit_ + threadIdx.x % Units; }

  const RecurrencePlan& plan_;
  int row_group_;
  int first_unit_;
  Weights weights_{0};
  States states_{Weights::bytes};
};

}  // namespace tenon::detail::cuda
