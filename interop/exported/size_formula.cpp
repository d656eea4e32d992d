// Parses, evaluates and prints the formulas of sizes. They are read as data: only arithmetic is understood.

#include "core/fail.hpp"
#include "interop/exported/arithmetic.hpp"
#include "interop/exported/operator.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

namespace tenon::detail::exported {

struct SizeFormula::Function {
  const char* names;  ///< The first is for printing.
  int precedence;     ///< Of an infix operator, from 1; or 0.
  Scalar (*apply)(Scalar, Scalar);
  bool is_unary = false;  ///< It ignores its second value.
};

namespace {

/// A longer operator comes before one that it starts with.
constexpr SizeFormula::Function formula_functions[] = {
    {"or Or", 1, [](Scalar a, Scalar b) { return a.to<bool>() ? a : b; }},
    {"and And", 2, [](Scalar a, Scalar b) { return a.to<bool>() ? b : a; }},
    {"== Equality", 4, python::eq},
    {"!= Unequality", 4, python::ne},
    {"<= LessThan", 4, python::le},
    {">= GreaterThan", 4, python::ge},
    {"< StrictLessThan", 4, python::lt},
    {"> StrictGreaterThan", 4, python::gt},
    {"+ Add", 5, python::add},
    {"-", 5, python::sub},
    {"** Pow PowByNatural FloatPow", 8, python::pow},
    {"* Mul", 6, python::mul},
    {"// FloorDiv CleanDiv", 6, python::floordiv},
    {"/ Rational IntTrueDiv FloatTrueDiv", 6, python::truediv},
    {"% Mod PythonMod", 6, python::mod},
    {"max Max torch.sym_max", 0, python::max},
    {"min Min torch.sym_min", 0, python::min},
    {"not Not", 0, [](Scalar a, Scalar) { return Scalar(!a.to<bool>()); }, true},
    {"abs Abs", 0, [](Scalar a, Scalar) { return python::max(a, python::mul(a, -1)); }, true},
    {"floor math.floor FloorToInt", 0, [](Scalar a, Scalar) { return python::rounded(a, std::floor); }, true},
    {"ceil math.ceil CeilToInt ceiling", 0, [](Scalar a, Scalar) { return python::rounded(a, std::ceil); }, true},
    {"int math.trunc TruncToInt", 0, [](Scalar a, Scalar) { return python::rounded(a, std::trunc); }, true},
    {"float torch.sym_float ToFloat", 0, [](Scalar a, Scalar) { return Scalar(a.to<double>()); }, true},
};

std::string_view spelling(const SizeFormula::Function& function) { return words_of(function.names)[0]; }

const SizeFormula::Function* function_named(std::string_view name) {
  for (const SizeFormula::Function& function : formula_functions) {
    const std::vector<std::string_view> names = words_of(function.names);
    if (std::ranges::find(names, name) != names.end()) return &function;
  }
  return nullptr;
}

}  // namespace

/// By precedence climbing. Each method returns whether it has understood the text.
class SizeFormula::Parser {
 public:
  Parser(std::string_view text, const Variables& variables) : rest_(text), variables_(variables) {}

  std::optional<SizeFormula> parse() {
    constexpr std::size_t longest = 10'000;
    if (rest_.size() > longest || !expression(1) || !rest_.empty()) return {};
    return formula_;
  }

 private:
  bool take(std::string_view token) {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  std::string_view take_until(std::size_t end) {
    const std::string_view taken = rest_.substr(0, end);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  bool push(const Step& step) {
    formula_.steps_.push_back(step);
    return true;
  }

  bool apply(const Function* function) { return (!function->is_unary || push({})) && push({.function = function}); }

  bool expression(int lowest) {
    constexpr int deepest = 64;
    if (++depth_ > deepest || !operand()) return false;
    for (;;) {
      take("");
      const Function* const infix = std::ranges::find_if(formula_functions, [&](const Function& function) {
        return function.precedence > 0 && rest_.starts_with(spelling(function));
      });
      if (infix == std::end(formula_functions) || infix->precedence < lowest) break;
      take(spelling(*infix));
      if (!expression(infix->precedence + 1)) return false;
      apply(infix);
      // A chain such as `2 <= a < 9` is no comparison of a comparison.
      if (infix->precedence == 4 && take("") && rest_.find_first_of("<>=!") == 0) return false;
    }
    --depth_;
    return true;
  }

  bool operand() {
    if (take("(")) return expression(1) && take(")");
    if (take("not ")) return expression(3) && apply(function_named("not"));
    if (take("-")) return push({}) && expression(7) && apply(function_named("-"));
    if (take("Integer(")) return expression(1) && take(")");
    if (take("Float('")) return number() && skip_past(')');
    if (take("Symbol('")) return variable(take_until(rest_.find('\''))) && skip_past(')');
    if (rest_.starts_with("L[")) return variable(take_until(source_length()));
    if (rest_.find_first_of("0123456789") == 0) return number();
    const Function* const function = function_named(take_until(rest_.find('(')));
    if (function == nullptr || !take("(") || !expression(1)) return false;
    if (function->is_unary) apply(function);
    while (take(",")) {
      if (function->is_unary || !expression(1)) return false;
      apply(function);
    }
    return take(")");
  }

  bool number() {
    double real = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), real);
    const std::string_view digits = take_until(end - rest_.data());
    const bool is_real = digits.find_first_of(".e") != digits.npos;
    return error == std::errc() && push({.number = is_real ? Scalar(real) : Scalar(as_integer(real))});
  }

  bool variable(std::string_view name) {
    const std::optional<std::size_t> position = variables_(name);
    return position && push({.variable = position});
  }

  bool skip_past(char closer) {
    take_until(rest_.find(closer));
    return take({&closer, 1});
  }

  /// Of a path such as `L['batch']['x'].size()[0]`.
  std::size_t source_length() const {
    int open = 0;
    for (std::size_t i = 0; i < rest_.size(); ++i) {
      const char c = rest_[i];
      if (open == 0 && std::string_view(" ,)*/%+-").find(c) != std::string_view::npos) return i;
      open += (c == '(' || c == '[' ? 1 : 0) - (c == ')' || c == ']' ? 1 : 0);
    }
    return rest_.size();
  }

  std::string_view rest_;
  const Variables& variables_;
  SizeFormula formula_;
  int depth_ = 0;
};

std::optional<SizeFormula> SizeFormula::parse(std::string_view text, const Variables& variables) {
  return Parser(text, variables).parse();
}

Scalar SizeFormula::operator()(std::span<const std::int64_t> variables) const {
  SmallVector<Scalar, 8> stack;
  for (const Step& step : steps_) {
    if (step.function == nullptr) {
      stack.push_back(step.variable ? Scalar(variables[*step.variable]) : step.number);
      continue;
    }
    const Scalar second = stack.back();
    stack.pop_back();
    stack.back() = step.function->apply(stack.back(), second);
  }
  return stack.back();
}

std::string SizeFormula::text(std::span<const std::string> names) const {
  constexpr int tightest = 9;
  std::vector<std::pair<std::string, int>> stack;
  for (const Step& step : steps_) {
    if (step.function == nullptr) {
      stack.emplace_back(step.variable ? names[*step.variable] : fmt::to_string(step.number.to<double>()), tightest);
      continue;
    }
    const auto second = std::move(stack.back());
    stack.pop_back();
    auto& first = stack.back();
    const std::string_view name = spelling(*step.function);
    const int precedence = step.function->precedence;
    const auto inside = [](const auto& part, int least) {
      return part.second >= least ? part.first : '(' + part.first + ')';
    };
    if (precedence == 0) {
      first = {detail::text("{}({}{})", name, first.first, step.function->is_unary ? "" : ", " + second.first),
               tightest};
    } else if ((name == "-" && first.first == "0") || (name == "*" && first.first == "-1")) {
      first.first = '-' + inside(second, tightest);
      first.second = tightest;
    } else if (name == "+" && second.first.starts_with('-') && second.second == tightest) {
      first = {inside(first, precedence) + " - " + second.first.substr(1), precedence};
    } else {
      first = {detail::text("{0}{1}{2}{1}{3}", inside(first, precedence), name == "*" ? "" : " ", name,
                            inside(second, precedence + 1)),
               precedence};
    }
  }
  return stack.back().first;
}

std::vector<std::size_t> SizeFormula::variables() const {
  std::vector<std::size_t> found;
  for (const Step& step : steps_) {
    if (step.variable && std::ranges::find(found, *step.variable) == found.end()) found.push_back(*step.variable);
  }
  return found;
}

}  // namespace tenon::detail::exported
