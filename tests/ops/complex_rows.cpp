// The op table's rows for complex numbers. Each takes reals and gives reals, so that the whole harness applies.

#include "tests/ops/op_table.hpp"

#include <tenon/tenon.hpp>

namespace tenon::test {

void add_complex_rows(OpTable& table) {
  const auto add = [&](const std::string& name, const TensorFunction& function, bool zero_dim = true) {
    const auto run = [=](Tensors x) {
      const Tensor result = function(complex(x[0], x[1]));
      return (result.is_complex() ? view_as_real(result) : result).to(x[0].dtype());
    };
    table.add_anchored(name, {real({batch, 4}), real({4}, 0.5, 2)}, run, {.takes = Takes::Reals, .zero_dim = zero_dim});
  };
  add("complex", [](const Tensor& z) { return z; });
  add("polar", [](const Tensor& z) { return polar(z.real(), z.imag()); });
  add("real", [](const Tensor& z) { return (z * z).real(); });
  add("imag", [](const Tensor& z) { return (1 / z).imag(); });
  add("view_as_real", [](const Tensor& z) { return view_as_real(z.sum(0)); });
  add("view_as_complex", [](const Tensor& z) { return view_as_complex(view_as_real(z).sin()).square(); });
  add("conj", [](const Tensor& z) { return z.conj() * z.real(); });
  add("angle", [](const Tensor& z) { return z.angle(); });
  add("sgn", [](const Tensor& z) { return z.sgn(); });
  add("vdot", [](const Tensor& z) { return vdot(z.flatten(), z.flip(1).flatten()); }, false);
}

}  // namespace tenon::test
