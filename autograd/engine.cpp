// The backward pass: nodes run newest first, so that each has all of its gradients when its turn comes.

#include "autograd/aliasing.hpp"
#include "autograd/core_ops.hpp"
#include "autograd/loss_scale.hpp"
#include "core/address_index.hpp"
#include "core/fail.hpp"
#include "core/fork.hpp"
#include "runtime/primitives.hpp"

#include <tenon/autograd.hpp>
#include <tenon/detail/collective.hpp>

#include <algorithm>
#include <memory_resource>
#include <ranges>
#include <unordered_set>

namespace tenon {
namespace detail {
namespace {

/// Whether nobody else can see these elements, so that they may be kept or changed without a copy.
bool is_private(const Tensor& x, const Strides& strides) {
  const TensorImpl& impl = x.impl();
  if (impl.use_count() > 1 || impl.node || (impl.base && impl.base->use_count() > 1)) return false;
  const View& view = impl.view;
  if (view.storage->is_borrowed()) return false;
  return visible_handles(*view.storage) == (impl.base ? 2 : 1) && same_steps(view.shape, view.strides, strides) &&
         view.numel() * element_size(view.dtype) == view.storage->bytes();
}

void make_private(Tensor& x, const Strides& strides) {
  if (is_private(x, strides)) return;
  View copy = current_session().allocate(*view_of(x).device(), x.shape(), strides, x.dtype());
  copy_elements(copy, view_of(x));
  x = make_tensor(std::move(copy));
}

void add_gradient(Tensor& total, Tensor term) { total = total.defined() ? added(total, term) : std::move(term); }

void call_hooks(const Hooks& hooks, Tensor& gradient) {
  const auto entries = hooks.entries;  // A hook may remove itself.
  for (const auto& [id, hook] : entries) {
    const Tensor replacement = hook(gradient);
    if (!replacement.defined()) continue;
    if (replacement.shape() != gradient.shape()) {
      fail<ShapeError>("a gradient hook returned shape {} for a gradient of shape {}", replacement.shape(),
                       gradient.shape());
    }
    gradient = cast(replacement, gradient.dtype());
  }
}

void run_hooks(const Hooks* hooks, Tensor& gradient, const std::optional<PassScale>& scale) {
  if (hooks == nullptr || hooks->entries.empty() || !gradient.defined()) return;
  if (!scale) return call_hooks(*hooks, gradient);
  // Hooks see true values, which a half type may be too narrow for.
  Tensor unscaled = scale->unscaled(gradient, backend::register_type(gradient.dtype()));
  call_hooks(*hooks, unscaled);
  gradient = scale->scaled(unscaled, gradient.dtype());
}

std::optional<DeviceSession::Activation> activated(Session* session) {
  if (session == nullptr || session == &current_session()) return std::nullopt;
  return std::optional<DeviceSession::Activation>(std::in_place, *session);
}

/// Threads may share a model.
std::mutex& gradient_mutex(const TensorImpl& leaf) {
  static const auto mutexes = [] {
    std::array<std::mutex*, 31> all{};
    for (std::mutex*& mutex : all) mutex = &new_fork_safe_mutex();
    return all;
  }();
  return *mutexes[std::bit_cast<std::uintptr_t>(&leaf) % mutexes.size()];
}

bool is_plain(const TensorImpl& x) {
  return !x.base && !x.requires_grad && !x.is_untracked_view && !x.is_number && !x.is_frozen && !x.grad.defined();
}

void accumulate(TensorImpl& leaf, Tensor gradient, const std::optional<PassScale>& scale) {
  TensorImpl& impl = TensorImpl::of(&leaf);
  if (view_of(gradient).device() != impl.view.device() || view_of(gradient).dtype != impl.view.dtype) {
    gradient = cast(moved(gradient, *impl.view.device()), impl.view.dtype);
  }
  const std::scoped_lock lock(gradient_mutex(impl));
  const Tensor total = gradient_of(impl);
  if (scale || (!total.defined() && impl.loss_scale)) impl.loss_scale = scale ? scale->source() : nullptr;
  if (total.defined()) {
    return scale ? scale->add_unscaled(view_of(total), view_of(gradient)) : add_into(view_of(total), view_of(gradient));
  }
  if (scale) gradient = scale->unscaled(gradient, gradient.dtype());
  // Laid out as the leaf is, so that an optimizer walks both in order.
  make_private(gradient, dense_strides(impl.view.shape, impl.view.strides));
  if (!is_plain(gradient.impl()) || is_freezing()) return Tensor(Ref(&impl)).set_grad(gradient);
  if (modes.recorder != nullptr) modes.recorder->touch_gradient(impl, false);
  impl.grad = std::move(gradient);
}

/// What a pass keeps for each node or leaf, in the order met, so that launches do not depend on addresses. The entries
/// never move.
template <class Entry>
class ByAddress : Scope {
 public:
  ~ByAddress() {
    for (Entry* entry : entries_) entry->~Entry();
  }

  Entry* find(const void* address) const noexcept {
    const int known = index_.find(address);
    return known != AddressIndex::absent ? entries_[known] : nullptr;
  }
  template <class Make>
  Entry& find_or(const void* address, const Make& make) {
    Entry* const known = find(address);
    return known != nullptr ? *known : add(address, make);
  }
  std::span<Entry* const> all() const noexcept { return {entries_.data(), entries_.size()}; }

 private:
  template <class Make>
  [[gnu::noinline]] Entry& add(const void* address, const Make& make) {
    entries_.reserve(entries_.size() + 1);
    entries_.push_back(new (memory_.allocate(sizeof(Entry), alignof(Entry))) Entry(make()));
    return *entries_[index_.insert(address, static_cast<int>(entries_.size()) - 1)];
  }

  std::array<std::byte, 16 * sizeof(Entry)> first_block_;
  std::pmr::monotonic_buffer_resource memory_{first_block_.data(), first_block_.size()};
  SmallVector<Entry*, 16> entries_;
  AddressIndex index_;
};

class Engine {
 public:
  struct Options {
    bool create_graph = false;
    bool retain_graph = false;
    bool may_scale = false;  ///< By the loss scale of the session that ran the forward pass, if it has one.
    /// If given, each leaf accumulates as soon as its gradient is complete, and is then passed to it.
    const std::function<void(const Tensor&)>* report = nullptr;
    /// If given, the pass covers only a part of the graph: the nodes from this sequence on.
    std::optional<std::uint64_t> oldest{};
  };

  Engine(const char* op, const Options& options)
      : op_(op), options_(options), gradients_(modes.gradients, options.create_graph) {}

  /// With no `inputs`, every leaf is wanted.
  void run(const TensorList& outputs, const TensorList& seeds, const TensorList& inputs) {
    if (!seeds.empty() && seeds.size() != outputs.size()) {
      fail<ValueError>("{}: {} outputs but {} grad_outputs", op_, outputs.size(), seeds.size());
    }
    for (const Tensor& output : outputs) roots_.push_back(edge_of(output, "the tensor to differentiate"));
    const auto session = activated(roots_.empty() || !roots_[0].node ? nullptr : roots_[0].node->session.get());
    wants_all_ = inputs.empty() && !options_.oldest;
    for (const Tensor& input : inputs) {
      if (TensorImpl& impl = input.impl(); impl.requires_grad && !impl.node && !impl.base) {
        leaf_for(impl);
      } else {
        want(edge_of(input, "an input"));
      }
    }
    const Order order = plan();
    if (options_.may_scale) begin_scaling();
    LibraryLoop loop;
    const bool may_repeat = may_repeat_loops() && describe(loop, outputs, seeds, order);
    if (may_repeat && modes.recorder->repeat_loop(loop)) return take_results(loop, order);

    for (std::size_t i = 0; i < roots_.size(); ++i) {
      Tensor start = seed(outputs[i], seeds.empty() ? Tensor() : seeds[i]);
      if (scale_) start = scale_->scaled(start, start.dtype());
      if (is_needed(roots_[i])) add_gradient(total_for(roots_[i]), std::move(start));
    }
    if (options_.report != nullptr) note_last_leaves(order);
    for (Task* task : order) {
      step(*task);
      for (const Edge* edge : task->last_leaves) deliver(*edge);
    }
    postponed_.run_all();
    if (options_.oldest) return;
    for (Leaf* leaf : leaves_.all()) run_hooks(leaf->tensor->hooks.get(), leaf->gradient, scale_);
    if (!may_repeat) return;
    for (const Leaf* leaf : leaves_.all())
      loop.results.push_back(leaf->gradient.defined() ? view_of(leaf->gradient) : View());
    modes.recorder->end_loop(loop);
  }

  TensorList run_to(const TensorList& outputs, const TensorList& seeds, const std::vector<Edge>& wanted) {
    for (const Edge& edge : wanted) want(edge);
    run(outputs, seeds, {});
    TensorList gradients;
    for (const Edge& edge : wanted) gradients.push_back(total_for(edge));
    return gradients;
  }

  Tensor result_for(const Tensor& input) {
    const Tensor& gradient = total_for(Edge(input));
    return gradient.defined() ? moved(gradient, *view_of(input).device()) : gradient;
  }

  void accumulate_into_leaves() {
    const auto session = activated(first_session_);
    for (Leaf* leaf : leaves_.all()) {
      if (leaf->gradient.defined()) accumulate(*leaf->tensor, std::move(leaf->gradient), scale_);
    }
  }

 private:
  struct Task {
    Node* node;  ///< Kept by the roots, or by an input.
    TensorList gradients;
    int position = 0;  ///< In the order of the pass.
    bool is_discovered = false;
    bool is_wanted = false;                ///< The caller asked for the gradient of one of its outputs.
    bool runs = false;                     ///< Something wanted lies beyond it.
    std::vector<const Edge*> last_leaves;  ///< Those that no later task adds to.

    bool is_needed() const noexcept { return runs || is_wanted; }
  };
  using Order = SmallVector<Task*, 32>;
  struct Leaf {
    TensorImpl* tensor;  ///< Kept by an edge, or by an input.
    Tensor gradient;
    int position = 0;
  };

  Edge edge_of(const Tensor& x, const char* role) const {
    if (!x.requires_grad()) {
      fail<AutogradError>(
          "{}: {} (shape {}) does not require gradients: it was made under NoGrad, detached, returned by a compiled "
          "step, or depends on nothing that has requires_grad",
          op_, role, x.shape());
    }
    return Edge(x);
  }

  void begin_scaling() {
    const auto loss_scale = loss_scale_of(current_session());
    if (!loss_scale) return;
    // Nothing tells whether such a pass starts from a gradient that is scaled already.
    if (modes.differentiating != nullptr) {
      fail<AutogradError>("backward: with loss scaling it cannot run inside the backward of {}; use grad() there",
                          modes.differentiating);
    }
    scale_.emplace(loss_scale);
  }

  Tensor seed(const Tensor& output, const Tensor& given) const {
    if (!given.defined()) {
      if (output.numel() != 1) {
        fail<AutogradError>("{}: an output of shape {} needs a gradient to start from; give one, or sum() it", op_,
                            output.shape());
      }
      if (output.is_complex()) {
        fail<AutogradError>(
            "{}: a complex output needs a gradient to start from; give one, or take its real() or abs()", op_);
      }
      return make_tensor(filled(*view_of(output).device(), output.shape(), 1, output.dtype()));
    }
    if (given.shape() != output.shape()) {
      fail<ShapeError>("{}: gradient {} does not match output {}", op_, given.shape(), output.shape());
    }
    return cast(given, output.dtype());
  }

  Task& task_for(const Ref<Node>& node) {
    return tasks_.find_or(node.get(), [&] {
      Task task{node.get()};
      task.gradients.resize(node->output_count);
      return task;
    });
  }

  Tensor& total_for(const Edge& edge) {
    return edge.node ? task_for(edge.node).gradients[edge.output] : leaf_for(*edge.leaf).gradient;
  }

  Leaf& leaf_for(TensorImpl& tensor) {
    return leaves_.find_or(&tensor, [&] { return Leaf{&tensor, {}, static_cast<int>(leaves_.all().size())}; });
  }

  void want(const Edge& edge) {
    total_for(edge);
    if (edge.node) task_for(edge.node).is_wanted = true;
  }

  bool is_needed(const Edge& edge) {
    if (!edge.node)
      return edge.leaf && (wants_all_ ? edge.leaf->requires_grad : leaves_.find(edge.leaf.get()) != nullptr);
    return task_for(edge.node).is_needed();
  }

  Leaf* leaf_if_needed(const Edge& edge) {
    if (!edge.leaf) return nullptr;
    if (!wants_all_) return leaves_.find(edge.leaf.get());
    return edge.leaf->requires_grad ? &leaf_for(*edge.leaf) : nullptr;
  }

  Tensor* total_if_needed(const Edge& edge) {
    if (!edge.node) {
      Leaf* const leaf = leaf_if_needed(edge);
      return leaf != nullptr ? &leaf->gradient : nullptr;
    }
    Task& task = task_for(edge.node);
    return task.is_needed() ? &task.gradients[edge.output] : nullptr;
  }

  Order plan() {
    Order order;
    const auto discover = [&](const Edge& edge) {
      if (!edge.node || edge.node->sequence < options_.oldest) return;
      if (edge.node->recording != modes.recording) fail_graph_crosses_step(op_);
      Task& task = task_for(edge.node);
      if (!std::exchange(task.is_discovered, true)) order.push_back(&task);
    };
    std::ranges::for_each(roots_, discover);
    if (!order.empty()) first_session_ = order[0]->node->session.get();
    // By position, since it grows meanwhile.
    for (std::size_t next = 0; next < order.size(); ++next) std::ranges::for_each(order[next]->node->edges, discover);

    std::ranges::sort(order, {}, [](const Task* task) { return task->node->sequence; });
    for (Task* task : order) {
      task->runs = std::ranges::any_of(task->node->edges, [&](const Edge& edge) { return is_needed(edge); });
    }
    std::ranges::reverse(order);
    for (int position = 0; position < std::ssize(order); ++position) order[position]->position = position;
    return order;
  }

  void describe(LibraryLoop& loop, const Edge& edge) {
    const Task* const task = edge.node ? &task_for(edge.node) : nullptr;
    const Leaf* const leaf = task == nullptr ? leaf_if_needed(edge) : nullptr;
    if (task != nullptr ? !task->is_needed() : leaf == nullptr) return loop.add_to_key(-1);
    loop.add_to_key(task != nullptr ? task->position : -2 - leaf->position, edge.output, edge.dtype, edge.shape.size());
    loop.key.append(edge.shape);
  }

  /// The pass up to the leaves' gradients. False unless it is a plain one, in which none of the user's code runs.
  bool describe(LibraryLoop& loop, const TensorList& outputs, const TensorList& seeds, const Order& order) {
    if (options_.create_graph || options_.report != nullptr || options_.oldest || scale_) return false;
    loop.add_to_key(Word::of("backward").integer, roots_.size(), order.size());
    for (std::size_t i = 0; i < roots_.size(); ++i) {
      const bool has_seed = !seeds.empty() && seeds[i].defined();
      loop.add_to_key(has_seed, Word::of(view_of(outputs[i]).device()).integer);
      describe(loop, roots_[i]);
      if (has_seed) loop.add_view(view_of(seeds[i]));
    }
    for (const Task* task : order) {
      loop.add_to_key(task->runs);
      if (task->is_wanted || !task->node->describe(loop)) return false;
      for (const Edge& edge : task->node->edges) describe(loop, edge);
    }
    loop.add_to_key(leaves_.all().size());
    return std::ranges::none_of(leaves_.all(), [](const Leaf* leaf) { return leaf->tensor->hooks != nullptr; });
  }

  void take_results(LibraryLoop& loop, const Order& order) {
    for (Leaf* leaf : leaves_.all()) {
      View& gradient = loop.results[leaf->position];
      if (gradient.storage) leaf->gradient = make_tensor(std::move(gradient));
    }
    for (const Task* task : order) {
      if (task->runs) finish(*task->node);
    }
  }

  void finish(Node& node) const {
    node.has_run.store(true, std::memory_order_relaxed);
    if (options_.retain_graph) return;
    node.is_spent.store(true, std::memory_order_relaxed);
    node.release_saved();
  }

  void note_last_leaves(const Order& order) {
    std::unordered_set<const TensorImpl*> seen;
    for (Task* task : std::views::reverse(order)) {
      for (const Edge& edge : task->node->edges) {
        if (!edge.node && is_needed(edge) && seen.insert(edge.leaf.get()).second) task->last_leaves.push_back(&edge);
      }
    }
  }

  void deliver(const Edge& edge) {
    edge.leaf->hooks ? postponed_.run_all() : postponed_.run(&total_for(edge), &total_for(edge) + 1);
    Tensor gradient = std::exchange(total_for(edge), Tensor());
    const Tensor leaf(edge.leaf);
    run_hooks(edge.leaf->hooks.get(), gradient, scale_);
    if (gradient.defined()) accumulate(*edge.leaf, std::move(gradient), scale_);
    (*options_.report)(leaf);
  }

  void complete_gradients(Task& task) {
    bool runs_users_code = task.node->is_checkpointed();
    for (std::size_t i = 0; i < task.node->output_count; ++i) runs_users_code |= task.node->hooks_if_any(i) != nullptr;
    runs_users_code ? postponed_.run_all() : postponed_.run(task.gradients.begin(), task.gradients.end());
  }

  void step(Task& task) {
    Node& node = *task.node;
    if (std::ranges::none_of(task.gradients, &Tensor::defined)) return;
    if (!postponed_.empty()) complete_gradients(task);
    const auto session = activated(node.session.get());
    const Override differentiating(modes.differentiating, node.name);
    for (std::size_t i = 0; i < node.output_count; ++i) run_hooks(node.hooks_if_any(i), task.gradients[i], scale_);
    if (!task.runs) return;

    const TensorList grad_outputs = task.is_wanted ? task.gradients : std::move(task.gradients);
    if (node.region() != nullptr && !modes.gradients) {
      add_to_region(node, grad_outputs[0]);
      return finish(node);
    }
    Backward pass{node, grad_outputs, postponed_};
    for (const Edge& edge : node.edges) {
      pass.totals.push_back(total_if_needed(edge));
      pass.needs.push_back(pass.totals.back() != nullptr);
    }
    pass.gradients.resize(node.edges.size());
    node.backward(pass);
    for (std::size_t i = 0; i < node.edges.size(); ++i) {
      if (!pass.needs[i] || !pass.gradients[i].defined()) continue;
      const Edge& edge = node.edges[i];
      add_gradient(*pass.totals[i],
                   cast_gradient(sum_to(std::exchange(pass.gradients[i], Tensor()), edge.shape), edge.dtype));
    }
    finish(node);
  }

  /// All slices of a tensor write into one buffer.
  void add_to_region(const Node& node, const Tensor& gradient) {
    const Edge& edge = node.edges[0];
    Tensor& total = total_for(edge);
    if (!total.defined()) {
      total = placed(gradient, *node.region(), edge.shape);
      return;
    }
    make_private(total, format_strides(edge.shape, node.region()->format));
    add_into(at_positions(view_of(total), node.region()->positions), view_of(gradient));
  }

  const char* op_;
  Options options_;
  std::optional<PassScale> scale_;
  bool wants_all_ = false;
  Override<bool> gradients_;
  Override<Phase> phase_{modes.phase, Phase::Backward};
  Override<AutocastMode> autocast_{modes.autocast, std::nullopt};
  SmallVector<Edge, 1> roots_;
  Session* first_session_ = nullptr;
  PostponedProducts postponed_;
  ByAddress<Task> tasks_;
  ByAddress<Leaf> leaves_;
};

void run_backward(const Tensor& loss, const BackwardOptions& options,
                  const std::function<void(const Tensor&)>* report) {
  for (const Tensor& input : options.inputs) {
    if (!input.is_leaf()) fail<AutogradError>("backward: inputs must be leaves; use grad() for other tensors");
  }
  Engine engine("backward", {.retain_graph = options.retain_graph, .may_scale = true, .report = report});
  engine.run({loss}, {options.gradient}, options.inputs);
  engine.accumulate_into_leaves();
}

}  // namespace

TensorList gradients_within(const TensorList& outputs, const TensorList& seeds, const std::vector<Edge>& wanted,
                            std::uint64_t oldest) {
  return Engine("vmap", {.create_graph = modes.gradients, .retain_graph = true, .oldest = oldest})
      .run_to(outputs, seeds, wanted);
}

void backward_reporting(const Tensor& loss, const BackwardOptions& options,
                        const std::function<void(const Tensor& leaf)>& report) {
  run_backward(loss, options, &report);
}

}  // namespace detail

void Tensor::backward() const { backward({}); }
void Tensor::backward(const BackwardOptions& options) const { detail::run_backward(*this, options, nullptr); }

std::vector<Tensor> grad(const TensorList& outputs, const TensorList& inputs, const GradOptions& options) {
  if (inputs.empty()) detail::fail<ValueError>("grad: there are no inputs");
  detail::Engine engine("grad", {options.create_graph, options.retain_graph.value_or(options.create_graph)});
  engine.run(outputs, options.grad_outputs, inputs);
  std::vector<Tensor> gradients;
  for (const Tensor& input : inputs) {
    gradients.push_back(engine.result_for(input));
    if (!gradients.back().defined() && !options.allow_unused) {
      detail::fail<AutogradError>(
          "grad: the outputs do not depend on input {}; pass allow_unused = true if that is meant",
          gradients.size() - 1);
    }
  }
  return gradients;
}

std::vector<Tensor> grad(const Tensor& output, const TensorList& inputs, const GradOptions& options) {
  return grad(TensorList{output}, inputs, options);
}

}  // namespace tenon
