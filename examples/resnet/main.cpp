// Classifies images with a ResNet-18 that PyTorch has trained.

#include "command_line.hpp"
#include "resnet18.hpp"

#include <iostream>

namespace tn = tenon;

namespace {

void classify(const cxxopts::ParseResult& flags) {
  const tn::DeviceSession session(flags["device"].as<std::string>(), {.strict = flags["strict"].as<bool>()});
  const tn::StateDict weights = tn::io::load_safetensors(flags["weights"].as<std::string>());
  const ResNet18 model;
  model.load_state_dict(weights);
  model.eval();
  if (flags["channels-last"].as<bool>()) model.to(tn::channels_last);

  const tn::NoGrad no_grad;
  const tn::Tensor logits = model(tn::io::load_npy(flags["images"].as<std::string>()).to(tn::float32));
  if (flags.count("logits") > 0) tn::io::save_npy(flags["logits"].as<std::string>(), logits);
  std::cout << "classes " << logits.argmax(1) << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  return run_program("resnet", "Prints the ImageNet class of each image.",
                     {{"weights", "Such as those of timm/resnet18.a1_in1k", text_or("model.safetensors"), "FILE"},
                      {"images", "Normalised images, as [N, 3, H, W]", text_or("images.npy"), "FILE"},
                      {"logits", "Also write the logits to this .npy file", cxxopts::value<std::string>(), "FILE"},
                      device_option(),
                      {"channels-last", "Run in that memory format"},
                      strict_option()},
                     {argv, argv + argc}, classify);
}
