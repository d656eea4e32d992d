// Ops as cuDNN graphs. All are in this one file, because cuDNN's frontend takes a minute to compile.

#include "backends/cuda/cudnn/entry.hpp"
#include "core/fail.hpp"
#include "kernels/ir/windows.hpp"

#include <cudnn_frontend.h>

#include <map>
#include <mutex>

namespace tenon::detail::cuda {
namespace {

namespace fe = cudnn_frontend;
using backend::Word;
using GraphTensor = std::shared_ptr<fe::graph::Tensor_attributes>;

void require(cudnnStatus_t status, const char* function) {
  if (status != CUDNN_STATUS_SUCCESS) fail<DeviceError>("{} failed: {}", function, cudnnGetErrorString(status));
}

/// For one thread at a time. A context has several, which take turns, so that the ops of a step are planned side by
/// side. They are never destroyed: cuDNN may be gone by the time of exit.
struct Handle {
  static Handle& of(CUcontext context) {
    static std::mutex mutex;
    static auto* const handles = new std::map<CUcontext, std::array<Handle, 8>>;
    static std::size_t turn = 0;
    const std::scoped_lock lock(mutex);
    std::array<Handle, 8>& own = (*handles)[context];
    Handle& handle = own.at(turn++ % own.size());
    if (handle.idle == nullptr) {
      const cudaError_t created = cudaStreamCreateWithFlags(&handle.idle, cudaStreamNonBlocking);
      if (created != cudaSuccess) fail<DeviceError>("cudaStreamCreate failed: {}", cudaGetErrorString(created));
    }
    if (handle.native == nullptr) require(cudnnCreate(&handle.native), "cudnnCreate");
    return handle;
  }

  /// The last stream may have been destroyed. The legacy one is barred while the program captures a blocking one, and
  /// the driver frees a per-thread one as its thread ends, which crashes a forked child.
  void leave_stream() const { require(cudnnSetStream(native, idle), "cudnnSetStream"); }

  std::mutex mutex;
  cudnnHandle_t native = nullptr;
  cudaStream_t idle = nullptr;
};

fe::DataType_t graph_type(DType dtype) {
  if (dtype == float32) return fe::DataType_t::FLOAT;
  return dtype == float16 ? fe::DataType_t::HALF : fe::DataType_t::BFLOAT16;
}

bool slides(const Op& op) { return is_convolution(op.kind) || is_of_volumes(op.kind); }

std::vector<WindowAxis> sliding_axes(const Op& op) {
  if (is_of_volumes(op.kind)) return {op.window.deep, op.window.down, op.window.along};
  return {op.window.down, op.window.along};
}

/// Kernels that would round more than a plain sum of products in the op's dtype does, or not repeat when it must.
std::vector<fe::NumericalNote_t> unwanted_notes(const Op& op) {
  using enum fe::NumericalNote_t;
  if (!slides(op)) return {};
  std::vector notes{DOWN_CONVERT_INPUTS, REDUCED_PRECISION_REDUCTION, FFT, WINOGRAD, WINOGRAD_TILE_4x4,
                    WINOGRAD_TILE_6x6,   WINOGRAD_TILE_13x13};
  if (op.inputs[0].dtype == float32 && !op.allow_tf32) notes.push_back(TENSOR_CORE);
  if (op.deterministic) notes.push_back(NONDETERMINISTIC);
  return notes;
}

/// In cuDNN 9.14 this engine carries no note, but rounds as Winograd's method does.
std::vector<std::string> unwanted_engines(const Op& op) {
  if (op.kind == OpKind::ConvolutionWeightGradient && op.inputs[0].dtype == float32) return {"eng17_"};
  return {};
}

/// Why cuDNN need not be asked, if there is a reason.
std::string known_refusal(const Op& op) {
  if (op.inputs[0].dtype == float64) return "cuDNN is not used for float64";
  if (!slides(op)) {
    // It accepts such graphs, and then fails to launch them.
    constexpr std::int64_t longest_grid_axis = 65535;
    const bool fits = std::max(op.shape[0], op.shape[1]) <= longest_grid_axis;
    return fits ? "" : "cuDNN's attention takes at most 65,535 samples, and as many heads";
  }
  const ConvolutionRoles roles(op.kind);
  for (std::size_t number = 2; const WindowAxis& axis : sliding_axes(op)) {
    if (operand_at(op, roles.result).shape[number] != window_count(axis, operand_at(op, roles.image).shape[number])) {
      return "cuDNN takes no output_padding of a stride or more";
    }
    ++number;
  }
  return "";
}

/// A graph whose tensors are numbered as the op's arguments are.
class GraphCall final : public TunableCall {
 public:
  GraphCall(const Op& op, Handle& handle)
      : name_(op.name),
        handle_(handle),
        format_(op.window.channels_last ? channels_last : contiguous_format),
        most_algorithms_(slides(op) ? 24 : 3) {
    graph_.set_io_data_type(graph_type(op.inputs[0].dtype))
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
    std::vector<GraphTensor> inputs;
    for (const backend::Operand& input : op.inputs) {
      fe::graph::Tensor_attributes tensor;
      inputs.push_back(graph_.tensor(describe(tensor, input)));
    }
    const std::vector<GraphTensor> outputs = add_op(op, inputs);
    for (std::size_t i = 0; i < outputs.size(); ++i) describe(*outputs[i], op.outputs[i]).set_output(true);
  }

  /// Returns cuDNN's refusal, if any.
  std::string build(const Op& op) {
    const std::scoped_lock lock(handle_.mutex);
    handle_.leave_stream();
    fe::error_t status = graph_.validate();
    if (status.is_good()) status = graph_.build_operation_graph(handle_.native);
    if (status.is_good()) status = graph_.create_execution_plans({fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK});
    if (status.is_good())
      status = graph_.deselect_numeric_notes(unwanted_notes(op)).deselect_engines(unwanted_engines(op)).check_support();
    if (status.is_bad()) return text("cuDNN has no kernel for it: {}", status.get_message());
    for (int algorithm = 0; algorithm < graph_.get_execution_plan_count(); ++algorithm) {
      if (build_algorithm(algorithm)) return {};
    }
    return "cuDNN could build none of its kernels for it";
  }

  std::string library() const override { return text("cuDNN {}", cudnnGetVersion()); }
  int algorithm_count() const override {
    return std::max(std::min<int>(graph_.get_execution_plan_count(), most_algorithms_), algorithm_ + 1);
  }
  int algorithm() const override { return algorithm_; }
  bool use_algorithm(int algorithm) override {
    const std::scoped_lock lock(handle_.mutex);
    handle_.leave_stream();
    return build_algorithm(algorithm);
  }

  std::size_t workspace_bytes() const noexcept override {
    return workspace_alignment + lengths_bytes() + workspace_bytes_;
  }

  void launch(std::span<const Word> arguments, void* workspace, CUstream stream) const override {
    std::unordered_map<std::int64_t, void*> addresses;
    for (const Word argument : arguments) {
      if (argument.integer % 16 != 0)
        fail<DeviceError>("{}: cuDNN needs operands aligned to 16 bytes; clone() them", name_);
      addresses.emplace(first_number + std::ssize(addresses), argument.pointer());
    }
    const Word scratch{static_cast<std::int64_t>(round_up(Word::of(workspace).integer, workspace_alignment))};
    if (!lengths_.empty()) {
      const cudaError_t copied =
          cudaMemcpyAsync(scratch.pointer(), lengths_.data(), lengths_bytes(), cudaMemcpyHostToDevice, stream);
      if (copied != cudaSuccess) fail<DeviceError>("{}: {}", name_, cudaGetErrorString(copied));
      addresses.emplace(first_lengths_number, scratch.pointer());
      addresses.emplace(first_lengths_number + 1, scratch.pointer() + lengths_bytes() / 2);
    }
    const std::scoped_lock lock(handle_.mutex);
    require(cudnnSetStream(handle_.native, stream), "cudnnSetStream");
    fe::error_t status =
        graph_.execute_plan_at_index(handle_.native, addresses, scratch.pointer() + lengths_bytes(), algorithm_);
    if (status.is_bad()) fail<DeviceError>("{}: cuDNN failed: {}", name_, status.get_message());
  }

 private:
  static constexpr std::size_t workspace_alignment = 256;
  static constexpr std::int64_t first_number = 1;
  static constexpr std::int64_t first_lengths_number = 1000;

  bool build_algorithm(int algorithm) {
    if (graph_.build_plan_at_index(algorithm).is_bad()) return false;
    algorithm_ = algorithm;
    workspace_bytes_ = graph_.get_workspace_size_plan_at_index(algorithm);
    return true;
  }

  fe::graph::Tensor_attributes& describe(fe::graph::Tensor_attributes& tensor, const backend::Operand& operand) {
    // cuDNN checks the stride of an axis of one element too.
    std::vector<std::int64_t> strides(operand.strides.begin(), operand.strides.end());
    const Strides dense = format_strides(operand.shape, format_);
    for (std::size_t axis = 0; axis < strides.size(); ++axis) {
      if (operand.shape[axis] == 1) strides[axis] = dense[axis];
    }
    return tensor.set_uid(next_number_++)
        .set_dim({operand.shape.begin(), operand.shape.end()})
        .set_stride(strides)
        .set_data_type(graph_type(operand.dtype));
  }

  GraphTensor lengths_of(const backend::Operand& sequences, std::int64_t side) {
    const std::int64_t batch = sequences.shape[0];
    lengths_.resize(lengths_.size() + round_up(batch, workspace_alignment),
                    static_cast<std::int32_t>(sequences.shape[2]));
    return graph_.tensor(fe::graph::Tensor_attributes()
                             .set_uid(first_lengths_number + side)
                             .set_dim({batch, 1, 1, 1})
                             .set_stride({1, 1, 1, 1})
                             .set_data_type(fe::DataType_t::INT32));
  }

  std::size_t lengths_bytes() const noexcept { return lengths_.size() * sizeof(std::int32_t); }

  std::vector<GraphTensor> add_op(const Op& op, const std::vector<GraphTensor>& x) {
    switch (op.kind) {
      case OpKind::Attention: return attention(op, x);
      case OpKind::AttentionBackward: return attention_backward(op, x);
      case OpKind::Convolution:
      case OpKind::VolumeConvolution:
        return {graph_.conv_fprop(x[0], x[1], sliding<fe::graph::Conv_fprop_attributes>(op))};
      case OpKind::ConvolutionImageGradient:
      case OpKind::VolumeImageGradient:
        return {graph_.conv_dgrad(x[1], x[0], sliding<fe::graph::Conv_dgrad_attributes>(op))};
      default: return {graph_.conv_wgrad(x[1], x[0], sliding<fe::graph::Conv_wgrad_attributes>(op))};
    }
  }

  /// cuDNN finds the groups from the channels of the image and the weight.
  template <class Settings>
  static Settings sliding(const Op& op) {
    const auto each = [&](std::int32_t WindowAxis::* setting) {
      std::vector<std::int64_t> values;
      for (const WindowAxis& axis : sliding_axes(op)) values.push_back(axis.*setting);
      return values;
    };
    Settings settings;
    settings.set_padding(each(&WindowAxis::padding))
        .set_stride(each(&WindowAxis::stride))
        .set_dilation(each(&WindowAxis::dilation));
    return settings;
  }

  std::vector<GraphTensor> attention(const Op& op, const std::vector<GraphTensor>& x) {
    fe::graph::SDPA_attributes settings;
    settings.set_generate_stats(true).set_attn_scale(static_cast<float>(op.scale)).set_causal_mask(op.causal);
    const auto outputs = graph_.sdpa(x[0], x[1], x[2], settings);
    return {outputs.begin(), outputs.end()};
  }

  std::vector<GraphTensor> attention_backward(const Op& op, const std::vector<GraphTensor>& x) {
    fe::graph::SDPA_backward_attributes settings;
    settings.set_attn_scale(static_cast<float>(op.scale))
        .set_causal_mask(op.causal)
        .set_deterministic_algorithm(op.deterministic);
    // Up to 9.15, cuDNN must be told such lengths as padding. Its frontend would copy them from a temporary, which
    // a captured graph outlives.
    if (op.inputs[1].shape[2] % 128 != 0 && cudnnGetVersion() <= 91500) {
      settings.set_padding_mask(true)
          .set_seq_len_q(lengths_of(op.inputs[0], 0))
          .set_seq_len_kv(lengths_of(op.inputs[1], 1));
    }
    const auto outputs = graph_.sdpa_backward(x[0], x[1], x[2], x[3], x[5], x[4], settings);
    return {outputs.begin(), outputs.end()};
  }

  std::string name_;
  Handle& handle_;
  MemoryFormat format_;
  fe::graph::Graph graph_;
  std::int64_t next_number_ = first_number;
  int most_algorithms_;  ///< The late ones are rarely fast, and each of attention's takes a compiler's run.
  int algorithm_ = 0;
  std::int64_t workspace_bytes_ = 0;
  std::vector<std::int32_t> lengths_;  ///< Of each batch's queries, then of its keys; or none.
};

}  // namespace
}  // namespace tenon::detail::cuda

void tenon_cudnn_plan(const tenon::backend::Op& op, CUcontext context, tenon::detail::cuda::PlannedCall& planned) {
  using namespace tenon::detail::cuda;
  planned.refusal = known_refusal(op);
  if (!planned.refusal.empty()) return;
  const auto call = std::make_shared<GraphCall>(op, Handle::of(context));
  planned.refusal = call->build(op);
  if (planned.refusal.empty()) planned.call = call;
}
