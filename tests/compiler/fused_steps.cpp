// Each of those steps, compiled against eager, while its number of rows changes.

#include "tests/compiler/fused_steps.hpp"

#include "tests/support/scopes.hpp"

#include <algorithm>

namespace tenon::test {
namespace {

using RowStep = std::function<List(std::int64_t rows)>;

constexpr std::int64_t tall_rows = 6403;

/// It starts one element into its memory, and its rows have a gap.
Tensor askew(const Tensor& x) {
  Shape wider = x.shape();
  ++wider.back();
  return zeros(wider, {x.dtype()}).slice(-1, 1).copy_(x);
}

List with_gradients(const Tensor& loss, const List& leaves) {
  List all = grad(loss, leaves);
  all.push_back(loss.detach());
  return all;
}

template <class Activation>
nn::Sequential narrow_network(const Shape& widths, DType dtype = float32) {
  nn::Sequential network;
  for (std::size_t i = 1; i < widths.size(); ++i) {
    if (i > 1) network.push_back(Activation());
    network.push_back(nn::Linear(widths[i - 1], widths[i], {.bias = i != 2, .dtype = dtype}));
  }
  return network;
}

template <class Activation>
auto regression_of(const Shape& widths, DType dtype, std::optional<DType> autocast = {}) {
  return [=]() -> RowStep {
    const nn::Sequential network = narrow_network<Activation>(widths, dtype);
    const Tensor x = askew(randn({tall_rows, widths.front()}, {dtype}));
    const Tensor y = randn({tall_rows, widths.back()}, {dtype});
    return [=](std::int64_t rows) {
      const Tensor out = [&] {
        const Autocast lowered(autocast);
        return network(x.narrow(0, 0, rows));
      }();
      List results = with_gradients(mse_loss(out.to(dtype), y.narrow(0, 0, rows)), network.parameters());
      results.push_back(out.detach());
      return results;
    };
  };
}

RowStep second_derivatives() {
  const nn::Sequential network = narrow_network<nn::Tanh>({2, 20, 20, 1});
  const Tensor all = rand({tall_rows, 2});
  return [=](std::int64_t rows) {
    const Tensor x = all.narrow(0, 0, rows).detach().requires_grad_();
    const Tensor u = network(x);
    const Tensor slope = grad(u.sum(), {x}, {.create_graph = true})[0];
    const Tensor bend = grad(slope.select(1, 0).sum(), {x}, {.create_graph = true})[0];
    return with_gradients((slope.select(1, 1) * u.select(1, 0) - bend.select(1, 0)).square().mean(),
                          network.parameters());
  };
}

/// With sequences, a gate for each row, dropout, and a row that is read in halves.
RowStep gated_layers() {
  const nn::Linear first(12, 64);
  const nn::Linear gate(12, 1);
  const nn::Linear last(32, 12);
  const Tensor all = randn({tall_rows, 2, 12});
  return [=](std::int64_t rows) {
    manual_seed(3);
    const Tensor x = all.narrow(0, 0, rows);
    const List halves = dropout(first(x) * sigmoid(gate(x)), 0.25).chunk(2, -1);
    const Tensor y = x + last(halves[0] * silu(halves[1]));
    return with_gradients(y.square().mean(), {first.weight, first.bias, gate.weight, gate.bias, last.weight});
  };
}

auto messages_of(std::int64_t width, std::int64_t edges, bool has_network) {
  return [=]() -> RowStep {
    const Tensor nodes = askew(randn({37, width})).requires_grad_();
    const Tensor features = randn({edges, has_network ? 7 : width}).requires_grad_();
    const nn::Sequential network = narrow_network<nn::SiLU>({7, 24, width});
    const Tensor pairs = randint(37, {edges, 2});
    return [=](std::int64_t rows) {
      const Tensor source = pairs.narrow(0, 0, rows).select(1, 0);
      const Tensor target = pairs.narrow(0, 0, rows).select(1, 1);
      const Tensor own = features.narrow(0, 0, rows);
      const Tensor messages =
          (index_select(nodes, 0, source) - index_select(nodes, 0, target)) * (has_network ? network(own) : own);
      const Tensor energy = tanh(index_add(zeros_like(nodes), 0, target, messages) / edges).sum();
      return with_gradients(grad(energy, {nodes}, {.create_graph = true})[0].square().sum(), {nodes, features});
    };
  };
}

RowStep gathers_in_reductions() {
  const Tensor table = randn({19, 45}).to(bfloat16);
  const Tensor flags = rand({19}) < 0.5;
  const Tensor ids = randint(-19, 19, {50});
  const Tensor columns = randint(45, {19, 50});
  return [=](std::int64_t rows) {
    const Tensor some = ids.narrow(0, 0, rows);
    const Tensor chosen = columns.narrow(1, 0, rows);
    return List{layer_norm(table[some].to(float32), {45}),
                table[some].sum(0, {.dtype = float32}),
                where(flags[some], some, 7),
                gather(table, 1, chosen).to(float32).amax(1),
                gather(table.t(), 0, chosen.t()) * 2,
                scatter_add(zeros({19, 45}, {int64}), 1, chosen, chosen * 3)};
  };
}

auto one_token_of(DType dtype) {
  return [=]() -> RowStep {
    const auto weight = [&](std::int64_t out, std::int64_t in) { return randn({out, in}, {dtype}) / std::sqrt(in); };
    const List weights{weight(70, 52), weight(70, 52), weight(70, 52).t().contiguous().t(), askew(weight(52, 70))};
    const Tensor x = randn({1, 1, 52}, {dtype});
    const Tensor gain = rand({52}, {dtype});
    const Tensor turn = rand({35});
    const Tensor place = full({1}, 3);
    return [=](std::int64_t rows) {
      const Tensor h = rms_norm(x, {52}, {gain});
      const List halves = linear(h, weights[2]).chunk(2, -1);
      const Tensor cache = zeros({1, rows, 70}, {dtype});
      cache.index_copy_(1, place, cat({halves[0] * turn - halves[1], halves[1] * turn + halves[0]}, -1).to(dtype));
      return List{x + linear(silu(linear(h, weights[0])) * linear(h, weights[1]), weights[3], gain), cache};
    };
  };
}

RowStep half_epilogues() {
  const Tensor x = randn({3, 70, 200}, {float16});
  const Tensor weight = randn({200, 136}, {float16}) / 16;
  const Tensor bias = randn({136}, {float16});
  return [=](std::int64_t rows) {
    const Tensor y = gelu(matmul(x.narrow(1, 0, rows), weight) + bias);
    return List{y, matmul(y.transpose(1, 2), x.narrow(1, 0, rows)).to(float32) / 64};
  };
}

/// Large enough for outputs to be computed again by their readers.
RowStep norms_with_channels_last() {
  const Tensor all = randn({10, 24, 33, 35}).to(channels_last).requires_grad_();
  const Tensor weight = rand({24}).requires_grad_();
  const Tensor bias = randn({24}).requires_grad_();
  return [=](std::int64_t rows) {
    const Tensor x = all.narrow(0, 0, rows);
    const Tensor y = silu(group_norm(x, 4, {weight, bias})) + x;
    const Tensor z = layer_norm(y.permute({0, 2, 3, 1}), {24}, {weight, bias});
    return with_gradients((cumsum(z, 0) * z).mean(), {all, weight, bias});
  };
}

bool has_kind(const Plan& plan, std::string_view kind) {
  return std::ranges::count(plan.kernels, kind, &Plan::Kernel::kind) > 0;
}

void check_fused_step(const FusedStep& tested, const DeviceSession& session) {
  const RowStep function = tested.make();
  const auto step = compile([&](std::int64_t rows) { return function(rows); });
  for (const std::int64_t fewer : {0, 0, 0, 1, 3, 2}) {
    BOOST_TEST_INFO_SCOPE("rows: " << tested.rows - fewer);
    const List expected = function(tested.rows - fewer);
    const List actual = step(tested.rows - fewer);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      BOOST_TEST_INFO_SCOPE("result " << i);
      check_close(actual[i], expected[i],
                  Tolerance{0, tested.error * abs(expected[i].to(float64)).amax().item<double>()});
    }
    if (!has_every_kernel() || (session.device().is_cpu() && tested.expected_kind != "chain")) continue;
    // A chain of few rows is only for a device, and for fixed sizes.
    if (tested.expected_kind == "chain" && tested.rows < tall_rows && (session.device().is_cpu() || fewer > 0))
      continue;
    const bool is_absent = tested.expected_kind.starts_with('-');
    BOOST_CHECK_MESSAGE(has_kind(step.plan(), tested.expected_kind.substr(is_absent ? 1 : 0)) != is_absent,
                        step.plan());
  }
  if (has_every_kernel()) BOOST_CHECK_GT(step.stats().resized_pieces, 0);
}

void add_fused_step_tests() {
  for (const FusedStep& tested : fused_steps()) {
    add_backend_test("fused_steps/" + tested.name,
                     [&tested](const DeviceSession& session) { check_fused_step(tested, session); });
  }
}

const bool fused_step_tests_added = add_tests_from(add_fused_step_tests);

TENON_BACKEND_TEST(fused_steps, every_index_is_checked_in_the_name_of_its_op) {
  const Tensor table = randn({5, 4});
  const Tensor good = arange(3);
  const Tensor bad = tensor(std::vector<std::int64_t>{0, 1, 5});
  const auto throws = [&](const char* op, const std::function<Tensor()>& function) {
    TENON_CHECK_THROWS(IndexError, (compile(function)(), session.synchronize()), op, "5");
  };
  throws("index_select", [&] { return embedding(good, table) * index_select(table, 0, bad); });
  throws("index_select", [&] { return index_select(table, 0, bad).sum(0); });
  throws("embedding", [&] { return embedding(bad, table).narrow(0, 0, 2) + 1; });
  throws("embedding", [&] { return (exp(embedding(bad, table)), table + 1); });
  throws("index_add", [&] { return (index_add(table, 0, bad, exp(embedding(good, table))), table + 1); });
}

TENON_BACKEND_TEST(fused_steps, a_gather_sees_the_table_as_it_was) {
  const auto function = [](const List& x) {
    const Tensor order = flip(arange(6), 0);
    const Tensor before = index_select(x[0], 0, order);
    x[0].index_add_(0, order, before * 2);
    const Tensor between = index_select(x[0], 0, order);
    x[0] *= 3;
    return List{before + between + x[0]};
  };
  checked_plan(function, {randn({6, 8})});
}

TENON_TEST(fused_steps, a_chain_gives_the_same_bits_on_any_number_of_threads) {
  const DeviceSession session("cpu");
  const RowStep function = regression_of<nn::Tanh>({9, 64, 64, 2}, float32)();
  for (const std::int64_t rows : {std::int64_t{1030}, tall_rows}) {
    const auto on_threads = [&](int threads) {
      const ScopedThreadCount count(threads);
      return compile([&] { return function(rows); })();
    };
    const List alone = on_threads(1);
    const List shared = on_threads(3);
    for (std::size_t i = 0; i < alone.size(); ++i) check_close(alone[i], shared[i], exact);
  }
}

TENON_TEST(fused_steps, chains_that_differ_only_in_a_width_keep_their_own_kernels) {
  const DeviceSession session("cpu");
  for (const Shape& widths : {Shape{9, 40, 2}, Shape{8, 40, 2}, Shape{9, 41, 2}, Shape{9, 40, 3}})
    check_fused_step({"", regression_of<nn::SiLU>(widths, float32), tall_rows, "chain"}, session);
}

TENON_BACKEND_TEST(fused_steps, sums_down_the_columns_of_gathered_rows) {
  const auto function = [](const List& x) {
    const Tensor rows = index_select(x[0], 0, x[1].select(1, 1));
    return List{rows.sum(0), (rows * x[2]).amax(0)};
  };
  for (const std::int64_t width : {3, 16, 45, 1100})
    checked_plan(function, {randn({19, width}, {float64}), randint(19, {701, 2}), randn({701, 1}, {float64})});
}

}  // namespace

const std::vector<FusedStep>& fused_steps() {
  static const std::vector<FusedStep> all{
      {"narrow_layers", regression_of<nn::Tanh>({5, 33, 64, 128, 3}, float32), tall_rows, "chain"},
      {"narrow_layers_under_autocast", regression_of<nn::GELU>({48, 64, 17, 1}, float32, bfloat16), tall_rows, "chain",
       2e-2},
      {"narrow_layers_that_save_slopes", regression_of<nn::GELU>({7, 100, 128, 2}, float32), tall_rows, "chain"},
      {"narrow_layers_in_float16", regression_of<nn::SiLU>({1, 100, 128, 8}, float16), tall_rows, "chain", 5e-3},
      {"narrow_layers_in_float64", regression_of<nn::ReLU>({3, 8, 2}, float64), tall_rows, "-gather", 1e-12},
      {"second_derivatives", second_derivatives, tall_rows, "chain"},
      {"gated_layers", gated_layers, tall_rows, "chain"},
      {"a_short_chain", regression_of<nn::Tanh>({5, 33, 64, 128, 3}, float32), 131, "chain"},
      {"a_short_chain_of_aligned_rows", regression_of<nn::ReLU>({8, 64, 64, 16}, float32), 4100, "chain"},
      {"a_short_chain_of_tall_tiles", regression_of<nn::SiLU>({3, 50, 100, 1}, float32), 5001, "chain"},
      {"a_short_chain_under_autocast", regression_of<nn::GELU>({48, 64, 17, 1}, float32, bfloat16), 1001, "chain",
       2e-2},
      {"a_short_chain_of_second_derivatives", second_derivatives, 2503, "chain"},
      {"a_short_chain_of_gated_layers", gated_layers, 333, "chain"},
      {"a_short_chain_of_messages", messages_of(40, 777, true), 777, "chain", 1e-4},
      {"messages", messages_of(16, 301, false), 301, "-scatter"},
      {"messages_of_an_odd_width", messages_of(7, 301, false), 301, "-gather"},
      {"messages_from_a_network", messages_of(40, tall_rows, true), tall_rows, "chain", 1e-4},
      {"gathers_in_reductions", gathers_in_reductions, 50, "-gather"},
      {"one_token", one_token_of(float32), 9, "-matmul"},
      {"one_token_in_bfloat16", one_token_of(bfloat16), 9, "-matmul", 2e-2},
      {"half_epilogues", half_epilogues, 70, "matmul+map", 3e-3},
      {"norms_with_channels_last", norms_with_channels_last, 10, "reduce", 1e-4},
  };
  return all;
}

}  // namespace tenon::test
