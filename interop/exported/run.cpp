// Runs a graph, node by node, through the public ops.

#include "autograd/tape.hpp"
#include "core/fail.hpp"
#include "core/prefetch.hpp"
#include "interop/exported/operator.hpp"
#include "ops/in_place.hpp"

#include <tenon/autograd.hpp>

namespace tenon::detail::exported {
namespace {

/// Dense and at the start of its memory, with its axes in PyTorch's order.
Tensor in_pytorch_order(const Tensor& x, const Axes& order, bool must_copy) {
  if (std::ssize(order) != x.dim()) return x.clone();
  const Tensor outermost_first = x.permute(order);
  if (outermost_first.is_contiguous() && !must_copy && view_of(x).offset == 0) return x;
  Axes inverse = order;
  for (std::size_t axis = 0; axis < order.size(); ++axis) inverse[order[axis]] = static_cast<std::int64_t>(axis);
  const Tensor copy = outermost_first.is_contiguous() ? outermost_first.clone() : outermost_first.contiguous();
  return copy.permute(inverse);
}

bool shares_an_argument(const Tensor& x, const Node& node, const Frame& frame) {
  bool shares = is_broadcast(x.shape(), x.strides());
  for (const Argument& argument : node.arguments) {
    argument.for_each_slot([&](Slot slot) {
      const Tensor& other = frame.values[slot].tensor;
      shares |= other.defined() && view_of(other).storage == view_of(x).storage;
    });
  }
  return shares;
}

/// Gives a result the dtype, the history and the memory that it has in PyTorch.
void conform(Tensor& x, const Result& result, const Node& node, const Frame& frame) {
  if (node.write == Node::Write::Self || node.write == Node::Write::Out) return;
  if (node.write == Node::Write::Unseen) {
    x = x.to(frame.values[node.arguments[0].slot].tensor.dtype());
  } else if (const DType dtype = frame.precision.of(result.dtype.value_or(x.dtype())); dtype != x.dtype()) {
    if (!frame.precision.is_autocast || !is_floating_point(dtype) || !x.is_floating_point()) x = x.to(dtype);
  }
  if (node.region.gradients == false && node.op->kind != Operator::Kind::Conversion && x.requires_grad()) {
    x = x.detach();
  }
  if (!result.needs_memory) return;
  const bool must_copy = shares_an_argument(x, node, frame);
  if (result.needs_order) {
    x = in_pytorch_order(x, result.order, must_copy);
  } else if (must_copy) {
    x = x.clone();
  }
}

const Tensor& computed(const Node& node, const Frame& frame, std::size_t i) {
  if (i >= frame.results.size()) fail<ValueError>("{}: it gave {} results, and the graph needs more", node.target, i);
  return frame.results[i].tensor;
}

void write_self(Call& call, Frame& frame) {
  const Node& node = call.node();
  const Tensor self = call[0];
  if (node.in_place != nullptr) return node.in_place->run(call);
  // Backward must see the values from before the write.
  const Tensor old = is_grad_enabled() && is_inexact(self.dtype()) ? self.clone() : self;
  call.replace_self(old);
  node.op->run(call);
  self.copy_(computed(node, frame, 0));
  frame.results[0].tensor = self;
}

void write_out(Call& call, Frame& frame) {
  const Node& node = call.node();
  node.op->run(call);
  for (std::size_t i = 0; i < node.results.size(); ++i) {
    const Tensor& out = call[call.size() - node.results.size() + i];
    // PyTorch would resize one of another shape, and the graph goes on with the result.
    if (out.shape() == computed(node, frame, i).shape()) frame.results[i].tensor = out.copy_(computed(node, frame, i));
  }
}

void run_node(const Node& node, Frame& frame) {
  Call call(node, frame);
  frame.results.clear();
  if (node.write == Node::Write::Self) {
    write_self(call, frame);
  } else if (node.write == Node::Write::Out) {
    write_out(call, frame);
  } else {
    node.op->run(call);
  }
  for (std::size_t i = 0; i < node.results.size(); ++i) {
    const Result& result = node.results[i];
    if (result.slot == no_slot) continue;
    if (computed(node, frame, i).defined()) conform(frame.results[i].tensor, result, node, frame);
    frame.values[result.slot] = std::move(frame.results[i]);
  }
  for (const Slot slot : node.last_uses) frame.values[slot].tensor = Tensor();
}

void run_in_region(const Node& node, Frame& frame) {
  const GradMode mode(node.region.gradients.value_or(is_grad_enabled()));
  std::optional<Autocast> autocast;
  if (node.region.sets_autocast) autocast.emplace(node.region.autocast);
  run_node(node, frame);
}

/// A node's lists lie all over the heap, and between two calls the kernels have pushed them out of the caches.
void fetch_ahead(std::span<const Node> coming) {
  if (coming.size() < 4) return;
  prefetch_bytes(coming[3].arguments.data(), coming[3].arguments.size() * sizeof(Argument));
  prefetch_bytes(coming[3].results.data(), sizeof(Result));
  prefetch_bytes(coming[3].last_uses.data(), 1);
  for (const Argument& list : coming[1].arguments) prefetch_bytes(list.items.data(), list.items.size() * sizeof(Atom));
}

template <class Exception>
[[noreturn]] void locate(const Exception& error, const Node& node) {
  fail<Exception>("{} (in {}{}{})", error.what(), node.target, node.module.empty() ? "" : " of ", node.module);
}

}  // namespace

std::vector<Value> run(const Graph& graph, std::vector<Value> inputs, const Precision& precision) {
  if (inputs.size() != graph.inputs.size()) {
    fail<ValueError>("a graph of the exported model takes {} values, but got {}", graph.inputs.size(), inputs.size());
  }
  Frame frame{std::vector<Value>(graph.slots), precision};
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Result& input = graph.inputs[i];
    if (input.needs_order) inputs[i].tensor = in_pytorch_order(inputs[i].tensor, input.order, false);
    frame.values[input.slot] = std::move(inputs[i]);
  }
  for (const Node& node : graph.nodes) {
    fetch_ahead({&node, graph.nodes.data() + graph.nodes.size()});
    try {
      if (node.region.gradients || node.region.sets_autocast) {
        run_in_region(node, frame);
      } else {
        run_node(node, frame);
      }
    } catch (const ShapeError& error) {
      locate(error, node);
    } catch (const DTypeError& error) {
      locate(error, node);
    } catch (const IndexError& error) {
      locate(error, node);
    }
  }
  std::vector<Value> outputs;
  for (const Argument& output : graph.outputs) outputs.push_back(value_of(output, frame));
  return outputs;
}

}  // namespace tenon::detail::exported
