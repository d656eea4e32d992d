// The arithmetic of the references' arrays.

#include "tests/support/array.hpp"

#include <tenon/ops/creation.hpp>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace tenon::test {
namespace {

int64_t count_of(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

double round_mantissa(double value, int bits, int lowest_exponent, double largest) {
  if (value == 0 || !std::isfinite(value)) return value;
  const double unit = std::ldexp(1, std::max(std::ilogb(value), lowest_exponent) - bits);
  const double rounded = std::nearbyint(value / unit) * unit;
  return std::abs(rounded) > largest ? std::copysign(inf, value) : rounded;
}

}  // namespace

std::size_t Array::offset(const Position& position) const {
  const int64_t* coordinate = position.end() - shape.size();
  int64_t linear = 0;
  for (const int64_t size : shape) {
    linear = linear * size + (size == 1 ? 0 : *coordinate);
    ++coordinate;
  }
  return linear;
}

Position with(Position position, std::size_t axis, int64_t coordinate) {
  position[axis] = coordinate;
  return position;
}

Shape broadcast_shape(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast_shape(b, a);
  Shape shape = a;
  for (std::size_t axis = 0; axis < b.size(); ++axis) {
    if (b[axis] != 1) shape[a.size() - b.size() + axis] = b[axis];
  }
  return shape;
}

void for_each_position(const Shape& shape, const std::function<void(const Position&)>& visit) {
  Position position;
  position.resize(shape.size());
  for (int64_t left = count_of(shape); left > 0; --left) {
    visit(position);
    for (std::size_t axis = shape.size(); axis-- > 0 && ++position[axis] == shape[axis];) position[axis] = 0;
  }
}

Array generate(const Shape& shape, const std::function<double(const Position&)>& value) {
  Array out{shape};
  for_each_position(shape, [&](const Position& at) { out.values.push_back(value(at)); });
  return out;
}

Array filled(const Shape& shape, double value) { return {shape, Line(count_of(shape), value)}; }

Array random_array(const Shape& shape, std::mt19937& random, double low, double high) {
  // No standard distribution, whose numbers would differ between standard libraries.
  Array out = filled(shape, 0);
  const double step = (high - low) / static_cast<double>(out.values.size());
  for (std::size_t i = 0; i < out.values.size(); ++i) {
    out.values[i] = low + step * (static_cast<double>(i) + 0.1 + 0.8 * std::ldexp(random(), -32));
    std::swap(out.values[i], out.values[random() % (i + 1)]);
  }
  return out;
}

Array mapped(const Array& x, const std::function<double(double)>& function) {
  Array out = x;
  for (double& value : out.values) value = function(value);
  return out;
}

Array zipped(const Array& a, const Array& b, const std::function<double(double, double)>& function) {
  return generate(broadcast_shape(a.shape, b.shape), [&](const Position& at) { return function(a.at(at), b.at(at)); });
}

Array along(const Array& x, std::size_t axis, const std::function<Line(const Line&)>& function) {
  if (x.shape.empty()) return {x.shape, function(x.values)};
  Line line(x.shape[axis]);
  Array out = filled(with(x.shape, axis, std::ssize(function(line))), 0);
  for_each_position(with(x.shape, axis, 1), [&](Position at) {
    for (at[axis] = 0; at[axis] < x.shape[axis]; ++at[axis]) line[at[axis]] = x.at(at);
    const Line result = function(line);
    for (at[axis] = 0; at[axis] < out.shape[axis]; ++at[axis]) out.values[out.offset(at)] = result[at[axis]];
  });
  return out;
}

Array reduced(const Array& x, const Axes& axes, bool keepdim, const std::function<double(const Line&)>& function) {
  const int64_t rank = std::ssize(x.shape);
  Array out{x.shape};
  Shape kept;
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (axes.empty() || std::ranges::count(axes, axis) + std::ranges::count(axes, axis - rank) > 0) {
      out.shape[axis] = 1;
    } else {
      kept.push_back(x.shape[axis]);
    }
  }
  std::vector<Line> groups(count_of(kept));
  for_each_position(x.shape, [&](const Position& at) { groups[out.offset(at)].push_back(x.at(at)); });
  for (const Line& group : groups) out.values.push_back(function(group));
  if (!keepdim) out.shape = kept;
  return out;
}

Array permuted(const Array& x, const Axes& order) {
  Shape shape;
  for (const int64_t axis : order) shape.push_back(x.shape[axis]);
  return generate(shape, [&](const Position& at) {
    Position from = at;
    for (std::size_t axis = 0; axis < order.size(); ++axis) from[order[axis]] = at[axis];
    return x.at(from);
  });
}

Array stepped(const Array& x, std::size_t axis, int64_t start, int64_t count, int64_t step) {
  return generate(with(x.shape, axis, count),
                  [&](const Position& at) { return x.at(with(at, axis, start + at[axis] * step)); });
}

Array selected(const Array& x, std::size_t axis, int64_t position) {
  Array out = stepped(x, axis, position, 1);
  out.shape.erase_at(axis);
  return out;
}

Array expanded(const Array& x, const Shape& shape) {
  return generate(shape, [&](const Position& at) { return x.at(at); });
}

Array product(const Array& a, const Array& b) {
  Shape shape = broadcast_shape(with(a.shape, a.shape.size() - 1, 1), with(b.shape, b.shape.size() - 2, 1));
  return generate(shape, [&](const Position& at) {
    Position in_a = at;
    Position in_b = at;
    double sum = 0;
    for (int64_t k = 0; k < a.shape.back(); ++k) {
      in_a.back() = in_b[at.size() - 2] = k;
      sum += a.at(in_a) * b.at(in_b);
    }
    return sum;
  });
}

double total(const Line& line) { return std::accumulate(line.begin(), line.end(), 0.0); }
double average(const Line& line) { return total(line) / static_cast<double>(line.size()); }

double variance(const Line& line, double correction) {
  const double mean = average(line);
  double squares = 0;
  for (const double x : line) squares += (x - mean) * (x - mean);
  return squares / std::max(0.0, static_cast<double>(line.size()) - correction);
}

double log_sum_exp(const Line& line) {
  double sum = 0;
  for (const double value : line) sum += std::exp(value);
  return std::log(sum);
}

Line running_totals(const Line& line) {
  Line totals(line.size());
  std::partial_sum(line.begin(), line.end(), totals.begin());
  return totals;
}

double round_to(DType dtype, double value) {
  switch (dtype) {
    case bool_: return value != 0 ? 1 : 0;
    case uint8: return static_cast<std::uint8_t>(static_cast<int64_t>(value));
    case int8: return static_cast<std::int8_t>(static_cast<int64_t>(value));
    case int16: return static_cast<std::int16_t>(static_cast<int64_t>(value));
    case int32: return static_cast<std::int32_t>(static_cast<int64_t>(value));
    case uint32: return static_cast<std::uint32_t>(static_cast<int64_t>(value));
    case int64: return std::trunc(value);
    case float16: return round_mantissa(value, 10, -14, 65504);
    case bfloat16: return round_mantissa(value, 7, -126, 0x1.fep127);
    case float32: return round_mantissa(value, 23, -126, 0x1.fffffep127);
    default: return value;
  }
}

Array to_array(const Tensor& x) { return {x.shape(), x.to_vector<double>()}; }
Tensor to_tensor(const Array& x, DType dtype) { return tensor(x.values, x.shape, {.dtype = dtype}); }

}  // namespace tenon::test
