// Matches sum(d) and sum(d * d), where d is a float less its row's origin, in float64.

#include "kernels/cpu/map/moments.hpp"

#include <algorithm>

namespace tenon::detail::cpu {

std::vector<MomentSums> find_moment_sums(const Schedule& schedule, const Sweep& sweep, const LoopNest& nest) {
  const std::vector<Instruction>& code = schedule.program.code;
  const auto is = [&](int value, Opcode opcode) { return code[value].opcode == opcode && code[value].type == float64; };
  const std::vector<int> reads = read_counts(schedule.program);
  std::vector<MomentSums> found;
  for (const int of_squares : sweep.reductions) {
    const int square = code[of_squares].args[0];
    const int distance = code[square].args[0];
    if (!is(of_squares, Opcode::ReduceSum) || !is(square, Opcode::Mul) || code[square].args[1] != distance) continue;
    const auto sum = std::ranges::find_if(
        sweep.reductions, [&](int value) { return is(value, Opcode::ReduceSum) && code[value].args[0] == distance; });
    if (sum == sweep.reductions.end() || !is(distance, Opcode::Sub)) continue;
    const auto [wide, origin, unused] = code[distance].args;
    if (!is(wide, Opcode::Convert) || reads[wide] != 1 || reads[distance] != 3 || reads[square] != 1) continue;
    const int terms = code[wide].args[0];
    const bool has_row_origins = schedule.levels[origin] == (nest.rows.count() == 1 ? Level::Uniform : Level::Row);
    if (code[terms].type == float32 && schedule.levels[terms] == Level::Element && has_row_origins) {
      found.push_back({terms, origin, *sum, of_squares, {wide, distance, square}});
    }
  }
  return found;
}

}  // namespace tenon::detail::cpu
