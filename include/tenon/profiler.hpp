#pragma once

// Timing each op on its device.

#include <tenon/detail/api.hpp>
#include <tenon/detail/ref.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace tenon {
namespace detail {
class ProfileLog;
}

struct ProfilerOptions {
  std::size_t max_trace_events = 1'000'000;  ///< Later launches count in the table, but are left out of the trace.
};

struct ProfileTableOptions {
  bool group_by_shape = false;  ///< A row for each shape of an op.
  std::size_t row_limit = 0;    ///< Only this many of the slowest rows; 0 for all.
};

/// The launches of one op on one device.
struct ProfileRow {
  std::string op{};    ///< For a fused kernel, its ops joined by `+`; for a transfer, `upload`, `download` or `copy`.
  std::string kind{};  ///< As in a compiled step's plan: `map`, `matmul`, `transfer` and so on.
  std::string device{};
  std::string shape{};  ///< Empty unless grouped by shape.
  std::uint64_t calls = 0;
  double seconds = 0;           ///< On the device, for all the calls.
  std::uint64_t bytes = 0;      ///< Of the operands, read and written.
  std::uint64_t fallbacks = 0;  ///< Ops that ran here, on the CPU, because their own device refused them.
};

/// Times every kernel and transfer that this thread launches, until `stop()` or the end of the scope.
/// Meanwhile a compiled step launches its kernels one by one. Reading the results waits for the devices.
class TENON_API Profiler : detail::Scope {
 public:
  /// Throws `ValueError` if another is running on this thread, and `CompileError` inside a frozen step.
  explicit Profiler(const ProfilerOptions& options = {});
  ~Profiler();

  /// Keeps the results.
  void stop() noexcept;

  /// The slowest first.
  std::vector<ProfileRow> rows(const ProfileTableOptions& options = {}) const;
  std::string table(const ProfileTableOptions& options = {}) const;
  /// Writes JSON for Perfetto or chrome://tracing. Throws `FileError`.
  void export_chrome_trace(const std::string& path) const;

 private:
  std::shared_ptr<detail::ProfileLog> log_;
};

}  // namespace tenon
