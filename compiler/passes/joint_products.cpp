// Products of one input, such as a block's queries, keys and values, run as one wider product. So do their weights'
// gradients, and the products that add up to the input's gradient run as one deeper one. Nothing is copied for that:
// under autocast the weights are temporaries too, and temporaries can lie side by side.

#include "compiler/lineage.hpp"
#include "compiler/passes/adjoining.hpp"
#include "compiler/passes/fusion.hpp"
#include "compiler/passes/passes.hpp"

#include <algorithm>

namespace tenon::detail {
namespace {

bool may_join(const Step& step) {
  constexpr std::size_t most_joined = 8;
  return step.kind == OpKind::Matmul && step.fusion_limit != FusionLimit::None && step.lineage == nullptr &&
         step.origins.size() < most_joined && step.shape.size() == 2 &&
         std::min({step.shape[0], step.shape[1], step.inputs[0].shape[1]}) > 1;
}

/// An operand of a product, counting the output last, and its axis along which two products are joined.
struct Seam {
  std::size_t operand;
  std::size_t axis;

  Access& in(Step& step) const { return operand < step.inputs.size() ? step.inputs[operand] : step.outputs[0]; }
};

/// Whether a program reads the same elements of two buffers, and only as terms of one sum.
bool only_adds(const Step& step, int buffer, int other) {
  const std::vector<Instruction>& code = step.program->code;
  const std::vector<int> reads = read_counts(*step.program);
  std::vector<int> total_of(code.size(), -1);
  std::vector<std::pair<const Access*, int>> terms;  // Each with its total.
  for (int value = static_cast<int>(code.size()) - 1; value >= 0; --value) {
    if (code[value].opcode == Opcode::Input) {
      const Access& input = step.inputs[operand_of(code[value])];
      if (input.buffer == buffer || input.buffer == other) terms.emplace_back(&input, total_of[value]);
    }
    for (const int term : arguments(code[value])) {
      if (code[value].opcode == Opcode::Add && is_floating_point(code[value].type) && reads[term] == 1)
        total_of[term] = total_of[value] < 0 ? value : total_of[value];
    }
  }
  if (terms.size() != 2 || step.fusion_limit != FusionLimit::Any) return false;
  const auto [a, total] = terms[0];
  const auto [b, other_total] = terms[1];
  return total >= 0 && total == other_total && a->buffer != b->buffer && same_layout(*a, *b);
}

class ProductJoiner {
 public:
  explicit ProductJoiner(Graph& graph) : graph_(graph), dag_(graph) {}

  void run() {
    // Sums first, since they gain most and want all their factors in one order.
    for (int step = 0; step < dag_.size(); ++step) {
      while (dag_.is_alive(step) && dag_[step].is_program() && join_terms_of(step)) {
      }
    }
    for (int step = 0; step < dag_.size(); ++step) {
      while (dag_.is_alive(step) && may_join(dag_[step]) && (join_sibling(step, 0) || join_sibling(step, 1))) {
      }
    }
    dag_.finish();
  }

 private:
  /// The product of both steps, once the operands at the `seams` lie side by side. It has the first one's others.
  std::optional<Step> joint_of(int first, int second, std::span<const Seam> seams) {
    Step& a = dag_[first];
    Step& b = dag_[second];
    const auto fits = [&](const Seam& seam) { return can_adjoin(graph_, dag_, seam.in(a), seam.in(b), seam.axis); };
    if (!a.runs_beside(b) || a.options != b.options || a.inputs.size() != b.inputs.size()) return {};
    if (dag_.waits_for(first, second) || dag_.waits_for(second, first)) return {};
    if (!std::ranges::all_of(seams, fits) || !dag_.can_join(first, second)) return {};
    // Again, since one buffer may lie at two seams.
    for (const Seam& seam : seams) {
      if (fits(seam)) adjoin(graph_, dag_, seam.in(a), seam.in(b), seam.axis);
    }
    Step joint = a;
    for (const Seam& seam : seams) {
      const std::optional<Access> both = as_one_matrix(seam.in(a), seam.in(b), seam.axis);
      if (!both) return {};
      seam.in(joint) = *both;
    }
    joint.shape = joint.outputs[0].shape;
    joint.origins.insert(joint.origins.end(), b.origins.begin(), b.origins.end());
    joint.fusion_limit = std::min(a.fusion_limit, b.fusion_limit);
    return joint;
  }

  /// With one of the latest few earlier products that have the same factor number `shared`.
  bool join_sibling(int step, std::size_t shared) {
    constexpr std::size_t most_tried = 8;
    const std::size_t axis = 1 - shared;
    SmallVector<Seam, 3> seams{{1 - shared, axis}};
    for (std::size_t operand = 2; operand <= dag_[step].inputs.size(); ++operand) seams.push_back({operand, axis});
    const StepDag::Steps& users = dag_.users(dag_[step].inputs[shared].buffer);
    std::vector<int> earlier;
    for (auto user = users.find(step); user != users.begin() && earlier.size() < most_tried;)
      earlier.push_back(*--user);
    for (const int other : earlier) {
      if (!may_join(dag_[other]) || dag_[other].inputs[shared] != dag_[step].inputs[shared]) continue;
      std::optional<Step> joint = joint_of(other, step, seams);
      if (!joint) joint = joint_of(step, other, seams);
      if (!joint) continue;
      dag_.join(other, step, std::move(*joint));
      return true;
    }
    return false;
  }

  /// The product that makes a temporary which only programs read, or -1.
  int product_behind(const Access& term) {
    // A total might overflow float16 where its terms do not.
    if (term.buffer < 0 || term.dtype == float16 || !graph_.is_temporary(term)) return -1;
    const StepDag::Steps& users = dag_.users(term.buffer);
    const auto is_writer = [&](int user) { return !dag_[user].is_program() || dag_[user].writes_to(term.buffer); };
    const Step& first = dag_[*users.begin()];
    const bool is_product = may_join(first) && first.inputs.size() == 2 && first.writes_to(term.buffer);
    return is_product && std::ranges::count_if(users, is_writer) == 1 ? *users.begin() : -1;
  }

  /// The steps that read the products' results, if they all only add the two up; otherwise none.
  std::vector<int> readers_of_total(int first, int second) {
    const Access& a = dag_[first].outputs[0];
    const Access& b = dag_[second].outputs[0];
    std::vector<int> readers(std::next(dag_.users(a.buffer).begin()), dag_.users(a.buffer).end());
    const auto adds_them = [&](int reader) { return only_adds(dag_[reader], a.buffer, b.buffer); };
    const bool are_alike = same_layout(a, b) && dag_.users(b.buffer).size() == readers.size() + 1;
    return are_alike && std::ranges::all_of(readers, adds_them) ? readers : std::vector<int>();
  }

  bool join_terms_of(int reader) {
    constexpr std::array seams{Seam{0, 1}, Seam{1, 0}};
    std::vector<int> products;
    for (const Access& term : dag_[reader].inputs) {
      const int second = product_behind(term);
      if (second < 0) continue;
      for (const int first : products) {
        const std::vector<int> readers = first != second ? readers_of_total(first, second) : std::vector<int>();
        std::optional<Step> joint = readers.empty() ? std::nullopt : joint_of(first, second, seams);
        if (!joint) continue;
        for (const int each : readers) drop_term(dag_[each], dag_[second].outputs[0].buffer);
        dag_.join(std::min(first, second), std::max(first, second), std::move(*joint));
        return true;
      }
      products.push_back(second);
    }
    return false;
  }

  Graph& graph_;
  StepDag dag_;
};

}  // namespace

void join_products(Graph& graph) {
  if (std::ranges::count_if(graph.steps, may_join) > 1) ProductJoiner(graph).run();
}

}  // namespace tenon::detail
