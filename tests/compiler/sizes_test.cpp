// Steps whose sizes change from call to call.

#include "tests/compiler/scenario.hpp"
#include "tests/support/test_backend.hpp"

namespace tenon::test {
namespace {

void check_is_resized(const Scenario& scenario, std::uint64_t most_plannings) {
  const Trial trial = compared_with_eager(scenario, Trial::Traced, within(1e-8));
  if (!has_every_kernel()) return;
  BOOST_CHECK_LE(trial.total(&CompileStats::plannings), most_plannings);
  BOOST_CHECK_EQUAL(trial.total(&CompileStats::unplanned_pieces), 0);
}

TENON_BACKEND_TEST(changing_sizes, a_potential_with_a_new_edge_count_in_each_call) {
  const auto scenario = [](Trial& trial) {
    const nn::Sequential pair{nn::Linear(1, 8, {.dtype = float64}), nn::SiLU(), nn::Linear(8, 1, {.dtype = float64})};
    const optim::Adam optimizer(pair.parameters());
    const StepFunction step = trial.step([&](const List& x) {
      const Tensor positions = x[0].detach().requires_grad_();
      const Tensor apart = index_select(positions, 0, x[1]) - index_select(positions, 0, x[2]);
      const Tensor energy = pair(apart.square().sum(1, {.keepdim = true})).sum();
      const Tensor loss = grad(energy, {positions}, {.create_graph = true})[0].square().mean();
      optimizer.zero_grad();
      loss.backward({.inputs = pair.parameters()});
      optimizer.step();
      return List{loss};
    });
    for (int call = 0; call < 12; ++call) {
      const int64_t edges = 20 + call * 7 % 23;
      trial.see(step({randn({9, 3}, {float64}), randint(9, {edges}), randint(9, {edges})}));
    }
  };
  check_is_resized(scenario, 2);
}

TENON_BACKEND_TEST(changing_sizes, a_transformer_with_a_new_length_in_each_call) {
  const auto scenario = [](Trial& trial) {
    const nn::TransformerEncoderLayer layer(8, 2, {.dim_feedforward = 12});
    layer.to(float64);
    const optim::SGD optimizer(layer.parameters(), {.lr = 0.01});
    const StepFunction step = trial.step([&](const List& x) {
      optimizer.zero_grad();
      const Tensor loss = mse_loss(layer(x[0]), flip(x[0], 0));
      loss.backward();
      optimizer.step();
      return List{loss};
    });
    for (int length = 3; length < 14; ++length) trial.see(step({randn({length, 3, 8}, {float64})}));
  };
  check_is_resized(scenario, 4);
}

TENON_BACKEND_TEST(changing_sizes, caches_that_grow_or_fill) {
  const auto scenario = [](Trial& trial) {
    Tensor grown = randn({2, 2, 4}, {float64});
    const Tensor filled = zeros({2, 20, 4}, {float64});
    int64_t position = 0;
    const StepFunction step = trial.step([&](const List& x) {
      grown = cat({grown, tanh(x[0])}, 1);
      filled.narrow(1, position++, 1).copy_(x[0] * 2);
      return List{scaled_dot_product_attention(x[0], grown, grown), softmax(filled, 1).square().sum(1)};
    });
    for (int call = 0; call < 16; ++call) trial.see(step({randn({2, 1, 4}, {float64})}));
  };
  check_is_resized(scenario, 4);
}

TENON_TEST(changing_sizes, only_sizes_that_come_back_are_captured_and_tuned) {
  int tuned = 0;
  const TestSession test({}, {.on_prepare = [&](const backend::Op& op) { tuned += op.is_replayed ? 1 : 0; }});
  const auto step = compile([](const Tensor& x) { return cumsum(matmul(x.t(), x), 0); });
  for (int rows = 2; rows < 30; ++rows) check_values(step(ones({rows, 2})).diagonal(), {1.0 * rows, 2.0 * rows});
  BOOST_CHECK_EQUAL(test.backend->counters().captures + tuned, 0);
  BOOST_CHECK(step.plan().pieces.at(0).how == Plan::Piece::How::Resized);
  const Tensor steady = ones({40, 2});
  for (int call = 0; call < 8; ++call) check_values(step(steady), {40, 40, 80, 80});
  BOOST_CHECK_EQUAL(test.backend->counters().captures, 1);
  BOOST_CHECK_EQUAL(tuned, 1);
}

TENON_BACKEND_TEST(changing_sizes, kernels_that_keep_their_sizes_are_captured) {
  const auto scenario = [](Trial& trial) {
    std::vector<Tensor> weights;
    while (weights.size() < 12) weights.push_back(randn({6, 6}, {float64}));
    double scale = 1;
    const StepFunction step = trial.step([&](const List& x) {
      // The tower reads a fixed part of a tensor whose size changes.
      const Tensor rows = sin(x[0]);
      Tensor tower = x[1] + rows.sum(0);
      for (const Tensor& weight : weights) tower = tanh(matmul(tower, weight) * scale + rows[0]);
      return List{tower, rows, matmul(x[0], tower.t())};
    });
    // The tower's sizes change too in the end.
    for (int call = 0; call < 40; ++call, scale *= 0.99) {
      trial.see(step({randn({5 + call * 7 % 41, 6}, {float64}), randn({call < 34 ? 3 : 4, 6}, {float64})}));
    }
  };
  compared_with_eager(scenario, Trial::Traced, within(1e-8));
  if (!session.device().is_cpu() && has_every_kernel()) BOOST_CHECK_GE(session.report().graph_launches, 10U);
}

TENON_TEST(changing_sizes, a_cpu_step_is_planned_again_only_for_sizes_that_may_gain) {
  const DeviceSession session("cpu");
  const auto step =
      compile([](const Tensor& cache, const Tensor& x) { return cat({cache, cumsum(x * 21, 0).narrow(0, 0, 1)}); });
  const auto call = [&](int64_t cached, int64_t size) {
    BOOST_CHECK_EQUAL(step(zeros({cached}), ones({size}))[cached].item<float>(), 21);
  };
  for (int i = 0; i < 20; ++i) call(2 + i, 12 + i);
  const std::uint64_t plannings = step.stats().plannings;
  for (int i = 0; i < 200; ++i) call(50'000 + i, 12 + i);
  BOOST_CHECK_EQUAL(step.stats().plannings, plannings);
  BOOST_CHECK_GT(step.stats().eager_calls, 180U);
  for (int i = 0; i < 120; ++i) call(2 + i, 100'000 + i);
  BOOST_CHECK(step.plan().pieces.at(0).how == Plan::Piece::How::Resized);
}

TENON_BACKEND_TEST(changing_sizes, layers_whose_sizes_have_been_equal_come_apart) {
  const auto scenario = [](Trial& trial) {
    const Tensor weight = randn({5, 5}, {float64});
    const StepFunction step = trial.step([&](const List& x) {
      List results;
      for (const Tensor& rows : x) {
        const Tensor hidden = tanh(matmul(rows.narrow(0, rows.size(0) / 3, 1 + rows.size(0) / 2), weight));
        results.push_back(softmax(cat({hidden, rows * 2}), 0));
      }
      return results;
    });
    // At first all have as many rows as columns. Then they change together, and then one after another on their own.
    for (int call = 0; call < 24; ++call) {
      List inputs;
      for (int i = 0; i < 4; ++i)
        inputs.push_back(randn({5 + call % 9 + (call > 5 + 4 * i ? call * (i + 2) % 7 : 0), 5}, {float64}));
      trial.see(step(inputs));
    }
  };
  check_is_resized(scenario, 4);
}

TENON_BACKEND_TEST(changing_sizes, sizes_that_are_equal_by_chance_stay_apart) {
  const auto scenario = [](Trial& trial) {
    const StepFunction step = trial.step([&](const List& x) {
      List results;
      for (const Tensor& line : x) results.push_back(sin(arange(line.size(0), {float64})) * line);
      return results;
    });
    // The plan for any sizes is made in the second call, where all are equal.
    for (int call = 0; call < 10; ++call) {
      List lines;
      for (const int growth : {1, 2, 3, 4}) lines.push_back(randn({9 + (call - 1) * growth}, {float64}));
      trial.see(step(lines));
    }
  };
  check_is_resized(scenario, 2);
}

TENON_TEST(changing_sizes, an_index_is_checked_again_once_its_tables_differ) {
  const DeviceSession session("cpu");
  const Tensor total = zeros({2});
  const auto step = compile([&](const Tensor& first, const Tensor& second, const Tensor& index) {
    const Tensor early = index_select(first, 0, index).cumsum(0);
    const Tensor late = index_select(second, 0, index).cumsum(0);
    total.add_(1);
    return early + late;
  });
  for (int64_t rows = 4; rows < 8; ++rows) check_values(step(ones({rows}), ones({rows}), arange(2)), {2, 4});
  BOOST_CHECK_THROW(step(ones({9}), ones({5}), arange(6, 8)), IndexError);
  BOOST_CHECK(step.plan().pieces.at(0).how == Plan::Piece::How::Resized);
  check_values(total, {4, 4});
}

TENON_TEST(changing_sizes, a_cache_that_grows_is_not_held_twice_on_the_cpu) {
  const DeviceSession session("cpu");
  constexpr int64_t width = 256;
  std::vector<Tensor> cache;
  for (int layer = 0; layer < 12; ++layer) cache.push_back(full({2, 400, width}, 1.0 * layer));
  const auto step = compile([&](const Tensor& token) {
    Tensor x = token;
    for (Tensor& layer : cache) {
      layer = cat({layer, x}, 1);
      x = layer.narrow(1, 0, 3).cumsum(1).narrow(1, 2, 1) + 1;
    }
    return x;
  });
  const Tensor token = zeros({2, 1, width});
  for (int call = 0; call < 4; ++call) step(token);
  const std::size_t before = session.device().pool_stats().allocated_bytes;
  session.device().reset_peak_stats();
  for (int call = 0; call < 8; ++call) check_close(step(token), full({2, 1, width}, 34.0), exact);
  BOOST_CHECK_LT(session.device().pool_stats().peak_allocated_bytes, before + before / 4);
  for (int layer = 1; layer < 12; ++layer) {
    const Tensor expected = cat({full({2, 400, width}, 1.0 * layer), full({2, 12, width}, 3.0 * layer - 2)}, 1);
    check_close(cache[layer], expected, exact);
  }
}

TENON_TEST(changing_sizes, dropped_inputs_are_still_there_when_an_index_fails) {
  const DeviceSession session("cpu");
  constexpr int64_t length = 4096;
  Tensor first = ones({length});
  Tensor second = ones({length});
  const auto step = compile([&](const Tensor& index) {
    // The new `second` would fit where the old `first` lay.
    first = flip(sort(first + 1).values, 0);
    second = flip(sort(second + first).values, 0);
    return index_select(second, 0, index);
  });
  for (const double expected : {3, 6, 10}) check_values(step(tensor({0})), {expected});
  BOOST_CHECK_THROW(step(tensor({length})), IndexError);
  check_close(first, full({length}, 5.0), exact);
  check_close(second, full({length}, 15.0), exact);
}

TENON_BACKEND_TEST(changing_sizes, memory_stays_flat) {
  const auto step = compile([](const Tensor& x) { return cumsum(exp(x), 0) * 2; });
  const auto allocated_after = [&](int first, int last) {
    for (int call = first; call < last; ++call) step(zeros({30000 + call * 37 % 5000}));
    return session.device().pool_stats().allocated_bytes;
  };
  const std::size_t early = allocated_after(0, 150);
  BOOST_CHECK_LE(allocated_after(150, 300), early);
}

TENON_BACKEND_TEST(changing_sizes, a_deterministic_call_does_not_depend_on_those_before) {
  SessionOptions options = session.options();
  options.deterministic = true;
  session.set_options(options);
  double factor = 0;
  const auto function = [&](const Tensor& x) { return (softmax(x * factor, 0) * 0.5 + x * 0.5).sum(0); };
  const auto veteran = compile(function);
  for (int call = 0; call < 24; ++call) {
    factor = call % 3 * 0.25;
    const Tensor x = randn({5 + call % 20, 3});
    check_close(veteran(x), compile(function)(x), exact);
  }
  BOOST_CHECK_EQUAL(veteran.stats().resized_pieces + veteran.stats().unplanned_pieces + veteran.stats().eager_calls, 0);
}

TENON_TEST(changing_sizes, a_plan_on_the_host_is_outgrown_by_much_or_for_long) {
  const DeviceSession session("cpu");
  const auto plannings_after = [](std::int64_t first, int calls) {
    const auto step = compile([](const Tensor& x) { return tanh(x * 2 + 1) * x - 3; });
    for (const std::int64_t size : {5000, 5001}) step(ones({size}));
    for (int call = 0; call < calls; ++call) step(ones({first + call}));
    return step.stats().plannings;
  };
  BOOST_CHECK_EQUAL(plannings_after(50'000, 200), 2);
  BOOST_CHECK_EQUAL(plannings_after(50'000, 260), 3);
  BOOST_CHECK_EQUAL(plannings_after(90'000, 1), 3);
}

TENON_TEST(changing_sizes, the_host_traces_only_while_the_sizes_repay_it) {
  const DeviceSession session("cpu");
  const auto step = compile([](const Tensor& x) { return cumsum(x * 2, 0); });
  const auto eager_share = [&](int calls, const auto& size_of) {
    const std::uint64_t before = step.stats().eager_calls;
    for (int call = 0; call < calls; ++call) step(ones({size_of(call)}));
    return static_cast<double>(step.stats().eager_calls - before) / calls;
  };
  BOOST_CHECK_GT(eager_share(400, [](int call) { return 4000 + call; }), 0.8);
  BOOST_CHECK_LT(eager_share(600, [](int call) { return 300'000 + call; }), 0.3);
  BOOST_CHECK_GT(eager_share(900, [](int call) { return 3000 + call; }), 0.7);
  BOOST_CHECK_LT(eager_share(600, [](int /*call*/) { return 4000; }), 0.3);
}

TENON_TEST(changing_sizes, the_host_traces_a_small_training_step_only_if_its_backward_pass_comes_back) {
  const DeviceSession session("cpu");
  nn::Sequential model;
  for (int layer = 0; layer < 10; ++layer) {
    model.push_back(nn::Linear(8, 8));
    model.push_back(nn::ReLU());
  }
  const auto eager_calls = [&](bool anneals) {
    double weight = 1;
    const auto step = compile([&](const Tensor& x) {
      model.zero_grad();
      (model(x).sum() * weight).backward();
    });
    for (int call = 0; call < 200; ++call) {
      step(ones({10 + call % 3, 8}));
      if (anneals) weight *= 0.99;
    }
    return step.stats().eager_calls;
  };
  BOOST_CHECK_EQUAL(eager_calls(false), 0);
  BOOST_CHECK_GT(eager_calls(true), 50);
}

TENON_TEST(changing_sizes, the_host_traces_new_sizes_for_which_eager_code_would_prepare_more_kernels) {
  const DeviceSession session("cpu");
  const auto step = compile([](const Tensor& x) { return tanh(x * 2 + 1) * x - 3; });
  for (int call = 0; call < 400; ++call) step(ones({100 + call}));
  BOOST_CHECK_EQUAL(step.stats().eager_calls, 0);
}

}  // namespace
}  // namespace tenon::test
