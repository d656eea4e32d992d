// ONNX Runtime's side of latency.cpp, with all its optimisations and with bound inputs and outputs. To build it:
//
//   micromamba create -y -p "$PWD/build-onnxruntime" -c conda-forge 'onnxruntime-cpp=1.24.*=*cpu*'
//   meson configure build -Donnxruntime="$PWD/build-onnxruntime"
//   ninja -C build benchmarks/onnxruntime_peer

#include "latency.hpp"

#include <onnxruntime_cxx_api.h>

#include <random>

namespace benchmarks {
namespace {

std::vector<Ort::ValueInfo> one_row(const std::string& name, std::int64_t width) {
  const Ort::TensorTypeAndShapeInfo row(ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, {1, width});
  std::vector<Ort::ValueInfo> values;
  values.emplace_back(name, Ort::TypeInfo::CreateTensorInfo(row.GetConst()).GetConst());
  return values;
}

Ort::Model policy() {
  Ort::Graph graph;
  std::mt19937 random;
  const auto add_weights = [&](const std::string& name, const std::vector<std::int64_t>& shape) {
    Ort::Value weights =
        Ort::Value::CreateTensor<float>(Ort::AllocatorWithDefaultOptions(), shape.data(), shape.size());
    std::generate_n(weights.GetTensorMutableData<float>(), weights.GetTensorTypeAndShapeInfo().GetElementCount(),
                    [&] { return std::uniform_real_distribution(-0.1F, 0.1F)(random); });
    graph.AddInitializer(name, weights, false);
    return name;
  };
  const auto add_node = [&](const char* op, const std::vector<std::string>& inputs, const std::string& output) {
    Ort::Node node(op, "", output, inputs, {output});
    graph.AddNode(node);
    return output;
  };
  std::string x = "sensors";
  for (std::size_t layer = 1; layer < policy_widths.size(); ++layer) {
    const std::string number = std::to_string(layer);
    if (layer > 1) x = add_node("Elu", {x}, "activation" + number);
    x = add_node("Gemm",
                 {x, add_weights("weight" + number, {policy_widths[layer - 1], policy_widths[layer]}),
                  add_weights("bias" + number, {policy_widths[layer]})},
                 layer + 1 < policy_widths.size() ? "layer" + number : "torques");
  }
  std::vector<Ort::ValueInfo> inputs = one_row("sensors", policy_widths.front());
  std::vector<Ort::ValueInfo> outputs = one_row("torques", policy_widths.back());
  graph.SetInputs(inputs);
  graph.SetOutputs(outputs);
  Ort::Model model({{"", 20}});
  model.AddGraph(graph);
  return model;
}

Ort::Value row_over(std::vector<float>& values) {
  const std::array<std::int64_t, 2> shape{1, std::ssize(values)};
  return Ort::Value::CreateTensor(Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault), values.data(),
                                  values.size(), shape.data(), shape.size());
}

void run(const cxxopts::ParseResult& flags) {
  const Ort::Env environment;
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(1).SetGraphOptimizationLevel(ORT_ENABLE_ALL);
  const Ort::Model model = policy();
  Ort::Session session(environment, model, options);
  std::vector<float> sensors(policy_widths.front(), 0.5F);
  std::vector<float> torques(policy_widths.back());
  const Ort::Value in = row_over(sensors);
  const Ort::Value out = row_over(torques);
  Ort::IoBinding binding(session);
  binding.BindInput("sensors", in);
  binding.BindOutput("torques", out);
  const Ort::RunOptions plain;
  std::cout << time_calls([&] { session.Run(plain, binding); }, positive_flag(flags, "calls")) << '\n';
}

}  // namespace
}  // namespace benchmarks

int main(int argc, char** argv) {
  return run_program("onnxruntime_peer", "Times single calls of a small policy.", {benchmarks::calls_option()},
                     {argv, argv + argc}, benchmarks::run);
}
