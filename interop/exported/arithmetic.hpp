#pragma once

// Python's arithmetic on the numbers of a graph, and the formulas that say which sizes an export allows.

#include <tenon/dtype.hpp>

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tenon::detail::exported {

/// Each throws `ValueError` for a division by zero, and for an integer that 64 bits do not hold.
namespace python {
Scalar add(Scalar a, Scalar b);
Scalar sub(Scalar a, Scalar b);
Scalar mul(Scalar a, Scalar b);
Scalar truediv(Scalar a, Scalar b);
Scalar floordiv(Scalar a, Scalar b);
Scalar mod(Scalar a, Scalar b);
Scalar pow(Scalar a, Scalar b);
Scalar lshift(Scalar a, Scalar b);
Scalar rshift(Scalar a, Scalar b);
Scalar bit_and(Scalar a, Scalar b);
Scalar bit_or(Scalar a, Scalar b);
Scalar bit_xor(Scalar a, Scalar b);
Scalar max(Scalar a, Scalar b);
Scalar min(Scalar a, Scalar b);
Scalar eq(Scalar a, Scalar b);
Scalar ne(Scalar a, Scalar b);
Scalar lt(Scalar a, Scalar b);
Scalar le(Scalar a, Scalar b);
Scalar gt(Scalar a, Scalar b);
Scalar ge(Scalar a, Scalar b);
/// To an integer, by `rounding`.
Scalar rounded(Scalar a, double (*rounding)(double));
}  // namespace python

/// An expression over variables, in Python's syntax or as SymPy's `srepr` writes it.
class SizeFormula {
 public:
  /// The position of the variable with that name, such as `s0` or `L['x'].size()[1]`; empty if there is none.
  using Variables = std::function<std::optional<std::size_t>(std::string_view name)>;

  /// Empty for text that it does not understand.
  static std::optional<SizeFormula> parse(std::string_view text, const Variables& variables);

  Scalar operator()(std::span<const std::int64_t> variables) const;
  std::string text(std::span<const std::string> names) const;
  /// Each once.
  std::vector<std::size_t> variables() const;
  bool is_variable() const noexcept { return steps_.size() == 1 && steps_[0].variable; }

  struct Function;

 private:
  class Parser;
  /// In postfix order: a function of the two values before it, a variable, or else a number.
  struct Step {
    const Function* function = nullptr;
    std::optional<std::size_t> variable{};
    Scalar number = 0;
  };

  std::vector<Step> steps_;
};

}  // namespace tenon::detail::exported
