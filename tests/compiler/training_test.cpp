// What a training loop changes between the calls of a compiled step.

#include "tests/compiler/scenario.hpp"
#include "tests/support/test_backend.hpp"

#include <thread>

namespace tenon::test {
namespace {

/// Calls `before(i)`, then the step, and notes the loss, the weights and the gradients.
void run_loop(Trial& trial, const Learner& learner, const StepFunction& step, int calls,
              const std::function<void(int)>& before = {}) {
  for (int i = 0; i < calls; ++i) {
    if (before) before(i);
    trial.see(step(Learner::batch()));
    trial.see(learner.model.parameters());
    trial.see(learner.gradients());
  }
}

TENON_SCENARIO(compiled_training, rate_changed_between_calls) {
  const Learner learner;
  run_loop(trial, learner, trial.step(learner.training()), 7, [&](int i) { learner.optimizer.set_lr(0.1 / (i + 1)); });
  BOOST_CHECK_EQUAL(learner.optimizer.step_count(), 7);
}

TENON_BACKEND_TEST(compiled_training, sgd_follows_its_rate) {
  const Tensor w = leaf({1});
  const optim::SGD optimizer({w}, {.lr = 0.1});
  const auto step = compile([&] {
    optimizer.zero_grad();
    w.sum().backward();
    optimizer.step();
  });
  for (int i = 0; i < 3; ++i) step();
  check_values(w, {0.7});
  optimizer.set_lr(0.01);
  step();
  check_values(w, {0.69});
  BOOST_CHECK_EQUAL(step.stats().replays, 3);
}

TENON_BACKEND_TEST(compiled_training, rate_as_an_argument) {
  const Tensor w = leaf({1});
  const optim::SGD optimizer({w});
  const auto step = compile([&](const Tensor& rate) {
    optimizer.set_lr(rate);
    optimizer.zero_grad();
    w.sum().backward();
    optimizer.step();
  });
  for (const double rate : {0.1, 0.2, 0.3, 0.05}) step(rate);
  check_values(w, {0.35});
  BOOST_CHECK_EQUAL(step.stats().replays, 3);
  TENON_CHECK_THROWS(ShapeError, optimizer.set_lr(ones({2})), "set_lr", "[2]");
}

TENON_SCENARIO(compiled_training, schedule_inside) {
  const Learner learner;
  const optim::StepLR schedule(learner.optimizer, 2, 0.5);
  const StepFunction step = trial.step([&](const List& batch) {
    List loss = learner.train(batch);
    schedule.step();
    return loss;
  });
  run_loop(trial, learner, step, 8);
  check_near(learner.optimizer.lr(), 0.05 / 16, 1e-11);
}

TENON_SCENARIO(compiled_training, schedule_outside) {
  const Learner learner;
  const optim::StepLR schedule(learner.optimizer, 2, 0.5);
  run_loop(trial, learner, trial.step(learner.training()), 8, [&](int) { schedule.step(); });
}

TENON_SCENARIO(compiled_training, dropout_draws_anew_and_follows_the_seed) {
  const StepFunction step = trial.step([](const List& x) { return List{dropout(x[0], 0.5), dropout(x[0], 0.5)}; });
  const Tensor x = ones({64});
  List before = step({x});
  for (int i = 0; i < 6; ++i) {
    if (i == 4) manual_seed(3);
    const List masks = step({x});
    BOOST_CHECK(!equal(masks[0], masks[1]) && !equal(masks[0], before[0]));
    trial.see(before = masks);
  }
}

TENON_SCENARIO(compiled_training, train_and_eval_toggled) {
  const Learner learner;
  run_loop(trial, learner, trial.step(learner.training()), 12, [&](int i) { learner.model.train(i % 2 == 0); });
}

TENON_SCENARIO(compiled_training, eval_set_inside) {
  const Learner learner;
  const StepFunction step = trial.step([&](const List& batch) {
    const NoGrad no_grad;
    learner.model.eval();
    return List{learner.loss(batch)};
  });
  run_loop(trial, learner, step, 5, [&](int) { learner.model.train(); });
  BOOST_CHECK(!learner.model.is_training());
}

TENON_SCENARIO(compiled_training, no_grad_toggled) {
  const Learner learner;
  const StepFunction step = trial.step(
      [&](const List& batch) { return is_grad_enabled() ? learner.train(batch) : List{learner.loss(batch)}; });
  for (int i = 0; i < 10; ++i) {
    const GradMode mode(i % 2 == 0);
    run_loop(trial, learner, step, 1);
  }
}

TENON_BACKEND_TEST(compiled_training, autocast_toggled) {
  const Tensor w = randn({8, 8});
  const auto product = [&](const Tensor& x) { return matmul(x, w); };
  const auto step = frozen(product);
  for (int i = 0; i < 12; ++i) {
    const Autocast autocast(std::array<std::optional<DType>, 3>{std::nullopt, bfloat16, float16}[i % 3]);
    const Tensor x = randn({4, 8});
    const Tensor result = step(x);
    BOOST_CHECK_EQUAL(result.dtype(), product(x).dtype());
    check_close(result, product(x));
  }
  BOOST_CHECK_EQUAL(step.stats().replays, 6);
}

TENON_SCENARIO(compiled_training, parameters_loaded) {
  const Learner learner;
  run_loop(trial, learner, trial.step(learner.training()), 7, [&](int i) {
    if (i != 4) return;
    const NoGrad no_grad;
    for (const Tensor& parameter : learner.model.parameters()) parameter.copy_(randn(parameter.shape()));
    learner.optimizer.reset();
  });
}

TENON_SCENARIO(compiled_training, parameters_frozen_and_thawed) {
  const Learner learner;
  run_loop(trial, learner, trial.step(learner.training()), 11,
           [&](int i) { learner.model.parameters()[0].requires_grad_(i < 3 || i > 7); });
}

TENON_BACKEND_TEST(compiled_training, parameters_moved) {
  const TestDevice elsewhere;
  check_as_eager([&](Trial& trial) {
    const Learner learner;
    run_loop(trial, learner, trial.step(learner.training()), 18, [&](int i) {
      if (i == 3) learner.model.to(Device::cpu());
      if (i == 8) learner.model.to(elsewhere.device);
      if (i == 13) learner.model.to(session.device());
    });
  });
}

TENON_SCENARIO(compiled_training, gradients_accumulated_over_calls) {
  const Learner learner;
  const StepFunction accumulate = trial.step([&](const List& batch) {
    const Tensor loss = learner.loss(batch);
    loss.backward();
    return List{loss};
  });
  const StepFunction update = trial.step([&](const List&) {
    learner.optimizer.step();
    learner.optimizer.zero_grad();
    return List{};
  });
  for (int round = 0; round < 5; ++round) {
    run_loop(trial, learner, accumulate, 3);
    run_loop(trial, learner, update, 1);
  }
}

TENON_SCENARIO(compiled_training, zero_grad_outside) {
  const Learner learner;
  const StepFunction step = trial.step([&](const List& batch) {
    const Tensor loss = learner.loss(batch);
    loss.backward();
    learner.optimizer.step();
    return List{loss};
  });
  run_loop(trial, learner, step, 14, [&](int i) {
    if (i % 3 != 2) learner.optimizer.zero_grad();
  });
}

TENON_SCENARIO(compiled_training, eager_steps_in_between) {
  const Learner learner;
  run_loop(trial, learner, trial.step(learner.training()), 6, [&](int) { learner.train(Learner::batch()); });
}

TENON_SCENARIO(compiled_training, results_and_gradients_kept) {
  const Learner learner;
  const StepFunction step = trial.step(learner.training());
  List kept;
  for (int i = 0; i < 16; ++i) {
    kept.push_back(step(Learner::batch())[0]);
    kept.push_back(learner.gradients()[0]);
  }
  trial.see(kept);
}

TENON_SCENARIO(compiled_training, hooks_added_and_removed) {
  const Learner learner;
  HookHandle hook;
  run_loop(trial, learner, trial.step(learner.training()), 10, [&](int i) {
    if (i == 3) hook = learner.model.parameters()[0].register_hook([](const Tensor& g) { return g * -3; });
    if (i == 7) hook.remove();
  });
}

TENON_SCENARIO(compiled_training, second_derivatives) {
  const nn::Sequential model{nn::Linear(2, 8), nn::Tanh(), nn::Linear(8, 8), nn::Tanh(), nn::Linear(8, 1)};
  const optim::SGD optimizer(model.parameters(), {.lr = 0.1, .momentum = 0.9});
  const StepFunction step = trial.step([&](const List& points) {
    optimizer.zero_grad();
    const Tensor x = points[0].requires_grad_();
    const Tensor slope = grad(model(x).sum(), {x}, {.create_graph = true})[0];
    const Tensor bend = grad(slope.select(1, 0).sum(), {x}, {.create_graph = true})[0];
    const Tensor loss = pow(slope.select(1, 1) - bend.select(1, 0) + 1, 2).mean();
    loss.backward();
    optimizer.step();
    return List{loss};
  });
  for (int i = 0; i < 5; ++i) {
    const Tensor x = randn({9, 2});
    trial.see(step({x}));
    BOOST_CHECK(x.requires_grad());
    trial.see({x.grad()});
    trial.see(model.parameters());
  }
}

TENON_SCENARIO(compiled_training, checkpointed) {
  const Learner learner;
  const StepFunction step = trial.step([&](const List& batch) {
    learner.optimizer.zero_grad();
    const Tensor loss =
        cross_entropy(checkpoint([&](const Tensor& x) { return learner.model(x); }, batch[0]), batch[1]);
    loss.backward();
    learner.optimizer.step();
    return List{loss};
  });
  run_loop(trial, learner, step, 5);
}

TENON_SCENARIO(compiled_training, nested) {
  const Learner learner;
  const StepFunction forward = trial.step([&](const List& batch) { return List{learner.loss(batch)}; });
  const StepFunction step = trial.step([&](const List& batch) {
    learner.optimizer.zero_grad();
    List loss = forward(batch);
    loss[0].backward();
    learner.optimizer.step();
    return loss;
  });
  run_loop(trial, learner, step, 5, [&](int) {
    const NoGrad no_grad;
    trial.see(forward(Learner::batch()));
  });
}

TENON_BACKEND_TEST(compiled_training, session_options_changed) {
  const SessionOptions original = session.options();
  check_as_eager([&](Trial& trial) {
    const Learner learner;
    run_loop(trial, learner, trial.step(learner.training()), 15, [&](int i) {
      session.set_options(
          {.forward_on_cpu = i / 3 == 1, .backward_on_cpu = i / 3 == 2, .optimizer_on_cpu = i / 3 == 3});
    });
    session.set_options(original);
  });
}

TENON_BACKEND_TEST(compiled_training, two_threads) {
  const Learner first;
  const auto train = [&](bool compiles, Array& weights) {
    const DeviceSession own(session.device());
    const Tensor w = full({4, 3}, 0.1).requires_grad_();
    const optim::AdamW optimizer({w});
    const StepFunction function = [&](const List& x) {
      optimizer.zero_grad();
      mse_loss(matmul(x[0], w), first.model.parameters()[3].detach().expand({5, 3})).backward();
      optimizer.step();
      return List{};
    };
    const StepFunction step = compiles ? StepFunction(compile(function)) : function;
    for (int i = 0; i < 50; ++i) step({sin(arange(20).reshape({5, 4}) + i)});
    weights = to_array(w);
  };
  std::array<Array, 3> weights;
  train(false, weights[0]);
  {
    const std::jthread one([&] { train(true, weights[1]); });
    const std::jthread two([&] { train(true, weights[2]); });
  }
  check_close(weights[1], weights[0], within(1e-5));
  check_close(weights[2], weights[0], within(1e-5));
}

}  // namespace
}  // namespace tenon::test
