// Pairs each result with the input of about its size that the plan has finished with last.

#include "compiler/execute/handover.hpp"

#include <algorithm>

namespace tenon::detail {

Handover::Handover(const Graph& lowered) {
  if (!lowered.is_on_host() || std::ranges::any_of(lowered.steps, &Step::is_transfer)) return;
  const std::vector<std::vector<int>> users = lowered.users();
  const std::vector<int> waves = lowered.waves();
  for (int buffer = 0; buffer < std::ssize(users); ++buffer) {
    if (users[buffer].empty()) continue;
    if (lowered.buffers[buffer].is_new_result) first_of_results_.push_back({waves[users[buffer].front()], buffer});
    if (lowered.buffers[buffer].may_be_borrowed) last_of_inputs_.push_back({waves[users[buffer].back()], buffer});
  }
  std::ranges::sort(first_of_results_);
  std::ranges::sort(last_of_inputs_);
}

void Handover::run(const Piece& piece, const Journal& journal, std::span<const int> needed, bool sizes_vary) const {
  constexpr std::size_t most_tried = 16;
  SmallVector<const Ref<Storage>*, 32> spent;
  auto input = last_of_inputs_.begin();
  for (const auto [wave, result] : first_of_results_) {
    for (; input != last_of_inputs_.end() && input->wave < wave; ++input) {
      const Piece::Buffer& buffer = piece.buffers()[input->buffer];
      if (buffer.can_lend() && !std::ranges::binary_search(needed, input->buffer)) spent.push_back(&buffer.storage);
    }
    const Piece::Buffer& buffer = piece.buffers()[result];
    const std::size_t bytes = buffer.storage->bytes();
    if (bytes < Piece::least_lent_bytes || buffer.storage->has_memory()) continue;
    if (journal.can_restore() && !journal.is_safe(result)) continue;
    for (std::size_t back = 1; back <= std::min(spent.size(), most_tried); ++back) {
      const Ref<Storage>*& lender = spent[spent.size() - back];
      if ((*lender)->capacity() < bytes || (*lender)->capacity() > bytes + bytes / 4) continue;
      buffer.storage->allocate_from(*std::exchange(lender, spent.back()));
      spent.pop_back();
      break;
    }
    if (sizes_vary && !buffer.storage->has_memory())
      buffer.storage->allocate_from(make_storage(buffer.storage->device(), bytes + bytes / 8, *buffer.queue));
  }
}

}  // namespace tenon::detail
