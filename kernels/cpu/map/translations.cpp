// Keeps translations, since a step whose sizes change would spend a tenth of its time on making them again.

#include "kernels/cpu/map/translations.hpp"

#include "core/fork.hpp"
#include "kernels/cpu/simd/instruction_set.hpp"

#include <unordered_map>

namespace tenon::detail::cpu {
namespace {

/// All that a translation depends on.
std::string key_of(const Op& op, const LoopNest& nest, bool keep_elements, TileForm form) {
  std::string key;
  key.reserve(32 + 24 * op.program->code.size() + 16 * argument_count(op));
  const auto add = [&](auto... facts) { (key.append(reinterpret_cast<const char*>(&facts), sizeof facts), ...); };
  add(Word::of(&vector_loops()).integer, op.program->code.size(), op.inputs.size(),
      std::array{keep_elements, form.has_one_row, form.goes_by_lines, form.has_long_rows, nest.rows_adjacent,
                 has_many_tiles(nest), nest.rows.count() == 1});
  for (const auto& [opcode, type, args, immediate] : op.program->code) add(opcode, type, args, immediate.integer);
  for (const int output : op.program->outputs) add(output);
  for (std::size_t i = 0; i < argument_count(op); ++i) {
    const Operand& operand = operand_at(op, i);
    add(operand.source, operand.dtype,
        std::array{nest.rows.moves(i), nest.columns.moves(i), nest.rows.strides[i].back() == 0,
                   nest.columns.strides[i].back() == 0, operand.table.has_value()});
  }
  return key;
}

}  // namespace

std::shared_ptr<const TileCode> translated(const Op& op, const LoopNest& nest, bool keep_elements, TileForm form) {
  constexpr std::size_t most_kept = 1024;
  static std::mutex& mutex = new_fork_safe_mutex();
  // Ops may run in static destructors.
  static auto& kept = *new std::unordered_map<std::string, std::shared_ptr<const TileCode>>;
  std::string key = key_of(op, nest, keep_elements, form);
  const std::scoped_lock lock(mutex);
  if (const auto known = kept.find(key); known != kept.end()) return known->second;
  if (kept.size() == most_kept) kept.clear();
  auto code = std::make_shared<const TileCode>(op, nest, Schedule(op, nest, keep_elements), form);
  return kept.try_emplace(std::move(key), std::move(code)).first->second;
}

}  // namespace tenon::detail::cpu
