// Matches `weight * (1 / sum)` and `lead - log(sum)`, where the lead is a score less its row's maximum.

#include "kernels/cpu/map/softmaxes.hpp"

namespace tenon::detail::cpu {

std::vector<Softmax> find_softmaxes(const Program& program) {
  using enum Opcode;
  const std::vector<Instruction>& code = program.code;
  const std::vector<int> reads = read_counts(program);
  const auto is = [&](int value, Opcode opcode, int read_count) {
    return code[value].opcode == opcode && code[value].type == float32 && reads[value] == read_count;
  };
  std::vector<Softmax> found;
  for (int result = 0; result < std::ssize(code); ++result) {
    const bool takes_log = code[result].opcode == Sub;
    if (!takes_log && code[result].opcode != Mul) continue;
    const auto [each, normalizer, unused] = code[result].args;
    if (!is(normalizer, takes_log ? Log : Div, 1)) continue;
    const Instruction& numerator = code[code[normalizer].args[0]];
    if (!takes_log && (numerator.opcode != Constant || numerator.immediate.real() != 1)) continue;
    const int sum = code[normalizer].args[takes_log ? 0 : 1];
    if (!is(sum, ReduceSum, 1)) continue;
    const int weight = code[sum].args[0];
    if (!is(weight, Exp, takes_log ? 1 : 2)) continue;
    const int lead = code[weight].args[0];
    if (!is(lead, Sub, takes_log ? 2 : 1) || each != (takes_log ? lead : weight)) continue;
    const int score = code[lead].args[0];
    const int largest = code[lead].args[1];
    if (is(largest, ReduceMax, 1) && code[largest].args[0] == score)
      found.push_back({score, result, takes_log, {largest, lead, weight, sum, normalizer}});
  }
  return found;
}

}  // namespace tenon::detail::cpu
