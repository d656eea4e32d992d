// Takes tensors into a `vmap` and out of it, and their gradients the other way.

#include "autograd/tape.hpp"
#include "ops/composition.hpp"
#include "runtime/batching.hpp"

#include <tenon/ops/random.hpp>
#include <tenon/ops/views.hpp>
#include <tenon/transforms.hpp>

#include <algorithm>
#include <limits>
#include <set>
#include <unordered_set>

namespace tenon {

using namespace detail;

namespace {

/// A tensor of all samples, and the leaf that stands for one of them.
struct Argument {
  Tensor sample;
  Edge whole;
  Saved elements;
};

/// The function's graph runs on samples. To the graph outside it is one node, whose backward runs it inside again.
class MappedCall {
 public:
  MappedCall(std::int64_t count, Randomness randomness) {
    const auto draw_states = [count] {
      return view_of(randint(std::numeric_limits<std::int64_t>::max() / 2, {count, 2}));
    };
    batching_ = Ref<Batching>::make(count, randomness == Randomness::Different ? draw_states : std::function<View()>());
  }

  /// `whole` has the samples first.
  Tensor enter(const Tensor& whole) {
    const Tensor rows = as_contiguous(whole);
    Tensor sample = make_tensor(batching_->argument(view_of(rows)));
    if (is_taped({rows})) sample.requires_grad_();
    arguments_.push_back({sample, is_taped({rows}) ? Edge(rows) : Edge(), Saved::of(view_of(rows))});
    return sample;
  }

  /// What `function` gives, with the samples first. An undefined result stays so.
  TensorList run(const std::function<TensorList()>& function) const {
    TensorList samples;
    {
      const Batching::Active active(*batching_);
      samples = function();
      for (const Tensor& sample : samples) {
        if (sample.defined()) active.share(current_session(), view_of(sample).storage);
      }
    }
    const Boundary boundary = modes.gradients ? boundary_of(samples) : Boundary();
    TensorList results;
    for (const Tensor& sample : samples)
      results.push_back(sample.defined() ? leave(sample, !boundary.inner.empty()) : Tensor());
    if (boundary.inner.empty()) return results;

    TensorList differentiable;
    for (const Tensor& sample : samples) {
      if (requires_gradient(sample)) differentiable.push_back(sample);
    }
    const Ref<Node> node =
        make_node("vmap", {}, [call = *this, differentiable, edges = boundary.inner](Backward& pass) {
          call.differentiate(differentiable, edges, pass);
        });
    node->edges.append(boundary.outer);
    for (std::size_t i = 0; i < samples.size(); ++i) {
      if (requires_gradient(samples[i])) node->add_output(results[i]);
    }
    return results;
  }

 private:
  /// The edges by which the function's graph ends, and those that they are outside.
  struct Boundary {
    std::vector<Edge> inner;
    std::vector<Edge> outer;
  };

  Tensor leave(const Tensor& sample, bool may_be_saved) const {
    const View& view = view_of(sample);
    const Tensor whole = make_tensor(batching_->all_of(view));
    // The caller may write to its result.
    return may_be_saved || !batching_->differs(view) || batching_->is_argument(view) ? cloned(whole) : whole;
  }

  Boundary boundary_of(const TensorList& samples) const {
    Boundary boundary;
    std::set<std::pair<const void*, int>> ends;
    std::unordered_set<const Node*> seen;
    std::vector<Edge> waiting;
    for (const Tensor& sample : samples) waiting.emplace_back(sample);
    while (!waiting.empty()) {
      const Edge edge = std::move(waiting.back());
      waiting.pop_back();
      if (edge.node && edge.node->sequence >= oldest_) {
        if (seen.insert(edge.node.get()).second)
          waiting.insert(waiting.end(), edge.node->edges.begin(), edge.node->edges.end());
        continue;
      }
      const void* const end = edge.node ? static_cast<const void*>(edge.node.get()) : edge.leaf.get();
      const Edge outer = outer_edge(edge);
      if (!outer || !ends.emplace(end, edge.output).second) continue;
      boundary.inner.push_back(edge);
      boundary.outer.push_back(outer);
    }
    return boundary;
  }

  /// None for a leaf that the function has made of a sample's values.
  Edge outer_edge(const Edge& edge) const {
    if (!edge.leaf || !batching_->differs(edge.leaf->view)) return edge;
    const auto argument =
        std::ranges::find(arguments_, edge.leaf.get(), [](const Argument& x) { return &x.sample.impl(); });
    return argument != arguments_.end() ? argument->whole : Edge();
  }

  void differentiate(const TensorList& samples, const std::vector<Edge>& edges, Backward& pass) const {
    pass.postponed.run_all();
    for (const Argument& argument : arguments_) argument.elements.checked("vmap");
    MappedCall reverse = *this;
    TensorList outputs;
    TensorList seeds;
    for (std::size_t i = 0; i < samples.size(); ++i) {
      if (!pass.grad_outputs[i].defined()) continue;
      outputs.push_back(samples[i]);
      seeds.push_back(reverse.enter(pass.grad_outputs[i]));
    }
    std::vector<Edge> wanted;
    for (std::size_t i = 0; i < edges.size(); ++i) {
      if (pass.needs[i]) wanted.push_back(edges[i]);
    }
    // The engine sums over the samples for a tensor that they share.
    const TensorList gradients = reverse.run([&] { return gradients_within(outputs, seeds, wanted, oldest_); });
    const Tensor* next = gradients.begin();
    for (std::size_t i = 0; i < edges.size(); ++i) {
      if (pass.needs[i]) pass.gradients[i] = *next++;
    }
  }

  Ref<Batching> batching_;
  std::vector<Argument> arguments_;
  std::uint64_t oldest_ = next_sequence();
};

}  // namespace

std::vector<Tensor> detail::run_vmap(const ListFunction& function, const TensorList& arguments,
                                     const VmapOptions& options) {
  if (options.in_dims.size() != 1 && options.in_dims.size() != arguments.size()) {
    fail<ValueError>("vmap: {} arguments need one entry in in_dims, or as many, not {}", arguments.size(),
                     options.in_dims.size());
  }
  const auto axis_for = [&](std::size_t i) { return options.in_dims[options.in_dims.size() == 1 ? 0 : i]; };
  TensorList inputs = arguments;
  std::optional<std::int64_t> count;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const std::optional<std::int64_t> axis = axis_for(i);
    if (!axis) continue;
    if (inputs[i].dim() == 0)
      fail<ShapeError>("vmap: argument {} has no axis to map over; share it through in_dims", i);
    inputs[i] = as_contiguous(inputs[i].movedim(axis_of("vmap", *axis, inputs[i]), 0));
    if (count && *count != inputs[i].size(0)) {
      fail<ShapeError>("vmap: argument {} has {} samples, but an earlier one has {}", i, inputs[i].size(0), *count);
    }
    count = inputs[i].size(0);
  }
  if (!count) fail<ValueError>("vmap: no argument has an axis to map over");

  MappedCall call(*count, options.randomness);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (axis_for(i)) inputs[i] = call.enter(inputs[i]);
  }
  std::vector<Tensor> results;
  for (const Tensor& result : call.run([&] { return function(inputs); })) {
    results.push_back(result.defined() && options.out_dim != 0
                          ? result.movedim(0, axis_of("vmap", options.out_dim, result))
                          : result);
  }
  return results;
}

}  // namespace tenon
