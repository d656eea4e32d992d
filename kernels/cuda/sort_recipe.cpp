// The launches of a sort.

#include "core/fail.hpp"
#include "kernels/cuda/recipe.hpp"

#include <algorithm>

namespace tenon::detail::cuda {
namespace {

using std::int64_t;

class SortWriter {
 public:
  SortWriter(Recipe& recipe, const Op& op, Slots slots)
      : recipe_(recipe),
        rows_(op.shape[0]),
        is_narrow_(op.inputs[0].dtype == float32 && op.shape[1] < UINT32_MAX),
        descending_(op.descending),
        current_{slots[0], stored_type(op.inputs[0].dtype), op.shape[1]},
        positions_{slots[1], "i64", op.shape[1]} {}

  void add_calls(int64_t leading) {
    // Only the front of each tile can reach the front of the row.
    while (current_.length > sort_tile && leading > 0 && leading <= sort_tile / 2)
      sort_runs(new_entries(ceil_div(current_.length, sort_tile) * leading), leading);
    const int merges = bits_for(ceil_div(current_.length, sort_tile));
    if (merges == 0) return sort_runs(positions_, leading > 0 ? leading : sort_tile);

    const std::array turns{new_entries(current_.length), new_entries(merges > 1 ? current_.length : 0)};
    sort_runs(turns[0], sort_tile);
    for (int merge = 0; merge < merges; ++merge) {
      const int64_t tiles = ceil_div(current_.length, sort_tile);
      add_pass("merge_runs", merge + 1 == merges ? positions_ : turns.at(1 - merge % 2), rows_ * tiles, tiles,
               bits_for(sort_tile) + merge, sort_tile);
    }
  }

 private:
  struct Rows {
    Slot slot;
    std::string_view type;
    int64_t length;
  };

  std::string_view entry() const { return is_narrow_ ? "NarrowEntry" : "WideEntry"; }
  Rows new_entries(int64_t length) {
    return {recipe_.reserve(rows_ * length * (is_narrow_ ? 8 : 16)), entry(), length};
  }

  void sort_runs(const Rows& to, int64_t kept) {
    const int run_bits = bits_for(std::clamp<int64_t>(current_.length, sort_span, sort_tile));
    const int64_t runs = ceil_div(current_.length, int64_t{1} << run_bits);
    add_pass("sort_runs", to, ceil_div(rows_ * runs << run_bits, sort_tile), runs, run_bits, kept);
  }

  void add_pass(std::string_view function, const Rows& to, int64_t blocks, int64_t runs, int run_bits, int64_t kept) {
    const SortPlan plan{
        {make_divisor(rows_), make_divisor(runs)}, current_.length, run_bits, kept, to.length, descending_ ? 1 : 0};
    Call call{.name = "tenon_sort", .header = "sort.cuh", .blocks = blocks};
    const std::array arguments{call.pass_pointer(current_.type, current_.slot), call.pass_pointer(to.type, to.slot),
                               call.pass_plan("SortPlan", plan)};
    call.body = text("SortTile<{}>().{}({}, block);\n", entry(), function, argument_list(arguments));
    recipe_.calls.push_back(std::move(call));
    current_ = to;
  }

  Recipe& recipe_;
  int64_t rows_;
  bool is_narrow_;
  bool descending_;
  Rows current_;
  Rows positions_;
};

}  // namespace

void add_sort(Recipe& recipe, const Op& op, Slots slots) {
  if (require_wide(recipe, op.inputs[0].dtype, "sort") && element_count(op.shape) > 0)
    SortWriter(recipe, op, slots).add_calls(op.leading);
}

}  // namespace tenon::detail::cuda
