// Compiled steps whose sizes, traces or arguments change, each against its yardstick, as one JSON line.

#include "command_line.hpp"
#include "gpt.hpp"
#include "models.hpp"
#include "timing.hpp"

#include <tenon/tenon.hpp>

#include <iostream>
#include <map>
#include <random>

namespace tn = tenon;

namespace benchmarks {
namespace {

/// The mean of `count` calls, in microseconds. Plans that are made meanwhile count.
double mean_time(int count, const Action& call) {
  tn::DeviceSession::current().synchronize();
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < count; ++i) call();
  tn::DeviceSession::current().synchronize();
  return rounded(1e6 * std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / count, 1);
}

/// Warms each up with `count` calls, and gives the mean of five times as many. They take turns, so that a change
/// of the machine's speed favours none. Each has a session of its own, so that it finds no kernel that another has
/// prepared.
Row in_turns(int count, const std::vector<std::pair<std::string, Action>>& calls) {
  std::vector<double> totals(calls.size());
  const tn::DeviceSession outer = tn::DeviceSession::current();
  // A GPU is idle while the first call of a turn is traced.
  const int parts = outer.device().is_cpu() ? 4 : 1;
  const int turns = 5 * parts;
  std::vector<tn::DeviceSession> sessions;
  while (sessions.size() < calls.size()) sessions.emplace_back(outer.device(), outer.options());
  for (int turn = 0; turn <= turns; ++turn) {
    for (std::size_t i = 0; i < calls.size(); ++i) {
      const auto active = sessions[i].activate();
      const double time = mean_time(turn == 0 ? count : count / parts, calls[i].second);
      if (turn > 0) totals[i] += time;
    }
  }
  Row row;
  for (std::size_t i = 0; i < calls.size(); ++i) row[calls[i].first + "_us"] = rounded(totals[i] / turns, 1);
  return row;
}

void update(const tn::optim::AdamW& optimizer, const tn::Tensor& loss) {
  const std::vector<tn::Tensor> parameters = optimizer.parameters();
  loss.backward({.inputs = parameters});
  tn::clip_grad_norm_(parameters, 1.0);
  optimizer.step();
}

/// A message-passing potential that is trained on forces, with 30 edges for each atom on average.
Row forces(bool on_gpu) {
  const std::int64_t atoms = on_gpu ? 4000 : 300;
  const std::int64_t edges = 30 * atoms;
  const Potential model(atoms);
  const tn::optim::AdamW optimizer(model.parameters(), {.lr = 3e-4});
  const tn::Tensor all_to = tn::remainder(tn::floor_divide(tn::arange(2 * edges), 30), atoms);
  const tn::Tensor all_from = tn::remainder(all_to + tn::randint(1, 100, {2 * edges}), atoms);
  const auto train = [&](std::int64_t count) {
    optimizer.zero_grad();
    update(optimizer, model.loss(all_from.narrow(0, 0, count), all_to.narrow(0, 0, count)));
  };
  const auto fixed = tn::compile(train);
  const auto changing = tn::compile(train);
  std::mt19937 random;  // NOLINT(cert-msc51-cpp): every run times the same sizes.
  const auto near = [&] { return edges - edges / 20 + static_cast<std::int64_t>(random() % (edges / 10)); };
  Row row = in_turns(on_gpu ? 40 : 12, {{"fixed", [&] { fixed(edges); }},
                                        {"changing", [&] { changing(near()); }},
                                        {"eager_changing", [&] { train(near()); }}});
  row["plannings"] = changing.stats().plannings;
  return row;
}

/// A small language model, trained on a length from 32 to 287.
Row lengths(bool on_gpu) {
  constexpr int longest = 288;
  const Gpt model({.vocabulary = 256, .length = longest, .width = 128, .heads = 4, .depth = 4});
  const tn::optim::AdamW optimizer(model.parameters(), {.lr = 3e-4});
  const tn::Tensor ids = tn::randint(256, {on_gpu ? 16 : 2, longest + 1});
  const auto train = [&](std::int64_t length) {
    optimizer.zero_grad();
    update(optimizer, cross_entropy(model(ids.narrow(1, 0, length)).flatten(0, 1), ids.narrow(1, 1, length).flatten()));
  };
  const auto step = tn::compile(train);
  // Compiled and eager code meet the same lengths, and none twice.
  const auto next = [](int& calls) { return 32 + calls++ * 97 % 256; };
  int compiled_calls = 0;
  int eager_calls = 0;
  Row row = in_turns(on_gpu ? 40 : 12,
                     {{"compiled", [&] { step(next(compiled_calls)); }}, {"eager", [&] { train(next(eager_calls)); }}});
  row["plannings"] = step.stats().plannings;
  return row;
}

/// One token at a time through eight small Llama blocks, with keys and values that grow by `cat`.
template <int tokens>
Row decode(bool /*on_gpu*/) {
  static constexpr std::int64_t width = 256;
  constexpr std::size_t depth = 8;
  std::vector<LlamaBlock> blocks;
  while (blocks.size() < depth) blocks.emplace_back(width, width, 2 * width);
  const tn::NoGrad no_grad;
  const tn::Tensor token = tn::randn({1, 1, width});
  const tn::Tensor frequencies = pow(10000, tn::arange(32) / -32);
  const auto advance = [&](std::vector<tn::Tensor>& cache) {
    const tn::Tensor angles = frequencies * cache[0].size(2);
    const Turn turn{cos(angles), sin(angles)};
    tn::Tensor x = token;
    for (std::size_t i = 0; i < depth; ++i) {
      const LlamaBlock& block = blocks[i];
      const tn::Tensor h = block.first_norm(x);
      const tn::Tensor& keys = cache[2 * i] = tn::cat({cache[2 * i], turn(heads(block.key(h)))}, 2);
      const tn::Tensor& values = cache[2 * i + 1] = tn::cat({cache[2 * i + 1], heads(block.value(h))}, 2);
      x = block.tail(x, scaled_dot_product_attention(turn(heads(block.query(h))), keys, values));
    }
    return x;
  };
  const auto step = tn::compile(advance);
  std::vector<tn::Tensor> compiled_cache(2 * depth, tn::randn({1, 4, 8, 64}));
  std::vector<tn::Tensor> eager_cache = compiled_cache;
  // A decoder waits for each token.
  const auto wait = [](const tn::Tensor& x) { x[0][0][0].item<float>(); };
  Row row = in_turns(
      tokens / 6, {{"compiled", [&] { wait(step(compiled_cache)); }}, {"eager", [&] { wait(advance(eager_cache)); }}});
  row["plannings"] = step.stats().plannings;
  return row;
}

/// Forty small ops, chosen at random in each call.
Row never_repeats(bool /*on_gpu*/) {
  std::mt19937 random;  // NOLINT(cert-msc51-cpp): as above.
  const tn::Tensor start = tn::randn({256});
  const auto walk = [&] {
    tn::Tensor x = start;
    for (int op = 0; op < 40; ++op) x = random() % 2 == 0 ? tanh(x) : x + start;
    return x;
  };
  return in_turns(2000, {{"compiled", tn::compile(walk)}, {"eager", walk}});
}

/// The sum of a list's first and last tensors, and the sum of them all.
Row long_lists(bool /*on_gpu*/) {
  Row row;
  for (const std::size_t count : {1000, 30000}) {
    std::vector<tn::Tensor> list;
    while (list.size() < count) list.push_back(tn::ones({4}));
    const auto ends = [](const std::vector<tn::Tensor>& all) { return all.front() + all.back(); };
    const auto total = [](const std::vector<tn::Tensor>& all) { return tn::stack(all).sum(0); };
    const auto time = [&](const std::string& name, const auto& step) {
      mean_time(20, [&] { step(list); });
      row[name + "_" + std::to_string(count) + "_us"] = mean_time(100, [&] { step(list); });
    };
    time("ends", tn::compile(ends));
    time("frozen_ends", tn::compile(ends, {.freeze = true}));
    time("total", tn::compile(total));
    time("frozen_total", tn::compile(total, {.freeze = true}));
    time("eager_total", total);
  }
  return row;
}

/// The first call of two steps of about 100,000 launches: a chain of maps, and a recurrence with its backward.
Row planning(bool /*on_gpu*/) {
  const tn::Tensor weight = tn::randn({8, 8}, {.requires_grad = true});
  const tn::Tensor inputs = tn::randn({12500, 4, 8});
  const auto chain = tn::compile([&] {
    tn::Tensor x = inputs[0];
    for (int i = 0; i < 33334; ++i) x = sin(x) * 0.5 + x;
    return x;
  });
  const auto recurrence = tn::compile([&] {
    tn::Tensor h = inputs[0];
    for (std::int64_t t = 0; t < inputs.size(0); ++t) h = tanh(matmul(h, weight) * 0.1 + inputs[t]);
    h.sum().backward();
  });
  Row row{{"chain_s", rounded(mean_time(1, chain) / 1e6, 2)},
          {"recurrence_s", rounded(mean_time(1, recurrence) / 1e6, 2)}};
  row["launches"] = {chain.plan().recorded_launches, recurrence.plan().recorded_launches};
  return row;
}

void run(const cxxopts::ParseResult& flags) {
  const std::map<std::string, Row (*)(bool)> cases{
      {"forces", forces},       {"lengths", lengths},  {"decode", decode<240>}, {"long-decode", decode<1920>},
      {"never", never_repeats}, {"lists", long_lists}, {"planning", planning}};
  const auto names = flags["cases"].as<std::vector<std::string>>();
  for (const std::string& name : names) {
    if (!cases.contains(name)) throw std::invalid_argument("there is no case '" + name + "'; see --help");
  }
  if (flags.count("threads") > 0) {
    tn::set_num_threads(positive_flag(flags, "threads"));
    tn::set_num_blas_threads(positive_flag(flags, "threads"));
  }
  const tn::DeviceSession session(flags["device"].as<std::string>(), {.strict = true});
  for (const std::string& name : names) {
    tn::manual_seed(0);
    Row row{{"case", name}, {"device", session.device().id()}};
    row.update(cases.at(name)(!session.device().is_cpu()));
    std::cout << row << std::endl;
  }
}

}  // namespace
}  // namespace benchmarks

int main(int argc, char** argv) {
  return run_program("changing_steps", "Times compiled steps whose sizes, traces or arguments change.",
                     {device_option(),
                      {"cases", "From forces, lengths, decode, long-decode, never, lists and planning",
                       list_or("forces,lengths,decode,long-decode,never,lists,planning"), "A,B"},
                      {"threads", "CPU threads, OpenBLAS's too (default: all cores)", cxxopts::value<int>(), "N"}},
                     {argv, argv + argc}, benchmarks::run);
}
