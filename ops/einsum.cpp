// Parses an einsum equation, and contracts its operands by matmuls.

#include "autograd/core_ops.hpp"
#include "core/fail.hpp"
#include "ops/typing.hpp"

#include <tenon/ops/products.hpp>

#include <algorithm>
#include <map>

namespace tenon {

using namespace detail;

namespace {

/// One character for each axis. The axes under an ellipsis get 1, 2 and so on, counted from the last.
using Subscripts = std::string;

bool has(std::string_view labels, char label) { return labels.find(label) != std::string_view::npos; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

template <class Keep>
Subscripts filtered(Subscripts labels, const Keep& keep) {
  std::erase_if(labels, [&](char label) { return !keep(label); });
  return labels;
}

struct Labelled {
  Tensor values;
  Subscripts labels;

  std::int64_t axis(char label) const { return static_cast<std::int64_t>(labels.find(label)); }

  Shape sizes(const Subscripts& wanted) const {
    Shape shape;
    for (const char label : wanted) shape.push_back(values.size(axis(label)));
    return shape;
  }

  Tensor in_order(const Subscripts& wanted) const {
    Axes order;
    for (const char label : wanted) order.push_back(axis(label));
    return values.permute(order);
  }

  /// As [batch, rows, columns], or as the one matrix that a compiled step can fuse.
  Tensor as_matrices(const Subscripts& batch, const Subscripts& rows, const Subscripts& columns) const {
    Shape shape{element_count(sizes(rows)), element_count(sizes(columns))};
    if (!batch.empty()) shape.insert_at(0, element_count(sizes(batch)));
    return reshaped(in_order(batch + rows + columns), shape);
  }

  void take_diagonals() {
    for (std::size_t first = 0; first < labels.size();) {
      const char label = labels[first];
      const std::size_t second = labels.find(label, first + 1);
      if (second == Subscripts::npos) {
        ++first;
        continue;
      }
      if (values.shape()[first] != values.shape()[second]) {
        fail<ShapeError>("einsum: '{}' repeats over axes of different sizes in {}", label, values.shape());
      }
      values = values.diagonal(0, axis(label), static_cast<std::int64_t>(second));
      labels.erase(second, 1).erase(first, 1).push_back(label);
    }
  }

  void sum_all_but(const Subscripts& needed) {
    Axes axes;
    for (const char label : labels) {
      if (!has(needed, label)) axes.push_back(axis(label));
    }
    if (!axes.empty()) values = values.sum(axes);
    labels = filtered(labels, [&](char label) { return has(needed, label); });
  }
};

/// `spread` is how many axes an ellipsis stands for.
Subscripts parse_labels(std::string_view equation, std::string_view subscripts, std::int64_t spread) {
  Subscripts labels;
  const std::size_t dots = subscripts.find("...");
  for (std::size_t i = 0; i < subscripts.size(); ++i) {
    if (i == dots) {
      for (std::int64_t axis = spread; axis > 0; --axis) labels.push_back(static_cast<char>(axis));
      i += 2;
    } else if (is_letter(subscripts[i])) {
      labels.push_back(subscripts[i]);
    } else {
      fail<ValueError>("einsum: \"{}\" in \"{}\" may hold only letters and one \"...\"", subscripts, equation);
    }
  }
  return labels;
}

std::vector<Labelled> parse_inputs(std::string_view equation, std::string_view inputs, const TensorList& operands) {
  const auto count = static_cast<std::size_t>(std::ranges::count(inputs, ',')) + 1;
  if (count != operands.size()) {
    fail<ValueError>("einsum: \"{}\" names {} operands, but there are {}", equation, count, operands.size());
  }
  std::vector<Labelled> terms;
  for (const Tensor& operand : operands) {
    const std::string_view subscripts = inputs.substr(0, inputs.find(','));
    inputs.remove_prefix(std::min(subscripts.size() + 1, inputs.size()));
    const Subscripts labels =
        parse_labels(equation, subscripts, operand.dim() - std::ranges::count_if(subscripts, is_letter));
    if (std::ssize(labels) != operand.dim()) {
      fail<ShapeError>("einsum: \"{}\" does not label the axes of shape {}", subscripts, operand.shape());
    }
    if (!modes.autocast) require_same_dtype("einsum", operands[0], operand);
    terms.push_back({operand, labels});
  }
  return terms;
}

Subscripts parse_output(std::string_view equation, std::optional<std::string_view> subscripts,
                        const Subscripts& inputs) {
  const Subscripts dotted = filtered(inputs, [](char label) { return !is_letter(label); });
  const std::int64_t spread = dotted.empty() ? 0 : std::ranges::max(dotted);
  if (!subscripts) {
    Subscripts single =
        filtered(inputs, [&](char label) { return is_letter(label) && std::ranges::count(inputs, label) == 1; });
    std::ranges::sort(single);
    return parse_labels(equation, "...", spread) + single;
  }
  Subscripts output = parse_labels(equation, *subscripts, spread);
  for (const char label : output) {
    if (!has(inputs, label) || std::ranges::count(output, label) > 1) {
      fail<ValueError>("einsum: the output's '{}' in \"{}\" must appear there once, and in an operand", label,
                       equation);
    }
  }
  return output;
}

/// Drops each axis of size 1 whose label has another size elsewhere, which is all that broadcasting needs.
void drop_broadcast_axes(std::vector<Labelled>& terms) {
  std::map<char, std::int64_t> sizes;
  for (const Labelled& term : terms) {
    for (const char label : term.labels) {
      const std::int64_t size = term.values.size(term.axis(label));
      std::int64_t& known = sizes.try_emplace(label, 1).first->second;
      if (known != 1 && size != 1 && known != size) {
        fail<ShapeError>("einsum: '{}' has size {} in shape {}, but {} elsewhere",
                         is_letter(label) ? std::string(1, label) : "...", size, term.values.shape(), known);
      }
      if (size != 1) known = size;
    }
  }
  for (Labelled& term : terms) {
    for (const char label : Subscripts(term.labels)) {
      if (term.values.size(term.axis(label)) == sizes[label]) continue;
      term.values = term.values.squeeze(term.axis(label));
      std::erase(term.labels, label);
    }
  }
}

Labelled contracted(Labelled a, Labelled b, const Subscripts& needed) {
  a.sum_all_but(needed + b.labels);
  b.sum_all_but(needed + a.labels);
  // A sum has widened narrow integers and bools.
  if (a.values.dtype() == int64 || b.values.dtype() == int64) {
    for (Labelled* term : {&a, &b}) term->values = cast(term->values, promote_types(term->values.dtype(), int64));
  }
  const Subscripts batch = filtered(a.labels, [&](char label) { return has(b.labels, label) && has(needed, label); });
  const Subscripts inner = filtered(a.labels, [&](char label) { return has(b.labels, label) && !has(needed, label); });
  const Subscripts rows = filtered(a.labels, [&](char label) { return !has(b.labels, label); });
  const Subscripts columns = filtered(b.labels, [&](char label) { return !has(a.labels, label); });
  Shape shape = a.sizes(batch + rows);
  shape.append(b.sizes(columns));
  checked_count("einsum", shape);
  return {reshaped(matmul(a.as_matrices(batch, rows, inner), b.as_matrices(batch, inner, columns)), shape),
          batch + rows + columns};
}

/// The labels that anything but two of the terms needs.
Subscripts needed_beyond(const std::vector<Labelled>& terms, std::size_t a, std::size_t b, Subscripts output) {
  for (std::size_t other = 0; other < terms.size(); ++other) {
    if (other != a && other != b) output += terms[other].labels;
  }
  return output;
}

/// The first two terms whose product takes the fewest multiplications.
std::pair<std::size_t, std::size_t> cheapest_pair(const std::vector<Labelled>& terms, const Subscripts& output) {
  std::pair<std::size_t, std::size_t> best{0, 1};
  double fewest = std::numeric_limits<double>::infinity();
  for (std::size_t b = 1; b < terms.size() && terms.size() > 2; ++b) {
    for (std::size_t a = 0; a < b; ++a) {
      const Subscripts needed = needed_beyond(terms, a, b, output);
      double count = 1;
      const auto count_in = [&](const Labelled& term, const auto& counts) {
        for (const std::int64_t size : term.sizes(filtered(term.labels, counts))) count *= static_cast<double>(size);
      };
      count_in(terms[a], [&](char label) { return has(needed, label) || has(terms[b].labels, label); });
      count_in(terms[b], [&](char label) { return has(needed, label) && !has(terms[a].labels, label); });
      if (count < fewest) std::tie(best, fewest) = std::pair(std::pair(a, b), count);
    }
  }
  return best;
}

}  // namespace

Tensor einsum(std::string_view equation, const TensorList& operands) {
  const std::string compact = filtered(std::string(equation), [](char c) { return c != ' '; });
  const std::string_view sides = compact;
  const std::size_t arrow = sides.find("->");
  std::vector<Labelled> terms = parse_inputs(equation, sides.substr(0, arrow), operands);
  Subscripts inputs;
  for (const Labelled& term : terms) inputs += term.labels;
  const Subscripts output = parse_output(
      equation, arrow == std::string_view::npos ? std::nullopt : std::optional(sides.substr(arrow + 2)), inputs);
  for (Labelled& term : terms) term.take_diagonals();
  drop_broadcast_axes(terms);

  while (terms.size() > 1) {
    const auto [a, b] = cheapest_pair(terms, output);
    const Subscripts needed = needed_beyond(terms, a, b, output);
    const auto kept_alone = [&](std::size_t own, std::size_t other) {
      return filtered(terms[own].labels, [&](char x) { return has(needed, x) && !has(terms[other].labels, x); });
    };
    // The right factor's labels lie innermost in a product, which is where later ops expect the output's last.
    const bool swaps = !output.empty() && has(kept_alone(a, b), output.back()) && !kept_alone(b, a).empty();
    terms[a] = contracted(terms[swaps ? b : a], terms[swaps ? a : b], needed);
    terms.erase(terms.begin() + static_cast<std::ptrdiff_t>(b));
  }
  Labelled& result = terms[0];
  result.sum_all_but(output);
  return result.in_order(output);
}

}  // namespace tenon
