// Collectives, data-parallel training and failures, on any number of ranks.

#include "tests/distributed/rank_cases.hpp"

#include "tests/support/child_process.hpp"

#include <mpi.h>
#include <unistd.h>

#include <cmath>
#include <future>

namespace tenon::test {
namespace {

using distributed::Communicator;
using distributed::DistError;
using distributed::DistributedDataParallel;
using distributed::ReduceOp;

void collectives(const Communicator& world) {
  const double ranks = world.size();
  for (const DType dtype : all_dtypes) {
    BOOST_TEST_INFO_SCOPE(dtype);
    // Transposed, so that it cannot travel in place.
    const auto mine = [&] { return tensor({{1, world.rank() + 1}, {world.rank(), 0}}).to(dtype).t(); };
    const auto check = [&](const Tensor& found, const Line& values) {
      check_close(found, mapped({{2, 2}, values}, [&](double x) { return round_to(dtype, x); }));
    };
    check(world.all_reduce(mine()), {ranks, ranks * (ranks - 1) / 2, ranks * (ranks + 1) / 2, 0});
    check(world.all_reduce(mine(), ReduceOp::Product), {1, 0, std::tgamma(ranks + 1), 0});
    check(world.all_reduce(mine(), ReduceOp::Min), {1, 0, 1, 0});
    check(world.all_reduce(mine(), ReduceOp::Max), {1, ranks - 1, ranks, 0});
    if (is_floating_point(dtype))
      check(world.all_reduce(mine(), ReduceOp::Avg), {1, (ranks - 1) / 2, (ranks + 1) / 2, 0});
    check(world.broadcast(mine(), world.size() - 1), {1, ranks - 1, ranks, 0});
    const Tensor all = world.all_gather(mine());
    BOOST_REQUIRE_EQUAL(all.size(0), world.size());
    for (int rank = 0; rank < world.size(); ++rank) check(all[rank], {1, 1.0 * rank, rank + 1.0, 0});
  }
  BOOST_CHECK_EQUAL(world.all_gather(world.all_reduce(zeros({0}))).shape(), (Shape{world.size(), 0}));
  world.barrier();
}

void collectives_in_a_compiled_step(const Communicator& world) {
  const auto step = compile([&](const Tensor& x) {
    world.all_reduce(x * 3);  // Unused, but the other ranks wait for it all the same.
    const Tensor total = world.all_reduce(x * 2);
    return world.all_gather(total + x).flatten() + world.broadcast(x + 1, world.size() - 1);
  });
  const int ranks = world.size();
  for (int call = 0; call < 4; ++call) {
    const Tensor found = step(full({1}, 10.0 * call + world.rank()));
    const int total = 2 * 10 * call * ranks + ranks * (ranks - 1);
    check_close(found, arange(ranks, {float32}) + total + 2 * 10 * call + ranks);
  }
  BOOST_CHECK_EQUAL(step.stats().replays, 3);
}

struct Run {
  explicit Run(std::uint64_t seed) : model(seeded_model(seed)), optimizer(model.parameters(), {.lr = 0.05}) {}

  static nn::Sequential seeded_model(std::uint64_t seed) {
    manual_seed(seed);
    return {nn::Linear(4, 16, {.dtype = float64}), nn::Tanh(), nn::Linear(16, 3, {.dtype = float64})};
  }

  void update() const {
    clip_grad_norm_(model.parameters(), 0.5);
    optimizer.step();
    optimizer.zero_grad();
  }

  nn::Sequential model;
  optim::AdamW optimizer;
};

/// Each epoch ends with a batch of one sample, which leaves other ranks none.
data::DataLoader uneven_loader(const std::optional<data::Shard>& shard) {
  const Tensor numbers = arange(22 * 4, {.dtype = float64, .device = Device::cpu()}).view({22, 4});
  return data::DataLoader({sin(numbers * numbers), remainder(arange(22, {.device = Device::cpu()}), 3)},
                          {.batch_size = 7, .shuffle = true, .seed = 5, .num_workers = 0, .shard = shard});
}

void check_same_weights(const Run& found, const Run& expected) {
  const std::vector<Tensor> weights = expected.model.parameters();
  for (std::size_t i = 0; i < weights.size(); ++i) check_close(found.model.parameters()[i], weights[i], within(1e-10));
}

void weights_are_those_of_one_process(const Communicator& world) {
  for (const bool compiles : {false, true}) {
    for (const double bucket_cap_mb : {25.0, 1e-4}) {
      BOOST_TEST_INFO_SCOPE((compiles ? "compiled" : "eager") << ", buckets of " << bucket_cap_mb << " MiB");
      const Run alone(0);
      const Run together(world.rank());
      const DistributedDataParallel parallel(together.model, world, {.bucket_cap_mb = bucket_cap_mb});
      const auto eager_step = [&](const Tensor& x, const Tensor& labels) {
        Tensor loss = parallel.backward(cross_entropy(together.model(x), labels), labels.size(0));
        together.update();
        return loss;
      };
      const auto compiled_step = compile(eager_step);
      const data::DataLoader whole = uneven_loader({});
      const data::DataLoader shard = uneven_loader(world.shard());
      for (int step = 0; step < 14; ++step) {
        const data::Batch joined = whole.next();
        const Tensor expected = cross_entropy(alone.model(joined[0]), joined[1]);
        expected.backward();
        alone.update();
        const data::Batch part = shard.next();
        check_close(compiles ? compiled_step(part[0], part[1]) : eager_step(part[0], part[1]), expected, within(1e-10));
      }
      check_same_weights(together, alone);
      BOOST_CHECK_EQUAL(compiled_step.stats().replays > 0, compiles);
    }
  }
}

void parameters_that_only_some_ranks_use(const Communicator& world) {
  const nn::ModuleList<nn::Linear> heads{nn::Linear(1, 1), nn::Linear(1, 1), nn::Linear(1, 1)};
  const DistributedDataParallel parallel(heads, world, {.bucket_cap_mb = 1e-6});
  parallel.backward(heads[world.rank() == 0 ? 0 : 1](ones({1})).sum(), 1);
  check_values(heads[0].bias.grad(), {1.0 / world.size()});
  if (world.size() > 1) check_values(heads[1].bias.grad(), {1 - 1.0 / world.size()});
  BOOST_CHECK_EQUAL(heads[1].bias.grad().defined(), world.size() > 1);
  BOOST_CHECK(!heads[2].weight.grad().defined() && !heads[2].bias.grad().defined());

  const optim::AdamW optimizer(heads.parameters(), {.weight_decay = 0.5});
  const Tensor unused = heads[2].weight.detach().clone();
  const auto step = compile([&] {
    optimizer.zero_grad();
    parallel.backward(heads[world.rank() == 0 ? 0 : 1](ones({1})).sum(), 1);
    optimizer.step();
    world.barrier();
  });
  for (int call = 0; call < 3; ++call) step();
  BOOST_CHECK(!heads[2].weight.grad().defined());
  check_close(heads[2].weight, unused, exact);
}

void buffers_follow_rank_0(const Communicator& world) {
  const nn::BatchNorm1d norm(1);
  const DistributedDataParallel parallel(norm, world);
  parallel.backward(norm(tensor({{0.0}, {2.0}}) + world.rank()).sum(), 2);
  check_values(norm.running_mean, {0.1});
}

void overflow_on_one_rank_skips_the_step_on_all(const Communicator& world) {
  const nn::Linear model(8, 8);
  const optim::SGD optimizer(model.parameters(), {.lr = 0.1});
  const DistributedDataParallel parallel(model, world);
  DeviceSession::current().enable_mixed_precision({.dtype = float16, .initial_scale = 4});
  for (const double size : {world.rank() == 0 ? 6e4 : 1.0, 1.0}) {
    optimizer.zero_grad();
    parallel.backward(model(full({2, 8}, size)).to(float32).sum(), 2);
    optimizer.step();
  }
  BOOST_CHECK_EQUAL(optimizer.step_count(), 1);
}

void checkpoints(const Communicator& world) {
  const auto process = world.broadcast(tensor(getpid())).item<int>();
  const std::string path = std::filesystem::temp_directory_path() / ("tenon-ranks-" + std::to_string(process));
  const Run saved(0);
  const Run loaded(1);
  manual_seed(world.rank());
  save_checkpoint(world, path, {.model = saved.model});
  const Tensor next_draw = rand({3});
  load_checkpoint(world, path, {.model = loaded.model});
  check_same_weights(loaded, saved);
  check_close(rand({3}), next_draw, exact);

  const nn::Module misfit = world.rank() == world.size() - 1 ? nn::Sequential{nn::Linear(1, 1)} : loaded.model;
  TENON_CHECK_THROWS(ValueError, load_checkpoint(world, path, {.model = misfit}),
                     "on rank " + std::to_string(world.size() - 1));
  TENON_CHECK_THROWS(FileError, save_checkpoint(world, path + "/inside", {.model = saved.model}), "on rank 0");
  if (world.rank() == 0) std::filesystem::remove(path);
}

void communicator_of_the_host(const Communicator& world) {
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, world.rank() % 2, 0, &half);
  const Communicator part =
      Communicator::from_mpi(half, {.device = world.device(), .transport = distributed::Transport::Mpi});
  MPI_Comm_free(&half);
  BOOST_CHECK_EQUAL(part.rank(), world.rank() / 2);
  const int members = (world.size() + 1 - world.rank() % 2) / 2;
  check_values(part.all_reduce(ones({1})), {1.0 * members});
  TENON_CHECK_THROWS(ValueError, Communicator::from_mpi(MPI_COMM_NULL), "null");
}

void nan_wins_an_extreme(const Communicator& world) {
  for (const ReduceOp op : {ReduceOp::Min, ReduceOp::Max}) {
    for (const std::int64_t length : {4, 1001}) {
      const Tensor mine = full({length}, 1.0 * world.rank());
      mine[world.rank()] = nan;
      const Tensor expected = full({length}, op == ReduceOp::Max ? world.size() - 1.0 : 0.0);
      expected.narrow(0, 0, world.size()) = nan;
      check_close(world.all_reduce(mine, op), expected);
    }
  }
}

void communicators_on_two_threads(const Communicator& world) {
  const auto work = [&](MPI_Comm comm, int offset) {
    const DeviceSession own(world.device());
    bool is_right = true;
    for (int round = 0; round < 4; ++round) {
      const auto mine =
          Communicator::from_mpi(comm, {.device = world.device(), .transport = distributed::Transport::Mpi});
      for (int call = 0; call < 25; ++call) {
        const Tensor total = mine.all_reduce(full({call % 5 == 0 ? 50000 : 3}, call + offset));
        is_right &= mine.all_gather(mine.broadcast(total[-1]))[0].item<int>() == (call + offset) * world.size();
      }
    }
    return is_right;
  };
  std::array<MPI_Comm, 2> comms{};
  for (MPI_Comm& comm : comms) MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  std::future<bool> other = std::async(std::launch::async, work, comms[1], 1000);
  BOOST_CHECK(work(comms[0], 0));
  BOOST_CHECK(other.get());
  for (MPI_Comm& comm : comms) MPI_Comm_free(&comm);
}

void forked_child_that_drops_a_communicator(const Communicator& world) {
  std::optional<Communicator> copy(std::in_place, distributed::CommunicatorOptions{.device = world.device()});
  BOOST_CHECK_EQUAL(status_of_child([&] { return copy.reset(), true; }), 0);
  check_values(copy->all_reduce(ones({1})), {1.0 * world.size()});
}

void bad_arguments(const Communicator& world) {
  TENON_CHECK_THROWS(DTypeError, world.all_reduce(tensor({1}), ReduceOp::Avg), "int64");
  TENON_CHECK_THROWS(ValueError, world.broadcast(ones({1}), world.size()), "no rank");
  TENON_CHECK_THROWS(ValueError, world.all_reduce(ones({1}).expand({2})), "broadcast view");
  TENON_CHECK_THROWS(AutogradError, world.all_gather(ones({1}).requires_grad_()), "detach");
  TENON_CHECK_THROWS(DeviceError, Communicator({.device = world.rank() == 0 ? "abacus" : "cpu"}), "rank 0", "abacus");
}

void ranks_that_disagree(const Communicator& world) {
  const bool is_odd_one = world.rank() == 1;
  const auto start = [&](const nn::Module& model) { return DistributedDataParallel(model, world); };
  if (world.size() > 1) {
    TENON_CHECK_THROWS(ValueError, start(nn::Linear(is_odd_one ? 5 : 4, 2)), "weight", "[2, 4]", "rank 1", "[2, 5]");
    TENON_CHECK_THROWS(ValueError, start(nn::Linear(4, 2, {.bias = !is_odd_one})), "bias", "rank 1");
    TENON_CHECK_THROWS(ValueError, start(is_odd_one ? nn::Sequential{nn::Tanh()} : nn::Sequential{nn::ReLU()}), "Tanh",
                       "ReLU");
    TENON_CHECK_THROWS(DistError, world.all_reduce(ones({is_odd_one ? 3 : 2})), "[2]", "rank 1", "[3]");
    TENON_CHECK_THROWS(DistError, is_odd_one ? world.all_gather(ones({1})) : world.broadcast(ones({1})), "all_gather",
                       "broadcast");
  }
  check_values(world.all_reduce(ones({1})), {1.0 * world.size()});
}

void rank_that_leaves(const Communicator& world) {
  const Communicator brief({.device = world.device()});
  brief.barrier();
  if (world.rank() > 0) TENON_CHECK_THROWS(DistError, brief.all_reduce(ones({1})), "rank 0 has left");
  BOOST_CHECK_EQUAL(brief.size(), world.size());
}

}  // namespace

std::vector<RankCase> rank_cases() {
  return {{"collectives", collectives},
          {"collectives_in_a_compiled_step", collectives_in_a_compiled_step},
          {"weights_are_those_of_one_process", weights_are_those_of_one_process},
          {"parameters_that_only_some_ranks_use", parameters_that_only_some_ranks_use},
          {"buffers_follow_rank_0", buffers_follow_rank_0},
          {"overflow_on_one_rank_skips_the_step_on_all", overflow_on_one_rank_skips_the_step_on_all},
          {"checkpoints", checkpoints},
          {"communicator_of_the_host", communicator_of_the_host},
          {"nan_wins_an_extreme", nan_wins_an_extreme},
          {"communicators_on_two_threads", communicators_on_two_threads},
          {"forked_child_that_drops_a_communicator", forked_child_that_drops_a_communicator},
          {"bad_arguments", bad_arguments},
          {"ranks_that_disagree", ranks_that_disagree},
          {"rank_that_leaves", rank_that_leaves}};
}

}  // namespace tenon::test
