// Complex numbers, Fourier transforms and their windows.

#include "autograd/tensor_impl.hpp"
#include "interop/exported/operator.hpp"

#include <tenon/fft.hpp>
#include <tenon/ops/creation.hpp>

#include <algorithm>

namespace tenon::detail::exported {
namespace {

using Normalization = fft::Norm::Kind;

/// `reversed` is for a transform that runs as its inverse does.
fft::Norm as_norm(Normalization kind, bool reversed = false) {
  fft::Norm norm;
  norm.kind = kind;
  if (reversed && kind != Normalization::Ortho) {
    norm.kind = kind == Normalization::Backward ? Normalization::Forward : Normalization::Backward;
  }
  return norm;
}

/// By its name, or by the code of the `_fft_` ops: dividing by 1, by the root of the length, or by the length.
fft::Norm norm_at(const Call& c, std::size_t i, bool reversed = false) {
  return as_norm(c.choice<Normalization>(i, {"backward", "ortho", "forward"}), reversed);
}

Tensor signal_of(const Call& c) { return !is_inexact(c[0].dtype()) ? c[0].to(real_dtype(c.result_dtype())) : c[0]; }

/// Of `self n dim norm`, where the length and the axis may be lists.
Tensor transformed(const Call& c, Tensor (*transform)(const Tensor&, const Shape&, const Axes&, const fft::Norm&)) {
  return transform(signal_of(c), c.sizes(1), c.axes(2), norm_at(c, 3));
}

Tensor from_hermitian(const Call& c) {
  return fft::irfftn(conj(signal_of(c)), c.sizes(1), c.axes(2), norm_at(c, 3, true));
}
Tensor to_hermitian(const Call& c) {
  return conj(fft::rfftn(signal_of(c), c.sizes(1), c.axes(2), norm_at(c, 3, true)));
}

Tensor to_real_signal(const Call& c) {
  Shape sizes;
  sizes.resize(std::max<std::size_t>(c.axes(1).size(), 1), -1);
  sizes.back() = c.integer(3);
  return fft::irfftn(c[0], sizes, c.axes(1), norm_at(c, 2, true));
}

std::optional<bool> maybe_flag(const Call& c, std::size_t i) {
  return c.has(i) ? std::optional(c.flag(i)) : std::nullopt;
}

Tensor short_time_transform(const Call& c) {
  const PadMode mode = c.choice<PadMode>(6, {"constant", "reflect", "replicate", "circular"});
  if (c.flag(9)) c.refuse(9, "false, and Tenon aligns no frame to its window");
  const bool center = c.has(5) ? c.flag(5) : c.node().target.ends_with(".center");
  const Tensor spectrum = stft(
      c[0], c.integer(1), {c.maybe_integer(2), c.maybe_integer(3), c[4], center, mode, c.flag(7), maybe_flag(c, 8)});
  return is_complex(c.result_dtype()) ? spectrum : view_as_real(spectrum);
}

/// Tenon's strides may not allow the view that PyTorch's do.
Tensor pairs_as_complex(const Call& c) {
  const Tensor& x = c[0];
  const auto odd_strides = std::ranges::count_if(x.strides(), [](std::int64_t stride) { return stride % 2 != 0; });
  if (is_half(x.dtype())) return view_as_complex(x.to(float32).contiguous());
  if (c.node().is_written_view || (x.stride(-1) == 1 && odd_strides == 1 && view_of(x).offset % 2 == 0)) {
    return view_as_complex(x);
  }
  return complex(x.select(-1, 0), x.select(-1, 1));
}

}  // namespace

Operators fourier_operators() {
  using enum Operator::Kind;
  constexpr const char* line = "self n? dim=-1 norm='backward'";
  constexpr const char* plane = "self s? dim=[-2,-1] norm='backward'";
  constexpr const char* space = "self s? dim? norm='backward'";
  constexpr const char* window = "window_length periodic=True dtype?";
  constexpr auto forward = [](Call& c) { return transformed(c, fft::fftn); };
  constexpr auto inverse = [](Call& c) { return transformed(c, fft::ifftn); };
  constexpr auto of_real = [](Call& c) { return transformed(c, fft::rfftn); };
  constexpr auto to_real = [](Call& c) { return transformed(c, fft::irfftn); };
  constexpr auto hermitian = [](Call& c) { return from_hermitian(c); };
  constexpr auto inverse_hermitian = [](Call& c) { return to_hermitian(c); };
  static constexpr Operator table[] = {
      {"complex", "real imag", [](Call& c) { return complex(c[0], c[1]); }},
      {"polar", "abs angle", [](Call& c) { return polar(c[0], c[1]); }},
      {"real", "self", [](Call& c) { return real(c[0]); }, View},
      {"imag", "self", [](Call& c) { return imag(c[0]); }, View},
      {"view_as_real", "self", [](Call& c) { return view_as_real(c[0]); }, View},
      {"view_as_complex", "self", [](Call& c) { return pairs_as_complex(c); }, View},
      {"conj _conj conj_physical _conj_physical", "self", [](Call& c) { return conj(c[0]); }},
      {"isreal", "self",
       [](Call& c) { return c[0].is_complex() ? imag(c[0]) == 0 : ones_like(c[0], {.dtype = bool_}); }},

      {"fft_fft", line, forward},
      {"fft_fft2", plane, forward},
      {"fft_fftn", space, forward},
      {"fft_ifft", line, inverse},
      {"fft_ifft2", plane, inverse},
      {"fft_ifftn", space, inverse},
      {"fft_rfft", line, of_real},
      {"fft_rfft2", plane, of_real},
      {"fft_rfftn", space, of_real},
      {"fft_irfft", line, to_real},
      {"fft_irfft2", plane, to_real},
      {"fft_irfftn", space, to_real},
      {"fft_hfft", line, hermitian},
      {"fft_hfft2", plane, hermitian},
      {"fft_hfftn", space, hermitian},
      {"fft_ihfft", line, inverse_hermitian},
      {"fft_ihfft2", plane, inverse_hermitian},
      {"fft_ihfftn", space, inverse_hermitian},
      {"_fft_c2c", "self dim normalization forward",
       [](Call& c) {
         return c.axes(1).empty()
                    ? c[0]
                    : (c.flag(3) ? fft::fftn : fft::ifftn)(c[0], {}, c.axes(1), norm_at(c, 2, !c.flag(3)));
       }},
      {"_fft_r2c", "self dim normalization onesided",
       [](Call& c) { return (c.flag(3) ? fft::rfftn : fft::fftn)(c[0], {}, c.axes(1), norm_at(c, 2)); }},
      {"_fft_c2r", "self dim normalization last_dim_size", [](Call& c) { return to_real_signal(c); }},
      {"fft_fftfreq", "n d=1.0 dtype?", [](Call& c) { return fft::fftfreq(c.integer(0), c.real(1), c.made()); }},
      {"fft_rfftfreq", "n d=1.0 dtype?", [](Call& c) { return fft::rfftfreq(c.integer(0), c.real(1), c.made()); }},
      {"fft_fftshift", "self dim?", [](Call& c) { return fft::fftshift(c[0], c.axes(1)); }},
      {"fft_ifftshift", "self dim?", [](Call& c) { return fft::ifftshift(c[0], c.axes(1)); }},

      {"stft",
       "self n_fft hop_length? win_length? window? center? pad_mode='reflect' normalized=False onesided? "
       "align_to_window=False return_complex?",
       [](Call& c) { return short_time_transform(c); }},
      {"istft",
       "self n_fft hop_length? win_length? window? center=True normalized=False onesided? length? return_complex=False",
       [](Call& c) {
         return istft(c[0], c.integer(1),
                      {c.maybe_integer(2), c.maybe_integer(3), c[4], c.flag(5), c.flag(6), maybe_flag(c, 7),
                       c.maybe_integer(8), c.flag(9)});
       }},
      {"hann_window", window, [](Call& c) { return hann_window(c.integer(0), c.flag(1), c.made()); }},
      {"blackman_window", window, [](Call& c) { return blackman_window(c.integer(0), c.flag(1), c.made()); }},
      {"bartlett_window", window, [](Call& c) { return bartlett_window(c.integer(0), c.flag(1), c.made()); }},
      {"hamming_window", "window_length periodic=True alpha=0.54 beta=0.46 dtype?",
       [](Call& c) {
         if (c.integer(0) == 1) return ones({1}, c.made());
         return c.real(2) - c.real(3) * (1 - 2 * hann_window(c.integer(0), c.flag(1), c.made()));
       }},
      {"kaiser_window", "window_length periodic=True beta=12.0 dtype?",
       [](Call& c) { return kaiser_window(c.integer(0), c.flag(1), c.real(2), c.made()); }},
  };
  return table;
}

}  // namespace tenon::detail::exported
