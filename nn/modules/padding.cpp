// Names the padding modules, and checks their widths.

#include <tenon/nn/padding.hpp>

#include "core/fail.hpp"

#include <array>

namespace tenon::detail {
namespace {

std::string padding_name(int axes, const PadOptions& options) {
  constexpr std::array modes{"Constant", "Reflection", "Replication", "Circular"};
  const bool is_zero = options.mode == PadMode::Constant && options.value.to<double>() == 0;
  return text("{}Pad{}d", is_zero ? "Zero" : modes.at(static_cast<std::size_t>(options.mode)), axes);
}

Shape width_of_each_side(int axes, Shape widths, const PadOptions& options) {
  const std::size_t sides = std::size_t{2} * axes;
  if (widths.size() == 1) widths.resize(sides, std::int64_t{widths[0]});
  if (widths.size() != sides) {
    fail<ValueError>("{}: the widths {} must be one number or {}", padding_name(axes, options), widths, sides);
  }
  return widths;
}

}  // namespace

Padding::Padding(int axes, const PerAxis& widths, const PadOptions& options)
    : Functional(text("{}({})", padding_name(axes, options), width_of_each_side(axes, widths, options)),
                 [all = width_of_each_side(axes, widths, options), options](const Tensor& x) {
                   return pad(x, all, options);
                 }) {}

}  // namespace tenon::detail
