#pragma once

// When each instruction of a program runs, for every backend.

#include "kernels/ir/loop_nest.hpp"
#include "kernels/ir/program_builder.hpp"

#include <string>
#include <vector>

namespace tenon::detail {

/// How often a value changes.
enum class Level : std::uint8_t { Uniform, Row, Element };

/// One sweep along a row.
struct Sweep {
  std::vector<int> row_code;      ///< Runs once, before the sweep.
  std::vector<int> element_code;  ///< Runs for each element.
  std::vector<int> reductions;    ///< Accumulated during the sweep.
  bool stores = false;            ///< The last sweep writes the per-element outputs, after all other reads.
};

/// The order in which a backend runs a program: each reduction needs a sweep to finish before its result is used.
struct Schedule {
  /// With `keep_elements`, a per-element value is computed by one sweep and kept; otherwise later ones recompute it.
  Schedule(const Op& op, const LoopNest& nest, bool keep_elements);

  Program program;  ///< The op's, with inputs and outputs in their operands' own register types.
  std::vector<Level> levels;
  std::vector<int> uniform_code;
  std::vector<Sweep> sweeps;
  std::vector<int> final_code;  ///< Per-row values that no sweep needs.
  std::vector<std::size_t> element_outputs;
  std::vector<std::size_t> row_outputs;

  /// Whether parts of one row can be swept independently and their totals combined.
  bool splittable() const noexcept { return sweeps.size() == 1; }
};

/// The op's program with every conversion of an input or output as an instruction of its own.
Program with_explicit_conversions(const Op& op);

/// Why this build cannot run the op's program; empty if it can.
std::string program_refusal(const Op& op);

/// Whether splitting the op into primitives, whose rows can be shared out, beats sweeping a few very long rows.
bool has_few_long_rows(const LoopNest& nest, const Schedule& schedule, std::int64_t workers);

}  // namespace tenon::detail
