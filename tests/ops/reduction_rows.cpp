// The op table's rows for reductions and sorting.

#include <tenon/ops/creation.hpp>
#include <tenon/ops/reductions.hpp>

#include "tests/ops/op_table.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace tenon::test {
namespace {

using Reducer = std::function<Tensor(const Tensor&, const Axes&, const ReduceOptions&)>;
using Fold = std::function<double(const Line&)>;

const Shape reducible{2, batch, 4};

/// `traits.refuses_empty` holds only where the free axis is among those reduced.
void reduction(OpTable& table, const std::string& name, const Reducer& op, const Fold& fold, const Traits& traits,
               const Input& input = real(reducible)) {
  const auto add = [&](const std::string& variant, const Axes& axes, bool keepdim) {
    Traits adjusted = traits;
    adjusted.zero_dim = axes.empty() && traits.zero_dim;
    adjusted.refuses_empty = traits.refuses_empty && (axes.empty() || axes[0] == 1);
    table.add(
        name + (name.find(':') == std::string::npos ? ":" : "_") + variant, {input},
        [=](Tensors x) { return op(x[0], axes, {keepdim}); },
        [=](Arrays x) { return reduced(x[0], axes, keepdim, fold); }, adjusted);
  };
  add("all", {}, false);
  add("middle", 1, true);
  add("last", -1, false);
  if (!name.starts_with("arg")) add("outer", {0, 2}, false);
}

Reducer over_axes(Tensor (*op)(const Tensor&, const Axes&, const ReduceOptions&)) { return op; }

Reducer with_one_axis(Tensor (*op)(const Tensor&, std::optional<int64_t>, const ReduceOptions&)) {
  return [=](const Tensor& x, const Axes& axes, const ReduceOptions& options) {
    return op(x, axes.empty() ? std::nullopt : std::optional(axes[0]), options);
  };
}

Reducer spread(Tensor (*op)(const Tensor&, const Axes&, const VarianceOptions&), double correction) {
  return [=](const Tensor& x, const Axes& axes, const ReduceOptions& options) {
    return op(x, axes, {correction, options.keepdim});
  };
}

double p_norm(const Line& line, double p) {
  double result = p == -inf ? inf : 0;
  for (const double x : line) {
    if (std::isinf(p)) {
      result = p > 0 ? std::max(result, std::abs(x)) : std::min(result, std::abs(x));
    } else if (x != 0) {
      result += std::pow(std::abs(x), p);
    }
  }
  return p == 0 || std::isinf(p) ? result : std::pow(result, 1 / p);
}

void add_folds(OpTable& table) {
  constexpr Traits widens{.gives = Gives::Wide, .zero_dim = true};
  constexpr Traits reals{.takes = Takes::Reals, .zero_dim = true};
  constexpr Traits extreme{.zero_dim = true, .refuses_empty = true};
  constexpr Traits position{.gives = Gives::Int64, .zero_dim = true, .refuses_empty = true};
  constexpr Traits logical{.gives = Gives::Bool, .zero_dim = true};
  reduction(table, "sum", over_axes(sum), total, widens);
  reduction(table, "mean", over_axes(mean), average, reals);
  reduction(
      table, "prod", over_axes(prod),
      [](const Line& x) { return std::accumulate(x.begin(), x.end(), 1.0, std::multiplies<>()); }, widens,
      real(reducible, 0.9, 1.1));
  reduction(table, "amax", over_axes(amax), [](const Line& x) { return std::ranges::max(x); }, extreme);
  reduction(table, "amin", over_axes(amin), [](const Line& x) { return std::ranges::min(x); }, extreme);
  reduction(
      table, "argmax", with_one_axis(argmax), [](const Line& x) { return std::ranges::max_element(x) - x.begin(); },
      position);
  reduction(
      table, "argmin", with_one_axis(argmin), [](const Line& x) { return std::ranges::min_element(x) - x.begin(); },
      position);
  reduction(
      table, "any", over_axes(any), [](const Line& x) { return std::ranges::count(x, 0) < std::ssize(x); }, logical,
      real(reducible, 0, 0.7));
  reduction(table, "all", over_axes(all), [](const Line& x) { return std::ranges::count(x, 0) == 0; }, logical);
  reduction(table, "logsumexp", over_axes(logsumexp), log_sum_exp, {.gives = Gives::Real, .zero_dim = true});
  reduction(table, "var", spread(var, 0.5), [](const Line& x) { return variance(x, 0.5); }, reals);
  reduction(table, "std", spread(std, 0), [](const Line& x) { return std::sqrt(variance(x, 0)); }, reals);
  table.add(
      "var", {real(reducible)}, [](Tensors x) { return var(x[0], 2); },
      [](Arrays x) { return reduced(x[0], 2, false, [](const Line& line) { return variance(line, 1); }); },
      {Takes::Reals});

  for (const auto& [name, p] : {std::pair{"0", 0.0}, {"1", 1}, {"2", 2}, {"3", 3}, {"inf", inf}, {"-inf", -inf}}) {
    reduction(
        table, std::string("norm:") + name,
        [p = p](const Tensor& x, const Axes& axes, const ReduceOptions& options) { return norm(x, p, axes, options); },
        [p = p](const Line& x) { return p_norm(x, p); },
        {.takes = Takes::Reals, .zero_dim = true, .refuses_empty = std::isinf(p)});
  }
}

/// The first `count` positions, or values, of each line once it is sorted.
Reference ordering(std::size_t axis, bool descending, bool values, std::size_t count = SIZE_MAX) {
  return [=](Arrays x) {
    return along(x[0], axis, [&](const Line& line) {
      std::vector<std::size_t> order(line.size());
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order,
                               [&](auto a, auto b) { return descending ? line[a] > line[b] : line[a] < line[b]; });
      Line result(std::min(count, line.size()));
      for (std::size_t i = 0; i < result.size(); ++i)
        result[i] = values ? line[order[i]] : static_cast<double>(order[i]);
      return result;
    });
  };
}

void add_orderings(OpTable& table) {
  const std::vector<Input> one{real(reducible)};
  constexpr Traits positions{.gives = Gives::Int64};
  for (const int axis : {0, 1, 2}) {
    table.add(
        "cumsum:" + std::to_string(axis), one, [=](Tensors x) { return cumsum(x[0], axis); },
        [=](Arrays x) { return along(x[0], axis, running_totals); }, {.gives = Gives::Wide, .zero_dim = axis == 0});
  }
  table.add("sort", one, [](Tensors x) { return sort(x[0]).values; }, ordering(2, false, true), {.zero_dim = true});
  table.add("sort:descending", one, [](Tensors x) { return sort(x[0], 1, {true}).values; }, ordering(1, true, true));
  table.add("sort:indices", one, [](Tensors x) { return sort(x[0], 1).indices; }, ordering(1, false, false), positions);
  table.add("argsort", one, [](Tensors x) { return argsort(x[0], 0); }, ordering(0, false, false), positions);
  table.add(
      "argsort:descending", one, [](Tensors x) { return argsort(x[0], 1, {true}); }, ordering(1, true, false),
      positions);
  table.add("topk", one, [](Tensors x) { return topk(x[0], 2).values; }, ordering(2, true, true, 2));
  table.add("topk:none", one, [](Tensors x) { return topk(x[0], 0).values; }, ordering(2, true, true, 0));
  table.add(
      "topk:smallest", one, [](Tensors x) { return topk(x[0], 1, 0, {false}).indices; }, ordering(0, false, false, 1),
      positions);
}

void add_closeness(OpTable& table) {
  const std::vector<Input> two{real(reducible), real(reducible)};
  constexpr Traits logical{.gives = Gives::Bool, .zero_dim = true};
  const auto near = [](Arrays x, double atol) {
    return zipped(x[0], x[1], [=](double a, double b) { return std::abs(a - b) <= atol + 0.5 * std::abs(b); });
  };
  const auto everywhere = [](const Array& x) { return filled({}, std::ranges::count(x.values, 0) == 0 ? 1 : 0); };
  table.add(
      "isclose", two, [](Tensors x) { return isclose(x[0], x[1], {0.5, 0.25}); },
      [=](Arrays x) { return near(x, 0.25); }, logical);
  for (const double atol : {0.25, 8.0}) {
    table.add(
        "allclose", two, [=](Tensors x) { return tensor(allclose(x[0], x[1], {0.5, atol})); },
        [=](Arrays x) { return everywhere(near(x, atol)); }, logical);
  }
  for (const int other : {0, 1}) {
    table.add(
        "equal", two, [=](Tensors x) { return tensor(equal(x[0].clone(), x[other])); },
        [=](Arrays x) { return everywhere(zipped(x[0], x[other], std::equal_to<>())); }, logical);
  }
}

}  // namespace

void add_reduction_rows(OpTable& table) {
  add_folds(table);
  add_orderings(table);
  add_closeness(table);
}

}  // namespace tenon::test
