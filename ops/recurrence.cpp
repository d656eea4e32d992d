// A recurrent layer as one op on the tape, or as a loop of ordinary ops.

#include "ops/recurrence.hpp"

#include "autograd/core_ops.hpp"
#include "autograd/tape.hpp"
#include "core/fail.hpp"
#include "runtime/fallback.hpp"
#include "runtime/primitives.hpp"

#include <tenon/autograd.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/maps.hpp>
#include <tenon/ops/products.hpp>

#include <deque>

namespace tenon::detail {
namespace {

RecurrenceResult recur_step_by_step(const Recurrence& layer) {
  const Override exact(modes.autocast, std::nullopt);
  const DType dtype = layer.weight.dtype();
  const std::int64_t length = layer.from_input.size(0);
  std::vector<Tensor> outputs(length);
  CellState<Tensor> state = layer.first;
  for (std::int64_t step = 0; step < length; ++step) {
    const std::int64_t time = layer.backwards ? length - 1 - step : step;
    state =
        layer.cell->step(layer.from_input[time], linear(cast(state.h, dtype), layer.weight, layer.bias), state.carried);
    if (layer.projection.defined()) state.h = linear(cast(state.h, dtype), layer.projection);
    outputs[time] = state.h;
  }
  return {stack(outputs), state};
}

/// A launch over time, and the views that it borrows. A history has a slot for the start and one for each step, in the
/// order of time, so that a step reads one slot and writes the next.
class RecurrenceLaunch {
 public:
  RecurrenceLaunch(const char* name, const Program& program, const Shape& shape, bool backwards)
      : program_(program), launch_{{OpKind::Recurrence, name, shape}}, backwards_(backwards) {}

  /// Of a history.
  static View start(const View& history, bool backwards) {
    return history.selected(0, backwards ? history.shape[0] - 1 : 0);
  }
  static View before(const View& history, bool backwards) {
    return history.sliced(0, backwards ? 1 : 0, history.shape[0] - 1);
  }
  static View after(const View& history, bool backwards) { return before(history, !backwards); }

  /// One without axes is read as 0.
  void read(const View& x) {
    launch_.inputs.push_back(&views_.emplace_back(x.shape.empty() ? View::scalar(0) : in_step_order(x)));
  }
  void read_gates(const View& x, std::int64_t gates) {
    for (std::int64_t gate = 0; gate < gates; ++gate) read(x.shape.empty() ? x : of_gate(x, gate));
  }
  /// One without axes is not written.
  void write(std::size_t result, const View& x) {
    if (x.shape.empty()) return;
    results_.push_back(result);
    launch_.outputs.push_back(&views_.emplace_back(in_step_order(x)));
  }
  void write_gates(std::size_t first_result, const View& x, std::int64_t gates) {
    for (std::int64_t gate = 0; gate < gates && !x.shape.empty(); ++gate) write(first_result + gate, of_gate(x, gate));
  }

  /// By a product and a map for each step, unless the device has one kernel for all.
  void run(const Route& route) {
    Program chosen;
    chosen.code = program_.code;
    for (const std::size_t result : results_) chosen.outputs.push_back(program_.outputs[result]);
    const std::shared_ptr<const Program> code = intern(std::make_shared<Program>(std::move(chosen)));
    launch_.program = code.get();
    if (has_kernel(route.session(), launch_)) return route.run(launch_);
    for (std::int64_t step = 0; step < launch_.shape[0]; ++step) run_step(route, step);
  }

 private:
  void run_step(const Route& route, std::int64_t step) const {
    const View& weight = *launch_.inputs[1];
    const View product = route.allocate({launch_.shape[1], weight.shape[1]}, weight.dtype);
    multiply(route, launch_.name, product, launch_.inputs[0]->selected(0, step), weight, nullptr);
    Launch cell{program_header(launch_.name, *launch_.program, {launch_.shape[1], launch_.shape[2]}, 0, OpKind::Map)};
    std::deque<View> parts;
    const auto now = [&](const View* x) {
      return x->shape.size() == 3 ? &parts.emplace_back(x->selected(0, step)) : x;
    };
    for (std::int64_t gate = 0; gate < weight.shape[1] / launch_.shape[2]; ++gate)
      cell.inputs.push_back(&parts.emplace_back(of_gate(product, gate)));
    for (std::size_t i = 2; i < launch_.inputs.size(); ++i) cell.inputs.push_back(now(launch_.inputs[i]));
    for (const View* output : launch_.outputs) cell.outputs.push_back(now(output));
    route.run(cell);
  }

  View of_gate(const View& x, std::int64_t gate) const {
    return x.sliced(x.shape.size() - 1, gate * launch_.shape[2], launch_.shape[2]);
  }
  View in_step_order(const View& x) const {
    return backwards_ && x.shape.size() == 3 ? x.sliced(0, x.shape[0] - 1, x.shape[0], -1) : x;
  }

  const Program& program_;
  Launch launch_;
  bool backwards_;
  std::deque<View> views_;
  std::vector<std::size_t> results_;
};

/// The memory of both launches. Views without axes are absent.
struct FusedRecurrence {
  using At = RecurrenceLaunch;

  /// Dense, with `slots` more than there are steps.
  View layout(std::int64_t slots, std::int64_t gates, DType dtype) const {
    const Shape shape{from_input.shape[0] + slots, from_input.shape[1], gates * weight.shape[1]};
    return {{}, shape, contiguous_strides(shape), 0, dtype};
  }
  bool carries() const { return cell->carries != RecurrentCell::Carries::Nothing; }
  View part(View (*which)(const View&, bool), const View& history) const {
    return history.shape.empty() ? history : which(history, backwards);
  }

  RecurrenceLaunch forward(const View& bias, const View& output) const {
    RecurrenceLaunch launch(cell->name, *cell->programs(weight.dtype).forward, output.shape, backwards);
    launch.read(part(At::before, factors));
    launch.read(weight.transposed(0, 1));
    launch.read_gates(from_input, cell->gates);
    launch.read_gates(bias, cell->gates);
    launch.read(part(At::before, carried));
    launch.write(cell->gates, part(At::after, factors));
    launch.write(cell->gates, output);
    launch.write_gates(0, from_hidden, cell->gates);
    launch.write(cell->gates + 1, part(At::after, carried));
    return launch;
  }

  struct Gradients {
    View of_hidden;   ///< A history, in the opposite direction.
    View of_input;    ///< Absent if it equals that of the hidden shares.
    View of_carried;  ///< A history too.
  };
  Gradients gradient_layouts() const {
    return {layout(1, cell->gates, weight.dtype), cell->adds_shares ? View() : layout(0, cell->gates, weight.dtype),
            carries() ? layout(1, 1, backend::register_type(weight.dtype)) : View()};
  }

  RecurrenceLaunch backward(const View& of_output, const Gradients& gradients) const {
    RecurrenceLaunch launch(lasting_name(text("{} backward", cell->name)), *cell->programs(weight.dtype).backward,
                            layout(0, 1, weight.dtype).shape, !backwards);
    launch.read(part(At::after, gradients.of_hidden));
    launch.read(weight);
    launch.read_gates(from_input, cell->gates);
    launch.read_gates(from_hidden, cell->gates);
    launch.read(part(At::before, carried));
    launch.read(of_output);
    launch.read(part(At::after, gradients.of_carried));
    launch.write_gates(0, part(At::before, gradients.of_hidden), cell->gates);
    launch.write_gates(cell->gates, gradients.of_input, cell->gates);
    launch.write(2 * cell->gates, part(At::before, gradients.of_carried));
    return launch;
  }

  const RecurrentCell* cell;
  bool backwards;
  View from_input;
  View weight;
  View from_hidden{};  ///< Only if there will be a backward pass.
  View factors{};      ///< The history of h, in the weight's dtype.
  View carried{};      ///< A history.
};

void allocate_all(const Route& route, std::initializer_list<View*> layouts) {
  for (View* layout : layouts) {
    if (!layout->shape.empty()) *layout = route.allocate(layout->shape, layout->dtype);
  }
}

struct RecurrenceRule {
  /// Those of its node.
  enum Input : std::uint8_t { FromInput, Weight, Bias, FirstOutput, FirstCarried, FromHidden, Factors, Carried };

  void operator()(Backward& pass) const { modes.gradients ? differentiate_step_by_step(pass) : differentiate(pass); }

  /// The kernel's saved values have no history, which a gradient that will be differentiated again needs.
  void differentiate_step_by_step(Backward& pass) const {
    std::array<Tensor, FirstCarried + 1> x;
    TensorList wanted;
    for (std::size_t i = 0; i < x.size(); ++i) {
      if ((i == Bias && has_bias == 0) || (i == FirstCarried && pass.node.output_count == 1)) continue;
      x[i] = pass.needs[i] ? cloned(pass.input(i)) : pass.input(i);  // Two may be one tensor.
      if (pass.needs[i]) wanted.push_back(x[i]);
    }
    const RecurrenceResult again =
        recur_step_by_step({cell, backwards != 0, x[FromInput], x[Weight], x[Bias], {x[FirstOutput], x[FirstCarried]}});
    TensorList outputs;
    GradOptions options{.create_graph = true};
    for (std::size_t i = 0; i < pass.grad_outputs.size(); ++i) {
      if (!pass.grad_outputs[i].defined()) continue;
      outputs.push_back(i == 0 ? again.output : again.last.carried);
      options.grad_outputs.push_back(pass.grad_outputs[i]);
    }
    const std::vector<Tensor> found = grad(outputs, wanted, options);
    for (std::size_t i = 0, next = 0; i < x.size(); ++i) {
      if (pass.needs[i]) pass.gradients[i] = found[next++];
    }
  }

  void differentiate(Backward& pass) const {
    const Override exact(modes.autocast, std::nullopt);
    const auto view_or_none = [](const Tensor& x) { return x.defined() ? view_of(x) : View(); };
    const bool is_reversed = backwards != 0;
    const Tensor weight = pass.input(Weight);
    FusedRecurrence fused{cell,
                          is_reversed,
                          view_of(pass.input(FromInput)),
                          view_of(weight),
                          view_of(pass.input(FromHidden)),
                          view_of(pass.input(Factors))};
    if (fused.carries()) fused.carried = view_of(pass.input(Carried));
    const Route route = Route::for_matmul();
    FusedRecurrence::Gradients gradients = fused.gradient_layouts();
    auto& [of_hidden, of_input, of_carried] = gradients;
    allocate_all(route, {&of_hidden, &of_input, &of_carried});
    copy_elements(RecurrenceLaunch::start(of_hidden, !is_reversed), View::scalar(0), pass.node.name);
    if (fused.carries()) {
      const Tensor& given = pass.grad_outputs[1];
      copy_elements(RecurrenceLaunch::start(of_carried, !is_reversed),
                    given.defined() ? view_of(given) : View::scalar(0), pass.node.name);
      pass.gradients[FirstCarried] = make_tensor(RecurrenceLaunch::start(of_carried, is_reversed));
    }
    fused.backward(view_or_none(pass.grad()), gradients).run(route);

    const Tensor of_shares = make_tensor(RecurrenceLaunch::before(of_hidden, is_reversed));
    pass.gradients[FromInput] = cell->adds_shares ? of_shares : make_tensor(of_input);
    pass.gradients[Bias] = of_shares;
    if (pass.needs[Weight]) {
      pass.gradients[Weight] = matmul(of_shares.flatten(0, 1).t(),
                                      make_tensor(RecurrenceLaunch::before(fused.factors, is_reversed)).flatten(0, 1));
    }
    if (pass.needs[FirstOutput])
      pass.gradients[FirstOutput] = matmul(make_tensor(RecurrenceLaunch::start(of_hidden, is_reversed)), weight);
  }

  // Whole words, so that a compiled step can compare the rule.
  const RecurrentCell* cell;
  std::int32_t backwards;
  std::int32_t has_bias;
};

/// Nothing if the state is wider than the weights compute in.
std::optional<RecurrenceResult> recur_fused(const Recurrence& layer) {
  const auto& [cell, backwards, from_input, given_weight, bias, first, projection] = layer;
  const Tensor weight = as_contiguous(given_weight);
  const bool needs_backward = is_taped({from_input, weight, bias, first.h, first.carried});
  FusedRecurrence fused{cell, backwards, view_of(from_input), view_of(weight)};
  const DType dtype = fused.carries() ? promote_types(weight.dtype(), first.carried.dtype()) : weight.dtype();
  if (backend::register_type(dtype) != backend::register_type(weight.dtype())) return {};
  fused.factors = fused.layout(1, 1, weight.dtype());
  if (fused.carries()) fused.carried = fused.layout(1, 1, dtype);
  if (needs_backward) fused.from_hidden = fused.layout(0, cell->gates, weight.dtype());
  View output = fused.layout(0, 1, dtype);
  const View biases = bias.defined() ? view_of(bias) : View();

  const Route route = Route::for_matmul();
  allocate_all(route, {&fused.factors, &fused.carried, &fused.from_hidden, &output});
  copy_elements(RecurrenceLaunch::start(fused.factors, backwards), view_of(first.h), cell->name);
  if (fused.carries())
    copy_elements(RecurrenceLaunch::start(fused.carried, backwards), view_of(first.carried), cell->name);
  fused.forward(biases, output).run(route);

  RecurrenceResult result{make_tensor(output), {}};
  if (fused.carries()) result.last.carried = make_tensor(RecurrenceLaunch::start(fused.carried, !backwards));
  if (needs_backward) {
    const TensorList inputs{from_input,
                            weight,
                            bias,
                            first.h,
                            first.carried,
                            make_tensor(fused.from_hidden),
                            make_tensor(fused.factors),
                            fused.carries() ? make_tensor(fused.carried) : Tensor()};
    Node& node = tape(result.output, cell->name, borrow(inputs),
                      RecurrenceRule{cell, backwards ? 1 : 0, bias.defined() ? 1 : 0});
    if (fused.carries()) node.add_output(result.last.carried);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].defined()) node.save_input(i, inputs[i]);
    }
  }
  result.last.h = result.output[backwards ? 0 : -1];
  return result;
}

}  // namespace

RecurrenceResult recur(const Recurrence& recurrence) {
  const Tensor& shares = recurrence.from_input;
  const bool may_fuse = shares.size(0) > 1 && shares.numel() > 0 && !recurrence.projection.defined() &&
                        stays_on_device(current_session());
  const std::optional<RecurrenceResult> fused = may_fuse ? recur_fused(recurrence) : std::nullopt;
  return fused ? *fused : recur_step_by_step(recurrence);
}

}  // namespace tenon::detail
