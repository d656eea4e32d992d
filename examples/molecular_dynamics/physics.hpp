#pragma once

// The simulation's own code for one atom or one pair, which both the CPU's loops and the CUDA kernels call.

#include <cmath>
#include <cstdint>

#ifdef __CUDACC__
#define ON_BOTH __host__ __device__
#else
#define ON_BOTH
#endif

inline constexpr std::int64_t max_neighbours = 48;  ///< Over twice what this fluid has on average.
inline constexpr float cutoff = 2;

/// Atoms in a periodic cube, and room for their neighbours.
struct NeighbourSearch {
  const float* positions;  ///< [atoms, 3].
  std::int64_t atoms;
  float box;
  std::int64_t* neighbours;  ///< [atoms, max_neighbours].
  float* shifts;             ///< [atoms, max_neighbours, 3]: from a neighbour to its nearest image.

  /// A spare slot names the atom itself, one box away, and so beyond the cutoff.
  ON_BOTH void operator()(std::int64_t atom) const {
    std::int64_t slot = atom * max_neighbours;
    const std::int64_t end = slot + max_neighbours;
    for (std::int64_t other = 0; other < atoms && slot < end; ++other) {
      float squared = 0;
      for (int axis = 0; axis < 3; ++axis) {
        const float apart = positions[3 * other + axis] - positions[3 * atom + axis];
        const float shift = shifts[3 * slot + axis] = -box * rintf(apart / box);
        squared += (apart + shift) * (apart + shift);
      }
      if (other != atom && squared < cutoff * cutoff) neighbours[slot++] = other;
    }
    for (; slot < end; ++slot) {
      neighbours[slot] = atom;
      for (int axis = 0; axis < 3; ++axis) shifts[3 * slot + axis] = box;
    }
  }
};

/// The energy that keeps two atoms apart, or its derivative by their distance.
struct Repulsion {
  const float* distances;
  float* results;
  bool gives_slope;

  ON_BOTH void operator()(std::int64_t pair) const {
    const float depth = fmaxf(1.2F - distances[pair], 0);
    results[pair] = gives_slope ? -90 * depth * depth : 30 * depth * depth * depth;
  }
};

struct CUstream_st;

/// Enqueues `work(i)` for every i below `count`.
void enqueue(const NeighbourSearch& work, std::int64_t count, CUstream_st* stream);
void enqueue(const Repulsion& work, std::int64_t count, CUstream_st* stream);
