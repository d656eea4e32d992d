// Launches a user's kernel, and gives it its arguments.

#include <tenon/kernel_op.hpp>

#include "autograd/aliasing.hpp"
#include "autograd/core_ops.hpp"
#include "autograd/tape.hpp"
#include "core/fail.hpp"
#include "ops/elementwise.hpp"
#include "runtime/primitives.hpp"

#include <algorithm>

namespace tenon {

using namespace detail;

const backend::Operand& KernelArguments::operand(bool is_output, std::size_t position) const {
  const std::size_t count = is_output ? op_.outputs.size() - 1 : op_.inputs.size();  // The last is the workspace.
  if (position >= count) {
    fail<ValueError>("{}: the kernel asks for {} {}, but has {}", op_.name, is_output ? "output" : "input", position,
                     count);
  }
  return (is_output ? op_.outputs : op_.inputs)[position];
}

void* KernelArguments::address(bool is_output, std::size_t position, DType dtype) const {
  const backend::Operand& known = operand(is_output, position);
  if (known.source != Source::Memory) fail<ValueError>("{}: input {} is a number; use number()", op_.name, position);
  if (known.dtype != dtype) {
    fail<DTypeError>("{}: {} {} is {}, not {}", op_.name, is_output ? "output" : "input", position, known.dtype, dtype);
  }
  return words_[(is_output ? op_.inputs.size() : 0) + position].pointer();
}

Scalar KernelArguments::number(std::size_t position) const {
  const backend::Operand& known = operand(false, position);
  if (known.source != Source::Scalar) fail<ValueError>("{}: input {} is a tensor; use input()", op_.name, position);
  return View{.offset = words_[position].integer, .dtype = known.dtype, .source = Source::Scalar}.scalar_value();
}

struct KernelOp::State {
  /// Without a history.
  TensorList launch(const TensorList& inputs) const;

  const char* name;
  KernelOpOptions options;
  std::shared_ptr<backend::UserKernel> kernel = std::make_shared<backend::UserKernel>();
};

TensorList KernelOp::State::launch(const TensorList& inputs) const {
  constexpr std::size_t max_operands = 1024;
  TensorList dense;
  TensorList tensors;
  ViewList read;
  for (const Tensor& input : inputs) {
    dense.push_back(is_number(input) ? input : as_contiguous(input));
    tensors.push_back(is_number(input) ? Tensor() : input);
    read.push_back(&view_of(dense.back()));
  }
  TensorList outputs = options.outputs(tensors);
  if (outputs.empty() || inputs.size() + outputs.size() > max_operands) {
    fail<ValueError>("{}: a KernelOp needs an output, and takes at most {} operands", name, max_operands);
  }
  const Route route(read);
  Launch call{{OpKind::User, name, {1}, nullptr, backend::UserAttributes{kernel.get()}}, read};
  for (const Tensor& output : outputs) {
    const View& view = view_of(output);
    const auto is_shared = [&](const View* other) { return other->storage == view.storage; };
    if (!view.is_contiguous() || std::ranges::any_of(call.inputs, is_shared) ||
        std::ranges::any_of(call.outputs, is_shared)) {
      fail<ValueError>("{}: output {} must be a new, contiguous tensor", name, call.outputs.size());
    }
    call.outputs.push_back(&view);
  }
  const View workspace = route.allocate({options.workspace_bytes ? options.workspace_bytes(tensors) : 0}, uint8);
  call.outputs.push_back(&workspace);

  std::optional<Unrecorded> at_once;
  const bool has_state = options.cpu.has_state || options.cuda.has_state;
  if (has_state && !options.captures_constants && !is_freezing()) {
    Claimant::settle_own(name);
    at_once.emplace();
  }
  route.run(call);
  return outputs;
}

KernelOp::KernelOp(std::string_view name, KernelOpOptions options) {
  if (!options.outputs || (!options.cpu.run && !options.cuda.run)) {
    fail<ValueError>("{}: a KernelOp needs outputs, and a cpu or a cuda function", name);
  }
  const auto for_backend = [](KernelFunction& function) -> backend::UserKernel::Function {
    if (!function.run) return nullptr;
    return [run = std::move(function.run)](const Op& op, std::span<const Word> words, void* stream) {
      run({op, words, stream});
    };
  };
  const auto state = std::make_shared<State>(State{lasting_name(name), std::move(options)});
  state->kernel->cpu = for_backend(state->options.cpu);
  state->kernel->cuda = for_backend(state->options.cuda);
  state->kernel->may_be_captured = state->options.in_cuda_graph;
  state_ = state;
}

std::vector<Tensor> KernelOp::operator()(std::initializer_list<TensorOrScalar> inputs) const {
  TensorList all;
  for (const TensorOrScalar& input : inputs) all.push_back(TensorImpl::unwrap(input));
  return (*this)(all);
}

std::vector<Tensor> KernelOp::operator()(const TensorList& inputs) const {
  const auto backward = [state = state_](CustomOp::Context context) {
    if (!state->options.backward) fail<AutogradError>("{}: this KernelOp has no backward function", state->name);
    for (Tensor& input : context.inputs) {
      if (!is_number(input)) continue;
      input = make_tensor(copied(view_of(input), input.dtype()));
      input.impl().is_number = true;
    }
    return state->options.backward(context);
  };
  return CustomOp(state_->name, [&](const TensorList& given) { return state_->launch(given); }, backward)(inputs);
}

}  // namespace tenon
