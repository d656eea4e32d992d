// A session's mixed precision and its dynamic loss scale.

#include "tests/compiler/scenario.hpp"

#include <thread>

namespace tenon::test {
namespace {

/// One product, whose gradient for each weight is `slope`. In float16 it overflows once `slope` times the scale does.
struct ScaledProduct {
  Tensor loss(const TensorOrScalar& slope) const { return sum(matmul(ones({1, 2}), w).to(float32)) * slope; }
  StepFunction training(const optim::Optimizer& optimizer) const {
    return [this, optimizer](const List& slope) {
      optimizer.zero_grad();
      loss(slope[0]).backward();
      optimizer.step();
      return List{};
    };
  }

  Tensor w = ones({2, 1}, {.requires_grad = true});
};

List copy_of_state(const optim::Optimizer& optimizer) {
  List copies;
  for (const Tensor& parameter : optimizer.parameters()) copies.push_back(parameter.detach().clone());
  for (const auto& [name, value] : optimizer.state_dict()) copies.push_back(value.clone());
  return copies;
}

TENON_BACKEND_TEST(mixed_precision, the_session_autocasts_unless_a_scope_chooses) {
  const Tensor x = ones({2, 2});
  const auto product_type = [&] { return matmul(x, x).dtype(); };
  BOOST_CHECK(!session.mixed_precision());
  session.enable_mixed_precision();
  BOOST_CHECK(session.mixed_precision() == MixedPrecisionConfig({float16, 65536, 2000, 2}));
  BOOST_CHECK_EQUAL(product_type(), float16);
  BOOST_CHECK_EQUAL(softmax(matmul(x, x), 1).dtype(), float32);
  {
    const Autocast off(std::nullopt);
    {
      const Autocast other(bfloat16);
      BOOST_CHECK_EQUAL(product_type(), bfloat16);
    }
    BOOST_CHECK_EQUAL(product_type(), float32);
  }
  {
    const DeviceSession other(session.device());
    BOOST_CHECK_EQUAL(product_type(), float32);
  }
  BOOST_CHECK_EQUAL(product_type(), float16);
  session.disable_mixed_precision();
  BOOST_CHECK_EQUAL(product_type(), float32);
}

TENON_BACKEND_TEST(mixed_precision, scaling_saves_small_gradients_and_shows_true_values) {
  const double tiny = 0x1p-30;
  const ScaledProduct model;
  session.enable_mixed_precision({.loss_scaling = false});
  model.loss(tiny).backward();
  check_values(model.w.grad(), {0, 0}, exact);

  session.enable_mixed_precision();
  model.w.set_grad({});
  model.loss(tiny).backward();
  check_values(model.w.grad(), {tiny, tiny}, exact);
  // Gradients add up across a change of scale, and from a given seed.
  session.enable_mixed_precision({.initial_scale = 1024});
  model.loss(tiny).backward({.gradient = tensor(2.0)});
  check_values(model.w.grad(), {3 * tiny, 3 * tiny}, exact);
  check_near(clip_grad_norm_({model.w}, 1).item<double>(), std::sqrt(18) * tiny, 1e-6);
  check_values(grad(model.loss(3), {model.w})[0], {3, 3}, exact);
}

TENON_BACKEND_TEST(mixed_precision, hooks_see_true_values) {
  session.enable_mixed_precision();
  const ScaledProduct model;
  Line seen;
  const auto doubling = [&](const Tensor& gradient) {
    seen.push_back(amax(gradient).item<double>());
    return gradient * 2;
  };
  const Tensor product = matmul(ones({1, 2}), model.w);
  product.register_hook(doubling);
  model.w.register_hook(doubling);
  (sum(product.to(float32)) * 0x1p-30).backward();
  BOOST_CHECK(seen == Line({0x1p-30, 0x1p-29}));
  check_values(model.w.grad(), Line(2, 0x1p-28), exact);
}

TENON_BACKEND_TEST(mixed_precision, a_skipped_step_changes_only_the_scale) {
  for (int variant = 0; variant < 8; ++variant) {
    BOOST_TEST_INFO_SCOPE("variant " << variant);
    session.enable_mixed_precision({.initial_scale = 1024, .growth_window = 3});
    const optim::LossScaler scaler;
    const ScaledProduct model;
    const Tensor fine = leaf({1});
    const TensorList parameters{fine, model.w};
    const std::array<optim::Optimizer, 4> kinds{optim::SGD(parameters, {.momentum = 0.9}),
                                                optim::Adam(parameters, {.amsgrad = true}),
                                                optim::AdamW({{.params = {fine}}, {.params = {model.w}}}),
                                                optim::RMSprop(parameters, {.momentum = 0.5, .centered = true})};
    const optim::Optimizer& optimizer = kinds.at(variant / 2);
    Trial trial(variant % 2 == 1 ? Trial::Traced : Trial::Eager);
    const StepFunction step = trial.step([&](const List& slope) {
      optimizer.zero_grad();
      (model.loss(slope[0]) + sum(fine)).backward();
      // Neither may hide an overflow.
      clip_grad_value_(parameters, 5);
      if (variant >= 4) clip_grad_norm_(parameters, 1);
      optimizer.step();
      return List{};
    });

    // Each slope, and the scale after its step.
    const std::vector<std::pair<double, double>> course{{1, 1024}, {1, 1024},  {100, 512},  {100, 512}, {1, 512},
                                                        {1, 1024}, {nan, 512}, {-200, 256}, {1, 256}};
    for (const auto& [slope, scale] : course) {
      const bool overflows = scale < scaler.scale();
      const List before = copy_of_state(optimizer);
      const List arguments{tensor(slope)};
      session.reset_report();
      step(arguments);
      if (has_every_kernel()) BOOST_CHECK_EQUAL(session.report().downloads.count, 0);
      BOOST_CHECK_EQUAL(scaler.scale(), scale);
      const List after = copy_of_state(optimizer);
      for (std::size_t i = 0; i < after.size() && overflows; ++i) check_close(after[i], before[i], exact);
      BOOST_CHECK_EQUAL(equal(after[1], before[1]), overflows);
    }
    BOOST_CHECK_EQUAL(optimizer.step_count(), 6);
    BOOST_CHECK_EQUAL(scaler.skipped_steps(), 3);
    BOOST_CHECK_EQUAL(trial.total(&CompileStats::replays), variant % 2 == 1 ? 8 : 0);
  }
}

TENON_BACKEND_TEST(mixed_precision, the_scale_stays_inside_its_bounds) {
  for (const bool compiles : {false, true}) {
    for (const auto& [slope, bound] : {std::pair{0.0, 0x1p24}, {inf, 1.0}}) {
      session.enable_mixed_precision({.growth_window = 2});
      const Tensor w = zeros({1}, {.requires_grad = true});
      const Tensor seed = tensor({slope});
      const optim::SGD optimizer({w});
      Trial trial(compiles ? Trial::Traced : Trial::Eager);
      const StepFunction step = trial.step([&](const List&) {
        optimizer.zero_grad();
        w.backward({.gradient = seed});
        optimizer.step();
        return List{};
      });
      for (int i = 0; i < 10'000; ++i) step({});
      BOOST_CHECK_EQUAL(optim::LossScaler().scale(), bound);
      BOOST_CHECK_EQUAL(optimizer.step_count(), slope == 0 ? 10'000 : 0);
      check_values(w, {0}, exact);
    }
  }
}

TENON_SCENARIO(mixed_precision, with_recomputation_and_parts_on_the_host) {
  DeviceSession session = DeviceSession::current();
  for (const SessionOptions& options :
       {SessionOptions{}, SessionOptions{.backward_on_cpu = true}, SessionOptions{.optimizer_on_cpu = true}}) {
    session.set_options(options);
    session.enable_mixed_precision({.initial_scale = 1024});
    const ScaledProduct model;
    const Tensor on_host = ones({2, 2}, {.device = Device::cpu(), .requires_grad = true});
    const optim::SGD optimizer({on_host, model.w}, {.lr = 1});
    const StepFunction step = trial.step([&](const List& slope) {
      optimizer.zero_grad();
      const auto product = [&](const Tensor& x) { return matmul(matmul(x, on_host), model.w); };
      (sum(checkpoint(product, ones({1, 2})).to(float32)) * slope[0]).backward();
      optimizer.step();
      return List{};
    });
    for (const double slope : {1000.0, 0.0, 1000.0, 0.25}) step({tensor(slope)});
    check_values(on_host, Line(4, 0.75), exact);
    check_values(model.w, {0.5, 0.5}, exact);
    BOOST_CHECK_EQUAL(optim::LossScaler().scale(), 256);
    trial.see({on_host});
  }
}

TENON_BACKEND_TEST(mixed_precision, an_overflow_outlasts_accumulation) {
  session.enable_mixed_precision({.initial_scale = 1024});
  const ScaledProduct model;
  const optim::SGD optimizer({model.w});
  for (const double slope : {100, 1}) model.loss(slope).backward();
  optimizer.step();
  check_values(model.w, {1, 1}, exact);
  BOOST_CHECK_EQUAL(optim::LossScaler().scale(), 512);
}

TENON_BACKEND_TEST(mixed_precision, two_optimizers_count_one_backward_once) {
  session.enable_mixed_precision({.initial_scale = 1024, .growth_window = 2});
  const std::array<ScaledProduct, 2> models;
  const auto scale_after = [&](double first, double second) {
    for (const ScaledProduct& model : models) model.w.set_grad({});
    (models[0].loss(first) + models[1].loss(second)).backward();
    for (const ScaledProduct& model : models) optim::SGD({model.w}, {.lr = 1}).step();
    return optim::LossScaler().scale();
  };
  BOOST_CHECK_EQUAL(scale_after(1, 1), 1024);
  BOOST_CHECK_EQUAL(scale_after(1, 1), 2048);
  BOOST_CHECK_EQUAL(scale_after(1000, 1000), 1024);
  BOOST_CHECK_EQUAL(scale_after(1, 1000), 512);
  BOOST_CHECK_EQUAL(scale_after(1000, 2), 256);
  check_values(cat({models[0].w, models[1].w}), {-2, -2, -3, -3}, exact);
}

TENON_SCENARIO(mixed_precision, an_optimizer_of_ones_own) {
  DeviceSession::current().enable_mixed_precision({.initial_scale = 1024});
  const optim::LossScaler scaler;
  const ScaledProduct model;
  const StepFunction step = trial.step([&](const List& slope) {
    model.w.set_grad({});
    model.loss(slope[0]).backward();
    const Tensor proceeds = scaler.update({model.w});
    const NoGrad no_grad;
    model.w.copy_(where(proceeds, model.w - model.w.grad(), model.w));
    return List{proceeds};
  });
  for (const double slope : {1, 2, 1000, 4}) trial.see(step({tensor(slope)}));
  check_values(model.w, {-6, -6}, exact);
  BOOST_CHECK_EQUAL(scaler.scale(), 512);
}

TENON_SCENARIO(mixed_precision, a_plan_follows_the_settings) {
  DeviceSession session = DeviceSession::current();
  const ScaledProduct model;
  const optim::SGD optimizer({model.w}, {.lr = 1});
  const StepFunction step = trial.step(model.training(optimizer));
  // With one dtype throughout, so that only the settings tell the plans apart.
  const std::array<MixedPrecisionConfig, 4> configs{{{.initial_scale = 256, .growth_window = 1},
                                                     {.initial_scale = 256, .growth_window = 1, .factor = 4},
                                                     {.initial_scale = 256, .growth_window = 1, .max_scale = 512},
                                                     {.loss_scaling = false}}};
  for (std::size_t round = 0; round < 10; ++round) {
    round % 5 < 4 ? session.enable_mixed_precision(configs.at(round % 5)) : session.disable_mixed_precision();
    for (int i = 0; i < 3; ++i) step({tensor(0x1p-28)});
    BOOST_CHECK_EQUAL(optim::LossScaler().scale(), (Line{2048, 16384, 512, 1, 1}[round % 5]));
    check_values(model.w.grad(), Line(2, round % 5 == 3 ? 0 : 0x1p-28), exact);
    trial.see({model.w.grad()});
  }
}

TENON_BACKEND_TEST(mixed_precision, trains_as_float32_does) {
  const auto losses = [&](const std::optional<MixedPrecisionConfig>& config) {
    config ? session.enable_mixed_precision(*config) : session.disable_mixed_precision();
    manual_seed(1);
    const Learner learner;
    const List batch = Learner::batch(32);
    const auto step = compile(learner.training());
    List all;
    for (int i = 0; i < 10; ++i) all.push_back(step(batch)[0]);
    BOOST_CHECK_EQUAL(learner.model.parameters()[0].grad().dtype(), float32);
    return stack(all);
  };
  const Tensor expected = losses(std::nullopt);
  const Tensor mixed = losses(MixedPrecisionConfig{});
  BOOST_CHECK(!equal(mixed, expected));
  check_close(mixed, expected, within(2e-3));
}

TENON_BACKEND_TEST(mixed_precision, without_scaling_nothing_more_is_launched) {
  const Learner learner;
  const List batch = Learner::batch();
  const auto launches = [&] {
    session.reset_report();
    learner.train(batch);
    return session.report().device_launches;
  };
  launches();  // The first step also makes the moments.
  const std::uint64_t under_scope = [&] {
    const Autocast autocast(bfloat16);
    return launches();
  }();
  session.enable_mixed_precision({.dtype = bfloat16});
  BOOST_CHECK(!optim::LossScaler().is_enabled() && optim::LossScaler().state_dict().empty());
  BOOST_CHECK(optim::LossScaler().update(learner.model.parameters()).item<bool>());
  BOOST_CHECK_EQUAL(launches(), under_scope);
  session.enable_mixed_precision({.dtype = bfloat16, .loss_scaling = true});
  if (has_every_kernel()) BOOST_CHECK_GT(launches(), under_scope);
}

TENON_BACKEND_TEST(mixed_precision, its_state_is_live_and_bounded) {
  session.enable_mixed_precision({.growth_window = 5, .max_scale = 65536});
  const optim::LossScaler scaler(session);
  const ScaledProduct model;
  const StepFunction step = model.training(optim::SGD({model.w}));
  scaler.load_state_dict({{"scale", tensor(8.0)}, {"growth_tracker", tensor(4)}, {"skipped_steps", tensor(2)}});
  BOOST_CHECK_EQUAL(scaler.skipped_steps(), 2);
  step({tensor(1.0)});
  BOOST_CHECK_EQUAL(scaler.scale(), 16);
  for (const auto& [loaded, used] : {std::pair{1e300, 65536.0}, {nan, 1.0}}) {
    scaler.state_dict().at("scale").fill_(loaded);
    step({tensor(0.25)});
    BOOST_CHECK_EQUAL(scaler.scale(), used);
    check_values(model.w.grad(), {0.25, 0.25}, exact);
  }
}

TENON_BACKEND_TEST(mixed_precision, mistakes) {
  const MixedPrecisionConfig config{.initial_scale = 4};
  session.enable_mixed_precision(config);
  TENON_CHECK_THROWS(DTypeError, session.enable_mixed_precision({.dtype = float32}), "float32");
  TENON_CHECK_THROWS(ValueError, session.enable_mixed_precision({.initial_scale = nan}), "initial_scale", "nan");
  TENON_CHECK_THROWS(ValueError, session.enable_mixed_precision({.growth_window = 0}), "growth_window");
  TENON_CHECK_THROWS(ValueError, session.enable_mixed_precision({.factor = 0.5}), "factor", "0.5");
  TENON_CHECK_THROWS(ValueError, session.enable_mixed_precision({.min_scale = 0}), "min_scale");
  TENON_CHECK_THROWS(ValueError, session.enable_mixed_precision({.max_scale = inf}), "max_scale");
  TENON_CHECK_THROWS(ValueError, session.enable_mixed_precision({.max_scale = 1024}), "65536", "1024");
  TENON_CHECK_THROWS(CompileError, frozen([&] { session.disable_mixed_precision(); })(), "outside");
  BOOST_CHECK(session.mixed_precision() == config);
  BOOST_CHECK_EQUAL(optim::LossScaler().scale(), 4);

  const Tensor inner = leaf({1});
  const CustomOp reentrant(
      "reentrant", [](const TensorList& x) { return TensorList{x[0] * 2}; },
      [&](const CustomOp::Context& context) {
        inner.backward({.gradient = context.grad_outputs[0]});
        return context.grad_outputs;
      });
  TENON_CHECK_THROWS(AutogradError, reentrant({leaf({1})})[0].backward(), "loss scaling", "reentrant", "grad()");
  BOOST_CHECK(!inner.grad().defined());
}

TENON_BACKEND_TEST(mixed_precision, an_overflow_leaves_running_statistics_alone) {
  session.enable_mixed_precision({.initial_scale = 1});
  const nn::Sequential model{nn::Linear(ones({2, 2})), nn::BatchNorm1d(2)};
  const optim::SGD optimizer(model.parameters());
  const auto step = compile([&](const Tensor& x) {
    optimizer.zero_grad();
    model(x).square().sum().backward();
    optimizer.step();
  });
  for (int call = 0; call < 3; ++call) step(tensor({{6e4, 6e4}, {1.0, 2.0}}));
  BOOST_CHECK_EQUAL(optim::LossScaler().skipped_steps(), 3);
  step(tensor({{0.5, 0.5}, {1.0, 2.0}}));
  check_values(model.state_dict().at("1.running_mean"), {0.2, 0.2});
  check_values(model.state_dict().at("1.running_var"), {1.1, 1.1});

  // The variance is finite, but too large for its buffer.
  const nn::BatchNorm1d half(1, {.dtype = float16});
  half(tensor({{6e4}, {-6e4}}, {float16}));
  check_values(half.running_var, {1});
}

TENON_BACKEND_TEST(mixed_precision, a_step_on_another_thread_is_skipped_too) {
  session.enable_mixed_precision();
  const nn::Linear layer(ones({1, 2}));
  const optim::SGD optimizer(layer.parameters(), {.lr = 1});
  const auto backward = compile([&](const Tensor& x) {
    optimizer.zero_grad();
    layer(x).sum().backward();
  });
  for (int call = 0; call < 3; ++call) {
    backward(full({1, 2}, 6e4));
    std::jthread([&] {
      const DeviceSession own(session.device());
      optimizer.step();
    }).join();
    check_values(layer.weight, {1, 1}, exact);
  }
  BOOST_CHECK(optim::LossScaler().skipped_steps() == 3 && optim::LossScaler().scale() == 8192);
}

}  // namespace
}  // namespace tenon::test
