// The simulation's own CUDA kernels.

#include "particles.hpp"

namespace {

constexpr int block_threads = 256;

/// Ripples, and drag.
__device__ float field_at(const Particle& particle) { return sinf(3 * particle.position) - particle.velocity / 2; }

/// Spreads the particles evenly over positions and velocities from -1 to 1.
__global__ void scatter_kernel(Particle* particles, int count) {
  const int number = blockIdx.x * block_threads + threadIdx.x;
  if (number >= count) return;
  Particle particle{2 * (number + 0.5F) / count - 1, 2 * fmodf(number * 0.618034F, 1) - 1, 0, 0};
  particle.field = field_at(particle);
  particles[number] = particle;
}

/// One step of semi-implicit Euler, between walls at -1 and 1.
__global__ void advance_kernel(Particle* particles, int count) {
  constexpr float interval = 0.002F;
  const int number = blockIdx.x * block_threads + threadIdx.x;
  if (number >= count) return;
  Particle particle = particles[number];
  particle.velocity += interval * (particle.field + particle.thrust);
  particle.position += interval * particle.velocity;
  if (fabsf(particle.position) > 1) particle.velocity = copysignf(particle.velocity, -particle.position);
  particle.field = field_at(particle);
  particles[number] = particle;
}

int blocks_for(int count) { return (count + block_threads - 1) / block_threads; }

}  // namespace

cudaError_t scatter(Particle* particles, int count, cudaStream_t stream) {
  scatter_kernel<<<blocks_for(count), block_threads, 0, stream>>>(particles, count);
  return cudaGetLastError();
}

cudaError_t advance(Particle* particles, int count, cudaStream_t stream) {
  advance_kernel<<<blocks_for(count), block_threads, 0, stream>>>(particles, count);
  return cudaGetLastError();
}
