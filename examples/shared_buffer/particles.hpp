#pragma once

// The host program's simulation, which knows nothing of Tenon.

#include <cuda_runtime_api.h>

/// A unit mass on a line, in a force field.
struct Particle {
  float position;
  float velocity;
  float field;   ///< The force that the field puts on it now. The simulation writes this.
  float thrust;  ///< Its own force for the next step. The network writes this.
};

/// A call enqueues one kernel, and returns the status of the launch.
cudaError_t scatter(Particle* particles, int count, cudaStream_t stream);
cudaError_t advance(Particle* particles, int count, cudaStream_t stream);
