// A compiled step whose function runs on every call.

#include "compiler/step_runner.hpp"
#include "compiler/trace/tracer.hpp"

#include <gsl/util>

namespace tenon::detail {
namespace {

class TracedStep final : public StepRunner {
 public:
  explicit TracedStep(const CompileOptions& options) : pieces_(options.max_plans) {}

  void call(StepArguments& arguments, const StepBody& body, StepResults& results) override {
    const std::scoped_lock lock(mutex_);
    numbers_.append_to(arguments);
    const Tensor* const numbers = arguments.tensors.data();
    if (is_tracing_) return body(numbers, results);
    forget_the_obsolete();
    if (!pieces_.begin_call(current_session().options().deterministic)) return body(numbers, results);
    const Override tracing(is_tracing_, true);
    bool is_traced = true;
    const auto count = gsl::finally([&] { pieces_.end_call(is_traced); });
    is_traced = tracer_.trace(body, numbers);
    if (!is_traced) body(numbers, results);
  }

  Plan plan() const override {
    const std::scoped_lock lock(mutex_);
    return pieces_.plan();
  }

  CompileStats stats() const override {
    const std::scoped_lock lock(mutex_);
    return pieces_.stats();
  }

  void clear() override {
    const std::scoped_lock lock(mutex_);
    should_clear_ = true;
    if (!is_tracing_) forget_the_obsolete();
  }

 private:
  void forget_the_obsolete() {
    // As when the function makes an op of its own in each call.
    constexpr std::size_t max_launch_types = 1 << 13;
    if (std::exchange(should_clear_, false) || types_.size() > max_launch_types) {
      pieces_.clear();
      tracer_.forget_loops();
      types_.clear();
    }
    while (const Ref<Session> session = types_.ended_session()) {
      pieces_.forget(*session);
      tracer_.forget_loops();
      types_.forget(*session);
    }
  }

  mutable std::recursive_mutex mutex_;
  NumberArguments numbers_;
  LaunchTypes types_;
  PieceRunner pieces_;
  Tracer tracer_{pieces_, types_};
  bool is_tracing_ = false;
  bool should_clear_ = false;
};

}  // namespace

Ref<StepRunner> make_traced_step(const CompileOptions& options) { return Ref<StepRunner>::make<TracedStep>(options); }

}  // namespace tenon::detail
