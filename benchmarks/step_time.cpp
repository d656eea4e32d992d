// Tenon's time per training step, as one JSON line for each workload and mode, like the peers' lines.
//
// `first_step_s` starts once the device is open and the model is built. Whatever ran earlier in the process has loaded
// libraries and kernels, so for a cold figure run one workload in one mode.

#include "command_line.hpp"
#include "timing.hpp"
#include "workloads.hpp"

#include <tenon/tenon.hpp>

#include <algorithm>
#include <iostream>
#include <stdexcept>

namespace tn = tenon;

namespace benchmarks {
namespace {

/// Forward, loss, backward, clipping and AdamW, or inference alone, always from the same seed. Copies share the model.
class Step {
 public:
  Step(const Workload& workload, const tn::Device& device) : problem_(seeded(workload)) {
    if (!problem_.parameters.empty()) optimizer_ = tn::optim::AdamW(problem_.parameters, {.lr = 3e-4});
    if (workload.autocast_on_gpu && !device.is_cpu()) autocast_ = tn::bfloat16;
  }

  void operator()() const {
    if (!optimizer_) {
      const tn::NoGrad no_grad;
      last_loss_.copy_(forward());
      return;
    }
    optimizer_->zero_grad();
    const tn::Tensor loss = forward();
    loss.backward({.inputs = problem_.parameters});
    tn::clip_grad_norm_(problem_.parameters, 1.0);
    optimizer_->step();
    last_loss_.copy_(loss.detach());
  }

  double last_loss() const { return last_loss_.item<double>(); }
  bool autocasts() const { return autocast_.has_value(); }

 private:
  static Problem seeded(const Workload& workload) {
    tn::manual_seed(0);
    return workload.build();
  }

  tn::Tensor forward() const {
    const tn::Autocast autocast(autocast_);
    return problem_.loss();
  }

  Problem problem_;
  std::optional<tn::optim::AdamW> optimizer_;
  std::optional<tn::DType> autocast_;
  // As in the peers' CUDA graphs, the loss stays in one place; so the plan that is checked is the one that is timed.
  tn::Tensor last_loss_ =
      tn::zeros({}, {.dtype = problem_.parameters.empty() ? tn::int64 : problem_.parameters[0].dtype()});
};

std::vector<double> first_losses(const Step& training, const Action& step) {
  std::vector<double> losses(10);
  for (double& loss : losses) {
    step();
    loss = training.last_loss();
  }
  return losses;
}

/// Throws unless the compiled losses follow the eager ones. The tolerance is a share of the distance that the loss
/// travels, not of the loss itself, which would let a step that never updates pass wherever training is slow.
void check_compiled_loss(const Workload& workload, bool freezes, const tn::Device& device) {
  const Step eager(workload, device);
  const std::vector<double> expected = first_losses(eager, eager);
  const Step compiled(workload, device);
  const std::vector<double> actual = first_losses(compiled, tn::compile(compiled, {.freeze = freezes}));

  const auto [lowest, highest] = std::ranges::minmax(expected);
  const double tolerance = (eager.autocasts() ? 5e-2 : 1e-3) * (highest - lowest);
  const auto close = [&](double a, double b) { return std::abs(a - b) <= tolerance; };
  if (!std::ranges::equal(actual, expected, close)) {
    throw std::runtime_error("the compiled losses " + Row(actual).dump() + " do not follow the eager losses " +
                             Row(expected).dump());
  }
}

Row measure(const Workload& workload, const std::string& mode, const cxxopts::ParseResult& flags,
            const tn::DeviceSession& session) {
  const bool compiled = mode != "eager";
  const tn::Device device = session.device();
  device.empty_cache();
  device.reset_peak_stats();

  const Step eager_step(workload, device);
  const auto compiled_step = tn::compile(eager_step, {.freeze = mode == "frozen"});
  const Action step = compiled ? Action(compiled_step) : Action(eager_step);
  Row row = time_steps(step, [&] { session.synchronize(); });
  row["peak_mib"] = device.pool_stats().peak_allocated_bytes >> 20U;
  if (compiled && flags["plan"].as<bool>()) std::cerr << workload.name << ": " << compiled_step.plan() << '\n';
  if (flags["profile"].as<bool>()) {
    const tn::Profiler profiler;
    for (int i = 0; i < 10; ++i) step();
    std::cerr << workload.name << ", ten steps:\n" << profiler.table({.group_by_shape = true});
  }
  return row;
}

Row measure_addition(bool requires_grad, bool compiled, const tn::DeviceSession& session) {
  if (compiled) throw std::runtime_error("a single op is timed only in eager mode");
  const tn::Tensor a = tn::randn({4}, {.requires_grad = requires_grad});
  const tn::Tensor b = tn::randn({4}, {.requires_grad = requires_grad});
  return time_steps([&] { const tn::Tensor sum = a + b; }, [&] { session.synchronize(); });
}

void run(const cxxopts::ParseResult& flags) {
  const auto names = flags["workloads"].as<std::vector<std::string>>();
  for (const std::string& name : names) {
    if (!is_addition(name)) find_workload(name);  // Throws before any time is spent.
  }
  const auto modes = flags["modes"].as<std::vector<std::string>>();
  for (const std::string& mode : modes) {
    if (mode != "eager" && mode != "compiled" && mode != "frozen") {
      throw std::invalid_argument("there is no mode '" + mode + "'; choose from eager compiled frozen");
    }
  }
  if (flags.count("threads") > 0) {
    tn::set_num_threads(positive_flag(flags, "threads"));
    tn::set_num_blas_threads(positive_flag(flags, "threads"));
  }

  const tn::DeviceSession session(flags["device"].as<std::string>(), {.strict = true});
  const std::string device = session.device().is_cpu() ? "cpu" : "cuda";
  bool failed = false;
  for (const std::string& name : names) {
    for (const std::string& mode : modes) {
      Row row{{"workload", name}, {"mode", mode}, {"device", device}};
      try {
        const bool compiled = mode != "eager";
        const Row figures = is_addition(name) ? measure_addition(name == "add-grad", compiled, session)
                                              : measure(find_workload(name), mode, flags, session);
        // After the timing, so that the check does not warm the caches for the first step.
        if (compiled) check_compiled_loss(find_workload(name), mode == "frozen", session.device());
        row.update(figures);
      } catch (const std::runtime_error& error) {
        row["error"] = error.what();
        failed = true;
      }
      std::cout << row << std::endl;
    }
  }
  if (failed) throw std::runtime_error("a workload failed; see its \"error\"");
}

}  // namespace
}  // namespace benchmarks

int main(int argc, char** argv) {
  return run_program("step_time", "Times Tenon's training step, in strict mode.",
                     {{"device", "auto, cpu, cuda or cuda:N", text_or("auto"), "NAME"},
                      {"workloads", "From those of docs/performance.md; in eager mode, also add and add-grad",
                       list_or("tiny,mlp,mlp64,pinn"), "A,B"},
                      {"modes", "From eager, compiled and frozen", list_or("compiled,frozen,eager"), "A,B"},
                      {"threads", "CPU threads, OpenBLAS's too (default: all cores)", cxxopts::value<int>(), "N"},
                      {"plan", "Print each compiled plan to standard error"},
                      {"profile", "Print the time of each kernel to standard error"}},
                     {argv, argv + argc}, benchmarks::run);
}
