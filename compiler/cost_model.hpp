#pragma once

// How long a program takes on a device, from the bytes that it moves, its arithmetic, and the workers that it can use.
// The passes compare these estimates, so only their ratios matter.

#include "compiler/graph.hpp"
#include "kernels/ir/crosswise.hpp"

namespace tenon::detail {

class CostModel {
 public:
  explicit CostModel(const DeviceState& device) : speeds_(device.backend().speeds()) {}
  explicit CostModel(const Step& step) : CostModel(*step.device) {}

  const backend::Speeds& speeds() const noexcept { return speeds_; }

  /// Of a program.
  double seconds(const Step& step) const;
  /// As `seconds`, if each row has to go to one worker even though one sweep would do.
  double seconds_by_rows(const Step& step) const;
  /// Of any step, if its arithmetic took no time.
  double seconds_of_memory(const Step& step) const;
  /// What the step's reading or writing of one operand costs, in bytes of a plain copy.
  double bytes_moved(const Step& step, const Access& operand) const;

  /// For each point of a map, with what an interpreter takes for short runs of repeated or gathered operands.
  double interpreted_operations(const Step& map) const;
  /// Whether what one kernel of an interpreter writes is still near the core when the next reads it. A `margin`
  /// reaches into the cache that the cores share.
  bool stays_in_cache(const Access& value, std::int64_t margin = 1) const noexcept {
    return speeds_.interprets_programs && value.byte_extent().size() <= 2 * margin * speeds_.row_cache_bytes;
  }
  /// What moving such a value costs, beside one in memory.
  static constexpr double share_in_cache = 0.125;

  /// Of a kernel with operands along different axes that is no slower for it. An interpreter is, even in the cache.
  std::int64_t most_elements_to_cross() const noexcept {
    return speeds_.interprets_programs ? 1 << 12 : small_to_cross;
  }

  /// How many launches last as long as moving so many bytes.
  double in_launches(double bytes) const noexcept { return bytes / speeds_.bytes_per_second / speeds_.launch_seconds; }
  /// Whether a kernel over so many bytes is so brief that what it waits for matters more than its memory.
  bool gains_from_running_beside(std::size_t bytes) const noexcept {
    return speeds_.runs_side_by_side && in_launches(static_cast<double>(bytes)) <= 1;
  }
  /// The operations on each element that go unnoticed beside moving it.
  double hidden_operations() const noexcept { return speeds_.operations_per_second / speeds_.bytes_per_second; }

 private:
  double seconds(const Step& step, bool by_rows) const;

  backend::Speeds speeds_;
};

/// Whether sums over the step's elements are worth taking in a kernel that has those in registers. A small reduction is
/// better off beside that kernel's other readers, which would otherwise wait for its totals.
bool gains_from_summing_beside(const Step& step);

}  // namespace tenon::detail
