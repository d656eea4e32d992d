#pragma once

// Which inputs an export allows.

#include "interop/exported/arithmetic.hpp"
#include "interop/exported/graph.hpp"

namespace tenon::detail::exported {

/// The formulas' variables are the sizes of all inputs, in order, followed by the export's symbols.
struct InputChecks {
  struct Input {
    std::size_t first_size = 0;
    bool is_number = false;  ///< The graph takes its value, which counts as its only size.
  };
  /// A size that is no constant.
  struct FreeSize {
    std::size_t input = 0;
    std::size_t axis = 0;
    SizeFormula formula{};
    /// The symbol whose value it gives, as the first to mention it; the formula is then linear in that.
    std::optional<std::size_t> defines{};
    std::int64_t min = 0;
    std::int64_t max = std::numeric_limits<std::int64_t>::max();
  };

  /// Throws an error that names the input, or else returns the values that the graph takes.
  std::vector<Value> check(const std::vector<ExportedTensor>& expected, const TensorList& given,
                           const Precision& precision) const;

  std::vector<Input> inputs{};
  std::vector<FreeSize> free_sizes{};  ///< Each after those that define its symbols.
  std::vector<SizeFormula> guards{};
  std::vector<std::string> variable_names{};
};

}  // namespace tenon::detail::exported
