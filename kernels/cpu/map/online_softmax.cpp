// Matches the first two sweeps of softmax and logsumexp, and moves their sums from one shift to another.

#include "kernels/cpu/map/online_softmax.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace tenon::detail::cpu {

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
  // A logsumexp puts a constant in place of an infinite maximum.
  const bool is_guarded = is(shift, Opcode::Select) && is(code[shift].args[2], Opcode::Constant);
  const int largest = is_guarded ? code[shift].args[1] : shift;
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
