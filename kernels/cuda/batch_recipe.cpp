// Many independent programs in one launch: each block looks up the member that it belongs to.

#include "core/fail.hpp"
#include "kernels/cuda/recipe.hpp"

#include <algorithm>
#include <bit>
#include <gsl/narrow>
#include <set>
#include <utility>

namespace tenon::detail::cuda {
namespace {

/// `programs` holds each distinct body, sorted, so that the members' number and order do not change the kernel.
Call merge(std::span<const Call> members, const std::set<std::string>& programs) {
  Call batch{.name = "tenon_batch", .header = "traversal.cuh", .blocks = 0};
  // Each member waits for earlier kernels itself, once it has been found.
  batch.prelude =
      "const BatchEntry member = find_member(w, block);\n"
      "w += member.first_word;\n"
      "block -= member.first_block;\n"
      "switch (member.program) {\n";
  int number = 0;
  for (const std::string& body : programs) batch.prelude += text("case {}: {{\n{}return;\n}}\n", number++, body);
  batch.prelude += "}\n";

  batch.pass(std::ssize(members));
  batch.words.resize(1 + members.size());
  for (std::size_t i = 0; i < members.size(); ++i) {
    const Call& member = members[i];
    const std::size_t first_word = batch.words.size();
    const auto program = std::distance(programs.begin(), programs.find(member.source().body));
    batch.overwrite(1 + i, BatchEntry{gsl::narrow<unsigned>(batch.blocks), gsl::narrow<unsigned short>(first_word),
                                      gsl::narrow<unsigned short>(program)});
    batch.words.insert(batch.words.end(), member.words.begin(), member.words.end());
    for (const Binding& binding : member.bindings) batch.bindings.push_back({first_word + binding.word, binding.slot});
    for (const auto [word, bytes] : member.alignments) batch.alignments.push_back({first_word + word, bytes});
    batch.blocks += member.blocks;
  }
  return batch;
}

/// Such a member fills the card by itself, or has more steps than a sweep and its join.
bool needs_own_launch(std::span<const Call> calls) {
  return calls[0].shared_bytes > 0 || calls[0].resident_blocks > 0 || calls.size() > 2 ||
         calls.back().body != calls[0].body;
}

/// Of so many multiprocessors, for one member of a batch of so many elements. A reduction along memory that had them
/// all would give each thread too little to be worth its start.
std::int64_t share_of_card(const Op& member, std::int64_t elements, std::int64_t multiprocessors) {
  if (member.kind != OpKind::Reduce || LoopNest(member).rows_adjacent) return multiprocessors;
  return std::max<std::int64_t>(ceil_div(multiprocessors * element_count(member.shape), elements), 1);
}

/// Splits `members` into as few launches as the size of a parameter allows.
std::vector<Call> merge_all(std::span<const Call> members, const std::set<std::string>& programs) {
  std::vector<Call> merged;
  while (!members.empty()) {
    std::size_t count = 1;
    for (std::size_t words = 2 + members[0].words.size(); count < members.size(); ++count) {
      words += 1 + members[count].words.size();
      if (words > max_words) break;
    }
    merged.push_back(merge(members.first(count), programs));
    members = members.subspan(count);
  }
  return merged;
}

}  // namespace

void add_batch(Recipe& recipe, const Op& op, Slots slots) {
  const auto is_recurrence = [](const Op& member) { return member.kind == OpKind::Recurrence; };
  if (!op.members.empty() && std::ranges::all_of(op.members, is_recurrence))
    return add_recurrences(recipe, op.members, slots);
  std::array<std::vector<Call>, 2> stages;  // Every member's sweep, then the joins.
  std::set<std::string> programs;
  std::vector<Call> apart;
  const std::vector<Call> earlier = std::exchange(recipe.calls, {});
  std::int64_t elements = 1;
  for (const Op& member : op.members) elements += element_count(member.shape);
  const std::int64_t multiprocessors = recipe.card.multiprocessors;
  for (const Op& member : op.members) {
    if (member.kind != OpKind::Map && member.kind != OpKind::Reduce && member.kind != OpKind::Rows) {
      recipe.refusal = "only programs are batched";
      return;
    }
    recipe.card.multiprocessors = share_of_card(member, elements, multiprocessors);
    add_program(recipe, member, slots.first(argument_count(member)));
    recipe.card.multiprocessors = multiprocessors;
    if (!recipe.refusal.empty()) return;
    slots = slots.subspan(argument_count(member));
    if (needs_own_launch(recipe.calls)) {
      std::ranges::move(recipe.calls, std::back_inserter(apart));
    } else {
      programs.insert(recipe.calls[0].source().body);
      for (std::size_t i = 0; i < recipe.calls.size(); ++i) stages.at(i).push_back(std::move(recipe.calls[i]));
    }
    recipe.calls.clear();
  }

  // All launches share one kernel, whose parameter has one of a few sizes.
  std::size_t word_count = 256;
  for (const std::vector<Call>& stage : stages) {
    for (Call& call : merge_all(stage, programs)) {
      word_count = std::max({word_count, call.words.size(), std::min(std::bit_ceil(call.words.size()), max_words)});
      recipe.calls.push_back(std::move(call));
    }
  }
  for (Call& call : recipe.calls) call.words.resize(word_count);
  recipe.calls.insert(recipe.calls.begin(), earlier.begin(), earlier.end());
  std::ranges::move(apart, std::back_inserter(recipe.calls));
}

}  // namespace tenon::detail::cuda
