// Gives cuFFT an input that it may take, and scales the result.

#include "core/fail.hpp"
#include "kernels/cuda/recipe.hpp"

namespace tenon::detail::cuda {

void add_fft(Recipe& recipe, const Op& op, Slots slots) {
  const DType dtype = op.inputs[0].dtype;
  const std::string_view type = stored_type(dtype);
  if (op.fft_type != backend::FftType::ToReal) {
    recipe.library_step = {0, {slots[0], slots[1]}};
    if (op.fft_scale == 1) return;
    return add_for_each(recipe, "tenon_fft_scale", "fft.cuh", element_count(op.outputs[0].shape) / 2, [&](Call& call) {
      const std::string parts = call.pass_pointer(type, slots[1]);
      return text("scale_spectrum({}, {}, at)", parts, call.pass_plan("double", op.fft_scale));
    });
  }
  Shape sizes = op.inputs[0].shape;
  sizes.erase_at(sizes.size() - 1);
  while (sizes.size() < 4) sizes.insert_at(1, 1);
  const Slot copy = recipe.reserve(2 * element_count(sizes) * static_cast<std::int64_t>(element_size(dtype)));
  add_for_each(recipe, "tenon_fft_hermitian", "fft.cuh", element_count(sizes), [&](Call& call) {
    const std::array arguments{call.pass_pointer(type, slots[0]), call.pass_pointer(type, copy), call.pass_sizes(sizes),
                               call.pass(op.shape.back()), call.pass_plan("double", op.fft_scale)};
    return text("copy_hermitian({}, at)", argument_list(arguments));
  });
  recipe.library_step = {1, {copy, slots[1]}};
}

}  // namespace tenon::detail::cuda
