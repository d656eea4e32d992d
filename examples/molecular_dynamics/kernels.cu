// The simulation's own CUDA kernels.

#include "physics.hpp"

namespace {

constexpr int block_threads = 128;

template <class Work>
__global__ void for_each(Work work, std::int64_t count) {
  const std::int64_t number = std::int64_t{blockIdx.x} * block_threads + threadIdx.x;
  if (number < count) work(number);
}

template <class Work>
void launch(const Work& work, std::int64_t count, cudaStream_t stream) {
  for_each<<<(count + block_threads - 1) / block_threads, block_threads, 0, stream>>>(work, count);
}

}  // namespace

void enqueue(const NeighbourSearch& work, std::int64_t count, cudaStream_t stream) { launch(work, count, stream); }
void enqueue(const Repulsion& work, std::int64_t count, cudaStream_t stream) { launch(work, count, stream); }
