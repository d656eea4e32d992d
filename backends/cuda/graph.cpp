// Builds one CUDA graph from a plan's launches and their dependencies.

#include "backends/cuda/graph.hpp"

#include "backends/cuda/kernel.hpp"

#include <algorithm>
#include <functional>
#include <gsl/util>
#include <set>

namespace tenon::detail::cuda {
namespace {

using backend::SegmentStep;
using Nodes = std::vector<CUgraphNode>;

/// For each step, those of `after` that no other of them waits for. Every edge costs time at each replay.
std::vector<std::vector<int>> direct_predecessors(std::span<const SegmentStep> steps) {
  constexpr std::size_t bits = 64;
  std::vector<std::vector<int>> direct(steps.size());
  std::vector<std::vector<std::uint64_t>> ancestors(steps.size());
  for (std::size_t step = 0; step < steps.size(); ++step) {
    std::vector<std::uint64_t>& reached = ancestors[step];
    reached.resize(step / bits + 1);
    for (const int earlier : std::set<int, std::greater<>>(steps[step].after.begin(), steps[step].after.end())) {
      const std::uint64_t bit = std::uint64_t{1} << (earlier % bits);
      if ((reached[earlier / bits] & bit) != 0) continue;
      direct[step].push_back(earlier);
      std::transform(ancestors[earlier].begin(), ancestors[earlier].end(), reached.begin(), reached.begin(),
                     std::bit_or());
      reached[earlier / bits] |= bit;
    }
  }
  return direct;
}

bool is_kernel(CUgraphNode node) {
  CUgraphNodeType type{};
  TENON_CUDA(cuGraphNodeGetType, node, &type);
  return type == CU_GRAPH_NODE_TYPE_KERNEL;
}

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
  Graph(SharedCard card, IndexErrorRecord* index_errors) : card_(std::move(card)), index_errors_(index_errors) {}

  /// Returns the nodes that end the step; nothing if a graph cannot hold what a user's kernel has enqueued.
  std::optional<Nodes> add(const SegmentStep& step, Nodes after) {
    const CudaKernel& kernel = CudaKernel::of(*step.kernel);
    std::vector<OwnNode>& own = own_nodes_.emplace_back();
    if (kernel.is_users) {
      const CUresult added = TENON_DRIVER(cuGraphAddChildGraphNode)(
          &own.emplace_back().node, graph_.get(), after.data(), after.size(), capture_apart(step).get());
      return added == CUDA_SUCCESS ? std::optional(Nodes{own[0].node}) : std::nullopt;
    }
    for (const LoadedCall& call : kernel.calls) {
      const bool goes_backwards = shuttle_.next(call.course);
      after = {add_call(call, addresses(step, goes_backwards), after)};
      own.push_back({after[0], goes_backwards});
    }
    if (!kernel.library_call) return after;
    after = capture(step, graph_.get(), after);
    shuttle_.next(Course::Forwards);
    for (const LoadedCall& call : kernel.later_calls)
      after = {add_call(call, addresses(step, shuttle_.next(call.course)), after)};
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

  CUgraphNode add_call(const LoadedCall& call, const Addresses& addresses, const Nodes& after) {
    CUgraphNode node = nullptr;
    with_node_parameters(call, addresses, [&](const CUDA_KERNEL_NODE_PARAMS& launch) {
      TENON_CUDA(cuGraphAddKernelNode, &node, graph_.get(), nullptr, 0, &launch);
    });
    if (call.is_cooperative) {
      CUlaunchAttributeValue value{};
      value.cooperative = 1;
      TENON_CUDA(cuGraphKernelNodeSetAttribute, node, CU_LAUNCH_ATTRIBUTE_COOPERATIVE, &value);
      cooperative_.insert(node);
    }
    for (CUgraphNode earlier : after) {
      CUgraphEdgeData edge{};
      if (call.may_start_early && is_kernel(earlier) && !cooperative_.contains(earlier)) {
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

  /// A user's kernel is a child graph, which can be replaced whole.
  Owned<CUgraph> capture_apart(const SegmentStep& step) {
    Owned<CUgraph> child = new_graph();
    capture(step, child.get(), {});
    return child;
  }

  SharedCard card_;
  IndexErrorRecord* index_errors_;
  Owned<CUgraph> graph_ = new_graph();  ///< An update names its nodes.
  Owned<CUgraphExec> ready_;
  Owned<CUstream> scratch_stream_;
  std::set<CUgraphNode> cooperative_;  ///< They need the card to themselves, so nothing starts early beside them.
  std::vector<std::vector<OwnNode>> own_nodes_;  ///< For each step: one for each of its calls, or its child graph.
  Shuttle shuttle_;
};

}  // namespace

std::unique_ptr<backend::Segment> make_graph(const SharedCard& card, std::span<const SegmentStep> steps,
                                             const CudaStream& stream) {
  const auto waits = [](const SegmentStep& step) {
    const std::shared_ptr<const LibraryCall>& call = CudaKernel::of(*step.kernel).library_call;
    return call && !call->only_enqueues();
  };
  if (std::ranges::any_of(steps, waits)) return nullptr;
  const ContextScope scope(*card);
  auto graph = std::make_unique<Graph>(card, stream.index_errors());
  const std::vector<std::vector<int>> predecessors = direct_predecessors(steps);
  std::vector<Nodes> ends;
  for (const SegmentStep& step : steps) {
    std::set<CUgraphNode> after;
    for (const int earlier : predecessors[ends.size()]) after.insert(ends[earlier].begin(), ends[earlier].end());
    std::optional<Nodes> added = graph->add(step, {after.begin(), after.end()});
    if (!added) return nullptr;
    ends.push_back(std::move(*added));
  }
  graph->instantiate();
  return graph;
}

}  // namespace tenon::detail::cuda
