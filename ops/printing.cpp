// Prints a tensor as NumPy does.

#include "core/fail.hpp"
#include "ops/typing.hpp"
#include "runtime/recorder.hpp"

#include <tenon/ops/indexing.hpp>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <ostream>

namespace tenon {

using namespace detail;

namespace {

// NumPy's defaults.
constexpr std::int64_t most_elements = 1000;
constexpr std::int64_t edge_elements = 3;
constexpr std::size_t line_width = 75;
constexpr int most_digits = 8;

using Words = std::vector<std::string>;

std::string with_digits(double value, int digits, bool scientific) {
  return scientific ? text("{:#.{}e}", value, digits) : text("{:#.{}f}", value, digits);
}

/// The fewest digits after the point that tell `value` from its neighbours in `dtype`.
int digits_needed(double value, DType dtype, bool scientific) {
  for (int digits = 0; digits < most_digits; ++digits) {
    const std::string word = with_digits(value, digits, scientific);
    double read = 0;
    std::from_chars(word.data(), word.data() + word.size(), read);
    if (rounded_to(dtype, read) == value) return digits;
  }
  const std::string longest = with_digits(value, most_digits, scientific);
  const std::string_view mantissa = std::string_view(longest).substr(0, longest.find('e'));
  return static_cast<int>(mantissa.find_last_not_of('0') - mantissa.find('.'));
}

bool needs_exponents(const std::vector<double>& values) {
  double largest = 0;
  double smallest = INFINITY;
  for (const double value : values) {
    if (!std::isfinite(value) || value == 0) continue;
    largest = std::max(largest, std::abs(value));
    smallest = std::min(smallest, std::abs(value));
  }
  return largest >= 1e8 || smallest < 0.99999e-4 || largest / smallest > 1000;
}

Words real_words(const std::vector<double>& values, DType dtype) {
  const bool scientific = needs_exponents(values);
  int widest = 0;
  for (const double value : values) {
    if (std::isfinite(value)) widest = std::max(widest, digits_needed(value, dtype, scientific));
  }
  Words words;
  for (const double value : values) {
    if (std::isfinite(value)) {
      const int digits = scientific ? widest : digits_needed(value, dtype, false);
      words.push_back(with_digits(value, digits, scientific) + std::string(widest - digits, ' '));
    } else {
      words.push_back(std::isnan(value) ? "nan" : text("{}", value));
    }
  }
  return words;
}

Words aligned(Words words) {
  const std::size_t width = std::ranges::max(words, {}, &std::string::size).size();
  for (std::string& word : words) word.insert(0, width - word.size(), ' ');
  return words;
}

Words complex_words(const Tensor& x) {
  Words words = real_words(real(x).to_vector<double>(), real_dtype(x.dtype()));
  Words endings = real_words(imag(x).to_vector<double>(), real_dtype(x.dtype()));
  for (std::string& ending : endings) {
    if (!ending.starts_with('-')) ending.insert(0, 1, '+');
    ending.insert(ending.find_last_not_of(' ') + 1, 1, 'j');
  }
  endings = aligned(endings);
  for (std::size_t i = 0; i < words.size(); ++i) words[i] += endings[i];
  return words;
}

Words words_of(const Tensor& x) {
  Words words;
  if (x.is_complex()) {
    words = complex_words(x);
  } else if (is_floating_point(x.dtype())) {
    words = real_words(x.to_vector<double>(), x.dtype());
  } else if (x.dtype() == bool_) {
    for (const bool value : x.to_vector<bool>()) words.emplace_back(value ? " True" : "False");
  } else {
    for (const std::int64_t value : x.to_vector<std::int64_t>()) words.push_back(std::to_string(value));
  }
  return aligned(std::move(words));
}

class Printer {
 public:
  explicit Printer(const Tensor& x) {
    // Printed values feed no computation.
    const Override<HostAccessLog*> unwatched(modes.host_access, nullptr);
    Tensor shown = x.detach();
    for (std::int64_t axis = 0; axis < x.dim(); ++axis) {
      if (x.numel() <= most_elements || x.size(axis) <= 2 * edge_elements) continue;
      shown = cat({shown.slice(axis, 0, edge_elements), shown.slice(axis, -edge_elements)}, axis);
      elided_ |= axis_bit(axis);
    }
    shape_ = shown.shape();
    words_ = words_of(shown);
  }

  std::string text() && {
    if (shape_.empty()) {
      std::erase(words_[0], ' ');
      return words_[0].ends_with('.') ? words_[0] + '0' : words_[0];
    }
    write_axis(0);
    return std::move(text_);
  }

 private:
  void separate(std::size_t axis, std::size_t next_width) {
    const std::size_t inner_axes = shape_.size() - axis - 1;
    const std::size_t column = text_.size() - (text_.rfind('\n') + 1);
    if (inner_axes == 0 && column + 1 + next_width <= line_width - shape_.size()) {
      text_ += ' ';
      return;
    }
    text_.erase(text_.find_last_not_of(' ') + 1);
    text_.append(std::max<std::size_t>(inner_axes, 1), '\n').append(axis + 1, ' ');
  }

  void write_axis(std::size_t axis) {
    if (axis == shape_.size()) {
      text_ += words_[next_++];
      return;
    }
    text_ += '[';
    for (std::int64_t i = 0; i < shape_[axis]; ++i) {
      if (i == edge_elements && has_axis(elided_, axis)) {
        separate(axis, 3);
        text_ += "...";
      }
      if (i > 0) separate(axis, words_[0].size());
      write_axis(axis + 1);
    }
    text_ += ']';
  }

  Shape shape_;
  AxisMask elided_ = 0;
  Words words_;
  std::size_t next_ = 0;
  std::string text_;
};

}  // namespace

std::string to_string(const Tensor& tensor) {
  if (!tensor.defined()) return "undefined";
  const HostRead reading("printing");
  return tensor.numel() == 0 ? "[]" : Printer(tensor).text();
}

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) { return out << to_string(tensor); }

}  // namespace tenon
