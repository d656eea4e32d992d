// Reading a node's arguments, for Tenon's operators by position and for the user's by name.

#include "interop/exported/call.hpp"

#include "core/fail.hpp"
#include "interop/exported/operator.hpp"

#include <tenon/ops/creation.hpp>

#include <algorithm>
#include <cmath>
#include <complex>

namespace tenon {
namespace detail::exported {

Value value_of(const Atom& atom, const Frame& frame) {
  if (atom.slot != no_slot) return frame.values[atom.slot];
  return atom.kind == Atom::Kind::Number ? Value{.number = atom.number} : Value{};
}

Scalar item_of(const Tensor& x) {
  if (x.dtype() == bool_) return x.item<bool>();
  return x.is_floating_point() ? Scalar(x.item<double>()) : Scalar(x.item<std::int64_t>());
}

std::int64_t as_integer(Scalar number) noexcept {
  if (number.dtype() != float64) return number.to<std::int64_t>();
  const double real = number.to<double>();
  return std::isnan(real) ? 0 : static_cast<std::int64_t>(std::clamp(real, -0x1p63, 0x1.fffffffffffffp62));
}

void Call::refuse(std::size_t i, const char* wanted) const {
  const bool is_named = i < node_.argument_names.size();
  fail<ValueError>("{}: argument {} is not {}", node_.target, is_named ? node_.argument_names[i] : std::to_string(i),
                   wanted);
}

const Argument& Call::argument(std::size_t i) const {
  if (i >= size()) refuse(i, "given");
  return node_.arguments[i];
}

const Tensor& Call::operator[](std::size_t i) const {
  static const Tensor none;
  if (i == 0 && self_ != nullptr) return *self_;
  if (is_tensor(i)) return frame_.values[node_.arguments[i].slot].tensor;
  if (has(i)) refuse(i, "a tensor");
  return none;
}

Tensor Call::like_self(std::size_t i) const {
  if (!has(i)) return {};
  return is_tensor(i) ? (*this)[i].to((*this)[0].dtype()) : (*this)[0].new_empty({}).fill_(operand(i));
}

TensorOrScalar Call::operand(std::size_t i) const {
  if (is_tensor(i)) return (*this)[i];
  if (is_complex(i)) return std::complex(argument(i).number.to<double>(), argument(i).imaginary);
  return number(i);
}

TensorOrScalar Call::widened(std::size_t i) const {
  const bool widens = is_tensor(i) && result_dtype() == float64 && !is_inexact((*this)[i].dtype());
  return widens ? (*this)[i].to(float64) : operand(i);
}

std::optional<TensorOrScalar> Call::maybe_operand(std::size_t i) const {
  if (!has(i)) return {};
  return operand(i);
}

TensorList Call::tensors(std::size_t i) const {
  if (!is_list(i)) refuse(i, "a list of tensors");
  TensorList list;
  for (const Atom& item : argument(i).items) {
    if (item.kind != Atom::Kind::Tensor && item.kind != Atom::Kind::None) refuse(i, "a list of tensors");
    list.push_back(item.slot == no_slot ? Tensor() : frame_.values[item.slot].tensor);
  }
  return list;
}

std::vector<Value> Call::values(std::size_t i) const {
  if (!is_list(i)) return {value_of(argument(i), frame_)};
  std::vector<Value> list;
  for (const Atom& item : argument(i).items) list.push_back(value_of(item, frame_));
  return list;
}

Scalar Call::number_of(const Atom& atom, std::size_t i) const {
  if (atom.kind == Atom::Kind::Number) return atom.number;
  if (atom.slot == no_slot) refuse(i, "a number");
  const Value& value = frame_.values[atom.slot];
  return value.number ? *value.number : item_of(value.tensor);
}

Scalar Call::number(std::size_t i) const { return number_of(argument(i), i); }
Scalar Call::number_in(std::size_t i, DType dtype) const {
  const Scalar value = number(i);
  const bool may_be_narrower = (precision().is_autocast || precision().floating) && is_floating_point(dtype);
  if (!may_be_narrower || !std::isfinite(value.to<double>())) return value;
  return std::clamp(value.to<double>(), finfo(dtype).min, finfo(dtype).max);
}

std::int64_t Call::integer(std::size_t i) const { return as_integer(number(i)); }
double Call::real(std::size_t i) const { return number(i).to<double>(); }

std::optional<std::int64_t> Call::maybe_integer(std::size_t i) const {
  return has(i) ? std::optional(integer(i)) : std::nullopt;
}

std::optional<double> Call::maybe_real(std::size_t i) const { return has(i) ? std::optional(real(i)) : std::nullopt; }

Shape Call::sizes(std::size_t i) const {
  Shape list;
  if (is_list(i)) {
    for (const Atom& item : argument(i).items) list.push_back(as_integer(number_of(item, i)));
  } else if (has(i)) {
    list.push_back(integer(i));
  }
  return list;
}

Axes Call::axes(std::size_t i) const {
  Axes list;
  list.append(sizes(i));
  return list;
}

PerAxis Call::per_axis(std::size_t i) const {
  PerAxis list;
  list.append(sizes(i));
  return list;
}

std::vector<double> Call::reals(std::size_t i) const {
  if (!is_list(i)) return has(i) ? std::vector{real(i)} : std::vector<double>();
  std::vector<double> list;
  for (const Atom& item : argument(i).items) list.push_back(number_of(item, i).to<double>());
  return list;
}

const std::string& Call::text(std::size_t i) const {
  if (!is_text(i)) refuse(i, "a string");
  return argument(i).text;
}

std::size_t Call::position_in(std::size_t i, std::initializer_list<std::string_view> names) const {
  const std::size_t position = is_text(i) ? std::ranges::find(names, text(i)) - names.begin() : integer(i);
  if (position >= names.size()) refuse(i, "one of the choices that Tenon has");
  return position;
}

std::optional<DType> Call::maybe_dtype(std::size_t i) const {
  if (!has(i)) return {};
  if (kind(i) != Atom::Kind::Type) refuse(i, "a dtype");
  return precision().of(argument(i).dtype);
}

const Graph& Call::graph(std::size_t i) const {
  if (kind(i) != Atom::Kind::Graph) refuse(i, "a graph");
  return node_.graphs[argument(i).number.to<std::size_t>()];
}

DType Call::result_dtype() const {
  return precision().of(node_.results.empty() ? float32 : node_.results[0].dtype.value_or(float32));
}

TensorOptions Call::made() const { return {.dtype = result_dtype()}; }

Tensor Call::forward(const Tensor& self) const {
  Call inner = *this;
  inner.op_ = node_.forward;
  inner.self_ = &self;
  --inner.size_;
  inner.op().run(inner);
  Tensor result = frame_.results.empty() ? Tensor() : frame_.results[0].tensor;
  frame_.results.clear();
  return result;
}

void Call::give(Tensor result) { frame_.results.push_back({.tensor = std::move(result)}); }
void Call::give(Scalar result) { frame_.results.push_back({.number = result}); }
void Call::give(const std::vector<Value>& results) { frame_.results.append(results); }

void Call::give(const ValuesAndIndices& results) {
  give(results.values);
  give(results.indices);
}

void Call::give(const TensorList& results) {
  for (const Tensor& result : results) give(result);
}

void Call::give(const std::vector<Tensor>& results) {
  for (const Tensor& result : results) give(result);
}

namespace {

std::size_t find_argument(const Call& call, std::string_view name) {
  const std::vector<std::string>& names = call.node().argument_names;
  return std::ranges::find(names, name) - names.begin();
}

std::size_t given_argument(const Call& call, std::string_view name) {
  const std::size_t i = find_argument(call, name);
  if (!call.has(i)) {
    fail<ValueError>("{}: there is no argument \"{}\", or it is None; the graph passes {}", call.node().target, name,
                     listed(call.node().argument_names));
  }
  return i;
}

}  // namespace
}  // namespace detail::exported

bool ExportedArguments::has(std::string_view name) const {
  return call_.has(detail::exported::find_argument(call_, name));
}

Tensor ExportedArguments::tensor(std::string_view name) const {
  return call_[detail::exported::given_argument(call_, name)];
}

TensorList ExportedArguments::tensors(std::string_view name) const {
  return call_.tensors(detail::exported::given_argument(call_, name));
}

Scalar ExportedArguments::number(std::string_view name) const {
  return call_.number(detail::exported::given_argument(call_, name));
}

Shape ExportedArguments::integers(std::string_view name) const {
  return call_.sizes(detail::exported::given_argument(call_, name));
}

std::vector<double> ExportedArguments::reals(std::string_view name) const {
  return call_.reals(detail::exported::given_argument(call_, name));
}

std::string ExportedArguments::text(std::string_view name) const {
  return call_.text(detail::exported::given_argument(call_, name));
}

DType ExportedArguments::dtype(std::string_view name) const {
  return *call_.maybe_dtype(detail::exported::given_argument(call_, name));
}

}  // namespace tenon
