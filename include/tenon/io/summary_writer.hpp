#pragma once

// Logging for TensorBoard.

#include <tenon/tensor.hpp>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace tenon {
namespace detail {
class EventFile;
}

/// Writes scalars for TensorBoard. Each is in the file once `add_scalar` returns, so there is nothing to flush.
/// Copies share the file, and threads may share a writer.
class TENON_API SummaryWriter {
 public:
  /// Makes the folder if need be, and a new event file in it. Throws `FileError`.
  explicit SummaryWriter(const std::string& log_dir);

  /// Stores `value` as float32. Throws `ValueError` for a tag that is empty or not UTF-8, `FileError` if the write
  /// fails, and `CompileError` inside a frozen step.
  void add_scalar(std::string_view tag, double value, std::int64_t step) const;
  /// For a tensor of one element. Waits for its device.
  void add_scalar(std::string_view tag, const Tensor& value, std::int64_t step) const;

  /// Of the event file.
  const std::string& path() const noexcept;

 private:
  std::shared_ptr<detail::EventFile> file_;
};

}  // namespace tenon
