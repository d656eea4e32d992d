// The Fourier transforms: their axes, lengths, norms and derivatives.

#include "autograd/tape.hpp"
#include "ops/composition.hpp"
#include "ops/creation.hpp"
#include "runtime/routing.hpp"

#include <tenon/fft.hpp>
#include <tenon/ops/views.hpp>

#include <algorithm>
#include <cmath>

namespace tenon::fft {

using namespace detail;
using backend::FftType;

namespace {

/// Each frequency of a real signal's spectrum times `factor`, if it stands for its negative too.
Tensor with_pairs_scaled(const Tensor& spectrum, std::int64_t length, double factor) {
  static const Formula& formula =
      complex_builtin("fft backward", [](const Expr& z, const Expr& position, const Expr& n, const Expr& by) {
        const Expr k = read_as(position, Kind::Index);
        return z * where(k == 0 || 2 * k == read_as(n, Kind::Index), 1, by);
      });
  return formula(Domain{spectrum.shape(), spectrum.dtype()},
                 {spectrum, position_operand({spectrum.size(-1)}), number(length), number(factor)});
}

/// One launch, over as many last axes as `signal` has lengths.
Tensor transformed(const char* op, FftType type, const Tensor& x, const Shape& signal, double scale) {
  const std::size_t batch_axes = x.shape().size() - signal.size();
  const std::int64_t count = reduced_count(x.shape(), axis_bit(batch_axes) - 1);
  Shape shape = spliced(x.shape(), batch_axes, signal.size(), signal);
  if (type == FftType::FromReal) shape.back() = signal.back() / 2 + 1;
  const auto operand = [&](View whole) {
    whole.shape = spliced(whole.shape, 0, batch_axes, {count});
    whole.strides = contiguous_strides(whole.shape);
    return whole.as_reals();
  };
  const View input = operand(view_of(as_contiguous(x.detach())));
  const Route route({&input});
  const Tensor result =
      make_tensor(route.allocate(shape, type == FftType::ToReal ? input.dtype : complex_dtype(input.dtype)));
  const View output = operand(view_of(result));
  route.run({{OpKind::Fft, op, spliced(signal, 0, 0, {count}), nullptr, backend::FftAttributes{type, scale}},
             {&input},
             {&output}});

  struct Adjoint {
    Tensor operator()(const Tensor& grad) const {
      switch (type) {
        case FftType::Forward: return transformed(op, FftType::Inverse, grad, signal, scale);
        case FftType::Inverse: return transformed(op, FftType::Forward, grad, signal, scale);
        case FftType::FromReal:
          return transformed(op, FftType::ToReal, with_pairs_scaled(grad, signal.back(), 0.5), signal, scale);
        case FftType::ToReal: break;
      }
      return with_pairs_scaled(transformed(op, FftType::FromReal, grad, signal, scale), signal.back(), 2);
    }

    const char* op;
    FftType type;
    Shape signal;
    double scale;
  };
  return taped(result, op, x, Adjoint{op, type, signal, scale});
}

/// Over the last axes, of which a launch takes three.
Tensor transformed_in_parts(const char* op, FftType type, const Tensor& x, const Shape& signal, double scale) {
  constexpr std::size_t most = 3;
  if (signal.size() <= most) return transformed(op, type, x, signal, scale);
  const std::size_t rest = signal.size() - most;
  const auto last = [&](const Tensor& y) { return transformed(op, type, y, spliced(signal, 0, rest, {}), scale); };
  const auto leading = [&](const Tensor& y) {
    const bool is_inverse = type == FftType::Inverse || type == FftType::ToReal;
    const auto first = -std::ssize(signal);
    const Axes aside{first, first + 1, first + 2};
    return transformed_in_parts(op, is_inverse ? FftType::Inverse : FftType::Forward, y.movedim({-3, -2, -1}, aside),
                                spliced(signal, rest, most, {}), 1)
        .movedim(aside, {-3, -2, -1});
  };
  return type == FftType::ToReal ? last(leading(x)) : leading(last(x));
}

Tensor as_fft_input(const char* op, FftType type, const Tensor& x) {
  const DType dtype = autocast_widened(floating(x.dtype()));
  if (element_size(dtype) < sizeof(float)) {
    fail<DTypeError>("{}: the input must have 32 bits or more, not be {}; convert with to()", op, x.dtype());
  }
  if (type != FftType::FromReal) return cast(x, complex_dtype(dtype));
  if (x.is_complex()) fail<DTypeError>("{}: the input must be real, not {}", op, x.dtype());
  return cast(x, dtype);
}

double scale_of(const Norm& norm, bool is_forward, std::int64_t points) {
  if (norm.kind == Norm::Kind::Ortho) return 1 / std::sqrt(static_cast<double>(points));
  return (norm.kind == Norm::Kind::Forward) == is_forward ? 1 / static_cast<double>(points) : 1;
}

/// `is_forward` is the direction as the norm sees it.
Tensor transform(const char* op, FftType type, bool is_forward, const Tensor& x, const Shape& sizes, Axes axes,
                 const Norm& norm) {
  if (axes.empty()) {
    for (std::int64_t axis = sizes.empty() ? -x.dim() : -std::ssize(sizes); axis < 0; ++axis) axes.push_back(axis);
  }
  if (x.dim() == 0) fail<ShapeError>("{}: shape [] has no axis to transform", op);
  checked_axes(op, axes, x.shape());
  if (!sizes.empty() && sizes.size() != axes.size())
    fail<ShapeError>("{}: sizes {} do not pair with axes {}", op, sizes, axes);

  Axes last;
  for (std::int64_t axis = -std::ssize(axes); axis < 0; ++axis) last.push_back(axis);
  Tensor input = as_fft_input(op, type, x).movedim(axes, last);
  Shape signal;
  Shape widths;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::int64_t size = input.size(last[i]);
    const bool is_halved = type == FftType::ToReal && i + 1 == axes.size();
    const std::int64_t whole = is_halved ? 2 * (size - 1) : size;
    signal.push_back(sizes.empty() || sizes[i] == -1 ? whole : sizes[i]);
    if (signal[i] < 1)
      fail<ShapeError>("{}: axis {} of shape {} would have {} points", op, axes[i], x.shape(), signal[i]);
    widths = spliced(widths, 0, 0, {0, (is_halved ? signal[i] / 2 + 1 : signal[i]) - size});
  }
  const std::int64_t points = checked_count(op, signal);
  if (std::ranges::any_of(widths, [](std::int64_t width) { return width != 0; })) input = pad(input, widths);
  const Tensor result = transformed_in_parts(op, type, input, signal, scale_of(norm, is_forward, points));
  return result.movedim(last, axes);
}

Tensor along_axes(const char* op, FftType type, const Tensor& x, const Shape& sizes, const Axes& axes,
                  const Norm& norm) {
  return transform(op, type, type == FftType::Forward || type == FftType::FromReal, x, sizes, axes, norm);
}

Shape as_sizes(const char* op, std::optional<std::int64_t> n) {
  if (n && *n < 1) fail<ShapeError>("{}: n must be positive, not {}", op, *n);
  return n ? Shape{*n} : Shape();
}

Tensor along_axis(const char* op, FftType type, const Tensor& x, std::optional<std::int64_t> n, std::int64_t axis,
                  const Norm& norm) {
  return along_axes(op, type, x, as_sizes(op, n), axis, norm);
}

/// Positions from `first_negative` on count from the back.
Tensor frequencies(const char* op, std::int64_t n, std::int64_t count, std::int64_t first_negative, double spacing,
                   const TensorOptions& options) {
  static const Formula& formula =
      builtin("fftfreq", [](const Expr& k, const Expr& turn, const Expr& size, const Expr& step) {
        return where(k < turn, k, k - size) / (size * step);
      });
  if (n < 0) fail<ValueError>("{}: n must not be negative, but is {}", op, n);
  const NewTensor made(op, {count}, options);
  require_inexact(op, made.dtype(), "the dtype");
  return made.computed(formula, float64,
                       {position_operand({count}), number(first_negative), number(n), number(spacing)});
}

Tensor shifted(const char* op, const Tensor& x, const Axes& given, std::int64_t direction) {
  const AxisMask mask = checked_axes(op, given, x.shape());
  Axes axes;
  Axes shifts;
  for (std::int64_t axis = 0; axis < x.dim(); ++axis) {
    if (!has_axis(mask, axis)) continue;
    axes.push_back(axis);
    shifts.push_back(direction * (x.size(axis) / 2));
  }
  return axes.empty() ? cloned(x) : roll(x, shifts, axes);
}

}  // namespace

Norm::Norm(const char* name) {
  const std::string_view word(name);
  if (word == "backward") return;
  if (word != "ortho" && word != "forward") {
    fail<ValueError>(R"(fft: the norm must be "backward", "ortho" or "forward", not "{}")", word);
  }
  kind = word == "ortho" ? Kind::Ortho : Kind::Forward;
}

Tensor fft(const Tensor& x, std::optional<std::int64_t> n, std::int64_t axis, const Norm& norm) {
  return along_axis("fft::fft", FftType::Forward, x, n, axis, norm);
}
Tensor fft2(const Tensor& x, const Shape& sizes, const Axes& axes, const Norm& norm) {
  return along_axes("fft::fft2", FftType::Forward, x, sizes, axes, norm);
}
Tensor fftn(const Tensor& x, const Shape& sizes, const Axes& axes, const Norm& norm) {
  return along_axes("fft::fftn", FftType::Forward, x, sizes, axes, norm);
}

Tensor ifft(const Tensor& x, std::optional<std::int64_t> n, std::int64_t axis, const Norm& norm) {
  return along_axis("fft::ifft", FftType::Inverse, x, n, axis, norm);
}
Tensor ifft2(const Tensor& x, const Shape& sizes, const Axes& axes, const Norm& norm) {
  return along_axes("fft::ifft2", FftType::Inverse, x, sizes, axes, norm);
}
Tensor ifftn(const Tensor& x, const Shape& sizes, const Axes& axes, const Norm& norm) {
  return along_axes("fft::ifftn", FftType::Inverse, x, sizes, axes, norm);
}

Tensor rfft(const Tensor& x, std::optional<std::int64_t> n, std::int64_t axis, const Norm& norm) {
  return along_axis("fft::rfft", FftType::FromReal, x, n, axis, norm);
}
Tensor rfft2(const Tensor& x, const Shape& sizes, const Axes& axes, const Norm& norm) {
  return along_axes("fft::rfft2", FftType::FromReal, x, sizes, axes, norm);
}
Tensor rfftn(const Tensor& x, const Shape& sizes, const Axes& axes, const Norm& norm) {
  return along_axes("fft::rfftn", FftType::FromReal, x, sizes, axes, norm);
}

Tensor irfft(const Tensor& x, std::optional<std::int64_t> n, std::int64_t axis, const Norm& norm) {
  return along_axis("fft::irfft", FftType::ToReal, x, n, axis, norm);
}
Tensor irfft2(const Tensor& x, const Shape& sizes, const Axes& axes, const Norm& norm) {
  return along_axes("fft::irfft2", FftType::ToReal, x, sizes, axes, norm);
}
Tensor irfftn(const Tensor& x, const Shape& sizes, const Axes& axes, const Norm& norm) {
  return along_axes("fft::irfftn", FftType::ToReal, x, sizes, axes, norm);
}

Tensor hfft(const Tensor& x, std::optional<std::int64_t> n, std::int64_t axis, const Norm& norm) {
  return transform("fft::hfft", FftType::ToReal, true, conj(x), as_sizes("fft::hfft", n), axis, norm);
}
Tensor ihfft(const Tensor& x, std::optional<std::int64_t> n, std::int64_t axis, const Norm& norm) {
  return conj(transform("fft::ihfft", FftType::FromReal, false, x, as_sizes("fft::ihfft", n), axis, norm));
}

Tensor fftfreq(std::int64_t n, double spacing, const TensorOptions& options) {
  return frequencies("fft::fftfreq", n, n, n - n / 2, spacing, options);
}
Tensor rfftfreq(std::int64_t n, double spacing, const TensorOptions& options) {
  return frequencies("fft::rfftfreq", n, n / 2 + 1, n, spacing, options);
}

Tensor fftshift(const Tensor& x, const Axes& axes) { return shifted("fft::fftshift", x, axes, 1); }
Tensor ifftshift(const Tensor& x, const Axes& axes) { return shifted("fft::ifftshift", x, axes, -1); }

}  // namespace tenon::fft
