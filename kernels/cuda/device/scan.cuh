#pragma once

// Running sums. A block takes one chunk of a few lines: each lane adds up a short span, the lanes' sums are scanned
// in shared memory, and each lane then finishes its span.

#include "base.cuh"

namespace tenon::detail::cuda {

/// A `Split` writes only each chunk's sum, to `chunk_sums`. A `Join` starts each chunk from their running sums.
template <class T, class Total = typename Wide<T>::Type>
inline void scan(const T* in, T* out, Total* chunk_sums, const ScanPlan& plan, Stage stage, u32 block) {
  const int lanes = 1 << plan.lane_bits;
  const int slots = block_threads / lanes;
  const bool lines_adjacent = plan.inner > 1;
  const int lane = lines_adjacent ? threadIdx.x / slots : threadIdx.x % lanes;
  const int slot = lines_adjacent ? threadIdx.x % slots : threadIdx.x / lanes;
  const int lane_stride = lines_adjacent ? slots : 1;
  const i64 chunk = block % static_cast<u32>(plan.chunks);
  const i64 line = i64{block / static_cast<u32>(plan.chunks)} * slots + slot;
  const i64 outer = line / plan.inner;
  const i64 inner = line - outer * plan.inner;
  const i64 begin = (chunk * lanes + lane) * scan_span;
  const i64 count = line < plan.lines ? plan.length - begin : 0;
  const i64 first = (outer * plan.length + begin) * plan.inner + inner;

  T terms[scan_span];
  Total sum = 0;
#pragma unroll
  for (int i = 0; i < scan_span; ++i) {
    terms[i] = i < count ? in[first + i * plan.inner] : T{};
    sum += terms[i];
  }

  __shared__ Total sums[block_threads];
  sums[threadIdx.x] = sum;
  __syncthreads();
  for (int distance = 1; distance < lanes; distance *= 2) {
    if (lane >= distance) sum += sums[threadIdx.x - distance * lane_stride];
    __syncthreads();
    sums[threadIdx.x] = sum;
    __syncthreads();
  }
  if (line >= plan.lines) return;

  chunk_sums += (outer * plan.chunks + chunk) * plan.inner + inner;
  if (stage == Stage::Split) {
    if (lane == lanes - 1) *chunk_sums = sum;
    return;
  }
  Total total = chunk > 0 ? chunk_sums[-plan.inner] : Total{};
  if (lane > 0) total += sums[threadIdx.x - lane_stride];
#pragma unroll
  for (int i = 0; i < scan_span; ++i) {
    total += terms[i];
    if (i < count) out[first + i * plan.inner] = static_cast<T>(total);
  }
}

}  // namespace tenon::detail::cuda
