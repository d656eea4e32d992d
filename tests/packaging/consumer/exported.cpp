// Checks an exported model's output and gradients against PyTorch's. usage: exported MODEL.pt2 RESULTS.pt
#include <tenon/tenon.hpp>

namespace tn = tenon;

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const tn::DeviceSession session;
  const tn::nn::Exported model = tn::load_exported(argv[1]);
  const tn::StateDict results = tn::io::load(argv[2]);
  const auto matches = [&](const tn::Tensor& x, const std::string& name) {
    return (x - results.at(name)).abs().amax().item<double>() < 1e-5;
  };
  const auto step = tn::compile([&](const tn::Tensor& input) {
    model.zero_grad();
    const tn::Tensor output = model(input)[0];
    output.square().mean().backward();
    return output;
  });
  for (int call = 0; call < 3; ++call) {
    if (!matches(step(results.at("input")), "output")) return 1;
    for (const auto& [name, parameter] : model.named_parameters()) {
      if (!matches(parameter.grad(), "grad." + name)) return 1;
    }
  }
}
