// The energy and forces of an exported NequIP, with another number of edges on every call. nequip_peer.py makes the
// files, and times PyTorch in the same way.

#include "command_line.hpp"

#include <tenon/tenon.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <ctime>

namespace tn = tenon;

namespace {

/// Positions, edges, types, the cell, and each edge's shift in cells.
tn::TensorList without_last_edges(tn::TensorList frame, int count) {
  const std::int64_t kept = frame[4].size(0) - count;
  frame[1] = frame[1].narrow(1, 0, kept).contiguous();
  frame[4] = frame[4].narrow(0, 0, kept);
  return frame;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

template <class Function>
void time_calls(const std::string& label, const Function& function, const tn::StateDict& saved,
                const cxxopts::ParseResult& flags) {
  const tn::DeviceSession session = tn::DeviceSession::current();
  tn::TensorList frame;
  for (int i = 0; i < 5; ++i) frame.push_back(saved.at(fmt::format("input.{}", i)).to(session.device()));

  constexpr int warm_up = 5;
  std::vector<double> wall, processor;
  for (int call = 1; call <= warm_up + positive_flag(flags, "calls"); ++call) {
    const tn::TensorList inputs = without_last_edges(frame, call % 100);
    session.synchronize();
    const auto start = std::chrono::steady_clock::now();
    const std::clock_t processor_start = std::clock();
    function(inputs)[1].cpu();
    session.synchronize();
    if (call <= warm_up) continue;
    wall.push_back(std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
    processor.push_back(1e3 * static_cast<double>(std::clock() - processor_start) / CLOCKS_PER_SEC);
  }

  std::optional<tn::Profiler> profiler;
  if (flags["profile"].as<bool>()) profiler.emplace();
  const tn::Tensor forces = function(frame)[1];
  if (profiler) {
    profiler->stop();
    std::cout << profiler->table({.group_by_shape = true, .row_limit = 60}) << '\n';
  }
  const tn::Tensor& expected = saved.at("output.1");
  fmt::print("{}: {:.3f} ms a call, {:.3f} ms of CPU time, error of the forces {:.1e}\n", label, median(wall),
             median(processor), (tn::amax((forces - expected).abs()) / tn::amax(expected.abs())).item<double>());
}

void run(const cxxopts::ParseResult& flags) {
  if (flags.count("threads") > 0) {
    tn::set_num_threads(positive_flag(flags, "threads"));
    tn::set_num_blas_threads(positive_flag(flags, "threads"));
  }
  const tn::DeviceSession session(flags["device"].as<std::string>());
  const std::string folder = flags["folder"].as<std::string>();
  const tn::nn::Exported model = tn::load_exported(folder + "/nequip.pt2");
  const tn::NoGrad no_grad;  // The graph computes the forces itself.
  for (const std::string& atoms : flags["atoms"].as<std::vector<std::string>>()) {
    const tn::StateDict saved = tn::io::load_safetensors(fmt::format("{}/{}.safetensors", folder, atoms));
    if (flags["eager"].as<bool>()) {
      time_calls(fmt::format("Tenon eager, {} atoms", atoms), model, saved, flags);
      continue;
    }
    const auto compiled = tn::compile([&](const tn::TensorList& inputs) { return model(inputs); });
    time_calls(fmt::format("Tenon compiled, {} atoms", atoms), compiled, saved, flags);
    if (flags["plan"].as<bool>()) std::cout << compiled.plan() << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) {
  return run_program("exported_potential", "Times the energy and forces of an exported NequIP.",
                     {device_option(),
                      {"folder", "Where `nequip_peer.py export` has written", text_or("."), "DIR"},
                      {"atoms", "From 64 and 4096", list_or("64,4096"), "A,B"},
                      {"calls", "How many are timed", integer_or(50), "N"},
                      {"threads", "CPU threads, OpenBLAS's too (default: all cores)", cxxopts::value<int>(), "N"},
                      {"eager", "Without compile"},
                      {"plan", "Print the compiled plan"},
                      {"profile", "Print the slowest kernels of one call"}},
                     {argv, argv + argc}, run);
}
