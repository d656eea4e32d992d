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

constexpr std::size_t bytes_in_an_allocation = 1024;  ///< That are moved in the time of one.

/// In the time of one allocation. Eager code allocates each temporary and moves its bytes; a trace holds each older
/// tensor, and ends each piece.
std::int64_t gain_on_host(const Piece& piece, const Graph& planned, std::int64_t resized_launches) {
  constexpr std::int64_t to_resize_a_launch = 4;
  constexpr std::int64_t for_a_piece = 4;
  std::int64_t gain = static_cast<std::int64_t>(piece.size()) - to_resize_a_launch * resized_launches - for_a_piece;
  for (const Step& step : planned.steps) {
    if (!step.device->is_host()) return INT32_MAX;
    gain -= step.kind == OpKind::Batch ? std::ssize(step.members) : 1;
  }
  const std::vector<std::vector<int>> users = planned.users();
  for (std::size_t number = 0; number < piece.buffers().size(); ++number) {
    const Piece::Buffer& buffer = piece.buffers()[number];
    const std::size_t unmoved = users[number].empty() ? buffer.storage->bytes() : 0;
    if (buffer.is_temporary) gain += 1 + static_cast<std::int64_t>(unmoved / bytes_in_an_allocation);
    if (!buffer.is_new()) --gain;
  }
  return gain;
}

}  // namespace

PiecePlan::PiecePlan(const Piece& piece, bool is_resizable, const PiecePlan* relative, std::string why)
    : structure_(relative != nullptr
                     ? relative->structure_
                     : std::make_shared<std::vector<std::int64_t>>(piece.structure().begin(), piece.structure().end())),
      sizes_(piece.sizes().begin(), piece.sizes().end()),
      collectives_(piece.collectives()),
      sessions_(piece.sessions()),
      why_(std::move(why)) {
  // In a deterministic session all stay apart, so that the plan does not depend on what earlier calls have shown.
  const bool merges = !piece.is_deterministic();
  std::map<std::pair<std::int64_t, int>, int> firsts;
  for (int i = 0; i < std::ssize(piece.numbers()); ++i) {
    const std::pair key(piece.numbers()[i].integer, relative != nullptr ? relative->number_sources_[i] : 0);
    number_sources_.push_back(merges ? firsts.try_emplace(key, i).first->second : i);
  }
  Graph graph = piece.graph(number_sources_);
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
  journal_.emplace(executable_->graph());
  gain_ = gain_on_host(piece, executable_->graph(), is_resizable ? std::ranges::count(has_varied_, true) : 0);
}

std::int64_t PiecePlan::most_gain_for(const Piece& piece) const {
  std::size_t bytes = 0;
  for (const Piece::Buffer& buffer : piece.buffers()) bytes += buffer.is_temporary ? buffer.storage->bytes() : 0;
  return gain_ + static_cast<std::int64_t>(bytes / bytes_in_an_allocation);
}

bool PiecePlan::has_structure_of(const Piece& piece) const {
  return std::ranges::equal(piece.structure(), *structure_);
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

bool PiecePlan::resize(const Piece& piece, bool sizes_recur) {
  using Change = SizeVariables::Change;
  // Out of date in every way until the variables have been read, which may run out of memory.
  const Change earlier = std::exchange(pending_, Change::Grouping);
  pending_ = std::max(earlier, variables_->assign(piece.sizes()));
  if (pending_ == Change::None) return true;
  if (pending_ == Change::Grouping) {
    for (std::size_t launch = 0; launch < piece.size(); ++launch) {
      if (differs_at(piece, launch)) has_varied_[launch] = true;
    }
    auto finer = std::make_unique<LayoutSolver>(*lineage_, piece, *variables_);
    executable_->follow(*finer);
    solver_ = std::move(finer);
    pending_ = Change::Values;
  }
  if (!solver_->solve(variables_->values()) || !executable_->resize(sizes_recur)) return false;
  if (!journal_->is_current()) journal_ = Journal(executable_->graph());
  pending_ = Change::None;
  return true;
}

std::string PiecePlan::difference(const Piece& piece) const {
  if (!has_structure_of(piece)) {
    const std::size_t launch =
        piece.launch_at(&Piece::Entry::structure_at, first_mismatch(piece.structure(), *structure_));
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
