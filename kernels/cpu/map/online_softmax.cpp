// Matches the first two sweeps of softmax and logsumexp, and moves their sums from one shift to another.

#include "kernels/cpu/map/online_softmax.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace tenon::detail::cpu {
namespace {

/// The x of a logsumexp's `where(x - x == 0, x, constant)`, or else `value`. Under another condition, the first part of
/// a row could choose a shift with which it overflows.
int without_guard(const std::vector<Instruction>& code, int value) {
  if (code[value].opcode != Opcode::Select) return value;
  const auto [condition, x, otherwise] = code[value].args;
  if (code[condition].opcode != Opcode::Equal || code[otherwise].opcode != Opcode::Constant) return value;
  const Instruction& difference = code[code[condition].args[0]];
  const bool tests_finiteness = difference.opcode == Opcode::Sub && difference.args[0] == x &&
                                difference.args[1] == x && code[code[condition].args[1]].opcode == Opcode::Constant;
  return tests_finiteness ? x : value;
}

}  // namespace

std::optional<int> find_softmax_shift(const Schedule& schedule) {
  if (schedule.sweeps.size() < 2) return {};
  const Sweep& second = schedule.sweeps[1];
  if (second.reductions.size() != 1 || (second.stores && !schedule.element_outputs.empty())) return {};
  const std::vector<Instruction>& code = schedule.program.code;
  const auto is = [&](int value, Opcode opcode) { return code[value].opcode == opcode && code[value].type == float32; };
  const int weight = code[second.reductions[0]].args[0];
  if (!is(second.reductions[0], Opcode::ReduceSum) || !is(weight, Opcode::Exp)) return {};
  const int difference = code[weight].args[0];
  if (!is(difference, Opcode::Sub) || std::ranges::any_of(code, checks_index)) return {};
  const auto [score, shift, unused] = code[difference].args;
  const int largest = without_guard(code, shift);
  if (!is(largest, Opcode::ReduceMax) || code[largest].args[0] != score || schedule.levels[shift] != Level::Row)
    return {};
  return shift;
}

void rescale_sums(double* sums, const float* before, const float* after, std::int64_t rows) {
  for (std::int64_t row = 0; row < rows; ++row) {
    // The sum over nothing but -inf stays 0, however far a finite shift lies.
    if (before[row] != after[row] && (sums[row] != 0 || !std::isfinite(after[row])))
      sums[row] *= std::exp(double{before[row]} - after[row]);
  }
}

void follow_maxima(double* sums, float* used, float* wanted, std::int64_t rows) {
  constexpr float near = 4;
  for (std::int64_t row = 0; row < rows; ++row) {
    if (const float rise = wanted[row] - used[row]; rise >= 0 && rise <= near) continue;
    // A row may start with -inf, which less itself is NaN.
    const float shift = std::max(wanted[row], std::numeric_limits<float>::lowest());
    rescale_sums(sums + row, used + row, &shift, 1);
    used[row] = shift;
  }
  std::copy_n(used, rows, wanted);
}

}  // namespace tenon::detail::cpu
