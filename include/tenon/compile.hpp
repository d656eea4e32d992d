#pragma once

// `compile`: records a step, fuses it and replays it.

#include <tenon/detail/step_values.hpp>

#include <iosfwd>
#include <string>
#include <vector>

namespace tenon {

struct CompileOptions {
  /// The least recently used plan gives way beyond this many.
  std::size_t max_plans = 16;
  /// Checking mode: every so many calls, record again, and throw `CompileError` if the plan has gone stale.
  std::uint64_t check_every = 0;
};

struct CompileStats {
  std::uint64_t recordings = 0;  ///< Calls that ran the function.
  std::uint64_t replays = 0;     ///< Calls that did not.
  std::size_t plans = 0;         ///< Now in the cache.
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

  std::vector<Kernel> kernels{};
  std::size_t recorded_launches = 0;
  std::size_t segments = 0;     ///< Runs of kernels on one device; on CUDA, each is one graph.
  std::size_t arena_bytes = 0;  ///< For all temporaries.
};

TENON_API std::ostream& operator<<(std::ostream& out, const Plan& plan);
/// The kernels and their dependencies, in Graphviz's DOT language.
TENON_API std::string to_graphviz(const Plan& plan);

namespace detail {

class PlanCache;

/// `Compiled` without its function's type.
class TENON_API CompiledStep {
 public:
  /// The plan of the last call. Throws `CompileError` if there is none.
  Plan plan() const;
  CompileStats stats() const;
  /// Forgets all plans and frees their memory, so that the next call records again.
  void clear() const;

 protected:
  explicit CompiledStep(const CompileOptions& options);
  void call(StepArguments& arguments, const StepBody& body, StepResults& results) const;

 private:
  Ref<PlanCache> cache_;
};

}  // namespace detail

/// What `compile` returns. Copies share their plans, and calls from several threads take turns.
template <class F>
class Compiled : public detail::CompiledStep {
 public:
  Compiled(F function, const CompileOptions& options) : CompiledStep(options), function_(std::move(function)) {}

  /// Takes tensors, lists of tensors, bools, integers, enums and reals. A real reaches a `Tensor` parameter as a
  /// device scalar, which may change from call to call; any other number gets a plan for each of its values.
  template <class... Args>
  auto operator()(const Args&... args) const {
    constexpr bool on_device = std::is_invocable_v<F&, detail::AsPassed<true, Args>...>;
    using Result = std::decay_t<std::invoke_result_t<F&, detail::AsPassed<on_device, Args>...>>;
    const auto run = [&]([[maybe_unused]] const Tensor* numbers, detail::StepResults& results) {
      const std::tuple<detail::AsPassed<on_device, Args>...> passed{detail::pass<on_device>(args, numbers)...};
      if constexpr (std::is_void_v<Result>) {
        std::apply(function_, passed);
      } else {
        results.put(std::apply(function_, passed));
      }
    };
    detail::StepArguments arguments;
    (arguments.add<on_device>(args), ...);
    detail::StepResults results;
    call(arguments, detail::StepBody(run), results);
    if constexpr (!std::is_void_v<Result>) {
      Result result;
      results.take(result);
      return result;
    }
  }

 private:
  mutable F function_;
};

/// Records what `function` launches, fuses it, and from then on replays it without running the function. That may
/// return nothing, or tensors: alone, or in vectors, pairs, tuples and arrays. They come back detached.
/// Throws `CompileError`, with the remedy, for a step that cannot be replayed faithfully. The function's own host
/// variables and branches are frozen at their recorded values; see docs/compile.md.
template <class F>
Compiled<F> compile(F function, const CompileOptions& options = {}) {
  return {std::move(function), options};
}

}  // namespace tenon
