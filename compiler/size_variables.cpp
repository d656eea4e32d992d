// Reads a call's variables, checks every word against them, and splits those that differ.

#include "compiler/size_variables.hpp"

#include <map>
#include <utility>

namespace tenon::detail {

SizeVariables::SizeVariables(std::span<const std::int64_t> words)
    : variables_(words.size()), values_(1), has_varied_(1) {
  regroup(words);
  has_varied_.assign(values_.size(), false);
  sources_.clear();
}

SizeVariables::Change SizeVariables::assign(std::span<const std::int64_t> words) {
  bool has_changed = false;
  for (const auto [variable, word] : sources_)
    has_changed |= std::exchange(values_[variable], words[word]) != words[word];
  std::int64_t differences = 0;
  for (std::size_t word = 0; word < words.size(); ++word) differences |= words[word] ^ values_[variables_[word]];
  if (differences == 0) return has_changed ? Change::Values : Change::None;
  regroup(words);
  return Change::Grouping;
}

void SizeVariables::regroup(std::span<const std::int64_t> words) {
  SizeVariables finer = *this;
  finer.values_.clear();
  finer.has_varied_.clear();
  finer.sources_.clear();
  std::map<std::pair<std::uint32_t, std::int64_t>, std::uint32_t> parts;
  for (std::uint32_t word = 0; word < words.size(); ++word) {
    const std::uint32_t whole = variables_[word];
    const auto [part, is_new] = parts.try_emplace({whole, words[word]}, parts.size());
    finer.variables_[word] = part->second;
    if (!is_new) continue;
    finer.values_.push_back(words[word]);
    finer.has_varied_.push_back(has_varied_[whole] || words[word] != values_[whole]);
    if (finer.has_varied_.back()) finer.sources_.push_back({part->second, word});
  }
  *this = std::move(finer);
}

}  // namespace tenon::detail
