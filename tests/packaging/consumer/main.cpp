// What the packaging tests build. It uses the library's code, its templates and its exceptions.
#include <tenon/tenon.hpp>

#include <iostream>

namespace tn = tenon;

int main() {
  const tn::DeviceSession session;
  const auto slope = tn::compile([](const tn::Tensor& at) {
    const tn::Tensor x = at.detach().requires_grad_();
    return tn::grad(tn::sum(x * x * x), {x})[0];
  });
  std::cout << "slope " << slope(tn::full({1}, 2.0)).item<float>() << '\n';
  try {
    tn::matmul(tn::ones({2, 3}), tn::ones({2, 3}));
  } catch (const tn::ShapeError& error) {
    std::cout << "caught " << error.what() << '\n';
  }
}
