// Convolutions, their transposes and their gradients.

#include "ops/convolution.hpp"

#include "autograd/core_ops.hpp"
#include "autograd/tape.hpp"
#include "core/fail.hpp"
#include "ops/stride_folding.hpp"
#include "ops/typing.hpp"
#include "ops/window_decompositions.hpp"
#include "runtime/fallback.hpp"
#include "runtime/primitives.hpp"

#include <tenon/ops/indexing.hpp>
#include <tenon/ops/maps.hpp>
#include <tenon/ops/products.hpp>

namespace tenon {
namespace detail {
namespace {

/// The sum of image times weight times result, over all taps, is linear in each of the three. A convolution, its
/// transpose and all their derivatives are its gradient for one of them, given the other two.
class Contraction {
 public:
  enum Role : std::uint8_t { Image, Weight, Result };
  using Parts = std::array<Tensor, 3>;

  Tensor operator()(Role wanted, Parts parts) const {
    const auto [first, second] = others(wanted);
    const Tensor a = readable(parts.at(first));
    const Tensor b = readable(parts.at(second));
    Tensor out = untaped(wanted, a, b);
    if (!is_taped({a, b})) return out;

    const auto rule = [](Backward& pass, const Contraction& self, Role made) {
      const std::array roles = others(made);
      for (const std::size_t input : {0U, 1U}) {
        if (!pass.needs[input]) continue;
        Parts known;
        known.at(made) = pass.grad();
        known.at(roles.at(1 - input)) = pass.input(1 - input);
        pass.gradients[input] = self(roles.at(input), known);
      }
    };
    Node& node = tape(out, op, {a, b}, RuleWith(rule, *this, wanted));
    if (node.edges[1]) node.save_input(0, a);
    if (node.edges[0]) node.save_input(1, b);
    return out;
  }

  bool has_kernel_for(Role wanted, DType dtype) const {
    const auto layout = [&](Role role) {
      return View{{}, shapes.at(role), contiguous_strides(shapes.at(role)), 0, dtype};
    };
    const std::array views{layout(others(wanted)[0]), layout(others(wanted)[1]), layout(wanted)};
    return has_kernel(current_session(), {header(wanted), {views.data(), &views[1]}, {&views[2]}});
  }

  void describe(LibraryLoop& loop) const { loop.add_to_key(window, shapes[Image], shapes[Weight], shapes[Result]); }

  const char* op;
  Window window;
  std::array<Shape, 3> shapes;

 private:
  static std::array<Role, 2> others(Role role) {
    return {role == Image ? Weight : Image, role == Result ? Weight : Result};
  }

  Tensor readable(const Tensor& x) const {
    const Tensor dense = in_format(x, format_of(window));
    // cuDNN reads 16 bytes at a time.
    return current_session().device().is_host() || view_of(dense).is_aligned(16) ? dense : cloned(dense);
  }

  LaunchHeader header(Role wanted) const {
    constexpr std::array of_images{OpKind::ConvolutionImageGradient, OpKind::ConvolutionWeightGradient,
                                   OpKind::Convolution};
    constexpr std::array of_volumes{OpKind::VolumeImageGradient, OpKind::VolumeWeightGradient,
                                    OpKind::VolumeConvolution};
    const bool has_depth = shapes[Image].size() == 5;
    return {(has_depth ? of_volumes : of_images).at(wanted),
            op,
            shapes.at(wanted),
            nullptr,
            backend::WindowAttributes{window},
            has_depth ? nullptr : convolve_by_im2col,
            current_session().kernel_options()};
  }

  Tensor untaped(Role wanted, const Tensor& a, const Tensor& b) const {
    const auto folding =
        shapes[Image].size() == 4 ? StrideFolding::of(window, a.dtype(), shapes[Image], shapes[Result]) : std::nullopt;
    if (!folding) return make_tensor(run(wanted, view_of(a), view_of(b)));
    const Contraction folded{
        op, folding->window(), {folding->images_shape(), folding->weight_shape(shapes[Weight][0]), shapes[Result]}};
    if (wanted == Image) {
      const Tensor weight = folded.readable(folding->weight(a));
      return readable(cloned(folding->given_images(
          make_tensor(folded.run(Image, view_of(weight), view_of(folded.readable(b.detach())))))));
    }
    const Tensor images = [&] {
      // They are several times as large as the given ones, and so are not kept from the forward pass.
      const Override again(modes.recomputing, modes.recomputing || wanted == Weight);
      return folded.readable(folding->images(a));
    }();
    const Tensor other = folded.readable(wanted == Result ? folding->weight(b) : b.detach());
    const Tensor out = make_tensor(folded.run(wanted, view_of(images), view_of(other)));
    return readable(wanted == Result ? out : cloned(folding->given_weight(out)));
  }

  View run(Role wanted, const View& a, const View& b) const {
    const Route route = Route::for_matmul();
    const Shape& shape = shapes.at(wanted);
    View out = route.allocate(shape, format_strides(shape, format_of(window)), a.dtype);
    if (a.numel() == 0 || b.numel() == 0) {
      copy_elements(out, View::scalar(0), op);
      return out;
    }
    route.run({header(wanted), {&a, &b}, {&out}});
    return out;
  }
};

/// The checked operands of a convolution or its transpose, with four axes and in the dtype that it runs in.
class ConvCall {
 public:
  template <class Options>
  ConvCall(const char* op, int spatial_axes, const Tensor& x, const Tensor& weight, const Tensor& bias,
           const Options& options)
      : op_(op),
        spatial_axes_(spatial_axes),
        input_shape_(x.shape()),
        weight_shape_(weight.shape()),
        batch_(op, autocast_lowered(x), spatial_axes),
        weight_(autocast_lowered(weight)),
        bias_(autocast_lowered(bias)) {
    require_floating(op, x.dtype());
    require_same_dtype(op, batch_.images, weight_);
    if (bias.defined()) require_same_dtype(op, weight_, bias_);
    if (weight.dim() != spatial_axes + 2 || weight.size(2) == 0 || weight.size(-1) == 0) {
      fail<ShapeError>("{}: weight {} must have {} axes, and at least one tap", op, weight.shape(), spatial_axes + 2);
    }
    const Shape kernel_size = spatial_axes == 2 ? Shape{weight.size(2), weight.size(3)} : Shape{weight.size(2)};
    settings_ = conv_window(op, spatial_axes, kernel_size, options);
    if (spatial_axes == 1) weight_ = weight_.unsqueeze(2);
    Window& window = settings_.window;
    window.channels_last = format_of(batch_.images) == channels_last || format_of(weight_) == channels_last;
    if (weight.size(0) % window.groups != 0) {
      fail<ShapeError>("{}: the first axis of weight {} does not divide into {} groups", op, weight.shape(),
                       window.groups);
    }
  }

  Tensor convolve() const {
    const auto& [window, extra] = settings_;
    check_channels(weight_.size(1) * window.groups, weight_.size(0));
    Tensor images = batch_.images;
    if (extra != AxisPair{}) images = pad(images, {0, extra[1], 0, extra[0]});
    const Shape result = checked_result({images.size(0), weight_.size(0), window_count(window.down, images.size(2)),
                                         window_count(window.along, images.size(3))});
    if (takes_patches()) return batch_.restored(multiply_patches(images, result));
    const Contraction contraction{op_, window, {images.shape(), weight_.shape(), result}};
    return finished(contraction(Contraction::Result, {images, weight_, {}}));
  }

  Tensor convolve_transposed() const {
    const auto& [window, extra] = settings_;
    const Tensor& x = batch_.images;
    check_channels(weight_.size(0), weight_.size(1) * window.groups);
    const auto outputs = [](const WindowAxis& axis, std::int64_t size) {
      return (size - 1) * axis.stride - 2 * std::int64_t{axis.padding} + window_span(axis);
    };
    const Shape image =
        checked_result({x.size(0), weight_.size(1) * window.groups, outputs(window.down, x.size(2)) + extra[0],
                        outputs(window.along, x.size(3)) + extra[1]});
    const Contraction contraction{op_, window, {image, weight_.shape(), x.shape()}};
    return finished(contraction(Contraction::Image, {Tensor(), weight_, x}));
  }

 private:
  /// Whether the windows tile an image of so few channels that convolution kernels, which work along those, would idle.
  bool takes_patches() const {
    constexpr std::int64_t few_channels = 4;
    const Window& window = settings_.window;
    const auto tiles = [](const WindowAxis& axis) { return axis == WindowAxis{axis.size, axis.size}; };
    return window.groups == 1 && tiles(window.down) && tiles(window.along) && window.along.size > 2 &&
           weight_.size(1) <= few_channels && weight_.numel() > 0 && batch_.images.numel() > 0;
  }

  Tensor multiply_patches(const Tensor& images, const Shape& result) const {
    const std::int64_t height = weight_.size(2);
    const std::int64_t width = weight_.size(3);
    const Tensor cut = reshaped(images.narrow(2, 0, result[2] * height).narrow(3, 0, result[3] * width),
                                {result[0], weight_.size(1), result[2], height, result[3], width});
    const bool is_last = settings_.window.channels_last;
    const Tensor patches = is_last ? cut.permute({0, 2, 4, 3, 5, 1}) : cut.permute({0, 2, 4, 1, 3, 5});
    const Tensor taps = is_last ? weight_.permute({0, 2, 3, 1}) : weight_;
    return in_format(linear(patches.flatten(3), taps.flatten(1), bias_).permute({0, 3, 1, 2}),
                     format_of(settings_.window));
  }

  void check_channels(std::int64_t in, std::int64_t out) const {
    if (batch_.images.size(1) != in) {
      fail<ShapeError>("{}: input {} has {} channels, but weight {} in {} groups expects {}", op_, input_shape_,
                       batch_.images.size(1), weight_shape_, settings_.window.groups, in);
    }
    if (bias_.defined() && bias_.shape() != Shape{out}) {
      fail<ShapeError>("{}: bias {} does not match the {} output channels of weight {}", op_, bias_.shape(), out,
                       weight_shape_);
    }
  }

  Shape checked_result(const Shape& shape) const {
    if (shape[2] < 1 || shape[3] < 1) {
      fail<ShapeError>("{}: input {} leaves no output with {}", op_, input_shape_,
                       window_text(settings_.window, spatial_axes_));
    }
    checked_count(op_, shape);
    return shape;
  }

  Tensor finished(const Tensor& result) const {
    return batch_.restored(bias_.defined() ? result + reshaped(bias_, {bias_.numel(), 1, 1}) : result);
  }

  const char* op_;
  int spatial_axes_;
  Shape input_shape_;
  Shape weight_shape_;
  ImageBatch batch_;
  Tensor weight_;
  Tensor bias_;
  ConvWindow settings_;
};

template <class Options>
Window grouped_window(const char* op, int spatial_axes, const Shape& kernel_size, const Options& options) {
  Window window = checked_window(op, spatial_axes, kernel_size, options.stride, options.padding, options.dilation);
  window.groups = per_axis(op, "groups", {options.groups}, 1, 1)[1];
  return window;
}

}  // namespace

Tensor convolve_volumes(const char* op, const Window& window, const Tensor& x, const Tensor& weight, const Shape& shape,
                        bool is_transposed) {
  // Tensor cores work along whole vectors of channels, which unfolding a few makes more of. Without them, cuDNN's first
  // choice for volumes can take twice as long as that for images.
  constexpr std::int64_t vector = 8;
  const bool has_tensor_cores = is_half(x.dtype()) || current_session().kernel_options().allow_tf32;
  const bool pays = has_tensor_cores && x.size(1) % vector == 0 && shape[1] % vector == 0;
  if (!pays || x.numel() == 0 || weight.numel() == 0 || x.dtype() != weight.dtype() ||
      !stays_on_device(current_session()))
    return {};
  using enum Contraction::Role;
  const Contraction contraction{
      op, window, {is_transposed ? shape : x.shape(), weight.shape(), is_transposed ? x.shape() : shape}};
  const Contraction::Role wanted = is_transposed ? Image : Result;
  for (const Contraction::Role role : {Result, Image, Weight}) {
    if ((role == wanted || is_taped({x, weight})) && !contraction.has_kernel_for(role, x.dtype())) return {};
  }
  return contraction(wanted, {x, weight, x});
}

ConvWindow conv_window(const char* op, int spatial_axes, const Shape& kernel_size, const ConvOptions& options) {
  Window window = grouped_window(op, spatial_axes, kernel_size, options);
  if (!options.padding.is_same()) return {window};
  if (window.down.stride != 1 || window.along.stride != 1) {
    fail<ValueError>("{}: padding \"same\" needs stride 1, not {}", op, options.stride);
  }
  const Shape zeros{window_span(window.down) - 1, window_span(window.along) - 1};
  const AxisPair total = per_axis(op, "the padding of \"same\"", zeros, 2, 0);
  window.down.padding = total[0] / 2;
  window.along.padding = total[1] / 2;
  return {window, {total[0] % 2, total[1] % 2}};
}

ConvWindow conv_window(const char* op, int spatial_axes, const Shape& kernel_size,
                       const ConvTransposeOptions& options) {
  const Window window = grouped_window(op, spatial_axes, kernel_size, options);
  const AxisPair extra = per_axis(op, "output_padding", options.output_padding, spatial_axes, 0);
  const auto limit = [](const WindowAxis& axis) { return std::max(axis.stride, axis.dilation); };
  if (extra[0] >= limit(window.down) || extra[1] >= limit(window.along)) {
    fail<ValueError>("{}: output_padding {} must be less than stride {} or dilation {}", op, options.output_padding,
                     options.stride, options.dilation);
  }
  return {window, extra};
}

}  // namespace detail

ConvPadding::ConvPadding(const char* name) : PerAxis(0), is_same_(name != nullptr && std::string_view(name) == "same") {
  if (!is_same_ && (name == nullptr || std::string_view(name) != "valid")) {
    detail::fail<ValueError>(R"(padding must be numbers, "same" or "valid", not "{}")", name != nullptr ? name : "");
  }
}

Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options) {
  return detail::ConvCall("conv1d", 1, x, weight, bias, options).convolve();
}

Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options) {
  return detail::ConvCall("conv2d", 2, x, weight, bias, options).convolve();
}

Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options) {
  return detail::ConvCall("conv_transpose1d", 1, x, weight, bias, options).convolve_transposed();
}

Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options) {
  return detail::ConvCall("conv_transpose2d", 2, x, weight, bias, options).convolve_transposed();
}

}  // namespace tenon
