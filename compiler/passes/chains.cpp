// Narrow layers over many rows move far more than they compute. In a chain, each block of rows passes through them
// all, forward and backward, without leaving the chip.

#include "compiler/cost_model.hpp"
#include "compiler/lineage.hpp"
#include "compiler/passes/fusion.hpp"
#include "compiler/passes/passes.hpp"
#include "compiler/passes/step_dag.hpp"
#include "kernels/ir/chain.hpp"

#include <algorithm>

namespace tenon::detail {
namespace {

bool multiplies(const Step& step) {
  return !step.is_transfer && traits_of(step.kind).family == backend::OpFamily::Matmul;
}

/// An operand of a member.
struct ChainOperand {
  const Access* access;
  std::optional<std::size_t> row_axis;  ///< Only if a block of rows can hold its part.
  bool is_written;

  RowLayout layout() const { return {access->shape, access->strides, row_axis.value_or(0)}; }
  bool is_same_matrix(const ChainOperand& other) const {
    return row_axis && other.row_axis && access->buffer == other.access->buffer &&
           access->offset == other.access->offset && access->dtype == other.access->dtype && layout() == other.layout();
  }
};

/// Where sizes change, the host would take longer to write a short chain than the device saves. Cards refuse chains in
/// float64, and each refusal costs a planning.
bool suits_short_chain(const Step& step, const ChainMember& member) {
  const backend::Speeds speeds = CostModel(step).speeds();
  return speeds.runs_side_by_side && member.rows() <= short_chain_rows * speeds.row_workers &&
         step.lineage == nullptr && !(multiplies(step) && step.inputs[0].dtype == float64);
}

bool gains_from_chain(const Step& step, const ChainMember& member) {
  // Each worker needs a block that is tall enough to multiply, and one alone needs several for its cache to matter.
  constexpr std::int64_t least_block_rows = 16;
  const bool fills_workers =
      member.rows() >= least_block_rows * std::max<std::int64_t>(CostModel(step).speeds().row_workers, 64);
  if (!suits_short_chain(step, member)) return fills_workers;
  // Sums overlap each other after a short chain. Only tensor cores make them quicker inside it.
  return !is_sum(member.role) || (fills_workers && is_half(step.inputs[0].dtype));
}

/// The step as a member of a chain: its rows, and its operands in memory.
struct Candidate {
  explicit Candidate(const Step& step) {
    const bool has_kind = multiplies(step) || step.is_map() || step.kind == OpKind::Reduce;
    if (!has_kind || step.fusion_limit == FusionLimit::None || step.longest_chain < 2 || step.shape.size() > 2) return;
    const Op op = describe(step);
    const std::optional<ChainRole> found = role_in_chain(op);
    if (!found) return;
    const ChainMember member{op, role = *found};
    if (!gains_from_chain(step, member)) return;
    rows = member.rows();
    for (std::size_t i = 0; i < argument_count(op); ++i) {
      const bool is_written = i >= step.inputs.size();
      const Access& access = is_written ? step.outputs[i - step.inputs.size()] : step.inputs[i];
      if (access.buffer >= 0)
        operands.push_back({&access, access.table ? std::nullopt : member.row_axis(i), is_written});
    }
  }

  std::int64_t rows = 0;  ///< 0 if it is none.
  ChainRole role = ChainRole::Map;
  std::vector<ChainOperand> operands;
};

bool may_follow(const Candidate& earlier, const Candidate& later) {
  return earlier.rows == later.rows && std::ranges::all_of(earlier.operands, [&](const ChainOperand& a) {
           return std::ranges::all_of(later.operands, [&](const ChainOperand& b) {
             if (!(a.is_written || b.is_written) || !overlap(*a.access, *b.access)) return true;
             return !b.is_written && a.is_same_matrix(b);
           });
         });
}

std::span<const Step> parts_of(const Step& step) {
  return step.kind == OpKind::Chain ? std::span(step.members) : std::span(&step, 1);
}

/// For a shape and a contiguous operand, all axes but the last as one.
bool join_leading_axes(std::span<const Access* const> /*given*/, std::span<Access> results) {
  if (!results[1].is_contiguous()) return false;
  const std::int64_t width = results[0].shape.back();
  results[0].shape = results[1].shape = {results[0].numel() / width, width};
  results[1].strides = {width, 1};
  results[1].fit(results[0].shape);
  return true;
}

/// A map over a batch of sequences, say, as one over the rows that a product sees.
std::optional<Step> over_matrix(const Step& map) {
  if (!map.is_map() || map.shape.size() <= 2 || map.shape.back() > widest_in_chain || map.outputs[0].table) return {};
  if (map.fusion_limit != FusionLimit::Any) return {};
  Access domain = shape_of(map);
  Access output = map.outputs[0];
  return transform(map, join_leading_axes, std::array{&domain, &output}) ? rebased(map, map.outputs[0], domain, output)
                                                                         : std::nullopt;
}

bool try_to_chain(StepDag& dag, int other, int step) {
  const auto [first, second] = dag.comes_before(step, other) ? std::pair(step, other) : std::pair(other, step);
  const auto has_product = [](const Step& x) { return x.kind == OpKind::Chain || multiplies(x); };
  if (!(has_product(dag[first]) || has_product(dag[second])) || !dag[first].runs_beside(dag[second])) return false;
  const std::array flat{over_matrix(dag[first]), over_matrix(dag[second])};
  const Step& head = flat[0] ? *flat[0] : dag[first];
  const Step& tail = flat[1] ? *flat[1] : dag[second];
  if (parts_of(head).size() + parts_of(tail).size() > std::min(head.longest_chain, tail.longest_chain)) return false;
  const std::vector<Candidate> followers(parts_of(tail).begin(), parts_of(tail).end());
  if (followers[0].rows == 0) return false;
  for (const Step& member : parts_of(head)) {
    const Candidate earlier(member);
    if (!std::ranges::all_of(followers, [&](const Candidate& later) { return may_follow(earlier, later); }))
      return false;
  }
  if (!dag.can_join(first, second)) return false;
  Step chain = head;
  chain.become_group(OpKind::Chain);
  for (const Step& member : parts_of(tail)) chain.add_member(member);
  dag.join(other, step, std::move(chain));
  return true;
}

template <std::size_t axis_of_a, std::size_t axis_of_b>
bool is_same_matrix(const Access& a, const Access& b) {
  return a.offset == b.offset && RowLayout(a.shape, a.strides, axis_of_a) == RowLayout(b.shape, b.strides, axis_of_b);
}

/// Notes what makes the members a chain, for other sizes.
void require_roles(const Step& chain) {
  constexpr auto has_same_rows = [](const Access& a, const Access& b) {
    return a.shape[0] == b.shape[0] && a.shape[0] > widest_in_chain;
  };
  constexpr auto is_small = [](const Access& x, const Access& /*same*/) {
    return std::ranges::max(x.shape) <= widest_in_chain;
  };
  constexpr auto is_narrow = [](const Access& x, const Access& /*same*/) {
    return x.shape.size() == 1 || x.shape[1] <= widest_in_chain;
  };
  std::optional<Access> first;
  for (const Step& member : chain.members) {
    const bool is_product_sum = Candidate(member).role == ChainRole::ProductSum;
    const Access tall = is_product_sum ? member.inputs[1] : shape_of(member);
    if (!first) first = tall;
    holds(chain, has_same_rows, tall, *first);
    holds(chain, is_narrow, tall, tall);
    if (!multiplies(member)) continue;
    const Access small = is_product_sum ? shape_of(member) : member.inputs[1];
    holds(chain, is_small, small, small);
  }
}

/// Numbers the matrices of a chain, and takes those that only it sees out of memory.
void link_members(const Graph& graph, Step& chain, const std::vector<std::vector<int>>& users) {
  constexpr std::array<std::array<Lineage::Test, 2>, 2> tests{
      {{is_same_matrix<0, 0>, is_same_matrix<0, 1>}, {is_same_matrix<1, 0>, is_same_matrix<1, 1>}}};
  require_roles(chain);
  std::vector<ChainOperand> matrices;
  for (const Candidate& member : std::vector<Candidate>(chain.members.begin(), chain.members.end())) {
    for (const ChainOperand& operand : member.operands) {
      if (!operand.row_axis) continue;
      auto known = std::ranges::find_if(matrices, [&](const ChainOperand& x) { return x.is_same_matrix(operand); });
      if (known == matrices.end()) known = matrices.insert(known, operand);
      const Access& first = *known->access;
      holds(chain, tests.at(known->row_axis.value_or(0)).at(*operand.row_axis), first, *operand.access);
      const bool is_private = known->is_written && graph.is_temporary(first) && users[first.buffer].size() == 1 &&
                              graph.fills_buffer(first) && first.is_contiguous();
      auto& access = const_cast<Access&>(*operand.access);  // Of the chain's own member.
      access.link = static_cast<int>(known - matrices.begin());
      if (is_private) access.source = Source::Link;
    }
  }
  for (std::vector<Access> Step::* side : {&Step::inputs, &Step::outputs}) {
    (chain.*side).clear();
    for (const Step& member : chain.members) {
      std::ranges::copy_if(member.*side, std::back_inserter(chain.*side),
                           [](const Access& x) { return x.source != Source::Link; });
    }
  }
}

}  // namespace

bool suits_chain(const Step& product) { return multiplies(product) && Candidate(product).rows > 0; }

bool is_sum_for_chain(const Step& product) {
  return product.kind == OpKind::Matmul && product.shape[0] <= widest_in_chain && suits_chain(product);
}

bool is_sum_after_short_chain(const Step& product) {
  if (product.kind != OpKind::Matmul || product.shape.size() != 2 || product.shape[0] > widest_in_chain ||
      product.device->is_host())
    return false;
  const Op op = describe(product);
  return role_in_chain(op) == ChainRole::ProductSum && suits_short_chain(product, {op, ChainRole::ProductSum});
}

void chain_narrow_layers(Graph& graph) {
  if (std::ranges::none_of(graph.steps, suits_chain)) return;
  StepDag dag(graph);
  for (int step = 0; step < dag.size(); ++step) {
    while (std::ranges::any_of(dag.predecessors(step), [&](int other) { return try_to_chain(dag, other, step); })) {
    }
  }
  dag.finish();
  const std::vector<std::vector<int>> users = graph.users();
  for (Step& step : graph.steps) {
    if (step.kind == OpKind::Chain) link_members(graph, step, users);
  }
}

}  // namespace tenon::detail
