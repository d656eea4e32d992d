// A tensor that each call extends by `cat` grows where it lies, and no program can tell.

#include "tests/compiler/random_step.hpp"
#include "tests/compiler/scenario.hpp"
#include "tests/support/scopes.hpp"

#include <thread>

namespace tenon::test {
namespace {

TENON_BACKEND_TEST(growth, the_lengths_of_a_cache_share_their_memory) {
  const auto step =
      compile([](const Tensor& cache, int value) { return cat({cache, full({2, 3, 1, 64}, value * 1.0)}, 2); });
  List lengths{zeros({2, 3, 200, 64})};
  const std::size_t before = DeviceSession::current().device().pool_stats().allocated_bytes;
  for (int value = 1; value <= 40; ++value) lengths.push_back(step(lengths.back(), value));
  BOOST_CHECK_LT(DeviceSession::current().device().pool_stats().allocated_bytes - before,
                 5 * lengths.back().numel() * sizeof(float));
  for (int count = 0; count <= 40; ++count) {
    BOOST_CHECK(lengths[count].is_contiguous());
    const Tensor expected = clamp_min(arange(200 + count) - 199, 0).to(float32).unsqueeze(1).expand({2, 3, -1, 64});
    BOOST_CHECK(equal(lengths[count], expected));
  }
}

TENON_BACKEND_TEST(growth, temporaries_do_not_borrow_the_memory_of_a_large_cache) {
  constexpr std::int64_t width = 1 << 20;
  Tensor cache = ones({9, width});
  for (int call = 0; call < 3; ++call) {
    // Each is planned for its own sizes.
    compile([&] {
      const Tensor x = cumsum(zeros({2, width}), 0);
      cache = cat({cache, cumsum(x + 1, 0).narrow(0, 0, 1)});
    })();
  }
  BOOST_CHECK(all(cache == 1).item<bool>());
}

/// A decoder's caches, and all that a program may do with them besides extending them.
class Decoder {
 public:
  Decoder(unsigned seed, Trial& trial) : random_(seed), trial_(trial) {
    constexpr std::array dtypes{float32, float64, bfloat16};
    const std::array<Shape, 4> shapes{{{2, 3, 5, 64}, {1, 1, 9, 40}, {3, 2, 130, 2}, {2, 4, 3, 72}}};
    caches_.assign(1, eighths(shapes[seed % 4], dtypes[seed % 3]));
    caches_.push_back(caches_[0] * 2);
    axis_ = seed % 7 == 6 ? 1 : 2;
  }

  void run() {
    const StepFunction step = trial_.step([&](const List& news) { return extend(news); });
    for (int call = 0; call < 32; ++call) {
      Shape shape = caches_[0].shape();
      shape[axis_] = random_() % 8 == 0 ? 7 : 1;
      inside_ = random_() % 40;
      try {
        trial_.see(step({eighths(shape, caches_[0].dtype())}));
      } catch (const IndexError&) {
        caches_ = {kept_.back(), kept_.back() * 2};
      }
      act_between_calls(random_() % 40);
    }
    trial_.see(caches_);
    trial_.see(kept_);
  }

 private:
  /// Their sums are exact in any order.
  static Tensor eighths(const Shape& shape, DType dtype) { return (randint(-8, 9, shape) / 8).to(dtype); }

  List extend(const List& news) {
    const Tensor old = caches_[0];
    if (inside_ == 0) old.mul_(-1);
    for (Tensor& cache : caches_) cache = cat({cache, news[0]}, axis_);
    const Tensor& keys = caches_[0];
    List seen{keys.to(float64).sum(2), matmul(keys.to(float64), caches_[1].narrow(2, 1, 1).to(float64).mT())};
    switch (inside_) {
      case 1: keys.narrow(axis_, 0, 1).add_(1); break;
      case 2: keys.narrow(axis_, -1, 1).mul_(-1); break;
      case 3: old.zero_(); break;
      case 4: seen.push_back(keys.flatten().slice(0, 100, -3) * 2); break;
      case 5: seen.push_back(keys[-1][-1].narrow(0, 1, 2) + seen[0].sum().item<double>()); break;
      case 6: seen.push_back(cat({old, -news[0]}, axis_)); break;
      case 7: seen.push_back(sort(keys.flatten(2), 2).values); break;
      case 8: seen.push_back(flip(keys, 1) + old.amax()); break;
      case 9: seen.push_back(keys.transpose(1, 2).contiguous()); break;
      case 11: seen.push_back(index_select(keys, 2, arange(2))); break;
      case 10:
        if (!keys.device().is_cpu()) break;  // Elsewhere the error comes later.
        kept_.push_back(old);
        seen.push_back(index_select(keys, 0, full({1}, 99, {int64})));
        break;
      default: kept_.push_back(old);
    }
    // Half types round a fused result differently.
    if (keys.dtype() != bfloat16) {
      seen.push_back(scaled_dot_product_attention(caches_[1].narrow(2, 0, 1), keys, caches_[1]));
      seen.push_back(matmul(keys.narrow(2, 0, 1), caches_[1].mT()));
    }
    return seen;
  }

  void act_between_calls(unsigned action) {
    if (action == 0) trial_.see(caches_);
    if (action == 1) caches_[1].mul_(-1);
    if (action == 2 && !kept_.empty()) kept_.back().fill_(3);
    if (action == 3 && !kept_.empty()) caches_ = {kept_.back(), kept_.back()};
    if (action == 4) kept_.clear();
    // Closing a cache's gaps keeps its successors without them.
    if (action >= 32) caches_ = {caches_[0].clone(), caches_[1].clone()};
    if (action != 5) return;
    std::array<Tensor, 2> totals;
    for (std::array<std::jthread, 2> readers; const int i : {0, 1})
      readers.at(i) = std::jthread([&, i] {
        const DeviceSession own(caches_[0].device());
        totals.at(i) = caches_[0].amax(2);
      });
    trial_.see({totals[0], totals[1]});
  }

  std::mt19937 random_;
  Trial& trial_;
  List caches_;
  List kept_;
  std::int64_t axis_;
  unsigned inside_ = 0;
};

TENON_BACKEND_TEST(growth, random_decoders_give_the_results_of_eager_code) {
  for (unsigned seed = 0; seed < random_rounds(36); ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    const ScopedThreadCount threads(1 + static_cast<int>(seed % 5 / 3));
    compared_with_eager([&](Trial& trial) { Decoder(seed, trial).run(); }, Trial::Traced);
  }
}

TENON_BACKEND_TEST(growth, gradients_pass_through_all_lengths) {
  const auto scenario = [](Trial& trial) {
    const Tensor weight = randn({2, 1, 64}, {.dtype = float64, .requires_grad = true});
    const StepFunction step = trial.step([&](const List& past) {
      const Tensor longer = cat({past[0], tanh(weight * past[1])}, 1);
      return List{longer, square(longer).mean()};
    });
    List state{randn({2, 3, 64}, {float64}), ones({}, {float64})};
    for (int call = 0; call < 8; ++call) state = step(state);
    state[1].backward();
    trial.see({weight.grad()});
  };
  compared_with_eager(scenario, Trial::Traced, within(1e-12));
}

}  // namespace
}  // namespace tenon::test
