// The two ways in which users add ops of their own.

#include "autograd/aliasing.hpp"
#include "autograd/core_ops.hpp"
#include "autograd/host_access.hpp"
#include "autograd/tape.hpp"
#include "core/fail.hpp"
#include "ops/elementwise.hpp"

#include <tenon/autograd.hpp>

#include <algorithm>

namespace tenon {

using namespace detail;

namespace {

CustomOp::Context context_of(const Backward& pass, const SmallVector<bool, 8>& is_defined) {
  CustomOp::Context context;
  for (std::size_t i = 0; i < is_defined.size(); ++i) {
    context.inputs.push_back(is_defined[i] ? pass.input(i) : Tensor());
    context.needs_input_grad.push_back(pass.needs[i]);
  }
  for (std::size_t i = 0; i < pass.grad_outputs.size(); ++i) {
    const Tensor output = pass.output(i);
    const Tensor& grad = pass.grad_outputs[i];
    context.outputs.push_back(output);
    context.grad_outputs.push_back(grad.defined() ? grad : zeros_beside(output, output.shape()));
  }
  return context;
}

void deliver(Backward& pass, const TensorList& gradients) {
  const char* op = pass.node.name;
  if (gradients.size() != pass.gradients.size()) {
    fail<AutogradError>("{}: backward returned {} gradients for {} inputs", op, gradients.size(),
                        pass.gradients.size());
  }
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    const Shape& shape = pass.node.edges[i].shape;
    if (pass.needs[i] && gradients[i].defined() && !broadcasts_to(shape, gradients[i].shape())) {
      fail<ShapeError>("{}: backward returned shape {} for input {} of shape {}", op, gradients[i].shape(), i, shape);
    }
  }
  pass.gradients = gradients;
}

/// `gradient`, such that differentiating it by anything that `hidden` depends on throws.
Tensor with_hidden_inputs(const char* op, const Tensor& gradient, const TensorList& hidden) {
  Operands operands{gradient};
  operands.append(hidden);
  if (!gradient.defined() || !is_taped(borrow(hidden))) return gradient;
  Tensor guarded = alias(gradient, View(view_of(gradient)));
  tape(guarded, op, operands, [](Backward& pass) {
    if (std::find(pass.needs.begin() + 1, pass.needs.end(), true) != pass.needs.end()) {
      fail<AutogradError>(
          "{}: its backward takes values to the host (data_ptr, span, item, to_vector or DLPack), so it has no second "
          "derivative and no jvp; write the backward in tensor ops, or as a CustomOp with a backward of its own",
          pass.node.name);
    }
    pass.gradients[0] = pass.grad();
  });
  return guarded;
}

TensorList gradients_of(const char* op, const CustomOp::Backward& backward, const CustomOp::Context& context) {
  HostAccessLog log;
  const Override watched(modes.host_access, modes.gradients ? &log : nullptr);
  TensorList gradients = backward(context);
  TensorList& hidden = log.with_history;
  if (log.has_cut && log.has_other_reals) {
    for (const TensorList* given : {&context.inputs, &context.outputs, &context.grad_outputs}) hidden.append(*given);
  }
  for (Tensor& gradient : gradients) gradient = with_hidden_inputs(op, gradient, hidden);
  return gradients;
}

}  // namespace

ElementwiseOp::ElementwiseOp(std::string_view name, std::size_t arity, const Expr& result)
    : formula_(Ref<Formula>::make(lasting_name(name), arity, std::vector{result})) {}

Tensor ElementwiseOp::apply(std::initializer_list<TensorOrScalar> args) const {
  if (args.size() != formula_->arity() || args.size() == 0) {
    fail<ValueError>("{}: it takes {} operands, not {}", formula_->name(), formula_->arity(), args.size());
  }
  Operands operands;
  operands.append(args);
  return map(*formula_, Gives::Floating, operands);
}

CustomOp::CustomOp(std::string_view name, Forward forward, Backward backward)
    : name_(lasting_name(name)), forward_(std::move(forward)), backward_(std::move(backward)) {
  if (!forward_ || !backward_) fail<ValueError>("{}: a CustomOp needs both a forward and a backward function", name_);
}

std::vector<Tensor> CustomOp::operator()(const TensorList& inputs) const {
  std::vector<Tensor> outputs;
  {
    // Whatever the forward function does, this op's own backward accounts for it.
    const Override<HostAccessLog*> unwatched(modes.host_access, nullptr);
    const NoGrad no_grad;
    for (const Tensor& output : forward_(inputs)) {
      if (!output.defined()) fail<ValueError>("{}: forward returned an undefined tensor", name_);
      // Writing to an output that shared an input's elements would go behind that input's history.
      const auto shares = [&](const Tensor& x) { return x.defined() && view_of(x).storage == view_of(output).storage; };
      outputs.push_back(std::ranges::any_of(inputs, shares) ? cloned(output) : output.detach());
    }
  }
  const Operands operands = borrow(inputs);
  if (!is_taped(operands)) return outputs;

  SmallVector<bool, 8> is_defined;
  for (const Tensor& input : inputs) is_defined.push_back(input.defined());
  const Ref<Node> node = make_node(name_, operands, [backward = backward_, is_defined](detail::Backward& pass) {
    pass.postponed.run_all();
    deliver(pass, gradients_of(pass.node.name, backward, context_of(pass, is_defined)));
  });
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (is_defined[i]) node->save_input(i, inputs[i]);
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    node->add_output(outputs[i]);
    node->save_output(i, outputs[i]);
  }
  return outputs;
}

}  // namespace tenon
