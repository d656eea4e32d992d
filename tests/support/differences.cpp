// Estimates derivatives by finite differences.

#include "tests/support/differences.hpp"

#include <cmath>
#include <numeric>

namespace tenon::test {

double inner_product(const Array& a, const Array& b) {
  return std::inner_product(a.values.begin(), a.values.end(), b.values.begin(), 0.0);
}

Array numeric_gradient(const std::function<double(Arrays)>& loss, Arrays inputs, std::size_t which) {
  std::vector<Array> moved(inputs.begin(), inputs.end());
  const double here = loss(inputs);
  Array gradient{inputs[which].shape};
  for (double& value : moved[which].values) {
    const double centre = value;
    value = centre + difference_step;
    const double right = (loss(moved) - here) / difference_step;
    value = centre - difference_step;
    const double left = (here - loss(moved)) / difference_step;
    value = centre;
    gradient.values.push_back(std::abs(right - left) < 1e-4 * (1 + std::abs(left)) ? (left + right) / 2 : nan);
  }
  return gradient;
}

}  // namespace tenon::test
