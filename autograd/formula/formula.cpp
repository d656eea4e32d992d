// Lowers a formula for each dtype, launches it, and tapes its derived gradients.

#include "autograd/formula/formula.hpp"

#include "autograd/core_ops.hpp"
#include "autograd/formula/complex_expr.hpp"
#include "autograd/formula/expr_gradient.hpp"
#include "autograd/tape.hpp"
#include "core/fail.hpp"
#include "runtime/complex_launches.hpp"
#include "runtime/primitives.hpp"

#include <algorithm>
#include <list>
#include <unordered_map>

namespace tenon::detail {

struct Formula::Lowered {
  std::shared_ptr<const Program> program;
  std::vector<std::size_t> operands;  ///< Those that it reads.
  OpKind kind;
};

/// Its operands are the formula's own, then its outputs, then their gradients.
struct Formula::Derivative {
  Ref<Formula> plain;
  Ref<Formula> summed;  ///< For an operand that was broadcast; only if `plain` has no reduction.
  Varies varies = Varies::ByElement;
  std::optional<std::size_t> passes_on;  ///< The operand that already is the gradient.
};

namespace {

constexpr std::size_t max_operands = 64;

bool has_reduction(const std::vector<Expr>& nodes) {
  return std::ranges::any_of(nodes, [](const Expr& x) { return backend::is_reduction(x.node().opcode); });
}

std::vector<Formula::Output> natural_outputs(const std::vector<Expr>& values) {
  const bool reduces = has_reduction(in_order(values));
  std::vector<Formula::Output> outputs;
  outputs.reserve(values.size());
  for (const Expr& value : values) outputs.push_back({value, reduces ? value.node().varies : Varies::ByElement});
  return outputs;
}

std::vector<Expr> values_of(const std::vector<Formula::Output>& outputs) {
  std::vector<Expr> values;
  values.reserve(outputs.size());
  for (const Formula::Output& output : outputs) values.push_back(output.value);
  return values;
}

using Replacements = std::unordered_map<const ExprNode*, Expr>;

Expr replaced(const Expr& root, Replacements replacements) {
  for (const Expr& x : in_order({&root, 1})) {
    if (replacements.contains(&x.node())) continue;
    SmallVector<Expr, 3> args;
    for (const Expr& arg : x.node().args) args.push_back(replacements.at(&arg.node()));
    replacements.emplace(&x.node(), args.empty() ? x : with_arguments(x.node(), args));
  }
  return replacements.at(&root.node());
}

/// A rule about whole rows would not hold in a derivative that runs as a map. Its plain value serves instead, since the
/// statistics in that are saved outputs, which have a history.
void drop_row_rules(const Expr& root, Replacements& saved) {
  for (const Expr& x : in_order({&root, 1})) {
    const ExprNode& node = x.node();
    if (node.rule && !saved.contains(&node) && has_reduction(in_order({node.args.data(), 1}))) {
      const Expr value = replaced(node.args[0], saved);
      if (!has_reduction(in_order({&value, 1}))) saved.emplace(&node, value);
    }
  }
}

/// With what the gradient rules among them have captured.
std::vector<Expr> with_captures(std::vector<Expr> nodes) {
  for (const Expr& x : std::vector(nodes)) {
    if (x.node().rule) nodes.push_back(x.node().rule(x.node().args[1], x, x));
  }
  return in_order(nodes);
}

Expr without_rows(const Expr& root) {
  Replacements symbols;
  for (const Expr& x : in_order({&root, 1})) {
    if (x.node().opcode == Opcode::Input) symbols.emplace(&x.node(), read_as(x, x.node().kind));
  }
  return replaced(root, std::move(symbols));
}

DType compute_type(DType dtype) { return dtype == bool_ ? int64 : backend::register_type(real_dtype(dtype)); }

std::uint64_t complex_among(const ViewList& views) {
  std::uint64_t mask = 0;
  for (std::size_t i = 0; i < views.size(); ++i)
    mask |= views[i] != nullptr && is_complex(views[i]->dtype) ? axis_bit(i) : 0;
  return mask;
}

/// A result keeps the memory order of an operand such as a transposed matrix, so that both are walked in order. Nothing
/// if that is row-major.
std::optional<Strides> result_strides(const Shape& shape, const ViewList& operands) {
  for (const View* operand : operands) {
    if (!operand->storage || operand->shape != shape) continue;
    if (operand->is_contiguous()) break;
    if (is_dense(shape, operand->strides)) return operand->strides;
    if (format_of(shape, operand->strides) == channels_last) return format_strides(shape, channels_last);
  }
  return std::nullopt;
}

template <class T, class Make>
[[gnu::noinline]] const T& make_once(std::atomic<const T*>& slot, std::recursive_mutex& mutex, const Make& make) {
  const std::scoped_lock lock(mutex);
  if (slot == nullptr) slot = make().release();
  return *slot;
}

template <class T, class Make>
const T& made_once(std::atomic<const T*>& slot, std::recursive_mutex& mutex, const Make& make) {
  const T* known = slot.load(std::memory_order_acquire);
  return known != nullptr ? *known : make_once(slot, mutex, make);
}

}  // namespace

void Domain::describe(LibraryLoop& loop) const {
  // It stops compiling if a domain gains a field.
  const auto& [sizes, result, axes, row, operand, place] = *this;
  loop.add_to_key(result, axes, operand, Word::of(place).integer);
  loop.add_to_key(sizes, row);
}

Formula::Formula(const char* name, std::size_t arity, std::vector<Output> outputs)
    : name_(name), arity_(arity), outputs_(std::move(outputs)), derivatives_(arity << outputs_.size()) {
  static std::atomic<std::int64_t> last_serial = 0;
  serial_ = ++last_serial;
  if (arity + 2 * outputs_.size() > max_operands) fail<AutogradError>("{}: the order of derivative is too high", name);
  const std::vector<Expr> nodes = in_order(values_of(outputs_));
  has_reduction_ = has_reduction(nodes);
  for (const Expr& x : with_captures(nodes)) {
    if (x.node().opcode != Opcode::Input) continue;
    if (x.node().operand >= arity) fail<ValueError>("{}: the expression uses a parameter of another op", name);
    operands_read_ |= axis_bit(x.node().operand);
  }
}

Formula::Formula(const char* name, std::size_t arity, const std::vector<Expr>& outputs)
    : Formula(name, arity, natural_outputs(outputs)) {}

Formula::~Formula() {
  for (const auto& slot : lowered_) delete slot.load();
  for (const auto& slot : derivatives_) delete slot.load();
}

void Formula::set_complex_form(const std::vector<Expr>& outputs) {
  complex_form_ = Ref<Formula>::make(name_, arity_, outputs);
  complex_form_->is_complex_form_ = true;
}

const Formula& Formula::form_for(DType operand_dtype) const {
  if (!is_complex(operand_dtype) || is_complex_form_) return *this;
  if (!complex_form_) fail_complex(name_);
  return *complex_form_;
}

std::unique_ptr<Formula::Lowered> Formula::lower_outputs(std::span<const Expr> values, DType compute) const {
  const std::shared_ptr<Program> program = lower(values, compute);
  std::vector<std::size_t> operands = compact_inputs(*program);
  const bool writes_elements = std::ranges::count(outputs_, Varies::ByElement, &Output::varies) > 0;
  const OpKind kind = has_reduction_ ? program_kind(*program, 1, writes_elements) : OpKind::Map;
  return std::make_unique<Lowered>(Lowered{intern(program), std::move(operands), kind});
}

inline const Formula::Lowered& Formula::lowered(DType operand_dtype) const {
  const DType compute = compute_type(operand_dtype);
  const std::size_t slot = compute == int64 ? 2 : static_cast<std::size_t>(compute == float64);
  return made_once(lowered_[slot], mutex_, [&] { return lower_outputs(values_of(outputs_), compute); });
}

void Formula::run_on_parts(const Route& route, const Domain& domain, const ViewList& operands,
                           const ViewList& outputs) const {
  const DType compute = compute_type(domain.operand_dtype);
  const std::uint64_t complex_operands = complex_among(operands);
  const std::uint64_t complex_outputs = complex_among(outputs);
  std::unique_lock lock(mutex_);
  std::unique_ptr<Lowered>& code = lowered_to_parts_[{compute, complex_operands, complex_outputs}];
  if (!code) code = lower_outputs(in_reals(name_, values_of(outputs_), complex_outputs, complex_operands), compute);
  lock.unlock();

  std::list<View> parts;
  const auto part = [&](const View* x, std::size_t which) {
    return is_complex(x->dtype) ? &parts.emplace_back(x->part(static_cast<std::int64_t>(which))) : x;
  };
  Launch launch{program_header(name_, *code->program, domain.shape, domain.reduced_axes, code->kind)};
  for (const std::size_t operand : code->operands) launch.inputs.push_back(part(operands[operand / 2], operand % 2));
  for (const View* output : outputs) {
    launch.outputs.push_back(part(output, 0));
    if (is_complex(output->dtype)) launch.outputs.push_back(part(output, 1));
  }
  route.run(launch);
}

void Formula::run(const Route& route, const Domain& domain, const ViewList& operands, const ViewList& outputs) const {
  if (is_complex(domain.operand_dtype))
    return form_for(domain.operand_dtype).run_on_parts(route, domain, operands, outputs);
  const Lowered& code = lowered(domain.operand_dtype);
  Launch launch{program_header(name_, *code.program, domain.shape, domain.reduced_axes, code.kind), {}, outputs};
  for (const std::size_t operand : code.operands) {
    if (operands[operand] == nullptr) fail<ValueError>("{}: operand {} is an undefined tensor", name_, operand);
    launch.inputs.push_back(operands[operand]);
  }
  route.run(launch);
}

void Formula::write(DType operand_dtype, ViewList operands, const ViewList& outputs) const {
  std::list<View> copies;
  for (const View*& operand : operands) {
    const auto clashes = [&](const View* out) { return may_overlap(*operand, *out) && !same_elements(*operand, *out); };
    if (operand != nullptr && std::ranges::any_of(outputs, clashes)) operand = &copies.emplace_back(packed(*operand));
  }
  run(Route::for_destination(*outputs[0]->device()), {outputs[0]->shape, operand_dtype}, operands, outputs);
}

Tensor Formula::map_unrouted(const Domain& domain, const Operands& operands) const {
  Session& session = current_session();
  DeviceState& device = session.device();
  const bool is_plain = !has_reduction_ && outputs_.size() == 1 && outputs_[0].varies == Varies::ByElement &&
                        domain.reduced_axes == 0 && domain.device == nullptr && !is_complex_form_ &&
                        !is_complex(domain.dtype);
  if (!is_plain || modes.detect_anomaly || !(device.is_host() || stays_on_device(session))) return {};
  const Lowered& code = lowered(domain.operand_dtype);
  Launch launch(OpKind::Map, name_, domain.shape, code.program.get());
  for (const std::size_t operand : code.operands) {
    if (!operands[operand]->defined()) return {};
    const View& view = view_of(*operands[operand]);
    if ((view.storage && view.device() != &device) || is_complex(view.dtype)) return {};
    launch.inputs.push_back(&view);
  }
  const std::size_t bytes = element_count(domain.shape) * element_size(domain.dtype);
  auto result = Ref<TensorImpl>::make(session.allocate_bytes(device, bytes), domain.shape, domain.dtype);
  launch.outputs.push_back(&result->view);
  const auto is_dense = [&](const View* view) {
    return view->source == Source::Scalar || (view->storage && view->shape == domain.shape && view->is_contiguous());
  };
  if (modes.recorder == nullptr && device.is_host() && modes.checkpoint == nullptr &&
      launch.inputs.size() <= DenseMap::max_inputs && std::ranges::all_of(launch.inputs, is_dense)) {
    session.run(DenseMap{name_, *code.program, launch.inputs, result->view});
  } else {
    if (const std::optional<Strides> strides = result_strides(domain.shape, launch.inputs))
      result->view.strides = *strides;
    session.run(device, launch);
  }
  return Tensor(std::move(result));
}

TensorList Formula::results_of(const Domain& domain, const Operands& operands) const {
  ViewList views;
  ViewList read;
  for (std::size_t i = 0; i < arity_; ++i) {
    views.push_back(has_axis(operands_read_, i) && operands[i]->defined() ? &view_of(*operands[i]) : nullptr);
    // A complex number has memory, but no more say in the device than a real one.
    if (views.back() != nullptr && !(is_complex(views.back()->dtype) && operands[i]->impl().is_number))
      read.push_back(views.back());
  }
  const Route route = domain.device != nullptr ? Route::for_destination(*domain.device) : Route(read);
  TensorList results;
  ViewList outputs;
  for (const Output& output : outputs_) {
    const DType dtype =
        results.empty() ? domain.dtype : type_of(output.value.node().kind, compute_type(domain.operand_dtype));
    const bool is_of_rows = output.varies == Varies::ByRow;
    const Shape& shape = is_of_rows ? domain.row_shape : domain.shape;
    const std::optional<Strides> strides = is_of_rows ? std::nullopt : result_strides(shape, read);
    results.push_back(make_tensor(strides ? route.allocate(shape, *strides, dtype) : route.allocate(shape, dtype)));
    outputs.push_back(&view_of(results.back()));
  }
  run(route, domain, views, outputs);
  return results;
}

Tensor Formula::operator()(const Domain& domain, const Operands& operands) const {
  if (const Formula& form = form_for(domain.operand_dtype); &form != this) return form(domain, operands);
  const auto finish = [&](std::span<Tensor> results) {
    if (is_inexact(domain.dtype) && is_taped(operands)) put_on_tape(domain, operands, results);
    return std::move(results[0]);
  };
  if (Tensor result = map_unrouted(domain, operands); result.defined()) return finish({&result, 1});
  TensorList results = results_of(domain, operands);
  return finish({results.data(), results.size()});
}

std::unique_ptr<Formula::Derivative> Formula::derive(std::size_t operand, unsigned seeded) const {
  const std::size_t count = outputs_.size();
  auto derivative = std::make_unique<Derivative>();
  const auto flipped = [&](const Expr& g) { return is_complex_form_ ? conjugate(g) : g; };
  std::vector<Seed> seeds;
  Replacements saved;
  for (std::size_t i = 0; i < count; ++i) {
    const auto& [value, varies] = outputs_[i];
    const ExprNode& node = value.node();
    if (has_axis(seeded, i))
      seeds.push_back({value, flipped(symbol(arity_ + count + i, std::max(node.kind, Kind::Value), varies))});
    if (!node.args.empty() && node.varies == varies) saved.emplace(&node, symbol(arity_ + i, node.kind, varies));
  }
  for (const Expr& x : in_order(values_of(outputs_))) {
    if (x.node().opcode == Opcode::Input && x.node().operand == operand) derivative->varies = x.node().varies;
  }

  const Expr derived = flipped(differentiate(seeds, operand).value_or(Expr(0)));
  drop_row_rules(derived, saved);
  const Expr gradient = replaced(derived, std::move(saved));
  const std::string_view suffix = " backward";
  const char* name = std::string_view(name_).ends_with(suffix) ? name_ : lasting_name(text("{}{}", name_, suffix));
  const auto formula = [&](const Expr& value, Varies varies) {
    auto made = Ref<Formula>::make(name, arity_ + 2 * count, std::vector<Output>{{value, varies}});
    made->is_complex_form_ = is_complex_form_;
    return made;
  };
  if (has_reduction(in_order({&gradient, 1}))) {
    derivative->plain = formula(gradient, derivative->varies);
    return derivative;
  }
  const Expr map = without_rows(gradient);
  derivative->plain = formula(map, Varies::ByElement);
  derivative->summed = formula(row_sum(map), Varies::ByRow);
  if (map.node().opcode == Opcode::Input) derivative->passes_on = map.node().operand;
  return derivative;
}

const Formula::Derivative& Formula::derivative(std::size_t operand, unsigned seeded) const {
  return made_once(derivatives_[(operand << outputs_.size()) + seeded], mutex_,
                   [&] { return derive(operand, seeded); });
}

std::uint64_t Formula::needed_by_gradient_of(std::size_t operand) const {
  return derivative(operand, (1U << outputs_.size()) - 1).plain->operands_read_;
}

bool Formula::backward_reads(std::size_t operand) const {
  for (std::size_t other = 0; other < arity_; ++other) {
    if (has_axis(needed_by_gradient_of(other), operand)) return true;
  }
  return false;
}

void Formula::put_on_tape(const Domain& domain, const Operands& operands, std::span<const Tensor> results) const {
  struct Rule {
    void operator()(Backward& pass) const { formula->backward(call, pass); }
    bool describe(LibraryLoop& loop) const {
      loop.add_to_key(formula->serial_, call);
      return true;
    }

    Ref<Formula> formula;
    Domain call;
  };
  const Ref<Node> node = make_node(name_, operands, Rule{Ref(const_cast<Formula*>(this)), domain});
  std::uint64_t needed = 0;
  for (std::size_t i = 0; i < arity_; ++i) {
    if (node->edges[i]) needed |= needed_by_gradient_of(i);
  }
  for (std::size_t i = 0; i < arity_; ++i) {
    if (has_axis(needed, i)) node->save_input(i, *operands[i]);
  }
  for (std::size_t i = 0; i < results.size(); ++i) {
    node->add_output(results[i]);
    if (has_axis(needed, arity_ + i)) node->save_output(i, results[i]);
  }
}

void Formula::backward(const Domain& domain, Backward& pass) const {
  const std::size_t count = outputs_.size();
  TensorList known;
  known.resize(arity_ + count);
  known.append(pass.grad_outputs);
  unsigned seeded = 0;
  for (std::size_t i = 0; i < count; ++i) seeded |= pass.grad_outputs[i].defined() ? 1U << i : 0;

  for (std::size_t operand = 0; operand < arity_; ++operand) {
    if (!pass.needs[operand]) continue;
    const Derivative& rule = derivative(operand, seeded);
    // Only what this rule reads goes in, so that the rest stays out of the next order's graph.
    const Tensor unread;
    Operands operands;
    for (std::size_t i = 0; i < known.size(); ++i) {
      const bool is_read = has_axis(rule.plain->operands_read_, i);
      if (is_read && !known[i].defined()) known[i] = i < arity_ ? pass.input(i) : pass.output(i - arity_);
      operands.push_back(is_read ? known[i] : unread);
    }

    const Edge& edge = pass.node.edges[operand];
    Domain call = domain;
    call.dtype = edge.dtype;
    call.device = nullptr;
    if (rule.summed) {
      if (has_reduction_ && rule.varies == Varies::ByRow) call.shape = domain.row_shape;
      call.reduced_axes = broadcast_axes(edge.shape, call.shape);
      call.row_shape = edge.shape;
    }
    if (rule.passes_on) {
      pass.gradients[operand] = expanded(known[*rule.passes_on], call.shape);
    } else {
      pass.gradients[operand] = (rule.summed && call.reduced_axes != 0 ? *rule.summed : *rule.plain)(call, operands);
    }
  }
}

}  // namespace tenon::detail
