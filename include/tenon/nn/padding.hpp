#pragma once

// Modules that pad the last one, two or three axes.

#include <tenon/nn/activations.hpp>
#include <tenon/ops/indexing.hpp>

namespace tenon {
namespace detail {

struct TENON_API Padding : nn::Functional {
  Padding(int axes, const PerAxis& widths, const PadOptions& options);
};

/// `widths` is one number, or a before and an after for each axis, starting from the last.
template <int axes, PadMode mode>
struct PaddingBy : Padding {
  explicit PaddingBy(const PerAxis& widths) : Padding(axes, widths, {mode}) {}
};

template <int axes>
struct PaddingWith : Padding {
  PaddingWith(const PerAxis& widths, Scalar value) : Padding(axes, widths, {.value = value}) {}
};

}  // namespace detail

namespace nn {

using ConstantPad1d = detail::PaddingWith<1>;
using ConstantPad2d = detail::PaddingWith<2>;
using ConstantPad3d = detail::PaddingWith<3>;
using ZeroPad1d = detail::PaddingBy<1, PadMode::Constant>;
using ZeroPad2d = detail::PaddingBy<2, PadMode::Constant>;
using ZeroPad3d = detail::PaddingBy<3, PadMode::Constant>;
using ReflectionPad1d = detail::PaddingBy<1, PadMode::Reflect>;
using ReflectionPad2d = detail::PaddingBy<2, PadMode::Reflect>;
using ReflectionPad3d = detail::PaddingBy<3, PadMode::Reflect>;
using ReplicationPad1d = detail::PaddingBy<1, PadMode::Replicate>;
using ReplicationPad2d = detail::PaddingBy<2, PadMode::Replicate>;
using ReplicationPad3d = detail::PaddingBy<3, PadMode::Replicate>;
using CircularPad1d = detail::PaddingBy<1, PadMode::Circular>;
using CircularPad2d = detail::PaddingBy<2, PadMode::Circular>;
using CircularPad3d = detail::PaddingBy<3, PadMode::Circular>;

}  // namespace nn
}  // namespace tenon
