// Builds one CUDA graph from a plan's launches and their dependencies.

#include "backends/cuda/graph.hpp"

#include "backends/cuda/step_order.hpp"

#include <algorithm>
#include <bit>
#include <gsl/narrow>
#include <set>

namespace tenon::detail::cuda {
namespace {

using backend::SegmentStep;
using backend::Word;
using Nodes = std::vector<CUgraphNode>;

CUgraphNodeType type_of(CUgraphNode node) {
  CUgraphNodeType type{};
  TENON_CUDA(cuGraphNodeGetType, node, &type);
  return type;
}

/// `list` is the driver's function for a node's dependencies, or for its dependents.
template <class List>
Nodes neighbours(CUgraphNode node, List list) {
  std::size_t count = 0;
  check(list(node, nullptr, nullptr, &count), "counting a graph's edges");
  Nodes nodes(count);
  std::vector<CUgraphEdgeData> edges(count);
  if (count > 0) check(list(node, nodes.data(), edges.data(), &count), "listing a graph's edges");
  return nodes;
}
Nodes nodes_before(CUgraphNode node) { return neighbours(node, TENON_DRIVER(cuGraphNodeGetDependencies_v2)); }
Nodes nodes_after(CUgraphNode node) { return neighbours(node, TENON_DRIVER(cuGraphNodeGetDependentNodes_v2)); }

/// Calls `use` with the parameters of a kernel node.
template <class Use>
void with_node_parameters(const LoadedCall& call, const Addresses& addresses, const Use& use) {
  LoadedCall::Parameter parameter = call.parameter(addresses);
  void* address = parameter.data();
  const auto [x, y, z] = call.grid;
  use(CUDA_KERNEL_NODE_PARAMS{call.function_for(parameter), x, y, z, call.threads, 1, 1, call.shared_bytes, &address});
}

class Graph final : public backend::Segment {
 public:
  Graph(SharedCard card, ClearingLoader load_clearing, IndexErrorRecord* index_errors)
      : card_(std::move(card)), load_clearing_(std::move(load_clearing)), index_errors_(index_errors) {}

  /// Returns the nodes that end the step; nothing if a graph cannot hold what a user's kernel has enqueued.
  std::optional<Nodes> add(const SegmentStep& step, Nodes after, bool is_critical) {
    const CudaKernel& kernel = CudaKernel::of(*step.kernel);
    std::vector<OwnNode>& own = own_nodes_.emplace_back();
    if (kernel.is_users) {
      const CUresult added = TENON_DRIVER(cuGraphAddChildGraphNode)(
          &own.emplace_back().node, graph_.get(), after.data(), after.size(), capture_apart(step).get());
      settled_.insert(own[0].node);
      return added == CUDA_SUCCESS ? std::optional(Nodes{own[0].node}) : std::nullopt;
    }
    for (const LoadedCall& call : kernel.calls) {
      const bool goes_backwards = shuttle_.next(call.course);
      after = {add_call(call, addresses(step, goes_backwards), after, is_critical)};
      own.push_back({after[0], goes_backwards});
    }
    if (!kernel.library_call) return after;
    after = capture(step, graph_.get(), after);
    replace_memsets(after, is_critical);
    shuttle_.next(Course::Forwards);
    for (const LoadedCall& call : kernel.later_calls)
      after = {add_call(call, addresses(step, shuttle_.next(call.course)), after, is_critical)};
    return after;
  }

  void instantiate() {
    CUgraphExec ready = nullptr;
    TENON_CUDA(cuGraphInstantiateWithFlags, &ready, graph_.get(), 0);
    ready_ = own(card_, ready, TENON_DRIVER(cuGraphExecDestroy));
  }

  void launch(backend::Stream* stream) override {
    const ContextScope scope(*card_);
    TENON_CUDA(cuGraphLaunch, ready_.get(), CudaStream::of(stream).handle());
  }

  bool update(std::size_t position, const SegmentStep& step) override {
    const CudaKernel& kernel = CudaKernel::of(*step.kernel);
    const std::vector<OwnNode>& nodes = own_nodes_[position];
    const ContextScope scope(*card_);
    if (kernel.is_users) {
      const Owned<CUgraph> child = capture_apart(step);
      return TENON_DRIVER(cuGraphExecChildGraphNodeSetParams)(ready_.get(), nodes[0].node, child.get()) == CUDA_SUCCESS;
    }
    if (kernel.library_call) return false;
    for (std::size_t i = 0; i < kernel.calls.size(); ++i) {
      with_node_parameters(kernel.calls[i], addresses(step, nodes[i].goes_backwards),
                           [&](const CUDA_KERNEL_NODE_PARAMS& launch) {
                             TENON_CUDA(cuGraphExecKernelNodeSetParams, ready_.get(), nodes[i].node, &launch);
                           });
    }
    return true;
  }

 private:
  struct OwnNode {
    CUgraphNode node = nullptr;
    bool goes_backwards = false;
  };

  Addresses addresses(const SegmentStep& step, bool goes_backwards) const {
    return {step.arguments, step.workspace, index_errors_, goes_backwards};
  }

  Owned<CUgraph> new_graph() const {
    CUgraph graph = nullptr;
    TENON_CUDA(cuGraphCreate, &graph, 0);
    return own(card_, graph, TENON_DRIVER(cuGraphDestroy));
  }

  /// Only a critical kernel starts early: the waiting blocks of any other would keep the critical ones from the card.
  CUgraphNode add_call(const LoadedCall& call, const Addresses& addresses, const Nodes& after, bool is_critical) {
    CUgraphNode node = nullptr;
    with_node_parameters(call, addresses, [&](const CUDA_KERNEL_NODE_PARAMS& launch) {
      TENON_CUDA(cuGraphAddKernelNode, &node, graph_.get(), nullptr, 0, &launch);
    });
    settled_.insert(node);
    if (call.is_cooperative) {
      CUlaunchAttributeValue value{};
      value.cooperative = 1;
      TENON_CUDA(cuGraphKernelNodeSetAttribute, node, CU_LAUNCH_ATTRIBUTE_COOPERATIVE, &value);
      cooperative_.insert(node);
    }
    for (CUgraphNode earlier : after) {
      CUgraphEdgeData edge{};
      if (is_critical && call.may_start_early && type_of(earlier) == CU_GRAPH_NODE_TYPE_KERNEL &&
          !cooperative_.contains(earlier)) {
        edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
        edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
      }
      TENON_CUDA(cuGraphAddDependencies_v2, graph_.get(), &earlier, &node, &edge, 1);
    }
    return node;
  }

  /// A library only enqueues, so its nodes are captured, from a stream that nothing else uses.
  Nodes capture(const SegmentStep& step, CUgraph graph, const Nodes& after) {
    if (!scratch_stream_) scratch_stream_ = create_stream_handle(card_);
    CUstream stream = scratch_stream_.get();
    TENON_CUDA(cuStreamBeginCaptureToGraph, stream, graph, after.data(), nullptr, after.size(),
               CU_STREAM_CAPTURE_MODE_RELAXED);
    const auto end_capture = [&] {
      CUgraph same = nullptr;
      return TENON_DRIVER(cuStreamEndCapture)(stream, &same);
    };
    Nodes ends;
    try {
      CudaKernel::of(*step.kernel).library_call->launch(step.arguments, step.workspace, stream);
      CUstreamCaptureStatus status{};
      const CUgraphNode* last = nullptr;
      const CUgraphEdgeData* edges = nullptr;
      std::size_t count = 0;
      TENON_CUDA(cuStreamGetCaptureInfo_v3, stream, &status, nullptr, nullptr, &last, &edges, &count);
      ends.assign(last, last + count);
    } catch (...) {
      end_capture();
      throw;
    }
    check(end_capture(), "cuStreamEndCapture");
    return ends;
  }

  /// Libraries clear counters in their workspace, and a memset between two kernels leaves the card idle for several
  /// microseconds. `ends` are the last nodes that a library has added.
  void replace_memsets(Nodes& ends, bool is_critical) {
    for (Nodes open = ends; !open.empty();) {
      CUgraphNode node = open.back();
      open.pop_back();
      if (!settled_.insert(node).second) continue;
      const Nodes before = nodes_before(node);
      open.insert(open.end(), before.begin(), before.end());
      if (type_of(node) != CU_GRAPH_NODE_TYPE_MEMSET) continue;
      CUDA_MEMSET_NODE_PARAMS set{};
      TENON_CUDA(cuGraphMemsetNodeGetParams, node, &set);
      if (set.width == 0 || set.height > 1 || set.value != 0) continue;
      const Nodes after = nodes_after(node);
      const CUresult removed = TENON_DRIVER(cuGraphDestroyNode)(node);
      if (removed == CUDA_ERROR_NOT_SUPPORTED) continue;  // The graph allocates memory, as it does for cuSOLVER.
      check(removed, "cuGraphDestroyNode");
      settled_.erase(node);
      std::erase(open, node);

      const Word first{std::bit_cast<std::int64_t>(set.dst)};
      const LoadedCall clear = load_clearing_(gsl::narrow<std::int64_t>(set.width * set.elementSize));
      CUgraphNode own = add_call(clear, {{&first, 1}}, before, is_critical);
      for (CUgraphNode later : after) TENON_CUDA(cuGraphAddDependencies_v2, graph_.get(), &own, &later, nullptr, 1);
      std::ranges::replace(ends, node, own);
    }
  }

  /// A user's kernel is a child graph, which can be replaced whole.
  Owned<CUgraph> capture_apart(const SegmentStep& step) {
    Owned<CUgraph> child = new_graph();
    capture(step, child.get(), {});
    return child;
  }

  SharedCard card_;
  ClearingLoader load_clearing_;
  IndexErrorRecord* index_errors_;
  Owned<CUgraph> graph_ = new_graph();  ///< An update names its nodes.
  Owned<CUgraphExec> ready_;
  Owned<CUstream> scratch_stream_;
  std::set<CUgraphNode> settled_;      ///< All nodes but those that a library has just added.
  std::set<CUgraphNode> cooperative_;  ///< They need the card to themselves, so nothing starts early beside them.
  std::vector<std::vector<OwnNode>> own_nodes_;  ///< For each step: one for each of its calls, or its child graph.
  Shuttle shuttle_;
};

}  // namespace

std::unique_ptr<backend::Segment> make_graph(const SharedCard& card, std::span<const SegmentStep> steps,
                                             const CudaStream& stream, const ClearingLoader& load_clearing) {
  const auto waits = [](const SegmentStep& step) {
    const std::shared_ptr<const LibraryCall>& call = CudaKernel::of(*step.kernel).library_call;
    return call && !call->only_enqueues();
  };
  if (std::ranges::any_of(steps, waits)) return nullptr;
  const ContextScope scope(*card);
  auto graph = std::make_unique<Graph>(card, load_clearing, stream.index_errors());
  // The libraries get the large products, which take many times as long as most other kernels.
  constexpr int library_length = 10;
  constexpr int slack = 8;
  std::vector<int> lengths;
  for (const SegmentStep& step : steps)
    lengths.push_back(CudaKernel::of(*step.kernel).library_call ? library_length : 1);
  const StepOrder order(steps, lengths, slack);
  std::vector<Nodes> ends;
  for (const SegmentStep& step : steps) {
    std::set<CUgraphNode> after;
    for (const int earlier : order.predecessors[ends.size()]) after.insert(ends[earlier].begin(), ends[earlier].end());
    std::optional<Nodes> added = graph->add(step, {after.begin(), after.end()}, order.is_critical[ends.size()]);
    if (!added) return nullptr;
    ends.push_back(std::move(*added));
  }
  graph->instantiate();
  return graph;
}

}  // namespace tenon::detail::cuda
