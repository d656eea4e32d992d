// Groups, schedules and averages beyond their trajectories: their state, their mistakes, and what they launch.

#include "tests/compiler/scenario.hpp"

namespace tenon::test {
namespace {

std::string state_names(const StateDict& state) {
  std::string names;
  for (const auto& [name, value] : state) names += name + " ";
  return names;
}

StateDict state_after_a_step(const optim::Optimizer& optimizer) {
  optimizer.parameters()[0].sum().backward();
  optimizer.step();
  return optimizer.state_dict();
}

/// Everything that has training state, over a weight that is listed twice.
struct StatefulRun {
  explicit StatefulRun(double lr)
      : optimizer({{.params = {w, w}}, {.params = {b}, .lr = lr / 2, .amsgrad = true}}, {.lr = lr}) {}

  void step() const {
    optimizer.zero_grad();
    (sum(square(w - b)) + sum(w)).backward();
    optimizer.step();
    schedule.step();
    average.update();
  }
  List state() const {
    List all{w.detach(), b.detach()};
    for (const auto& part : {optimizer.state_dict(), schedule.state_dict(), average.state_dict()}) {
      for (const auto& [name, value] : part) all.push_back(value);
    }
    return all;
  }

  Tensor w = randn({3}, {.requires_grad = true});
  Tensor b = randn({1}, {.requires_grad = true});
  optim::AdamW optimizer;
  optim::SequentialLR schedule{optimizer, {optim::WarmupLR(optimizer, 3), optim::CosineAnnealingLR(optimizer, 9)}, {3}};
  optim::EMA average{{w, b, w}, {.decay = 0.5, .warmup = true}};
};

TENON_BACKEND_TEST(training_state, names) {
  const StatefulRun run(0.1);
  run.step();
  BOOST_CHECK_EQUAL(state_names(run.optimizer.state_dict()),
                    "param_groups.0.initial_lr param_groups.0.lr param_groups.1.initial_lr param_groups.1.lr "
                    "state.0.exp_avg state.0.exp_avg_sq state.0.step "
                    "state.1.exp_avg state.1.exp_avg_sq state.1.max_exp_avg_sq state.1.step step ");
  BOOST_CHECK_EQUAL(state_names(run.schedule.state_dict()), "step ");
  BOOST_CHECK_EQUAL(state_names(run.average.state_dict()), "average.0 average.1 step ");
  check_mentions(state_names(state_after_a_step(optim::SGD({run.w}, {.momentum = 0.5}))), {"state.0.momentum_buffer"});
  check_mentions(state_names(state_after_a_step(optim::RMSprop({run.w}, {.momentum = 0.5, .centered = true}))),
                 {"state.0.grad_avg state.0.momentum_buffer state.0.square_avg"});
}

TENON_BACKEND_TEST(training_state, of_another_kind_is_refused_whole) {
  const optim::Adam adam({leaf({1, 2})}, {.lr = 0.5});
  const StateDict other = state_after_a_step(optim::RMSprop({leaf({1, 2})}));
  TENON_CHECK_THROWS(ValueError, adam.load_state_dict(other), "Optimizer", "state.0.exp_avg_sq", "state.0.square_avg");
  TENON_CHECK_THROWS(ValueError, adam.load_state_dict(state_after_a_step(optim::Adam({leaf({1})}))), "[1]", "[2]");
  BOOST_CHECK_EQUAL(adam.lr(), 0.5);
}

TENON_BACKEND_TEST(training_state, loading_it_resumes_even_a_compiled_step) {
  const StatefulRun saved(0.1);
  const StatefulRun resumed(0.11);
  const auto step_saved = frozen([&] { saved.step(); });
  const auto step_resumed = frozen([&] { resumed.step(); });
  for (int i = 0; i < 3; ++i) step_saved();
  for (int i = 0; i < 5; ++i) step_resumed();

  const List from = saved.state();
  const List to = resumed.state();
  to[0].copy_(saved.w.detach());
  to[1].copy_(saved.b.detach());
  resumed.optimizer.load_state_dict(saved.optimizer.state_dict());
  resumed.schedule.load_state_dict(saved.schedule.state_dict());
  resumed.average.load_state_dict(saved.average.state_dict());
  BOOST_CHECK_EQUAL(resumed.optimizer.lr(), 0.1);
  BOOST_CHECK_EQUAL(resumed.schedule.step_count(), 3);
  for (int i = 0; i < 4; ++i) {
    step_saved();
    step_resumed();
  }
  for (std::size_t i = 0; i < from.size(); ++i) check_close(to[i], from[i], exact);
  BOOST_CHECK_EQUAL(resumed.average.update_count(), 7);
  BOOST_CHECK_EQUAL(step_resumed.stats().recordings, 2);
}

TENON_BACKEND_TEST(training_state, all_of_it_follows_a_model_that_moves) {
  const nn::Linear layer(2, 2, {.device = Device::cpu()});
  const optim::RMSprop optimizer(layer.parameters());
  const optim::WarmupLR schedule(optimizer, 4);
  const optim::EMA average(layer.parameters());
  layer.to(session.device());
  for (const auto& part : {schedule.state_dict(), optimizer.state_dict(), average.state_dict()}) {
    for (const auto& [name, value] : part) BOOST_CHECK(value.device() == session.device());
  }
}

TENON_BACKEND_TEST(groups, rates_are_set_together_or_apart) {
  const Tensor a = leaf({0});
  const Tensor b = leaf({0});
  const optim::SGD optimizer({{.params = {}}, {.params = {a}, .lr = 2}, {.params = {b}}}, {.lr = 1});
  BOOST_CHECK_EQUAL(optimizer.group_count(), 3);
  BOOST_CHECK(optimizer.parameters()[1].is_same(b));
  (a + b).backward();
  optimizer.step();
  optimizer.set_lr(10, 2);
  optimizer.step();
  optimizer.set_lr(100);
  optimizer.step();
  optimizer.set_lr(tensor(1000), 1);
  optimizer.step();
  check_values(cat({a, b}), {-1104, -211}, exact);
  BOOST_CHECK_EQUAL(optimizer.step_count(), 4);
}

TENON_BACKEND_TEST(groups, mistakes) {
  const Tensor a = leaf({0, 0});
  const Tensor b = leaf({0});
  TENON_CHECK_THROWS(ValueError, optim::Adam({{.params = {a, b}}, {.params = {a}}}), "Adam", "[2]", "group 0",
                     "group 1");
  TENON_CHECK_THROWS(ValueError, optim::Adam({{.params = {a}}, {.params = {b}, .beta1 = 1}}), "beta1");
  TENON_CHECK_THROWS(ValueError, optim::SGD({{.params = {a}}, {.params = {b}, .nesterov = true}}), "nesterov");
  TENON_CHECK_THROWS(ValueError, optim::SGD({a}, {.dampening = 2}), "dampening", "2");
  TENON_CHECK_THROWS(ValueError, optim::RMSprop({a}, {.alpha = 1}), "RMSprop", "alpha");
  TENON_CHECK_THROWS(ValueError, optim::RMSprop(std::vector<optim::RMSpropGroup>()), "no parameters");
  const optim::SGD optimizer({a}, {.lr = 0.5});
  TENON_CHECK_THROWS(IndexError, optimizer.lr(1), "group 1");
  TENON_CHECK_THROWS(IndexError, optimizer.set_lr(0.1, 1), "set_lr", "group 1");
  BOOST_CHECK_EQUAL(optimizer.lr(), 0.5);
}

TENON_BACKEND_TEST(optimizers, centered_rmsprop_survives_a_steady_gradient) {
  const Tensor x = zeros({64}, {.requires_grad = true});
  x.set_grad(rand({64}));
  const optim::RMSprop optimizer({x}, {.alpha = 0.3, .centered = true});
  for (int i = 0; i < 40; ++i) optimizer.step();
  BOOST_CHECK(all(isfinite(x)).item<bool>());
}

/// The kernels of a compiled step over `count` tensors with gradients.
std::size_t kernels_to_update(int count, const std::function<std::function<void()>(const List&)>& make_step) {
  List parameters;
  for (int i = 0; i < count; ++i) {
    parameters.push_back(randn({i + 2, 3}, {.requires_grad = true}));
    parameters.back().set_grad(randn({i + 2, 3}));
  }
  const auto step = compile(make_step(parameters));
  step();
  return step.plan().kernels.size();
}

template <class Kind>
std::function<void()> two_group_step(const List& x) {
  const Kind optimizer({{.params = List(x.begin(), x.begin() + 2), .lr = 0.5, .weight_decay = 0},
                        {.params = List(x.begin() + 2, x.end()), .weight_decay = 0.1}});
  return [optimizer] { optimizer.step(); };
}

TENON_BACKEND_TEST(training_launches, one_for_the_counts_and_one_for_all_groups) {
  if (!has_every_kernel()) return;
  for (const auto& make : {two_group_step<optim::SGD>, two_group_step<optim::Adam>, two_group_step<optim::AdamW>,
                           two_group_step<optim::RMSprop>}) {
    BOOST_CHECK_EQUAL(kernels_to_update(9, make), 2);
  }
  BOOST_CHECK_EQUAL(kernels_to_update(9, [](const List& x) { return [ema = optim::EMA(x)] { ema.update(); }; }), 2);
}

TENON_BACKEND_TEST(training_launches, an_optimizer_in_ordinary_ops_takes_one) {
  if (!has_every_kernel()) return;
  const auto lion = [](const List& parameters) {
    List means;
    for (const Tensor& x : parameters) means.push_back(zeros_like(x));
    return [=] {
      const NoGrad no_grad;
      for (std::size_t i = 0; i < parameters.size(); ++i) {
        parameters[i] -= 1e-4 * sign(0.9 * means[i] + 0.1 * parameters[i].grad());
        means[i].copy_(0.99 * means[i] + 0.01 * parameters[i].grad());
      }
    };
  };
  BOOST_CHECK_EQUAL(kernels_to_update(9, lion), 1);
}

TENON_BACKEND_TEST(schedules, mistakes) {
  using namespace optim;
  const SGD optimizer({leaf({0})}, {.lr = 1});
  TENON_CHECK_THROWS(ValueError, WarmupLR(optimizer, 0), "warmup_steps", "0");
  TENON_CHECK_THROWS(ValueError, CosineAnnealingLR(optimizer, -1), "t_max", "-1");
  TENON_CHECK_THROWS(ValueError, CosineAnnealingLR(optimizer, 1, nan), "eta_min");
  TENON_CHECK_THROWS(ValueError, LinearLR(optimizer, {.end_factor = -1}), "end_factor");
  TENON_CHECK_THROWS(ValueError, LinearLR(optimizer, {.total_iters = 0}), "total_iters");
  const StepLR own(optimizer, 1);
  const StepLR foreign(SGD({leaf({0})}), 1);
  TENON_CHECK_THROWS(ValueError, SequentialLR(optimizer, {own, own}, {}), "2 schedules", "1 milestones");
  TENON_CHECK_THROWS(ValueError, SequentialLR(optimizer, {own, own, own}, {5, 3}), "3 follows 5");
  TENON_CHECK_THROWS(ValueError, SequentialLR(optimizer, {own, foreign}, {1}), "schedule 1", "another optimizer");
  TENON_CHECK_THROWS(ValueError, ChainedScheduler(optimizer, {}), "no schedules");

  Shape shape;
  const Schedule unsteady(optimizer, [&](const Tensor&) { return ones(shape); });
  shape = {2};
  TENON_CHECK_THROWS(ShapeError, unsteady.step(), "factor", "[2]");
  BOOST_CHECK_EQUAL(unsteady.step_count(), 0);
  BOOST_CHECK_EQUAL(optimizer.lr(), 1);
}

TENON_BACKEND_TEST(ema, warms_up) {
  const Tensor x = tensor({5.0}, {float64});
  const optim::EMA average({x}, {.decay = 0.2, .warmup = true});
  // The decay is 0 for the first update, then 2/11, then 0.2 rather than 3/12.
  for (const auto& [value, expected] : {std::pair{11.0, 11.0}, {0.0, 2.0}, {7.0, 6.0}}) {
    x.fill_(value);
    average.update();
    check_values(average.averages()[0], {expected});
  }
}

TENON_BACKEND_TEST(ema, is_lent_to_half_precision_weights_and_taken_back) {
  const Tensor x = ones({2}, {.dtype = bfloat16, .requires_grad = true});
  const optim::EMA average({x}, {.decay = 1 - 0x1p-10});
  average.update();
  x.detach().fill_(2);
  average.update();
  {
    const auto averaged = average.average_parameters();
    check_values(x, {1, 1}, exact);
  }
  check_values(x, {2, 2}, exact);
  const Tensor wide = zeros({2});
  average.copy_to({wide});
  check_values(wide, Line(2, 1 + 0x1p-10), exact);
}

TENON_BACKEND_TEST(ema, mistakes) {
  const Tensor x = leaf({1});
  TENON_CHECK_THROWS(ValueError, optim::EMA({x}, {.decay = 1.5}), "decay", "1.5");
  TENON_CHECK_THROWS(ValueError, optim::EMA(TensorList()), "no parameters");
  TENON_CHECK_THROWS(DTypeError, optim::EMA({tensor({1})}), "EMA", "int64");
  const optim::EMA average({x, leaf({1, 2})});
  const Tensor target = zeros({1});
  TENON_CHECK_THROWS(ValueError, average.copy_to({target}), "2 averages", "1 tensors");
  TENON_CHECK_THROWS(ShapeError, average.copy_to({target, zeros({3})}), "[3]", "[2]");
  check_values(target, {0});
}

TENON_BACKEND_TEST(clipping, by_value) {
  const Tensor x = leaf({0, 0, 0, 0});
  x.set_grad(tensor({-3.0, 0.5, inf, nan}, {float64}));
  clip_grad_value_({x, leaf({0})}, 2);
  check_values(x.grad(), {-2, 0.5, 2, nan}, exact);
  TENON_CHECK_THROWS(ValueError, clip_grad_value_({x}, -1), "clip_grad_value_", "-1");
}

// Not with the loader's cases, since the write meets the workers' reads, whose results are dropped.
TENON_BACKEND_TEST(training_state, a_loader_shows_a_write_to_its_tensors_at_once) {
  const Tensor values = zeros({50}, {.device = Device::cpu()});
  int taken = 0;
  for (const data::Batch& batch : data::DataLoader({values})) {
    check_values(batch[0], {1.0 * taken++});
    values += 1;
  }
}

}  // namespace
}  // namespace tenon::test
