// Draws programs of ops from a seed.

#include "tests/support/random_program.hpp"

#include <tenon/tenon.hpp>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace tenon::test {
namespace {

using View = RandomProgram::View;
using Step = RandomProgram::Step;
using Binary = std::function<Tensor(const Tensor&, const Tensor&)>;
using BinaryModel = std::function<Array(const Array&, const Array&)>;
using MaybeStep = std::optional<Step>;

View fresh(const Array& x) {
  View view{std::make_shared<Line>(x.values), x};
  std::iota(view.offsets.values.begin(), view.offsets.values.end(), 0);
  return view;
}

Array read(const View& view) {
  return mapped(view.offsets, [&](double offset) { return view.elements->at(static_cast<std::size_t>(offset)); });
}

void write(const View& view, const Array& x) {
  for_each_position(view.offsets.shape,
                    [&](const Position& at) { view.elements->at(view.offsets.index_at(at)) = x.at(at); });
}

std::vector<View> fresh_views(Arrays inputs) {
  std::vector<View> views(inputs.size());
  std::ranges::transform(inputs, views.begin(), fresh);
  return views;
}

bool broadcasts_to(const Shape& from, const Shape& to) {
  return from.size() <= to.size() &&
         std::equal(from.begin(), from.end(), to.end() - from.size(),
                    [](int64_t size, int64_t wanted) { return size == 1 || size == wanted; });
}

BinaryModel elementwise(double (*function)(double, double)) {
  return [=](const Array& a, const Array& b) { return zipped(a, b, function); };
}

/// Draws the operands of one step, and then the step; nothing if the two do not fit.
class StepPicker {
 public:
  StepPicker(const std::vector<View>& views, std::mt19937& random)
      : random_(random), first_(below(std::ssize(views))), second_(first_), shape_(views[first_].offsets.shape) {
    for (int attempt = 0; attempt < 8 && second_ == first_; ++attempt) {
      const int64_t other = below(std::ssize(views));
      if (broadcasts_to(views[other].offsets.shape, shape_)) second_ = other;
    }
    if (!shape_.empty()) axis_ = below(std::ssize(shape_));
  }

  MaybeStep pick() {
    const int64_t kind = below(3);
    if (kind == 0) return pick_write();
    if (shape_.empty()) return std::nullopt;
    return kind == 1 ? pick_view() : pick_op();
  }

 private:
  int64_t below(int64_t count) { return static_cast<int64_t>(random_() % count); }

  std::string describe(const std::string& name) const {
    return name + " of #" + std::to_string(first_) + to_string(shape_) + " (#" + std::to_string(second_) + ", axis " +
           std::to_string(axis_) + ")";
  }

  Step view(const std::string& name, const TensorFunction& run, const std::function<Array(const Array&)>& model) const {
    return {describe("new: " + name), [run, i = first_](std::vector<Tensor>& x) { x.push_back(run(x[i])); },
            [model, i = first_](std::vector<View>& x) { x.push_back({x[i].elements, model(x[i].offsets)}); }};
  }

  Step op(const std::string& name, const Binary& run, const BinaryModel& model) const {
    return {
        describe("new: " + name),
        [run, i = first_, j = second_](std::vector<Tensor>& x) { x.push_back(run(x[i], x[j])); },
        [model, i = first_, j = second_](std::vector<View>& x) { x.push_back(fresh(model(read(x[i]), read(x[j])))); }};
  }

  Step update(const std::string& name, const Binary& run, double (*model)(double, double)) const {
    return {
        describe(name), [run, i = first_, j = second_](std::vector<Tensor>& x) { run(x[i], x[j]); },
        [model, i = first_, j = second_](std::vector<View>& x) { write(x[i], zipped(read(x[i]), read(x[j]), model)); }};
  }

  MaybeStep pick_view() {
    const int64_t axis = axis_;
    const int64_t start = below(shape_[axis]);
    const int64_t step = 1 + below(2);
    const int64_t count = (shape_[axis] - start + step - 1) / step;
    Axes order;
    for (int64_t i = 0; i < std::ssize(shape_); ++i) order.insert_at(below(i + 1), i);
    Shape wider = shape_;
    wider.insert_at(0, 2);
    switch (below(6)) {
      case 0:
      case 1:
        return view(
            "slice from " + std::to_string(start) + " by " + std::to_string(step),
            [=](const Tensor& x) { return x.slice(axis, start, {}, step); },
            [=](const Array& x) { return stepped(x, axis, start, count, step); });
      case 2:
        return view(
            "select " + std::to_string(start), [=](const Tensor& x) { return x.select(axis, start); },
            [=](const Array& x) { return selected(x, axis, start); });
      case 3:
        return view(
            "permute " + to_string(order), [=](const Tensor& x) { return x.permute(order); },
            [=](const Array& x) { return permuted(x, order); });
      case 4:
        if (shape_.size() != 2) return std::nullopt;
        return view(
            "diagonal", [](const Tensor& x) { return x.diagonal(); },
            [](const Array& x) {
              return generate({std::min(x.shape[0], x.shape[1])},
                              [&](const Position& at) { return x.at({at[0], at[0]}); });
            });
      default:
        // Used at once, since a later step could not write to it.
        if (shape_.size() > 2) return std::nullopt;
        return op(
            "expand", [=](const Tensor& x, const Tensor& y) { return x.expand(wider) - y; },
            [=](const Array& x, const Array& y) { return zipped(expanded(x, wider), y, std::minus<>()); });
    }
  }

  // Whatever backward saves is a clone, which no later step can reach.
  MaybeStep pick_op() {
    const int64_t axis = axis_;
    switch (below(7)) {
      case 0: return op("add", std::plus<>(), elementwise([](double x, double y) { return x + y; }));
      case 1:
        return op(
            "sin times", [](const Tensor& x, const Tensor& y) { return sin(x.clone()) * y.clone(); },
            elementwise([](double x, double y) { return std::sin(x) * y; }));
      case 2:
        return op(
            "mean", [=](const Tensor& x, const Tensor&) { return x.mean(axis, {.keepdim = true}); },
            [=](const Array& x, const Array&) { return reduced(x, axis, true, average); });
      case 3:
        return op(
            "cumsum", [=](const Tensor& x, const Tensor&) { return cumsum(x, axis); },
            [=](const Array& x, const Array&) { return along(x, axis, running_totals); });
      case 4:
        return op(
            "flip", [=](const Tensor& x, const Tensor&) { return flip(x, axis); },
            [=](const Array& x, const Array&) { return stepped(x, axis, x.shape[axis] - 1, x.shape[axis], -1); });
      case 5:
        return op(
            "logsumexp", [=](const Tensor& x, const Tensor&) { return logsumexp(x.clone(), axis).clone(); },
            [=](const Array& x, const Array&) { return reduced(x, axis, false, log_sum_exp); });
      default:
        if (shape_.size() != 2) return std::nullopt;
        return op(
            "gram", [](const Tensor& x, const Tensor&) { return matmul(tanh(x), tanh(x).t()); },
            [](const Array& x, const Array&) {
              const Array squashed = mapped(x, [](double value) { return std::tanh(value); });
              return product(squashed, permuted(squashed, {1, 0}));
            });
    }
  }

  MaybeStep pick_write() {
    switch (below(6)) {
      case 0:
        return update(
            "copy_", [](const Tensor& x, const Tensor& y) { return x.copy_(y); }, [](double, double y) { return y; });
      case 1:
        return update(
            "add_", [](const Tensor& x, const Tensor& y) { return x.add_(y); },
            [](double x, double y) { return x + y; });
      case 2:
        return update(
            "sub_", [](const Tensor& x, const Tensor& y) { return x.sub_(y * 0.5); },
            [](double x, double y) { return x - y * 0.5; });
      case 3:
        return update(
            "mul_", [](const Tensor& x, const Tensor& y) { return x.mul_(tanh(y)); },
            [](double x, double y) { return x * std::tanh(y); });
      case 4:
        return update(
            "div_", [](const Tensor& x, const Tensor&) { return x.div_(-2); }, [](double x, double) { return x / -2; });
      default:
        if (shape_.size() > 1) return std::nullopt;  // Wiping much would leave little to check.
        return update(
            "fill_", [](const Tensor& x, const Tensor&) { return x.fill_(0.25); }, [](double, double) { return 0.25; });
    }
  }

  std::mt19937& random_;
  int64_t first_;
  int64_t second_;
  Shape shape_;
  int64_t axis_ = 0;
};

}  // namespace

RandomProgram::RandomProgram(unsigned seed, int length) {
  std::mt19937 random(seed);
  inputs_ = {random_array({2, 3, 3}, random), random_array({3, 3}, random)};
  std::vector<View> views = fresh_views(inputs_);
  while (std::ssize(steps_) < length) {
    const MaybeStep step = StepPicker(views, random).pick();
    if (!step) continue;
    step->model(views);
    steps_.push_back(*step);
  }
}

std::vector<Tensor> RandomProgram::run(Tensors inputs) const {
  std::vector<Tensor> values(inputs.size());
  std::ranges::transform(inputs, values.begin(), &Tensor::clone);
  for (const Step& step : steps_) step.run(values);
  return values;
}

std::vector<Array> RandomProgram::model(Arrays inputs) const {
  std::vector<View> views = fresh_views(inputs);
  for (const Step& step : steps_) step.model(views);
  std::vector<Array> values(views.size());
  std::ranges::transform(views, values.begin(), read);
  return values;
}

std::string RandomProgram::listing() const {
  std::string text;
  for (const Step& step : steps_) text += "\n  " + step.description;
  return text;
}

}  // namespace tenon::test
