// Numbers a lineage's nodes by how they are made, and evaluates and checks each distinct one.

#include "compiler/layout_solver.hpp"

#include <algorithm>
#include <set>

namespace tenon::detail {
namespace {

template <class Range>
void append_with_length(std::vector<std::int64_t>& key, const Range& words) {
  key.push_back(std::ssize(words));
  key.insert(key.end(), words.begin(), words.end());
}

void substitute(const Shape& variables, std::span<const std::int64_t> values, Shape& result) {
  result = variables;
  for (std::int64_t& each : result) each = values[each];
}

bool keeps_order(std::span<const Lineage::Bound> bounds, const std::vector<Access>& layouts) {
  std::int64_t ended = 0;
  for (const auto& [form, begins] : bounds) {
    const Extent extent = layouts[form].extent();
    if (begins && extent.begin < ended) return false;
    if (!begins) ended = std::max(ended, extent.end);
  }
  return true;
}

}  // namespace

LayoutSolver::Pattern::Pattern(const Access& access) : count(access.numel()) {
  for (std::size_t axis = 0; axis < access.shape.size(); ++axis) {
    if (access.shape[axis] == 1) {
      ones |= axis_bit(axis);
    } else if (axis < access.strides.size() && access.strides[axis] == 0) {
      repeats |= axis_bit(axis);
    }
  }
}

bool LayoutSolver::keeps_pattern(int form) {
  constexpr std::int64_t small = 1 << 12;
  const Pattern& then = patterns_[form];
  const Pattern now(layouts_[form]);
  const auto [least, most] = std::minmax({std::max(then.count, small), std::max(now.count, small)});
  if (most > least) growth_ = std::max(growth_, ceil_div(most, least));
  return then.ones == now.ones && then.repeats == now.repeats && (then.count == 0) == (now.count == 0);
}

LayoutSolver::LayoutSolver(const Lineage& lineage, const Piece& piece, const SizeVariables& variables)
    : form_of_(lineage.nodes_.size(), -1) {
  add_readings(lineage, piece, variables);
  add_derivations(lineage);
  add_sizes(lineage, variables);
  add_checks(lineage);
}

int LayoutSolver::add_form(const Access& node, bool varies) {
  Access& layout = layouts_.emplace_back(node);
  layout.buffer = node.buffer >= 0 ? 0 : -1;  // A test compares two accesses to one buffer.
  patterns_.emplace_back(node);
  varies_.push_back(varies);
  return static_cast<int>(layouts_.size()) - 1;
}

void LayoutSolver::add_readings(const Lineage& lineage, const Piece& piece, const SizeVariables& variables) {
  const std::vector<std::int64_t> words(variables.variables().begin(), variables.variables().end());
  const auto has_varied = [&](std::int64_t variable) { return variables.has_varied(variable); };
  Numbering forms;
  std::vector<std::int64_t> key;
  int node = 0;
  const auto add = [&](const View& view, const Shape* domain) {
    const bool is_scalar = view.source == Source::Scalar;
    key = {static_cast<int>(view.source), static_cast<int>(view.dtype), is_scalar ? 0 : view.offset};
    append_with_length(key, view.shape);
    append_with_length(key, view.strides);
    if (domain != nullptr) append_with_length(key, *domain);
    const auto [known, is_new] = forms.try_emplace(key, layouts_.size());
    if (is_new) {
      const bool varies = (!is_scalar && has_varied(view.offset)) || std::ranges::any_of(view.shape, has_varied) ||
                          std::ranges::any_of(view.strides, has_varied) ||
                          (domain != nullptr && std::ranges::any_of(*domain, has_varied));
      add_form(lineage.nodes_[node], varies);
      if (varies) readings_.push_back({known->second, view, domain != nullptr ? std::optional(*domain) : std::nullopt});
    }
    form_of_[node++] = known->second;
  };
  Step step;
  for (std::size_t launch = 0; launch < piece.size(); ++launch) {
    piece.read_operands(launch, words, step);
    add({{}, step.shape, {}, 0, int64, Source::Scalar}, nullptr);
    for (const Access& input : step.inputs) add(input, step.is_program() ? &step.shape : nullptr);
    for (const Access& output : step.outputs) add(output, step.is_program() ? &step.shape : nullptr);
  }
}

void LayoutSolver::add_derivations(const Lineage& lineage) {
  std::map<std::int64_t, int> constants;
  Numbering firsts;
  std::vector<std::int64_t> key;
  for (Lineage::Derivation derivation : lineage.derivations_) {
    key = {std::bit_cast<std::int64_t>(derivation.rule), derivation.result_count};
    bool varies = false;
    for (int& given : derivation.given) {
      if (form_of_[given] < 0) {
        const auto [known, is_new] = constants.try_emplace(lineage.nodes_[given].offset, layouts_.size());
        if (is_new) add_form(lineage.nodes_[given], false);
        form_of_[given] = known->second;
      }
      given = form_of_[given];
      key.push_back(given);
      varies = varies || varies_[given];
    }
    const auto [first, is_new] = firsts.try_emplace(key, layouts_.size());
    for (int i = 0; i < derivation.result_count; ++i) {
      if (is_new) add_form(lineage.nodes_[derivation.first_result + i], varies);
      form_of_[derivation.first_result + i] = first->second + i;
    }
    derivation.first_result = first->second;
    if (is_new && varies) derivations_.push_back(std::move(derivation));
  }
}

void LayoutSolver::add_sizes(const Lineage& lineage, const SizeVariables& variables) {
  const std::size_t count = lineage.buffers_.size();
  std::vector<std::set<int>> accesses(count);
  for (std::size_t node = 0; node < form_of_.size(); ++node) {
    const int buffer = lineage.nodes_[node].buffer;
    if (buffer >= 0 && lineage.buffers_[buffer].is_preexisting) accesses[buffer].insert(form_of_[node]);
  }
  std::map<std::pair<int, std::set<int>>, int> numbers;
  for (std::size_t buffer = 0; buffer < count; ++buffer) {
    const bool is_new = !lineage.buffers_[buffer].is_preexisting;
    const int variable = is_new ? static_cast<int>(variables.variables().last(count)[buffer]) : -1;
    const std::set<int>& forms = accesses[buffer];
    size_of_.push_back(-1);
    if (is_new ? !variables.has_varied(variable) : std::ranges::none_of(forms, [&](int form) { return varies(form); }))
      continue;
    const auto [number, is_first] = numbers.try_emplace({variable, forms}, sizes_.size());
    if (is_first) sizes_.push_back({variable, {forms.begin(), forms.end()}});
    size_of_.back() = number->second;
  }
}

void LayoutSolver::add_checks(const Lineage& lineage) {
  std::set<std::array<std::int64_t, 3>> required;
  for (const auto& [test, first, second] : lineage.requirements_) {
    const int a = form_of_[first];
    const int b = form_of_[second];
    if (!(varies(a) || varies(b)) || (a == b && (test == same_layout || test == same_shape))) continue;
    if (required.insert({std::bit_cast<std::int64_t>(test), a, b}).second) requirements_.push_back({test, a, b});
  }

  std::set<std::vector<Lineage::Bound>> orders;
  for (std::vector<Lineage::Bound> bounds : lineage.orders_) {
    for (Lineage::Bound& bound : bounds) bound.node = form_of_[bound.node];
    if (std::ranges::any_of(bounds, [&](const Lineage::Bound& bound) { return varies(bound.node); }))
      orders.insert(std::move(bounds));
  }
  orders_.assign(orders.begin(), orders.end());

  std::set<Filling> fillings;
  for (const int node : lineage.fillers_) {
    const int buffer = lineage.nodes_[node].buffer;
    const int size = size_of_[buffer];
    if (size >= 0 || varies(form_of_[node]))
      fillings.insert({form_of_[node], size, size < 0 ? lineage.buffers_[buffer].bytes : 0});
  }
  fillings_.assign(fillings.begin(), fillings.end());
}

bool LayoutSolver::read(std::span<const std::int64_t> values) {
  Shape shape;
  for (const auto& [form, variables, domain] : readings_) {
    Access& layout = layouts_[form];
    substitute(variables.shape, values, layout.shape);
    substitute(variables.strides, values, layout.strides);
    if (variables.source != Source::Scalar) layout.offset = values[variables.offset];
    if (domain) {
      substitute(*domain, values, shape);
      if (element_count(shape) > 0) layout.fit(shape);
    }
    if (!keeps_pattern(form)) return false;
  }
  return true;
}

bool LayoutSolver::derive() {
  for (const auto& [rule, sources, first_result, count] : derivations_) {
    given_.clear();
    for (const int source : sources) given_.push_back(&layouts_[source]);
    const std::span results(&layouts_[first_result], count);
    for (int i = 0; i < count; ++i) results[i] = *std::span(given_).last(count)[i];
    if (!rule(given_, results)) return false;
    for (int i = 0; i < count; ++i) {
      if (!keeps_pattern(first_result + i)) return false;
    }
  }
  return true;
}

bool LayoutSolver::check() const {
  const auto is_met = [&](const Lineage::Requirement& each) { return each.test(layouts_[each.a], layouts_[each.b]); };
  const auto fills = [&](const Filling& each) {
    const Access& layout = layouts_[each.form];
    return layout.numel() * element_size(layout.dtype) == (each.size < 0 ? each.bytes : bytes(each.size));
  };
  return std::ranges::all_of(requirements_, is_met) && std::ranges::all_of(fillings_, fills) &&
         std::ranges::all_of(orders_, [&](const auto& bounds) { return keeps_order(bounds, layouts_); });
}

bool LayoutSolver::solve(std::span<const std::int64_t> values) {
  growth_ = 1;
  if (!read(values) || !derive()) return false;
  for (auto& [variable, accesses, bytes] : sizes_) {
    bytes = variable >= 0 ? values[variable] : 0;
    for (const int form : accesses) bytes = std::max<std::size_t>(bytes, layouts_[form].byte_extent().end);
  }
  return check();
}

}  // namespace tenon::detail
