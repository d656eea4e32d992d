#pragma once

// `compile`: fuses the work that a function launches.

#include <tenon/detail/step_values.hpp>

#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

namespace tenon {

struct CompileOptions {
  /// The least recently used plan gives way beyond this many. A step that is split keeps two more for each split.
  std::size_t max_plans = 16;
  /// With `freeze`: every so many calls, record again, and throw `CompileError` if the plan has gone stale.
  std::uint64_t check_every = 0;
  /// Promises that the function does the same on every call, so that it need not run once it has been recorded.
  bool freeze = false;
};

struct CompileStats {
  struct Split {
    std::string reason{};  ///< Such as `item`.
    std::uint64_t count = 0;
  };

  std::uint64_t recordings = 0;        ///< Calls that were traced, and that plans from before did not wholly serve.
  std::uint64_t replays = 0;           ///< Calls that they did.
  std::size_t plans = 0;               ///< Now in the cache.
  std::uint64_t plannings = 0;         ///< Plans made so far.
  std::uint64_t eager_calls = 0;       ///< Not traced, as when traces have stopped repeating.
  std::uint64_t resized_pieces = 0;    ///< Run by a plan that takes changing sizes.
  std::uint64_t unplanned_pieces = 0;  ///< Run launch by launch.
  std::vector<Split> splits{};         ///< What has ended a piece before the end of its call.
  std::string last_replanning{};       ///< Where the latest piece that needed another plan differed.
};

/// What a compiled step runs, for reading.
struct Plan {
  struct Kernel {
    std::string kind{};  ///< `map`, `reduce`, `rows`, `matmul`, `matmul+map`, `batch`, `transfer`, `fallback`, ...
    std::vector<std::string> ops{};  ///< The recorded launches whose work it does.
    std::string device{};
    Shape shape{};
    std::vector<std::size_t> after{};  ///< The kernels that it waits for.
  };

  /// The launches between two points at which the host needed values.
  struct Piece {
    enum class How : std::uint8_t { Planned, Replayed, Resized, Unplanned };

    std::size_t first_kernel = 0;
    std::size_t launches = 0;
    std::string last_op{};
    std::string ended_by{};  ///< Empty at the end of the call.
    How how = How::Planned;
    std::string why_planned{};  ///< How it differed from an earlier piece when its plan was made, if there was one.
    std::string error{};        ///< What kept it from getting or starting a plan, such as a lack of memory.
  };

  std::vector<Kernel> kernels{};
  std::size_t recorded_launches = 0;
  std::size_t segments = 0;     ///< Runs of kernels on one device; on CUDA, each is one graph.
  std::size_t arena_bytes = 0;  ///< For all temporaries.
  std::vector<Piece> pieces{};  ///< The first 256; none for a frozen step.
};

TENON_API std::ostream& operator<<(std::ostream& out, const CompileStats& stats);
TENON_API std::ostream& operator<<(std::ostream& out, const Plan& plan);
/// The kernels and their dependencies, in Graphviz's DOT language.
TENON_API std::string to_graphviz(const Plan& plan);

namespace detail {

class StepRunner;

/// `Compiled` without its function's type.
class TENON_API CompiledStep {
 public:
  /// The plan of the last call. Throws `CompileError` if there is none.
  Plan plan() const;
  CompileStats stats() const;
  /// Forgets all plans and frees their memory, so that the next call plans again.
  void clear() const;

 protected:
  explicit CompiledStep(const CompileOptions& options);
  void call(StepArguments& arguments, const StepBody& body, StepResults& results) const;
  bool is_frozen() const noexcept { return is_frozen_; }
  [[noreturn]] static void refuse_types();

 private:
  Ref<StepRunner> runner_;
  bool is_frozen_;
};

}  // namespace detail

/// What `compile` returns. Copies share their plans, and calls from several threads take turns.
template <class F>
class Compiled : public detail::CompiledStep {
 public:
  Compiled(F function, const CompileOptions& options) : CompiledStep(options), function_(std::move(function)) {}

  /// Takes and returns what the function does. A real reaches a `Tensor` parameter as a device scalar, and a tensor
  /// whose backward has run comes back detached.
  template <class... Args>
  auto operator()(Args&&... args) const {
    constexpr bool on_device = std::is_invocable_v<F&, detail::AsPassed<true, Args>...>;
    using Result = std::decay_t<std::invoke_result_t<F&, detail::AsPassed<on_device, Args>...>>;
    const auto invoke = [&]([[maybe_unused]] const Tensor* numbers) -> Result {
      // In braces, so that the reals take their numbers in order.
      return std::apply(
          function_, std::tuple<detail::AsPassed<on_device, Args>...>{detail::pass<on_device, Args>(args, numbers)...});
    };
    detail::StepArguments arguments;
    if (!is_frozen()) {
      if constexpr (on_device) (arguments.add_if_real(args), ...);
      return call_traced<Result>(arguments, invoke);
    }
    if constexpr (detail::is_flat_result<Result>() && (detail::FlatArgument<std::remove_cvref_t<Args>> && ...)) {
      (arguments.add<on_device>(args), ...);
      return call_frozen<Result>(arguments, invoke);
    } else {
      refuse_types();
    }
  }

 private:
  template <class Result, class Invoke>
  Result call_traced(detail::StepArguments& arguments, const Invoke& invoke) const {
    std::optional<std::conditional_t<std::is_void_v<Result>, bool, Result>> result;
    const auto run = [&](const Tensor* numbers, detail::StepResults& /*unused*/) {
      if constexpr (std::is_void_v<Result>) {
        invoke(numbers);
      } else {
        detail::detach_if_spent(result.emplace(invoke(numbers)));
      }
    };
    detail::StepResults unused;
    call(arguments, detail::StepBody(run), unused);
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): the call has run the function, or thrown.
    if constexpr (!std::is_void_v<Result>) return std::move(*result);
  }

  template <class Result, class Invoke>
  Result call_frozen(detail::StepArguments& arguments, const Invoke& invoke) const {
    const auto run = [&](const Tensor* numbers, detail::StepResults& results) {
      if constexpr (std::is_void_v<Result>) {
        invoke(numbers);
      } else {
        results.put(invoke(numbers));
      }
    };
    detail::StepResults results;
    call(arguments, detail::StepBody(run), results);
    if constexpr (!std::is_void_v<Result>) {
      Result result;
      results.take(result);
      return result;
    }
  }

  mutable F function_;
};

/// Wraps `function` so that a call does what the function does, faster: its launches are put off, fused, and run when
/// the call ends or the host needs their values. See docs/compile.md.
template <class F>
Compiled<F> compile(F function, const CompileOptions& options = {}) {
  return {std::move(function), options};
}

}  // namespace tenon
