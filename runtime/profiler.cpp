// The public scope, and its table.

#include <tenon/profiler.hpp>

#include "core/fail.hpp"
#include "runtime/profile_log.hpp"
#include "runtime/recorder.hpp"

#include <algorithm>

namespace tenon {
namespace detail {
namespace {

/// The thread shares its log, because the `Profiler` may end on another.
void set_thread_profiler(std::shared_ptr<ProfileLog> log) noexcept {
  struct Share {
    ~Share() {
      modes.profiler = nullptr;
      log = nullptr;
    }
    std::shared_ptr<ProfileLog> log;
  };
  thread_local Share share;
  modes.profiler = log.get();
  share.log = std::move(log);
}

void add_to_total(ProfileRow& total, const ProfileRow& row) {
  total.calls += row.calls;
  total.seconds += row.seconds;
  total.bytes += row.bytes;
  total.fallbacks += row.fallbacks;
}

/// Rows that differ only in shape must be adjacent.
std::vector<ProfileRow> without_shapes(const std::vector<ProfileRow>& rows) {
  const auto key = [](const ProfileRow& row) { return std::tie(row.op, row.kind, row.device); };
  std::vector<ProfileRow> totals;
  for (const ProfileRow& row : rows) {
    if (totals.empty() || key(totals.back()) != key(row)) totals.push_back({row.op, row.kind, row.device});
    add_to_total(totals.back(), row);
  }
  return totals;
}

std::string duration_text(double seconds) {
  if (seconds >= 1) return text("{:.2f} s", seconds);
  return seconds >= 1e-3 ? text("{:.2f} ms", seconds * 1e3) : text("{:.2f} us", seconds * 1e6);
}

/// The op comes last, because a fused kernel's can be long.
template <class... Cells>
std::string table_line(const Cells&... cells) {
  std::string line = text("{:>10} {:>6} {:>10} {:>8} {:>10} {:>9}  {:8} {:10} {}", cells...);
  // Users name their own ops.
  std::ranges::replace_if(line, [](unsigned char letter) { return letter < ' '; }, ' ');
  return line + '\n';
}

std::string table_row(const ProfileRow& row, double all_seconds) {
  return table_line(duration_text(row.seconds), text("{:.1f}%", all_seconds > 0 ? 100 * row.seconds / all_seconds : 0),
                    duration_text(row.calls > 0 ? row.seconds / static_cast<double>(row.calls) : 0), row.calls,
                    byte_text(row.bytes), row.fallbacks, row.device, row.kind,
                    row.shape.empty() ? row.op : text("{} {}", row.op, row.shape));
}

}  // namespace
}  // namespace detail

Profiler::Profiler(const ProfilerOptions& options) : log_(std::make_shared<detail::ProfileLog>(options)) {
  detail::end_piece("Profiler");
  if (detail::is_profiling()) detail::fail<ValueError>("Profiler: another is running on this thread; stop() it first");
  detail::set_thread_profiler(log_);
}

Profiler::~Profiler() { stop(); }

void Profiler::stop() noexcept {
  if (!log_->is_stopped()) detail::Claimant::settle_own_quietly("Profiler");
  log_->stop();
  if (detail::modes.profiler == log_.get()) detail::set_thread_profiler(nullptr);
}

std::vector<ProfileRow> Profiler::rows(const ProfileTableOptions& options) const {
  if (!log_->is_stopped()) detail::Claimant::settle_own("Profiler");
  std::vector<ProfileRow> all = options.group_by_shape ? log_->rows() : detail::without_shapes(log_->rows());
  std::ranges::stable_sort(all, std::greater(), &ProfileRow::seconds);
  if (options.row_limit > 0 && all.size() > options.row_limit) all.resize(options.row_limit);
  return all;
}

std::string Profiler::table(const ProfileTableOptions& options) const {
  const std::vector<ProfileRow> all = rows({.group_by_shape = options.group_by_shape});
  const std::size_t shown = options.row_limit > 0 ? std::min(options.row_limit, all.size()) : all.size();
  ProfileRow total{.op = shown < all.size() ? detail::text("total, with {} rows not shown", all.size() - shown)
                                            : "total"};
  for (const ProfileRow& row : all) detail::add_to_total(total, row);

  std::string lines =
      detail::table_line("time", "share", "each", "calls", "bytes", "fallbacks", "device", "kind", "op");
  for (std::size_t i = 0; i < shown; ++i) lines += detail::table_row(all[i], total.seconds);
  return lines + detail::table_row(total, total.seconds);
}

}  // namespace tenon
