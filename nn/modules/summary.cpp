// Lays out the table of `nn::summary`.

#include "core/fail.hpp"

#include <tenon/nn/summary.hpp>

#include <algorithm>
#include <array>
#include <sstream>

namespace tenon::nn {

using detail::text;

namespace {

/// `1,234,567`, whatever the locale.
std::string with_thousands(std::int64_t count) {
  std::string digits = std::to_string(count);
  for (std::int64_t at = std::ssize(digits) - 3; at > 0; at -= 3) digits.insert(at, 1, ',');
  return digits;
}

class SummaryTable {
 public:
  void add(const NamedTensor& entry, const char* role) {
    const Tensor& x = entry.tensor;
    std::ostringstream device;
    device << x.device();
    rows_.push_back(
        {entry.name, to_string(x.shape()), to_string(x.dtype()), device.str(), role, with_thousands(x.numel())});
    bytes_ += static_cast<std::size_t>(x.numel()) * element_size(x.dtype());
  }

  std::size_t bytes() const { return bytes_; }

  std::string lines() const {
    std::array<std::size_t, columns> widths{};
    for (const Row& row : rows_) {
      for (std::size_t i = 0; i < columns; ++i) widths[i] = std::max(widths[i], row[i].size());
    }
    std::string all;
    for (const Row& row : rows_) {
      for (std::size_t i = 0; i + 1 < columns; ++i) all += text("{:<{}}  ", row[i], widths[i]);
      all += text("{:>{}}\n", row.back(), widths.back());
    }
    return all;
  }

 private:
  static constexpr std::size_t columns = 6;
  using Row = std::array<std::string, columns>;

  std::vector<Row> rows_{Row{"name", "shape", "dtype", "device", "role", "elements"}};
  std::size_t bytes_ = 0;
};

}  // namespace

std::string summary(const Module& module) {
  SummaryTable table;
  std::int64_t total = 0;
  std::int64_t trainable = 0;
  for (const NamedTensor& parameter : module.named_parameters()) {
    const bool is_trained = parameter.tensor.requires_grad();
    table.add(parameter, is_trained ? "trainable" : "frozen");
    total += parameter.tensor.numel();
    if (is_trained) trainable += parameter.tensor.numel();
  }
  for (const NamedTensor& buffer : module.named_buffers()) table.add(buffer, "buffer");
  return table.lines() + text("{} parameters, {} trainable; {} in all\n", with_thousands(total),
                              with_thousands(trainable), detail::byte_text(table.bytes()));
}

}  // namespace tenon::nn
