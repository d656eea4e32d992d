#pragma once

// The simulation's own code as Tenon ops.

#include "physics.hpp"

#include <tenon/tenon.hpp>

/// Calls `work` for each row of the first input, on the device that the call is for.
template <class Work>
void for_each_row(const tenon::KernelArguments& call, const Work& work) {
  const std::int64_t rows = call.input_shape(0)[0];
  if (call.stream() == nullptr) {
    for (std::int64_t row = 0; row < rows; ++row) work(row);
    return;
  }
#ifdef WITH_CUDA_KERNELS
  enqueue(work, rows, call.stream());
#else
  throw std::runtime_error("this program was built without its CUDA kernels; pass --device cpu");
#endif
}

inline void search_neighbours(const tenon::KernelArguments& call) {
  for_each_row(call, NeighbourSearch{call.input<float>(0), call.input_shape(0)[0], call.number(1).to<float>(),
                                     call.output<std::int64_t>(0), call.output<float>(1)});
}

/// From positions and the box's side: each atom's neighbours, and the shifts to their nearest images.
inline const tenon::KernelOp neighbour_list("neighbour_list",
                                            {.outputs = [](const tenon::TensorList& inputs) -> tenon::TensorList {
                                               const std::int64_t slots = inputs[0].size(0) * max_neighbours;
                                               return {tenon::empty({slots}, {.dtype = tenon::int64}),
                                                       tenon::empty({slots, 3})};
                                             },
                                             .cpu = search_neighbours,
                                             .cuda = search_neighbours});

template <bool gives_slope>
void repel(const tenon::KernelArguments& call) {
  for_each_row(call, Repulsion{call.input<float>(0), call.output<float>(0), gives_slope});
}

inline tenon::TensorList one_for_each_pair(const tenon::TensorList& inputs) {
  return {tenon::empty(inputs[0].shape())};
}

inline const tenon::KernelOp repulsion_slope("repulsion_slope",
                                             {.outputs = one_for_each_pair, .cpu = repel<true>, .cuda = repel<true>});

/// From distances: each pair's repulsive energy.
inline const tenon::KernelOp repulsion("repulsion",
                                       {.outputs = one_for_each_pair,
                                        .cpu = repel<false>,
                                        .cuda = repel<false>,
                                        .backward = [](const tenon::CustomOp::Context& context) -> tenon::TensorList {
                                          return {context.grad_outputs[0] * repulsion_slope(context.inputs)[0]};
                                        }});
