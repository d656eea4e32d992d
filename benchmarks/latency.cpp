// The latency of a control policy, frozen, on one thread and on the program's own arrays.

#include "latency.hpp"

#include "models.hpp"

namespace tn = tenon;

namespace benchmarks {
namespace {

void run(const cxxopts::ParseResult& flags) {
  tn::set_num_threads(1);
  const tn::DeviceSession session("cpu");
  const tn::NoGrad inference;
  const tn::nn::Sequential policy = mlp<tn::nn::ELU>(std::vector(policy_widths.begin(), policy_widths.end()));
  std::vector<float> sensors(policy_widths.front(), 0.5F);
  std::vector<float> torques(policy_widths.back());
  const tn::Tensor in = tn::from_blob(sensors.data(), {1, sensors.size()});
  const tn::Tensor out = tn::from_blob(torques.data(), {1, torques.size()});
  const auto act = tn::compile([&] { out.copy_(policy(in)); }, {.freeze = true});
  std::cout << time_calls([&] { act(); }, positive_flag(flags, "calls")) << '\n';
}

}  // namespace
}  // namespace benchmarks

int main(int argc, char** argv) {
  return run_program("latency", "Times single calls of a small policy.", {benchmarks::calls_option()},
                     {argv, argv + argc}, benchmarks::run);
}
