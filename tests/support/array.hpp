#pragma once

// The reference that Tenon is measured against: float64 and plain loops, sharing no arithmetic with the library.

#include <tenon/tensor.hpp>

#include <array>
#include <functional>
#include <limits>
#include <random>
#include <span>
#include <vector>

namespace tenon::test {

using std::int64_t;
using Position = Shape;
using Line = std::vector<double>;

inline constexpr double inf = std::numeric_limits<double>::infinity();
inline constexpr double nan = std::numeric_limits<double>::quiet_NaN();
inline constexpr std::array all_dtypes{bool_, uint8,   int8,     int16,   int32,  uint32,
                                       int64, float16, bfloat16, float32, float64};
inline constexpr std::array floating_dtypes{float16, bfloat16, float32, float64};

struct Array {
  Shape shape{};
  Line values{};  ///< In row-major order.

  /// Indexing broadcasts: extra leading coordinates, and those of axes of size 1, are ignored.
  std::size_t offset(const Position& position) const;
  double at(const Position& position) const { return values.at(offset(position)); }
  int64_t index_at(const Position& position) const { return static_cast<int64_t>(at(position)); }
};

using Arrays = std::span<const Array>;
using Tensors = std::span<const Tensor>;

/// `position` with one coordinate replaced.
Position with(Position position, std::size_t axis, int64_t coordinate);
Shape broadcast_shape(const Shape& a, const Shape& b);
void for_each_position(const Shape& shape, const std::function<void(const Position&)>& visit);

Array generate(const Shape& shape, const std::function<double(const Position&)>& value);
Array filled(const Shape& shape, double value);
/// Spread evenly over [low, high), in random order.
Array random_array(const Shape& shape, std::mt19937& random, double low = -2, double high = 2);
Array mapped(const Array& x, const std::function<double(double)>& function);
Array zipped(const Array& a, const Array& b, const std::function<double(double, double)>& function);
/// Replaces each line along `axis`; all results have one length.
Array along(const Array& x, std::size_t axis, const std::function<Line(const Line&)>& function);
/// Over no axes means over all.
Array reduced(const Array& x, const Axes& axes, bool keepdim, const std::function<double(const Line&)>& function);
Array permuted(const Array& x, const Axes& order);
Array stepped(const Array& x, std::size_t axis, int64_t start, int64_t count, int64_t step = 1);
Array selected(const Array& x, std::size_t axis, int64_t position);
Array expanded(const Array& x, const Shape& shape);
/// Batched and broadcast, of matrices.
Array product(const Array& a, const Array& b);

double total(const Line& line);
double average(const Line& line);
double variance(const Line& line, double correction);
double log_sum_exp(const Line& line);
Line running_totals(const Line& line);

/// The nearest value of a floating dtype; integers truncate and wrap.
double round_to(DType dtype, double value);

Array to_array(const Tensor& x);
Tensor to_tensor(const Array& x, DType dtype = float64);

}  // namespace tenon::test
