// Saving, resuming, damaged files and the stored formats of checkpoints.

#include "tests/io/file_support.hpp"
#include "tests/support/test_backend.hpp"

#include <algorithm>

namespace tenon::test {
namespace {

struct ResumedNetwork : nn::Module {
  explicit ResumedNetwork(DType dtype)
      : first(register_module("first", nn::Linear(3, 3, {.dtype = dtype}))),
        last(register_module("last", nn::Linear(first.weight))),
        calls(register_buffer("calls", tensor(0))) {}
  Tensor operator()(const Tensor& x) const {
    calls += 1;
    const Tensor hidden = first(x).tanh();
    return last(where(rand(hidden.shape(), {float64}) >= 0.25, hidden * (1 / 0.75), 0));
  }

  nn::Linear first;
  nn::Linear last;
  Tensor calls;
};

struct RunSetup {
  std::uint64_t seed = 1;
  double lr = 0.1;
  DType dtype = float32;
  bool compiled = false;
};

/// A run with every part that a checkpoint holds, in the current session. The fixture of version 1 is one of these.
struct WholeRun {
  static ResumedNetwork start(const RunSetup& setup) {
    manual_seed(setup.seed);
    // In float16 the scale overflows at first, and again once it has grown back.
    DeviceSession::current().enable_mixed_precision({.initial_scale = 1 << 17, .growth_window = 3});
    return ResumedNetwork(setup.dtype);
  }

  Tensor step(const Tensor& x, const Tensor& y) const {
    optimizer.zero_grad();
    Tensor loss = mse_loss(model(x).to(setup.dtype), y);
    loss.backward();
    optimizer.step();
    schedule.step();
    ema.update();
    return loss;
  }

  /// Returns the losses.
  Line train(int steps) const {
    Line losses;
    for (int i = 0; i < steps; ++i) {
      const data::Batch batch = loader.next();
      losses.push_back((setup.compiled ? compiled(batch[0], batch[1]) : step(batch[0], batch[1])).item<double>());
    }
    return losses;
  }

  TrainingState parts() const { return {model, optimizer, schedule, ema, loader}; }

  /// Read from the parts themselves, not through a checkpoint.
  StateDict snapshot() const {
    StateDict all;
    const auto add = [&](const std::string& part, const auto& named) {
      for (const auto& [name, tensor] : named) all[part + name] = tensor.cpu().clone();
    };
    add("model ", model.state_dict());
    add("optimizer ", optimizer.state_dict());
    add("schedule ", schedule.state_dict());
    add("ema ", ema.state_dict());
    add("loader ", loader.state_dict());
    add("scaler ", optim::LossScaler().state_dict());
    return all;
  }

  RunSetup setup;
  ResumedNetwork model = start(setup);
  optim::AdamW optimizer{{{.params = {model.first.weight}}, {.params = {model.first.bias}, .weight_decay = 0}},
                         {.lr = setup.lr}};
  optim::StepLR schedule{optimizer, 4, 0.5};
  optim::EMA ema{model.parameters(), {.decay = 0.9, .warmup = true}};
  Tensor samples = sin(arange(30, {.dtype = setup.dtype, .device = Device::cpu()})).reshape({10, 3});
  data::DataLoader loader{{samples, cos(samples * 3)}, {.batch_size = 4, .shuffle = true}};
  Compiled<std::function<Tensor(const Tensor&, const Tensor&)>> compiled{
      [this](const Tensor& x, const Tensor& y) { return step(x, y); }, {}};
};

const SessionOptions repeatable{.strict = has_every_kernel(), .deterministic = true};

TENON_BACKEND_TEST(checkpoint_file, a_resumed_run_equals_an_unbroken_one) {
  const ScratchFile scratch;
  session.set_options(repeatable);
  for (const bool compiled : {false, true}) {
    const WholeRun unbroken{{.compiled = compiled}};
    const Line losses = unbroken.train(14);
    BOOST_CHECK(optim::LossScaler().skipped_steps() > 0 && unbroken.optimizer.step_count() > 7);
    const StateDict end = unbroken.snapshot();
    for (const int stop : {0, 3, 7}) {
      BOOST_TEST_INFO_SCOPE("compiled " << compiled << ", saved after " << stop);
      const WholeRun interrupted{{.compiled = compiled}};
      interrupted.train(stop);
      save_checkpoint(scratch.path, interrupted.parts());
      const Line rest(losses.begin() + stop, losses.end());
      BOOST_CHECK(interrupted.train(14 - stop) == rest);

      // Back in time, with its plans in place.
      const auto recordings = interrupted.compiled.stats().recordings;
      load_checkpoint(scratch.path, interrupted.parts());
      BOOST_CHECK(interrupted.train(14 - stop) == rest);
      BOOST_CHECK_EQUAL(interrupted.compiled.stats().recordings, recordings);

      const DeviceSession later(session.device(), repeatable);
      const WholeRun resumed{{.seed = 2, .lr = 0.11, .compiled = compiled}};
      load_checkpoint(scratch.path, resumed.parts());
      BOOST_CHECK(resumed.train(14 - stop) == rest);
      check_identical(resumed.snapshot(), end);
    }
  }
}

TENON_BACKEND_TEST(checkpoint_file, restores_the_rate_the_moments_and_the_ties) {
  const ScratchFile scratch;
  const WholeRun saved{{.dtype = float64}};
  saved.train(3);
  save_checkpoint(scratch.path, saved.parts());
  const StateDict expected = saved.snapshot();
  const WholeRun run{{.seed = 2, .lr = 0.11, .dtype = float64}};
  load_checkpoint(scratch.path, run.parts());
  BOOST_CHECK_EQUAL(run.optimizer.lr(), 0.1);
  check_identical(run.snapshot(), expected);
  BOOST_CHECK(!io::load_safetensors(scratch.path).contains("model.last.weight"));
  run.train(1);
  check_identical(run.model.state_dict().at("last.weight"), run.model.first.weight);
}

TENON_BACKEND_TEST(checkpoint_file, moves_between_devices) {
  const ScratchFile scratch;
  for (const Device& other : {Device::cpu(), TestDevice().device}) {
    for (const auto& [from, to] : {std::pair(session.device(), other), std::pair(other, session.device())}) {
      const DeviceSession before(from);
      const WholeRun saved{{.dtype = float64}};
      saved.train(4);
      save_checkpoint(scratch.path, saved.parts());
      const StateDict expected = saved.snapshot();
      const Line losses = saved.train(4);

      const DeviceSession after(to);
      const WholeRun run{{.seed = 2, .dtype = float64}};
      load_checkpoint(scratch.path, run.parts());
      BOOST_CHECK(run.model.first.weight.device() == to);
      check_identical(run.snapshot(), expected);
      check_close(Array{{4}, run.train(4)}, Array{{4}, losses}, within(1e-9));
    }
  }
}

TENON_BACKEND_TEST(checkpoint_file, saved_after_the_last_batch_it_resumes_with_the_end_of_the_epoch) {
  const ScratchFile scratch;
  const data::DataLoader saved({arange(2)});
  for ([[maybe_unused]] const data::Batch& batch : saved) save_checkpoint(scratch.path, {.loader = saved});
  const data::DataLoader loader({arange(2)});
  load_checkpoint(scratch.path, {.loader = loader});
  BOOST_CHECK_EQUAL(loader.epoch(), 0);
  BOOST_CHECK(loader.begin() == loader.end());
  BOOST_CHECK_EQUAL(loader.epoch(), 1);
}

// A stored file: never write it again, and let a later format add one of its own.
TENON_BACKEND_TEST(checkpoint_file, version_1_resumes) {
  const ScratchFile scratch;
  const std::string fixture = fixture_file("checkpoint_v1.safetensors");
  const WholeRun unbroken{{.dtype = float64}};
  unbroken.train(5);
  save_checkpoint(scratch.path, unbroken.parts(), {.metadata = {{"note", "after 5 steps"}}});
  BOOST_CHECK(io::SafetensorsFile(scratch.path).keys() == io::SafetensorsFile(fixture).keys());
  io::Metadata metadata = io::SafetensorsFile(scratch.path).metadata();
  std::erase_if(metadata, [](const auto& item) { return item.first.starts_with("tenon.checksum"); });
  BOOST_CHECK(metadata == io::SafetensorsFile(fixture).metadata());
  unbroken.train(6);
  const StateDict expected = unbroken.snapshot();

  const WholeRun run{{.seed = 2, .lr = 0.11, .dtype = float64}};
  BOOST_CHECK((load_checkpoint(fixture, run.parts()) == io::Metadata{{"note", "after 5 steps"}}));
  BOOST_CHECK(run.optimizer.step_count() == 5 && run.loader.epoch() == 1 && run.loader.position() == 8);
  run.train(6);
  for (const auto& [name, tensor] : run.snapshot()) check_close(tensor, expected.at(name), within(1e-9));
}

/// A frozen base under an adapter, in a loop that has had another inside it. The fixture of version 2 is one of these.
struct AdapterRun {
  AdapterRun() {
    for (const Tensor& parameter : model.parameters()) parameter.detach().fill_(0.5);
    model.parameters()[0].requires_grad_(false);
  }

  /// One epoch, in which `meanwhile` follows each step.
  void train(const std::function<void()>& meanwhile) const {
    for (const data::Batch& batch : loader) {
      optimizer.zero_grad();
      model(batch[0]).square().sum().backward();
      optimizer.step();
      BOOST_CHECK_EQUAL(std::ranges::distance(loader), 4);
      meanwhile();
    }
  }
  TrainingState parts() const { return {.model = model, .optimizer = optimizer, .loader = loader, .random = false}; }

  nn::Sequential model{nn::Linear(1, 2, {.bias = false, .dtype = float64}), nn::Linear(2, 1, {.dtype = float64})};
  optim::AdamW optimizer{model.parameters(), {.lr = 0.1}};
  data::DataLoader loader{{arange(4, {float64}).view({4, 1})}, {.shuffle = true, .seed = 5}};
};

TENON_BACKEND_TEST(checkpoint_file, version_2_resumes) {
  const ScratchFile scratch;
  const std::string fixture = fixture_file("checkpoint_v2.safetensors");
  const AdapterRun unbroken;
  unbroken.train([&] {
    if (unbroken.optimizer.step_count() == 2) save_checkpoint(scratch.path, unbroken.parts());
  });
  unbroken.train([] {});
  const io::SafetensorsFile saved(scratch.path);
  BOOST_CHECK(saved.keys() == io::SafetensorsFile(fixture).keys());
  BOOST_CHECK_EQUAL(saved.metadata().at("tenon.checkpoint.version"), "2");
  BOOST_CHECK_EQUAL(std::ranges::count(saved.keys(), "optimizer.state.0.exp_avg"), 0);

  for (const std::string& path : {fixture, scratch.path}) {
    const AdapterRun run;
    load_checkpoint(path, run.parts());
    for (int epoch = 0; epoch < 2; ++epoch) run.train([] {});
    for (const auto& [name, values] : unbroken.model.state_dict()) {
      check_close(run.model.state_dict().at(name), values, path == fixture ? within(1e-12) : exact);
    }
  }
}

TENON_BACKEND_TEST(checkpoint_file, only_what_has_had_a_gradient_has_moments) {
  const Tensor frozen = zeros({1 << 18});
  const Tensor trained = leaf({1});
  const std::size_t before = session.device().pool_stats().allocated_bytes;
  const optim::AdamW optimizer({frozen, trained});
  const auto step = compile([&] {
    optimizer.zero_grad();
    (trained + frozen[0]).sum().backward();
    optimizer.step();
  });
  for (int call = 0; call < 3; ++call) step();
  StateDict state;
  for (const auto& [name, values] : optimizer.state_dict()) state[name] = values.cpu().clone();
  BOOST_CHECK(state.contains("state.1.exp_avg") && !state.contains("state.0.exp_avg"));

  // As in format 1.
  StateDict with_zeros = state;
  with_zeros["state.0.exp_avg"] = with_zeros["state.0.exp_avg_sq"] = zeros({1}).expand(frozen.shape());
  optimizer.load_state_dict(with_zeros);
  BOOST_CHECK_LT(session.device().pool_stats().allocated_bytes, before + frozen.numel());

  frozen.requires_grad_();
  for (int call = 0; call < 3; ++call) step();
  check_values(optimizer.state_dict().at("state.0.exp_avg")[0], {1 - 0.9 * 0.9 * 0.9});
  optimizer.load_state_dict(state);
  check_values(optimizer.state_dict().at("state.0.exp_avg")[0], {0});
  state.erase("state.1.exp_avg");
  state.erase("state.1.exp_avg_sq");
  TENON_CHECK_THROWS(ValueError, optimizer.load_state_dict(state), "missing: state.1.exp_avg");
}

TENON_TEST(checkpoint_file, any_flipped_bit_is_refused) {
  const ScratchFile scratch;
  const DeviceSession session("cpu");
  const nn::Linear model(full({1, 1}, 0.5));
  const TrainingState parts{.model = model, .optimizer = optim::SGD(model.parameters()), .extra = {{"best", ones({})}}};
  save_checkpoint(scratch.path, parts, {.metadata = {{"note", "text"}}});
  const std::string whole = file_bytes(scratch.path);
  model.weight.detach().fill_(2);
  for (std::size_t bit = 0; bit < 8 * whole.size(); ++bit) {
    BOOST_TEST_INFO_SCOPE("bit " << bit);
    std::string damaged = whole;
    damaged[bit / 8] = static_cast<char>(damaged[bit / 8] ^ 1 << bit % 8);
    TENON_CHECK_THROWS(FileError, load_checkpoint(scratch.holding(damaged), parts), scratch.path);
  }
  check_values(model.weight, {2});
  load_checkpoint(scratch.holding(whole), parts);
  check_values(model.weight, {0.5});
}

TENON_BACKEND_TEST(checkpoint_file, other_versions_and_plain_weights_are_refused) {
  const ScratchFile scratch;
  const auto load_version = [&](const char* version) {
    io::save_safetensors(scratch.path, {{"later.part", ones({1})}},
                         {.metadata = {{"tenon.checkpoint.version", version}, {"tenon.later", ""}}});
    return load_checkpoint(scratch.path, {.random = false});
  };
  BOOST_CHECK(load_version("1").empty());
  TENON_CHECK_THROWS(FileError, load_version("3"), scratch.path, "version 3", "up to 2", "upgrade");
  for (const char* version : {"", "0", "1.5", "-1", "one", "99999999999999999999"}) {
    TENON_CHECK_THROWS(FileError, load_version(version), "damaged");
  }
  TENON_CHECK_THROWS(FileError, load_checkpoint(fixture_file("odd.safetensors"), {}), "load_state_dict");
}

TENON_BACKEND_TEST(checkpoint_file, a_misfit_changes_no_part) {
  const ScratchFile scratch;
  const std::string fixture = fixture_file("checkpoint_v1.safetensors");
  const WholeRun run{{.seed = 2}};
  const StateDict before = run.snapshot();
  const auto load_edited = [&](const StateDict& changes, const TrainingState& parts) {
    StateDict tensors = io::load_safetensors(fixture);
    for (const auto& [name, tensor] : changes) tensors[name] = tensor;
    std::erase_if(tensors, [](const auto& item) { return !item.second.defined(); });
    io::save_safetensors(scratch.path, tensors, {.metadata = io::SafetensorsFile(fixture).metadata()});
    load_checkpoint(scratch.path, parts);
  };
  manual_seed(3);
  const StateDict changes{
      {"ema.step", {}}, {"schedule.step", {}}, {"model.head", ones({1})}, {"random.key", arange(2)}};
  TENON_CHECK_THROWS(ValueError, load_edited(changes, run.parts()), scratch.path, "missing: ema.step",
                     "without schedule", "unexpected: model.head", "random.key has shape [2]");
  TENON_CHECK_THROWS(ValueError, load_edited({{"loader.dataset_size", tensor(11)}}, run.parts()), "11 samples");
  TENON_CHECK_THROWS(ValueError, load_edited({{"loader.epoch", tensor(INT64_MAX)}}, run.parts()), "no position");
  TrainingState with_sgd = run.parts();
  with_sgd.optimizer = optim::SGD(run.model.parameters(), {.momentum = 0.9});
  TENON_CHECK_THROWS(ValueError, load_edited({}, with_sgd), "optimizer.state.0.momentum_buffer", "exp_avg");
  const std::string whole = file_bytes(fixture);
  TENON_CHECK_THROWS(FileError, load_checkpoint(scratch.holding(whole.substr(0, whole.size() - 1)), run.parts()),
                     "short");

  check_identical(run.snapshot(), before);
  const Tensor drawn = rand({2});
  manual_seed(3);
  check_identical(rand({2}), drawn);
}

TENON_BACKEND_TEST(checkpoint_file, moments_never_go_to_another_weight) {
  const ScratchFile scratch;
  const nn::Sequential model{nn::Linear(2, 2, {.bias = false}), nn::Linear(2, 2, {.bias = false})};
  const std::vector<Tensor> weights = model.parameters();
  save_checkpoint(scratch.path, {.model = model, .optimizer = optim::AdamW(weights)});
  const optim::AdamW reversed(TensorList{weights[1], weights[0]});
  TENON_CHECK_THROWS(ValueError, load_checkpoint(scratch.path, {.model = model, .optimizer = reversed}),
                     "optimizer.state.0 belongs to model.0.weight");
}

TENON_BACKEND_TEST(checkpoint_file, extra_parts_load_together_or_alone) {
  const ScratchFile scratch;
  const nn::Linear critic(2, 1);
  const optim::SGD sgd(critic.parameters(), {.lr = 0.5});
  const StateDict own{{"a.b", arange(3)}};
  save_checkpoint(scratch.path,
                  {.extra = {{"critic", critic}, {"critic_sgd", sgd}, {"best", tensor(2.5)}, {"own", own}}});

  const nn::Linear loaded(2, 1);
  const Tensor best = zeros({});
  const Tensor numbers = zeros({3});
  manual_seed(3);
  const Tensor drawn = rand({2});
  manual_seed(3);
  load_checkpoint(scratch.path, {.extra = {{"critic", loaded}}, .random = false});
  check_identical(loaded.state_dict(), critic.state_dict());
  check_identical(rand({2}), drawn);
  const optim::SGD loaded_sgd(loaded.parameters());
  load_checkpoint(scratch.path,
                  {.extra = {{"critic_sgd", loaded_sgd}, {"best", best}, {"own", StateDict{{"a.b", numbers}}}}});
  BOOST_CHECK(loaded_sgd.lr() == 0.5 && best.item<double>() == 2.5);
  check_values(numbers, {0, 1, 2});

  TENON_CHECK_THROWS(ValueError, save_checkpoint(scratch.path, {.extra = {{"a.b", best}}}), "a.b", "dot");
  TENON_CHECK_THROWS(ValueError, save_checkpoint(scratch.path, {.extra = {{"a", Tensor()}}}), "extra.a is undefined");
  TENON_CHECK_THROWS(ValueError, save_checkpoint(scratch.path, {}, {.metadata = {{"tenon.x", ""}}}), "reserved");
  TENON_CHECK_THROWS(CompileError, frozen([&] { save_checkpoint(scratch.path, {}); })(), "outside");
  TENON_CHECK_THROWS(CompileError, frozen([&] { load_checkpoint(scratch.path, {}); })(), "outside");
}

TENON_BACKEND_TEST(checkpoint_file, a_loss_scale_on_one_side_only_warns) {
  const ScratchFile scratch;
  const WholeRun run{};
  session.disable_mixed_precision();
  const CapturedLog log;
  load_checkpoint(fixture_file("checkpoint_v1.safetensors"), {.model = run.model});
  BOOST_CHECK(log.messages.empty());
  load_checkpoint(fixture_file("checkpoint_v1.safetensors"), run.parts());
  save_checkpoint(scratch.path, run.parts());
  session.enable_mixed_precision({.initial_scale = 8});
  load_checkpoint(scratch.path, run.parts());
  BOOST_REQUIRE_EQUAL(log.messages.size(), 2);
  check_mentions(log.messages[0], {"enable_mixed_precision before loading"});
  check_mentions(log.messages[1], {"no loss scale"});
  BOOST_CHECK_EQUAL(optim::LossScaler().scale(), 8);
}

}  // namespace
}  // namespace tenon::test
