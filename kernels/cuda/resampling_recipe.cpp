// The launches of interpolation and adaptive means.

#include "core/fail.hpp"
#include "kernels/cuda/recipe.hpp"

#include <numeric>

namespace tenon::detail::cuda {
namespace {

using std::int64_t;

/// One axis's terms, by their output.
class ListedTaps {
 public:
  /// The indices are input `position`, and their weights the next.
  ListedTaps(Recipe& recipe, const Op& op, Slots slots, std::size_t position, int64_t outputs)
      : type_(stored_type(op.inputs[0].dtype)),
        starts_(recipe.reserve((outputs + 1) * int64_t{sizeof(int)})),
        terms_(recipe.reserve(element_count(op.inputs[position].shape) * 2 * int64_t{sizeof(double)})) {
    const Shape& taps = op.inputs[position].shape;
    if (std::max(outputs, element_count(taps)) > max_small_count)
      recipe.refusal = "its taps are not counted in 32 bits";
    add_for_each(recipe, "tenon_list_taps", "resampling.cuh", outputs, [&](Call& call) {
      const std::string rows = pass(call);
      const std::array arguments{call.pass_pointer("i64", slots[position]),
                                 call.pass_pointer(type_, slots[position + 1]), call.pass(taps[0]), call.pass(taps[1])};
      return text("{}.list<{}>(at, {})", rows, op.kind == OpKind::ResampleGradient, argument_list(arguments));
    });
  }

  std::string pass(Call& call) const {
    const std::array arguments{call.pass_pointer("int", starts_), call.pass_pointer(text("Term<{}>", type_), terms_)};
    return text("SparseRows<{}>{{{}}}", type_, argument_list(arguments));
  }

 private:
  std::string_view type_;
  Slot starts_;
  Slot terms_;
};

}  // namespace

void add_resampling(Recipe& recipe, const Op& op, Slots slots) {
  const Shape& to = op.shape;
  if (element_count(to) == 0) return;
  const ListedTaps columns(recipe, op, slots, 1, to[2]);
  std::optional<ListedTaps> rows;
  if (op.inputs.size() == 5) rows.emplace(recipe, op, slots, 3, to[1]);

  const DType dtype = op.inputs[0].dtype;
  const int64_t width = std::gcd(to[3], 16 / static_cast<int64_t>(element_size(dtype)));
  const int64_t samples = width == 1 ? 8 : 2;
  const Shape threads{ceil_div(to[0], samples), to[1], to[2], to[3] / width};
  add_for_each(recipe, "tenon_resample", "resampling.cuh", element_count(threads), [&](Call& call) {
    const auto planes = [&](const Shape& x) {
      return call.pass_plan("Planes", planes_of({x[0], x[3], x[1], x[2]}, true));
    };
    const std::array arguments{text("Point<4>(at, {})", call.pass_sizes(threads)),  call.pass(to[0]),
                               call.pass_pointer(stored_type(dtype), slots[0]),     planes(op.inputs[0].shape),
                               call.pass_pointer(stored_type(dtype), slots.back()), planes(to),
                               rows ? rows->pass(call) : std::string("SameRows{}"), columns.pass(call)};
    return text("resample<{}, {}>({})", samples, width, argument_list(arguments));
  });
}

}  // namespace tenon::detail::cuda
