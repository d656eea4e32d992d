// Compares gradients with finite differences.

#include "autograd/core_ops.hpp"
#include "core/fail.hpp"

#include <tenon/autograd.hpp>
#include <tenon/ops/creation.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/maps.hpp>

#include <algorithm>
#include <cmath>

namespace tenon {

using namespace detail;

namespace {

bool is_checked(const Tensor& x) { return x.defined() && x.requires_grad(); }

void check_inputs(const char* op, const TensorList& inputs, const GradcheckOptions& options) {
  if (!(options.eps > 0)) fail<ValueError>("{}: eps must be positive, not {}", op, options.eps);
  if (std::ranges::none_of(inputs, is_checked)) fail<ValueError>("{}: no input requires gradients", op);
  for (const Tensor& input : inputs) {
    if (is_checked(input) && real_dtype(input.dtype()) != float64) {
      fail<DTypeError>("{}: differences need float64, but an input of shape {} is {}", op, input.shape(),
                       input.dtype());
    }
  }
}

/// `function` of the parts of those `inputs` that are complex and checked, giving the parts of its result.
TensorListFunction of_parts(const TensorListFunction& function, const TensorList& inputs) {
  return [function, inputs](TensorList arguments) {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (is_checked(inputs[i]) && inputs[i].is_complex()) arguments[i] = as_complex(arguments[i]);
    }
    return as_reals(function(arguments));
  };
}

/// Separate real leaves, so that a tensor given twice is two variables on both sides of the comparison.
TensorList fresh_leaves(TensorList inputs) {
  for (Tensor& input : inputs) {
    if (is_checked(input)) input = as_reals(input.detach()).detach().requires_grad_();
  }
  return inputs;
}

std::vector<double> with_one_moved(const TensorListFunction& function, TensorList inputs, std::size_t which,
                                   std::int64_t element, double distance) {
  const Tensor moved = inputs[which].detach().flatten().clone();
  moved[element] += distance;
  inputs[which] = moved.reshape(inputs[which].shape()).detach().requires_grad_();
  return function(inputs).to_vector<double>();
}

/// Describes the first entry of the Jacobian on which backward and central differences disagree.
std::optional<std::string> first_mismatch(const TensorListFunction& function, const TensorList& inputs,
                                          const GradcheckOptions& options) {
  for (std::size_t which = 0; which < inputs.size(); ++which) {
    if (!is_checked(inputs[which])) continue;
    const auto of_this_input = [&](const Tensor& x) {
      TensorList arguments = inputs;
      arguments[which] = x;
      return function(arguments);
    };
    const std::vector<double> derived = jacobian(of_this_input, inputs[which]).to_vector<double>();
    const std::int64_t count = inputs[which].numel();
    for (std::int64_t element = 0; element < count; ++element) {
      const std::vector<double> above = with_one_moved(function, inputs, which, element, options.eps);
      const std::vector<double> below = with_one_moved(function, inputs, which, element, -options.eps);
      for (std::size_t output = 0; output < above.size(); ++output) {
        const double measured = (above[output] - below[output]) / (2 * options.eps);
        const double claimed = derived.at(output * count + element);
        if (std::abs(claimed - measured) <= options.atol + options.rtol * std::abs(measured)) continue;
        return text("for output element {} and element {} of input {}, backward gives {} but differences give {}",
                    output, element, which, claimed, measured);
      }
    }
  }
  return std::nullopt;
}

bool verdict(const char* op, const std::optional<std::string>& mismatch, const GradcheckOptions& options) {
  if (mismatch && options.raise_exception) fail<AutogradError>("{}: {}", op, *mismatch);
  return !mismatch;
}

}  // namespace

bool gradcheck(const TensorListFunction& function, const TensorList& inputs, const GradcheckOptions& options) {
  check_inputs("gradcheck", inputs, options);
  const GradMode recording(true);
  return verdict("gradcheck", first_mismatch(of_parts(function, inputs), fresh_leaves(inputs), options), options);
}

bool gradgradcheck(const TensorListFunction& function, const TensorList& inputs, const GradcheckOptions& options) {
  check_inputs("gradgradcheck", inputs, options);
  const GradMode recording(true);
  // The seed is one more input. It is uneven, yet leaves the program's random stream alone.
  TensorList extended = fresh_leaves(inputs);
  const TensorListFunction of_reals = of_parts(function, inputs);
  const Tensor output = of_reals(extended);
  const Tensor steps = arange(output.numel(), {.dtype = float64, .device = output.device()});
  extended.push_back(cos(steps * 1.7 + 0.3).reshape(output.shape()).detach().requires_grad_());

  const auto gradients = [&](const TensorList& arguments) {
    TensorList own = arguments;
    own.pop_back();
    TensorList variables;
    std::ranges::copy_if(own, std::back_inserter(variables), is_checked);
    TensorList flat{zeros({0}, {.dtype = float64})};
    const Tensor result = of_reals(own);
    if (!result.requires_grad()) return flat[0];
    for (const Tensor& gradient :
         grad(result, variables, {.grad_outputs = {arguments.back()}, .create_graph = true, .allow_unused = true})) {
      if (gradient.defined()) flat.push_back(gradient.flatten());
    }
    return cat(flat);
  };
  return verdict("gradgradcheck", first_mismatch(gradients, extended, options), options);
}

}  // namespace tenon
