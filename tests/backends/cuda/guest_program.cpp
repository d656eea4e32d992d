// Tenon beside a program that uses CUDA itself. Each case needs a process of its own. usage: guest_program CASE

#include <tenon/tenon.hpp>

#include <cuda_runtime.h>
#include <sys/wait.h>
#include <unistd.h>

#include <future>
#include <iostream>
#include <map>
#include <source_location>

namespace tn = tenon;

namespace {

void require(bool condition, std::source_location where = std::source_location::current()) {
  if (condition) return;
  std::cerr << "the check in line " << where.line() << " has failed\n";
  std::_Exit(1);
}

template <class Action>
void require_device_error(std::string_view words, const Action& action) {
  try {
    action();
  } catch (const tn::DeviceError& error) {
    return require(std::string_view(error.what()).find(words) != std::string_view::npos);
  }
  require(false);
}

/// Holds a handle of every kind: memory, streams, kernels, graphs, cuBLASLt's and cuDNN's, and a loader's threads.
struct Training {
  float train() const {
    tn::Tensor loss;
    for (int i = 0; i < 4; ++i) loss = step(loader.next()[0]);
    return loss.item<float>();
  }

  tn::nn::Sequential model{tn::nn::Conv2d(8, 16, 3), tn::nn::Flatten(), tn::nn::Linear(16L * 30 * 30, 1024)};
  tn::optim::AdamW optimizer{model.parameters()};
  tn::data::DataLoader loader{{tn::randn({1024, 8, 32, 32}).cpu()}, {.batch_size = 64}};
  tn::Compiled<std::function<tn::Tensor(const tn::Tensor&)>> step{
      [this](const tn::Tensor& x) {
        const tn::Autocast autocast;
        optimizer.zero_grad();
        const tn::Tensor y = model(x).view({8, 2, 64, 64});
        tn::Tensor loss = tn::scaled_dot_product_attention(y, y, y).square().mean();
        loss.backward();
        optimizer.step();
        return loss;
      },
      {}};
};

void reset_at_the_end() {
  require(cudaFree(nullptr) == cudaSuccess);  // CUDA's runtime resets only a card that it has used.
  const tn::DeviceSession session;
  const Training training;
  require(training.train() > 0);
  training.loader.set_epoch(0);  // Nothing may be using the card.
  const tn::Tensor x = tn::ones({4});
  require(cudaDeviceReset() == cudaSuccess);
  require_device_error("reset", [&] { return x + 1; });
  require(cudaFree(nullptr) == cudaSuccess);  // Makes a new context under the old handle.
  require_device_error("reset", [&] { return x.cpu(); });
  require(tn::DeviceSession().device().is_cpu());
}

template <unsigned flags>
void capture_on_another_thread() {
  void* memory = nullptr;
  require(cudaMalloc(&memory, 4) == cudaSuccess);
  for (int round = 0; round < 2; ++round) {  // The first one starts NVIDIA's libraries.
    cudaStream_t stream = nullptr;
    require(cudaStreamCreateWithFlags(&stream, flags) == cudaSuccess);
    require(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal) == cudaSuccess);
    std::async(std::launch::async, [] {
      const tn::DeviceSession session;
      require(Training().train() > 0);
      session.device().empty_cache();
    }).get();
    cudaGraph_t graph = nullptr;
    require(cudaMemsetAsync(memory, 1, 4, stream) == cudaSuccess);
    require(cudaStreamEndCapture(stream, &graph) == cudaSuccess);
  }
}

void fork_after_use() {
  const Training training;
  require(training.train() > 0);
  const tn::Tensor x = tn::ones({4});
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    require(tn::ones({4}).device().is_cpu() && !tn::GpuContext::is_available());
    const tn::DeviceSession session;
    require(session.device().is_cpu() && session.reason().find("fork") != std::string::npos);
    require(tn::ones({4}).sum().item<int>() == 4);
    require_device_error("fork", [&] { return x.cpu(); });
    return require_device_error("fork", [] { return tn::DeviceSession("cuda"); });
  }
  int status = -1;
  waitpid(child, &status, 0);
  require(status == 0 && training.train() > 0);
}

/// The stand-ins of the timed product would not fit beside its operands.
void tuning_under_a_limit() {
  const tn::DeviceSession session;
  const tn::Device gpu = session.device();
  const tn::Tensor a = tn::ones({8192, 8192}, {.dtype = tn::bfloat16});
  const tn::Tensor out = tn::matmul(a, a);
  const std::size_t limit = gpu.pool_stats().reserved_bytes + (64 << 20);
  gpu.set_memory_limit(limit);
  const std::size_t free_before = gpu.info().free_memory;
  auto product = std::async(std::launch::async, [&] {
    const tn::DeviceSession own(gpu);
    tn::compile([&] { tn::matmul_out(out, a, a); })();
  });
  while (product.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
    require(gpu.info().free_memory + (128 << 20) > free_before);
  }
  product.get();
  require(out[-1][-1].item<int>() == 8192);
}

int kernel_calls = 0;

/// Sets as many bytes as the count of its calls says, each by a launch of its own.
void set_bytes(const tn::KernelArguments& call) {
  for (int i = 0; i <= kernel_calls / 10; ++i) {
    cudaMemsetAsync(call.output<std::uint8_t>(0) + i, kernel_calls + call.number(0).to<int>(), 1, call.stream());
  }
}

void kernel_that_reads_a_global() {
  const tn::DeviceSession session;
  const auto bytes = [](const tn::TensorList& /*inputs*/) { return tn::TensorList{tn::zeros({4}, {tn::uint8})}; };
  const tn::KernelOp op("set_bytes", {.outputs = bytes, .cuda = set_bytes});
  const auto step = tn::compile([&] { return op({kernel_calls % 3})[0].sum(); });
  for (; kernel_calls < 40; ++kernel_calls) {
    require(step().item<int>() == (kernel_calls / 10 + 1) * (kernel_calls + kernel_calls % 3));
  }
  require(session.report().graph_launches >= 36 && step.stats().splits.empty());
}

/// With old_driver.cpp in place of the driver.
void old_card() {
  require(!tn::GpuContext::is_available() && tn::GpuContext::devices().size() == 1);
  require(tn::GpuContext::unavailable_reason().find("compute capability 7.5") != std::string::npos);
  const tn::DeviceSession session;
  require(session.device().is_cpu() && session.reason().find("needs 8.0") != std::string::npos);
  require_device_error("7.5", [] { return tn::Device("cuda"); });
}

}  // namespace

int main(int count, char** arguments) {
  const std::map<std::string, void (*)()> cases{{"reset", reset_at_the_end},
                                                {"capture", capture_on_another_thread<cudaStreamNonBlocking>},
                                                {"blocking-capture", capture_on_another_thread<cudaStreamDefault>},
                                                {"fork", fork_after_use},
                                                {"limit", tuning_under_a_limit},
                                                {"kernel", kernel_that_reads_a_global},
                                                {"old-card", old_card}};
  require(count == 2 && cases.contains(arguments[1]));
  const bool insists_on_gpu =
      std::getenv("TENON_DEVICE") != nullptr && std::string_view(std::getenv("TENON_DEVICE")).starts_with("cuda");
  unsetenv("TENON_DEVICE");  // The cases are about automatic sessions.
  if (cases.at(arguments[1]) != old_card && !tn::GpuContext::is_available()) {
    std::cout << "No GPU: " << tn::GpuContext::unavailable_reason() << '\n';
    return insists_on_gpu ? 1 : 77;
  }
  cases.at(arguments[1])();
}
