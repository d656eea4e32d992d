// Keeps translations, since a step whose sizes change would spend a tenth of its time on making them again.

#include "kernels/cpu/map/translations.hpp"

#include "core/fork.hpp"
#include "kernels/cpu/simd/instruction_set.hpp"
#include "kernels/ir/memo.hpp"

namespace tenon::detail::cpu {

std::shared_ptr<const TileCode> translated(const Op& op, const LoopNest& nest, bool keep_elements, TileForm form) {
  static auto& known = *new Memo<TileCode>(new_fork_safe_mutex(), 1024);
  Form key(op);
  key.add(instruction_set(),
          std::array{keep_elements, form.has_one_row, form.goes_by_lines, form.has_long_rows, form.holds_rows,
                     nest.rows_adjacent, has_many_tiles(nest), nest.rows.count() == 1});
  for (std::size_t i = 0; i < argument_count(op); ++i) {
    key.add(std::array{nest.rows.moves(i), nest.columns.moves(i), nest.rows.strides[i].back() == 0,
                       nest.columns.strides[i].back() == 0, counts_columns(op, nest, i)});
  }
  return known(key, [&] { return TileCode(op, nest, Schedule(op, nest, keep_elements), form); });
}

}  // namespace tenon::detail::cpu
