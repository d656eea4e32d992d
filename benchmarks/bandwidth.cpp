// How close the ops that memory limits come to the speed of a copy, over matrices of one size and many shapes.

#include "command_line.hpp"

#include <tenon/tenon.hpp>

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <functional>
#include <stdexcept>

namespace tn = tenon;

namespace benchmarks {
namespace {

/// A matrix, and a vector to go with each of its rows.
struct Operands {
  tn::Tensor x;
  tn::Tensor row;
};

struct Case {
  const char* name;
  tn::Tensor (*run)(const Operands&);
  double passes = 1;  ///< How often the op must read the matrix, even with a perfect kernel.
};

// In a name, 0 is the axis down the columns and 1 the axis along memory.
constexpr std::array cases{
    Case{"scale", [](const Operands& a) { return a.x * 2; }},
    Case{"gelu", [](const Operands& a) { return tn::gelu(a.x); }},
    Case{"add-row", [](const Operands& a) { return a.x + a.row; }},
    Case{"transpose", [](const Operands& a) { return a.x.transpose(0, 1).contiguous(); }},
    Case{"sum-all", [](const Operands& a) { return a.x.sum(); }},
    Case{"sum-0", [](const Operands& a) { return a.x.sum(0); }},
    Case{"sum-1", [](const Operands& a) { return a.x.sum(1); }},
    Case{"amax-0", [](const Operands& a) { return tn::amax(a.x, 0); }},
    Case{"amax-1", [](const Operands& a) { return tn::amax(a.x, 1); }},
    Case{"var-0", [](const Operands& a) { return tn::var(a.x, 0); }},
    Case{"var-1", [](const Operands& a) { return tn::var(a.x, 1); }},
    Case{"softmax-0", [](const Operands& a) { return tn::softmax(a.x, 0); }},
    Case{"softmax-1", [](const Operands& a) { return tn::softmax(a.x, 1); }},
    Case{"layer_norm",
         [](const Operands& a) { return tn::layer_norm(a.x, a.row.shape(), {.weight = a.row, .bias = a.row}); }},
    Case{"rms_norm", [](const Operands& a) { return tn::rms_norm(a.x, a.row.shape(), {.weight = a.row}); }},
    Case{"batch_norm", [](const Operands& a) { return tn::batch_norm(a.x, {}, {}, {.training = true}); }, 2},
    // The last three read views: the first half of each row, every other column, and the transpose.
    Case{"layer_norm-sliced",
         [](const Operands& a) { return tn::layer_norm(a.x.narrow(1, 0, a.x.size(1) / 2), {a.x.size(1) / 2}); }, 0.5},
    Case{"sum-1-strided", [](const Operands& a) { return a.x.slice(1, 0, {}, 2).sum(1); }},
    Case{"layer_norm-permuted", [](const Operands& a) { return tn::layer_norm(a.x.t(), {a.x.size(0)}); }},
};

/// A norm over images, given its weight and bias for each channel.
struct NormCase {
  const char* name;
  tn::Tensor (*run)(const tn::Tensor& x, const tn::Tensor& weight, const tn::Tensor& bias);
};

constexpr int norm_groups = 32;
constexpr std::array norm_cases{
    NormCase{"batch_norm",
             [](const tn::Tensor& x, const tn::Tensor& weight, const tn::Tensor& bias) {
               return tn::batch_norm(x, {}, {}, {.weight = weight, .bias = bias, .training = true});
             }},
    NormCase{"group_norm",
             [](const tn::Tensor& x, const tn::Tensor& weight, const tn::Tensor& bias) {
               return tn::group_norm(x, norm_groups, {.weight = weight, .bias = bias});
             }},
    NormCase{"instance_norm",
             [](const tn::Tensor& x, const tn::Tensor& weight, const tn::Tensor& bias) {
               return tn::group_norm(x, x.size(1), {.weight = weight, .bias = bias});
             }},
    NormCase{"layer_norm",
             [](const tn::Tensor& x, const tn::Tensor& weight, const tn::Tensor& bias) {
               const tn::Tensor pixels = x.permute({0, 2, 3, 1});
               return tn::layer_norm(pixels, weight.shape(), {.weight = weight, .bias = bias}).permute({0, 3, 1, 2});
             }},
};

double bytes_of(const tn::Tensor& x) { return static_cast<double>(x.numel() * tn::element_size(x.dtype())); }

/// Times an op against a copy.
class Yardstick {
 public:
  Yardstick(const tn::Tensor& elements, const tn::DeviceSession& session)
      : elements_(elements), copy_(tn::empty_like(elements)), session_(session) {
    copy_rate();
  }

  const tn::Tensor& copy() const { return copy_; }
  double copy_rate() const {
    return 2 * bytes_of(elements_) / seconds_each([&] { copy_.copy_(elements_); });
  }

  /// The median of five turns of each, since the bandwidth of a shared host changes from second to second.
  double percent(double bytes, const std::function<void()>& action) const {
    std::array<double, 5> shares{};
    for (double& share : shares) share = bytes / seconds_each(action) / copy_rate();
    std::ranges::sort(shares);
    return 100 * shares[shares.size() / 2];
  }

 private:
  /// Over about 5 ms.
  double seconds_each(const std::function<void()>& action) const {
    const auto batch = [&](int count) {
      session_.synchronize();
      const auto start = std::chrono::steady_clock::now();
      for (int i = 0; i < count; ++i) action();
      session_.synchronize();
      return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / count;
    };
    return batch(std::max(1, static_cast<int>(5e-3 / batch(1))));
  }

  tn::Tensor elements_;
  tn::Tensor copy_;
  const tn::DeviceSession& session_;
};

tn::DType dtype_named(const std::string& name) {
  for (const tn::DType dtype : {tn::float32, tn::float64, tn::bfloat16, tn::float16}) {
    if (name == tn::to_string(dtype)) return dtype;
  }
  throw std::invalid_argument("there is no dtype '" + name + "'; choose from float32 float64 bfloat16 float16");
}

std::vector<Case> chosen_cases(const cxxopts::ParseResult& flags) {
  if (flags.count("ops") == 0) return {cases.begin(), cases.end()};
  std::vector<Case> chosen;
  for (const std::string& name : flags["ops"].as<std::vector<std::string>>()) {
    const auto* const found = std::ranges::find(cases, name, &Case::name);
    if (found == cases.end())
      throw std::invalid_argument("there is no op '" + name + "'; a run without --ops lists all");
    chosen.push_back(*found);
  }
  return chosen;
}

double bytes_moved_by(const std::function<void()>& action) {
  const tn::Profiler profiler;
  action();
  double bytes = 0;
  for (const tn::ProfileRow& row : profiler.rows()) bytes += static_cast<double>(row.bytes);
  return bytes;
}

/// Each norm with SiLU, compiled. A cell counts each operand once in each direction, and in brackets as often as the
/// kernels move it.
void print_norms(const tn::Tensor& elements, const Yardstick& yardstick) {
  constexpr std::int64_t channels = 128;
  constexpr std::int64_t side = 32;
  const std::int64_t samples = elements.numel() / (channels * side * side);
  const tn::Tensor weight = tn::ones({channels}, {.dtype = elements.dtype(), .requires_grad = true});
  const tn::Tensor bias = tn::zeros({channels}, {.dtype = elements.dtype(), .requires_grad = true});
  fmt::print(
      "\n| [{}, {}, {}, {}] with silu | forward | with backward | channels last | with backward |\n| --- | --- | --- | "
      "--- | --- |",
      samples, channels, side, side);
  for (const NormCase& norm : norm_cases) {
    fmt::print("\n| {} |", norm.name);
    for (const tn::MemoryFormat format : {tn::contiguous_format, tn::channels_last}) {
      const tn::Tensor x = elements.narrow(0, 0, samples * channels * side * side)
                               .view({samples, channels, side, side})
                               .to(format)
                               .detach()
                               .requires_grad_();
      const tn::Tensor given = tn::randn_like(x).to(format);
      const auto forward = tn::compile([&] {
        const tn::NoGrad guard;
        return tn::silu(norm.run(x, weight, bias));
      });
      const auto both = tn::compile([&] {
        const tn::Tensor y = tn::silu(norm.run(x, weight, bias));
        // As in a model, backward has to wait for forward's result.
        given.index({0, 0, 0, 0}).copy_(y.detach().index({0, 0, 0, 0}));
        std::vector<tn::Tensor> results = tn::grad(y, {x, weight, bias}, {.grad_outputs = {given}});
        results.push_back(y.detach());
        return results;
      });
      const auto print_cell = [&](int passes, const std::function<void()>& action) {
        for (int call = 0; call < 3; ++call) action();
        const double least = passes * bytes_of(x);
        const double percent = yardstick.percent(least, action);
        fmt::print(" {:.0f} ({:.0f}) |", percent, percent * bytes_moved_by(action) / least);
      };
      print_cell(2, [&] { forward(); });
      print_cell(5, [&] { both(); });
    }
  }
  fmt::print("\n");
}

void run(const cxxopts::ParseResult& flags) {
  const std::vector<Case> chosen = chosen_cases(flags);
  const tn::DType dtype = dtype_named(flags["dtype"].as<std::string>());
  const auto count = (std::int64_t{positive_flag(flags, "mib")} << 20U) / static_cast<int>(tn::element_size(dtype));
  const auto widths = flags["columns"].as<std::vector<std::int64_t>>();
  for (const std::int64_t width : widths) {
    if (width < 2 || width > count / 2) {
      throw std::invalid_argument(fmt::format("--columns must lie between 2 and {}, not {}", count / 2, width));
    }
  }
  if (flags.count("threads") > 0) tn::set_num_threads(positive_flag(flags, "threads"));

  const tn::DeviceSession session(flags["device"].as<std::string>(), {.strict = true});
  const tn::Tensor elements = tn::randn({count}, {.dtype = dtype});
  const Yardstick yardstick(elements, session);
  fmt::print("A copy reads and writes {:.1f} GB/s. Percent of that, by the number of columns:\n\n| {} |",
             yardstick.copy_rate() / 1e9, tn::to_string(dtype));
  for (const std::int64_t width : widths) fmt::print(" {} |", width);
  fmt::print("\n|");
  for (std::size_t cell = 0; cell <= widths.size(); ++cell) fmt::print(" --- |");

  for (const Case& op : chosen) {
    fmt::print("\n| {} |", op.name);
    for (const std::int64_t width : widths) {
      const Operands operands{elements.narrow(0, 0, count / width * width).reshape({-1, width}),
                              yardstick.copy().narrow(0, 0, width)};
      const double bytes = op.passes * bytes_of(operands.x) + bytes_of(op.run(operands));
      fmt::print(" {:.0f} |", yardstick.percent(bytes, [&] { op.run(operands); }));
    }
  }
  fmt::print("\n");
  if (flags.count("ops") == 0) print_norms(elements, yardstick);
}

}  // namespace
}  // namespace benchmarks

int main(int argc, char** argv) {
  return run_program(
      "bandwidth", "Compares maps, reductions and norms with a copy, in strict mode.",
      {{"device", "auto, cpu, cuda or cuda:N", text_or("auto"), "NAME"},
       {"dtype", "float32, float64, bfloat16 or float16", text_or("float32"), "NAME"},
       {"mib", "The size of the matrix; far more than the caches hold", integer_or(512), "N"},
       {"columns", "Its widths",
        cxxopts::value<std::vector<std::int64_t>>()->default_value("8,64,768,1001,4096,50304,4194304"), "A,B"},
       {"ops", "Rows of the table (default: all)", cxxopts::value<std::vector<std::string>>(), "A,B"},
       {"threads", "CPU threads (default: all cores)", cxxopts::value<int>(), "N"}},
      {argv, argv + argc}, benchmarks::run);
}
