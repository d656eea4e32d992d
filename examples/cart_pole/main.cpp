// A policy learns by REINFORCE to balance the pole of simulator.hpp. The simulator keeps its episodes in vectors of
// its own, which the network reads and writes in place.

#include "command_line.hpp"
#include "simulator.hpp"

#include <tenon/tenon.hpp>

#include <algorithm>
#include <iomanip>
#include <iostream>

namespace tn = tenon;

namespace {

constexpr std::size_t carts = 64;
constexpr std::size_t horizon = 500;
constexpr float discount = 0.99F;

/// One episode for each cart. The vectors are indexed by `time * carts + cart`.
struct Episodes {
  /// Lets `choose` turn the states at each time into pushes, and returns the mean number of steps that a pole stood.
  template <class Policy>
  double play(const Policy& choose, std::mt19937& generator) {
    std::generate_n(states.begin(), carts, [&] { return CartPole::random(generator); });
    std::ranges::fill(standing, 0);
    std::fill_n(standing.begin(), carts, 1);
    double steps = 0;
    for (std::size_t time = 0, left = carts; time < horizon && left > 0; ++time) {
      steps += left;
      push_tensor[time].copy_(choose(state_tensor[time]));
      for (std::size_t now = time * carts; now < (time + 1) * carts && time + 1 < horizon; ++now) {
        if (standing[now] == 0) continue;
        states[now + carts] = states[now].pushed(pushes[now] == 1);
        standing[now + carts] = states[now + carts].stands() ? 1 : 0;
        left -= standing[now + carts] == 0 ? 1 : 0;
      }
    }
    // The discounted time that is left to each pole. One that lasts to the horizon is taken to last for ever.
    for (std::size_t now = returns.size(); now-- > 0;) {
      const float later = now + carts < returns.size() ? returns[now + carts] : 1 / (1 - discount);
      returns[now] = standing[now] * (1 + discount * later);
    }
    return steps / carts;
  }

  std::vector<CartPole> states = std::vector<CartPole>(horizon * carts);
  std::vector<float> pushes = std::vector<float>(horizon * carts);
  std::vector<float> standing = std::vector<float>(horizon * carts);
  std::vector<float> returns = std::vector<float>(horizon * carts);

  const tn::Tensor state_tensor = tn::from_blob(states.data(), {horizon, carts, 4}, {.dtype = tn::float32});
  const tn::Tensor push_tensor = tn::from_blob(pushes.data(), {horizon, carts});
  const tn::Tensor standing_tensor = tn::from_blob(standing.data(), {horizon, carts});
  const tn::Tensor return_tensor = tn::from_blob(returns.data(), {horizon, carts});
};

void train(const cxxopts::ParseResult& flags) {
  const int most_updates = positive_flag(flags, "updates");
  const std::optional<tn::SummaryWriter> log = log_flag(flags);
  const tn::DeviceSession session(flags["device"].as<std::string>(), {.strict = flags["strict"].as<bool>()});
  std::cout << "device " << session.device() << ": " << session.reason() << std::endl;
  tn::manual_seed(flags["seed"].as<int>());
  std::mt19937 generator(flags["seed"].as<int>());

  // From a state, the logit of a push to the right.
  const tn::nn::Sequential policy{tn::nn::Linear(4, 16), tn::nn::Tanh(), tn::nn::Linear(16, 1)};
  const tn::optim::AdamW optimizer(policy.parameters(), {.lr = 0.03, .weight_decay = 0});
  const auto explore = tn::compile([&](const tn::Tensor& states) {
    const tn::NoGrad no_grad;
    return tn::bernoulli(tn::sigmoid(policy(states).squeeze(-1)));
  });
  const auto exploit = tn::compile([&](const tn::Tensor& states) {
    const tn::NoGrad no_grad;
    return policy(states).squeeze(-1) > 0;
  });

  // The step takes no arguments: each call reads whatever the vectors hold by then.
  Episodes episodes;
  const auto update = tn::compile([&] {
    const tn::Tensor standing = episodes.standing_tensor.to(session.device());
    const tn::Tensor returns = episodes.return_tensor.to(session.device());
    const tn::Tensor usual = (tn::sum(returns, 1) / tn::clamp(tn::sum(standing, 1), 1, std::nullopt)).unsqueeze(1);
    const tn::Tensor logits = policy(episodes.state_tensor).squeeze(-1);
    const tn::Tensor surprise = tn::softplus(logits) - logits * episodes.push_tensor;  // -log p(push)
    optimizer.zero_grad();
    (tn::sum(surprise * (returns - usual) * standing) / tn::sum(standing)).backward();
    optimizer.step();
  });

  std::cout << std::fixed << std::setprecision(1);
  for (int done = 1; done <= most_updates; ++done) {
    const double exploring = episodes.play(explore, generator);
    update();
    if (log) log->add_scalar("train/steps_balanced", exploring, done);
    if (done % 10 != 0) continue;
    std::cout << "update " << done << "  steps balanced " << exploring << std::endl;
    if (exploring >= 0.98 * horizon && episodes.play(exploit, generator) == horizon) {
      std::cout << "it balances after " << done << " updates\n";
      break;
    }
  }
  std::cout << "steps balanced from new starts " << episodes.play(exploit, generator) << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  return run_program("cart_pole", "Trains a policy against a simulator until it balances a pole for 500 steps.",
                     {device_option(),
                      log_option(),
                      {"updates", "Stop after this many, even if it does not balance", integer_or(1000), "N"},
                      {"seed", "For the weights, the starts and the exploration", integer_or(0), "N"},
                      strict_option()},
                     {argv, argv + argc}, train);
}
