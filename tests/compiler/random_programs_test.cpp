// Random programs whose host state changes inside their calls and between them.

#include "tests/compiler/random_step.hpp"

#include <thread>

namespace tenon::test {
namespace {

struct Interruption {};

/// One seed gives the same statements in every call. What they do depends on the members.
class HostProgram {
 public:
  HostProgram(unsigned seed, bool on_host) : seed_(seed), between_(seed), on_host_(on_host) {
    for (int i = 0; i < 3; ++i) slots_.push_back(randn({rows_, width}, {float64}));
  }

  void change_something() {
    const std::size_t a = between_() % slots_.size();
    const std::size_t b = between_() % slots_.size();
    switch (between_() % 16) {
      case 0: factor_ = static_cast<double>(between_() % 3) / 2; break;
      case 1: flag_ = !flag_; break;
      case 2: std::swap(slots_[a], slots_[b]); break;
      case 3: slots_[a] = slots_[b]; break;
      case 4: slots_[a] = randn({width, rows_}, {float64}).t(); break;
      case 5: optimizer_.set_lr(0.01 * static_cast<double>(between_() % 5)); break;
      case 6:
      case 7:
        rows_ = 1 + static_cast<int64_t>(between_() % 7);
        for (Tensor& slot : slots_) slot = randn({rows_, width}, {float64});
        break;
      default: break;
    }
    trouble_ = between_() % 7 == 0;
  }

  Tensor argument() { return between_() % 5 == 0 ? slots_[0] : randn({rows_, width}, {float64}); }

  List run(const Tensor& argument) {
    std::mt19937 random(seed_);
    is_doomed_ = false;
    ++calls_;
    Tensor x = argument;
    for (unsigned statement = 0; statement < 4 + seed_ % 9; ++statement) {
      const unsigned choice = random();
      Tensor& slot = slots_[random() % slots_.size()];
      x = choice % 2 == 0 ? with_tensors(choice / 2, x, slot) : with_the_host(choice / 2, x, slot);
    }
    return {x, x.sum(0)};
  }

  List state() const {
    List all = slots_;
    all.insert(all.end(), {weight_, weight_.grad(), total_, tensor(buffer_), full({}, optimizer_.step_count())});
    return all;
  }

 private:
  static constexpr int64_t width = 4;

  Tensor with_tensors(unsigned choice, const Tensor& x, const Tensor& slot) {
    switch (choice % 9) {
      case 0: return x * factor_ + slot * 0.5;
      case 1: return sin(x + calls_);
      case 2: return flag_ ? tanh(x) : x - slot;
      case 3: return slot.mul_(0.5).add_(tanh(x));
      case 4: return total_.select(0, calls_ % 3).add_(x.sum(0)), x + tanh(total_.sum(0));
      case 5: return tanh(RandomStep(choice, {x * 1, x + slot}).run(5)[0].mean()) + x;
      case 6: return dropout(x, 0.25);
      default: return train(x);
    }
  }

  Tensor train(const Tensor& x) {
    const Tensor loss = tenon::square(matmul(tanh(x), weight_)).mean();
    loss.backward();
    if (calls_ % 2 == 0) optimizer_.step(), optimizer_.zero_grad();
    return x + tanh(loss.detach());
  }

  Tensor with_the_host(unsigned choice, const Tensor& x, Tensor& slot) {
    // Eager code stops at a bad index, and a compiled step's host code does not.
    if (is_doomed_) return x;
    switch (choice % 9) {
      case 0: return slot = tanh(x + slot);
      case 1: return std::swap(slot, slots_[0]), x;
      case 2: return x.sum().item<double>() > 0.01 ? x * 0.5 : cos(x);
      case 3: return x + masked_select(x, x > 0.01).sum() * 0.1;
      case 4: buffer_[calls_ % width] += 0.25; return x * cos(from_blob(buffer_.data(), {width}).to(x.device()));
      case 5: return from_blob(buffer_.data(), {width}).copy_(tanh(x[0])), x + buffer_[1];
      case 6: return on_another_thread(x, slot);
      case 7:
        if (trouble_) throw Interruption();
        return x;
      default: is_doomed_ = trouble_ && on_host_; return index_select(x, 0, arange(rows_) + (is_doomed_ ? 1 : 0));
    }
  }

  static Tensor on_another_thread(const Tensor& x, const Tensor& slot) {
    const Tensor before = x + slot;
    const DeviceSession session = DeviceSession::current();
    std::thread([&] {
      const auto active = session.activate();
      slot.copy_(tanh(before));
    }).join();
    return before - slot;
  }

  unsigned seed_;
  std::mt19937 between_;
  bool on_host_;
  int64_t rows_ = 3;
  int calls_ = 0;
  double factor_ = 0.5;
  bool flag_ = false;
  bool trouble_ = false;
  bool is_doomed_ = false;
  List slots_;
  std::vector<double> buffer_ = std::vector<double>(width);
  Tensor total_ = zeros({3, width}, {float64});
  Tensor weight_ = randn({width, 2}, {float64}).requires_grad_();
  optim::SGD optimizer_{{weight_}, {.lr = 0.01, .momentum = 0.5}};
};

TENON_BACKEND_TEST(compiled_equivalence, random_host_programs) {
  const unsigned count = random_rounds(session.device().id().starts_with("cuda") ? 4 : 80);
  std::uint64_t replays = 0;
  for (unsigned seed = 0; seed < count; ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    const auto scenario = [&](Trial& trial) {
      HostProgram program(seed, session.device().is_cpu());
      const StepFunction step = trial.step([&](const List& x) { return program.run(x[0]); });
      for (int call = 0; call < 24; ++call) {
        program.change_something();
        try {
          trial.see(step({program.argument()}));
        } catch (const Interruption&) {
          trial.see({full({}, 1)});
        } catch (const IndexError&) {
          trial.see({full({}, 2)});
        }
        trial.see(program.state());
      }
    };
    replays += compared_with_eager(scenario, Trial::Traced, within(1e-8)).total(&CompileStats::replays);
  }
  BOOST_CHECK_GT(replays, 2 * count);
}

}  // namespace
}  // namespace tenon::test
