// Plans a piece, compares later pieces with it, and carries new sizes into it.

#include "compiler/piece_plan.hpp"

#include "core/fail.hpp"

#include <tenon/detail/collective.hpp>

#include <algorithm>
#include <map>

namespace tenon::detail {
namespace {

std::string launch_text(const Piece& piece, std::size_t launch) {
  return text("launch {} ({})", launch + 1, piece[launch].type->step.name);
}

std::size_t first_mismatch(std::span<const std::int64_t> words, const std::vector<std::int64_t>& known) {
  return std::ranges::mismatch(words, known).in1 - words.begin();
}

}  // namespace

PiecePlan::PiecePlan(const Piece& piece, bool is_resizable, const PiecePlan* relative, std::string why)
    : family_(relative != nullptr
                  ? relative->family_
                  : std::make_shared<Family>(Family{{piece.structure().begin(), piece.structure().end()},
                                                    std::vector<int>(piece.numbers().size())})),
      sizes_(piece.sizes().begin(), piece.sizes().end()),
      collectives_(piece.collectives()),
      sessions_(piece.sessions()),
      why_(std::move(why)) {
  // In a deterministic session all stay apart, so that the plan does not depend on what earlier calls have shown.
  const bool merges = !piece.is_deterministic();
  std::map<std::pair<std::int64_t, int>, int> firsts;
  for (int i = 0; i < std::ssize(piece.numbers()); ++i) {
    const std::pair key(piece.numbers()[i].integer, family_->number_sources[i]);
    number_sources_.push_back(merges ? firsts.try_emplace(key, i).first->second : i);
  }
  family_->number_sources = number_sources_;
  Graph graph = piece.graph(number_sources_);
  if (is_resizable && relative != nullptr) note_size_histories(piece, *relative, graph);
  for (std::size_t launch = 0; launch < piece.size(); ++launch) {
    has_varied_.push_back(relative != nullptr &&
                          (relative->has_varied_[launch] || relative->differs_at(piece, launch)));
    // A batch would be prepared anew in each call, member by member, where equal launches share one kernel.
    if (is_resizable && has_varied_.back()) graph.steps[launch].may_batch = false;
  }
  if (is_resizable) lineage_ = std::make_unique<Lineage>(graph);
  executable_ = std::make_unique<Executable>(std::move(graph), false);
  if (!structure_can_resize()) lineage_.reset();
  if (lineage_) {
    lineage_->seal();
    variables_.emplace(sizes_);
  }
  if (is_resizable) last_sizes_ = HostGain::Sizes::New;
  is_on_host_ = executable_->graph().is_on_host();
  journal_.emplace(executable_->graph());
  gain_ = HostGain(piece, *executable_, is_resizable ? has_varied_ : std::vector<bool>());
}

void PiecePlan::note_size_histories(const Piece& piece, const PiecePlan& relative, Graph& graph) {
  SizeVariables& sizes = family_->sizes ? *family_->sizes : family_->sizes.emplace(relative.sizes_);
  sizes.assign(piece.sizes());
  for (std::size_t launch = 0; launch < piece.size(); ++launch) {
    Step& step = graph.steps[launch];
    for (std::size_t word = piece[launch].sizes_at; word < piece.sizes_end(launch); ++word) {
      const std::uint32_t variable = sizes.variables()[word];
      if (sizes.has_varied(variable)) step.size_history = mix_hash(step.size_history, variable + 1);
    }
    for (Access& input : step.inputs) {
      if (input.source == Source::Position) input.size_history = static_cast<std::uint32_t>(step.size_history >> 32U);
    }
  }
}

bool PiecePlan::has_structure_of(const Piece& piece) const {
  return std::ranges::equal(piece.structure(), family_->structure);
}

bool PiecePlan::has_sizes_of(const Piece& piece) const {
  const auto is_same = [](const auto& a, const auto& b) { return a.first == b.first && a.second->equals(*b.second); };
  return std::ranges::equal(piece.sizes(), sizes_) && std::ranges::equal(piece.collectives(), collectives_, is_same);
}

int PiecePlan::first_parted_number(const Piece& piece) const {
  const std::span<const Word> numbers = piece.numbers();
  for (int i = 0; i < std::ssize(numbers); ++i) {
    if (numbers[i] != numbers[number_sources_[i]]) return i;
  }
  return -1;
}

bool PiecePlan::differs_at(const Piece& piece, std::size_t launch) const {
  const std::int64_t* sizes = piece.sizes().data();
  const std::size_t first = piece[launch].sizes_at;
  return !std::equal(sizes + first, sizes + piece.sizes_end(launch), sizes_.data() + first);
}

bool PiecePlan::is_outgrown() {
  // The passes chose by size, and their choices age. On the host, so many runs lose about what a new plan costs.
  constexpr std::int64_t most_growth = 8;
  constexpr int tolerated_runs = 256;
  const std::int64_t growth = solver_->growth();
  if (growth <= most_growth) return false;
  if (growth > 2 * most_growth || aged_runs_ == tolerated_runs || !is_on_host_) return true;
  ++aged_runs_;
  return false;
}

bool PiecePlan::resize(const Piece& piece, bool sizes_recur) {
  using Change = SizeVariables::Change;
  // Out of date in every way until the variables have been read, which may run out of memory.
  const Change earlier = std::exchange(pending_, Change::Grouping);
  pending_ = std::max(earlier, variables_->assign(piece.sizes()));
  using enum HostGain::Sizes;
  sizes_met_ += sizes_recur ? 0 : 1;
  last_sizes_ = pending_ == Change::None ? Steady : (sizes_recur && gain_.can_keep_kernels(sizes_met_) ? Known : New);
  if (pending_ == Change::None) return true;
  if (pending_ == Change::Grouping) {
    for (std::size_t launch = 0; launch < piece.size(); ++launch) {
      if (differs_at(piece, launch)) has_varied_[launch] = true;
    }
    if (family_->sizes) family_->sizes->assign(piece.sizes());
    auto finer = std::make_unique<LayoutSolver>(*lineage_, piece, *variables_);
    executable_->follow(*finer);
    solver_ = std::move(finer);
    pending_ = Change::Values;
  }
  if (!solver_->solve(variables_->values()) || is_outgrown() || !executable_->resize(sizes_recur)) return false;
  if (!journal_->is_current()) journal_ = Journal(executable_->graph());
  pending_ = Change::None;
  return true;
}

std::string PiecePlan::difference(const Piece& piece) const {
  if (!has_structure_of(piece)) {
    const std::size_t launch =
        piece.launch_at(&Piece::Entry::structure_at, first_mismatch(piece.structure(), family_->structure));
    if (launch == piece.size()) return "it has fewer launches, or other tensors outlive it";
    return text("{} is another op, or has other operands", launch_text(piece, launch));
  }
  if (const int number = first_parted_number(piece); number >= 0) {
    return text("a number of {} has changed", launch_text(piece, piece.launch_at(&Piece::Entry::numbers_at, number)));
  }
  if (pending_ != SizeVariables::Change::None)
    return "its sizes have outgrown the last plan, or no longer allow its fusions";
  const std::size_t launch = piece.launch_at(&Piece::Entry::sizes_at, first_mismatch(piece.sizes(), sizes_));
  return launch == piece.size() || is_resizable() ? "its sizes have come back"
                                                  : text("{} has other sizes or offsets", launch_text(piece, launch));
}

const Handover& PiecePlan::handover() { return handover_ ? *handover_ : handover_.emplace(executable_->graph()); }

bool PiecePlan::uses(const Session& session) const { return std::ranges::count(sessions_, &session) > 0; }

}  // namespace tenon::detail
