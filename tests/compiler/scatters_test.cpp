// On the CPU, a scatter that computes its own terms adds them in the order of eager code.

#include "tests/compiler/scenario.hpp"
#include "tests/kernels/instruction_sets.hpp"

namespace tenon::test {
namespace {

/// A graph with features on its nodes and its edges. The indices are the columns of one matrix.
struct RandomGraph {
  RandomGraph(int64_t edges, int64_t width, DType dtype = float32, int64_t nodes = 70)
      : ends(randint(nodes, {edges, 2})),
        on_nodes(randn({nodes, width}, {dtype})),
        on_edges(randn({edges, width}, {dtype})),
        weights(randn({edges, 4}, {dtype})) {}

  Tensor sent() const { return on_nodes.index_select(0, ends.select(1, 0)); }
  Tensor received() const { return on_nodes.index_select(0, ends.select(1, 1)); }
  Tensor summed(const Tensor& terms) const {
    Shape shape = terms.shape();
    shape[0] = on_nodes.size(0);
    return ones(shape, {terms.dtype()}).index_add(0, ends.select(1, 1), terms);
  }

  Tensor ends;
  Tensor on_nodes;
  Tensor on_edges;
  Tensor weights;
};

using Messages = Tensor (*)(const RandomGraph&);

constexpr std::array<Messages, 9> kinds_of_message{
    [](const RandomGraph& g) { return g.sent(); },
    [](const RandomGraph& g) { return g.weights.narrow(1, 1, 1) * g.sent(); },
    [](const RandomGraph& g) { return g.sent() * g.on_edges; },
    [](const RandomGraph& g) { return g.sent() * g.received(); },
    [](const RandomGraph& g) { return g.sent() * g.on_nodes[1]; },
    [](const RandomGraph& g) { return g.sent() * g.on_edges.to(bfloat16); },
    [](const RandomGraph& g) { return g.sent().unflatten(1, {4, -1}) * g.weights.unsqueeze(2); },
    [](const RandomGraph& g) { return tanh(g.sent() - g.received()) * g.on_edges.flip(0) + 0.5; },
    [](const RandomGraph& g) { return dropout(g.sent(), 0.3); },
};

bool has_scatter(const Plan& plan) { return std::ranges::count(plan.kernels, "scatter", &Plan::Kernel::kind) > 0; }

void check_messages(const RandomGraph& graph) {
  for (std::size_t kind = 0; kind < kinds_of_message.size(); ++kind) {
    BOOST_TEST_INFO_SCOPE("kind " << kind << " over " << graph.on_edges.shape());
    const auto function = [&] { return graph.summed(kinds_of_message.at(kind)(graph)); };
    manual_seed(1);
    const Tensor expected = function();
    const auto step = compile(function);
    for (const int count : {1, 3}) {
      const ScopedThreadCount threads(count);
      manual_seed(1);
      BOOST_CHECK(are_identical(step(), expected));
    }
    BOOST_CHECK(!has_scatter(step.plan()));
  }
}

TENON_TEST(fused_scatters, give_the_bits_of_eager_code_on_any_number_of_threads) {
  with_each_instruction_set([] {
    check_messages(RandomGraph(3001, 44));
    check_messages(RandomGraph(2000, 12, float64));
  });
  const DeviceSession session("cpu");
  check_messages(RandomGraph(9, 5000, float32, 2));
  check_messages(RandomGraph(5000, 64, float32, 4500));  // Large enough to be prefetched.
  RandomGraph in_order(3001, 44);
  in_order.ends = sort(in_order.ends, 0).values;
  check_messages(in_order);
}

TENON_TEST(fused_scatters, take_any_number_of_edges) {
  const DeviceSession session("cpu");
  for (const Messages messages : std::span(kinds_of_message).first(8)) {
    const auto function = [=](const RandomGraph& graph) { return graph.summed(messages(graph)); };
    const auto step = compile(function);
    for (const int64_t edges : {2000, 2500, 1700, 30, 1, 4000}) {
      const RandomGraph graph(edges, 32);
      BOOST_CHECK(are_identical(step(graph), function(graph)));
    }
    BOOST_CHECK_GT(step.stats().resized_pieces, 0);
  }
}

TENON_TEST(fused_scatters, report_a_bad_index_at_either_end) {
  const DeviceSession session("cpu");
  const ScopedThreadCount threads(3);
  for (const Messages messages : kinds_of_message) {
    for (const int64_t end : {0, 1}) {
      const RandomGraph graph(3001, 44);
      const Tensor calls = zeros({});
      const auto step = compile([&] {
        const Tensor sums = graph.summed(messages(graph));
        calls.add_(1);
        return sums;
      });
      step();
      graph.ends[2900][end].fill_(70);
      BOOST_CHECK_THROW(step(), IndexError);
      BOOST_CHECK_EQUAL(calls.item<double>(), 1);
    }
  }
}

TENON_TEST(fused_scatters, leave_an_older_table_as_it_was_after_a_bad_index) {
  const DeviceSession session("cpu");
  for (const bool freezes : {false, true}) {
    const RandomGraph graph(3001, 44);
    const Tensor table = zeros({70, 44});
    const auto step =
        compile([&] { table.index_add_(0, graph.ends.select(1, 1), graph.sent() * 2); }, {.freeze = freezes});
    for (int call = 0; call < 3; ++call) step();
    const Tensor before = table.clone();
    graph.ends[2900][1].fill_(-1);
    BOOST_CHECK_THROW(step(), IndexError);
    BOOST_CHECK(are_identical(table, before));
  }
}

TENON_TEST(fused_gathers, folded_rows_share_their_indices_into_a_large_table) {
  const DeviceSession session("cpu");
  const auto function = [](const List& x) { return List{(x[0].index_select(0, x[1]).unsqueeze(1) * x[2]).sum(2)}; };
  checked_plan(function,
               {randn({4000, 16}, {float64}), randint(4000, {3000}), randn({3000, 16, 4}, {float64}).transpose(1, 2)});
}

TENON_SCENARIO(fused_scatters, terms_whose_sources_change_before_they_are_added) {
  const RandomGraph graph(600, 32, float64);
  const Tensor to = graph.ends.select(1, 1);
  const StepFunction step = trial.step([&](const List& /*none*/) {
    const Tensor nodes = tanh(graph.on_nodes);
    nodes.index_add_(0, to, nodes.index_select(0, graph.ends.select(1, 0)) / 9);
    const Tensor terms = graph.sent() * graph.on_edges;
    graph.on_nodes.copy_(cumsum(nodes, 1) / 9);
    return List{graph.summed(terms)};
  });
  for (int call = 0; call < 3; ++call) trial.see(step({}));
}

}  // namespace
}  // namespace tenon::test
