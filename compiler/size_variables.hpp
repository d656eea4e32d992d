#pragma once

// The few numbers that all the sizes of a trace come down to.

#include <cstdint>
#include <span>
#include <vector>

namespace tenon::detail {

/// Words that have been equal in every call so far are one variable. Each call checks that for every word, so nothing
/// is guessed.
class SizeVariables {
 public:
  /// Ordered by how much of what depends on the variables is out of date.
  enum class Change : std::uint8_t { None, Values, Grouping };

  explicit SizeVariables(std::span<const std::int64_t> words);

  /// `Grouping` if a variable has come apart, or has changed for the first time.
  Change assign(std::span<const std::int64_t> words);

  /// For each word.
  std::span<const std::uint32_t> variables() const noexcept { return variables_; }
  std::span<const std::int64_t> values() const noexcept { return values_; }
  bool has_varied(std::size_t variable) const { return has_varied_[variable]; }

 private:
  struct Source {
    std::uint32_t variable;
    std::uint32_t word;
  };

  void regroup(std::span<const std::int64_t> words);

  std::vector<std::uint32_t> variables_;
  std::vector<std::int64_t> values_;
  std::vector<bool> has_varied_;
  std::vector<Source> sources_;  ///< The first word of each variable that has varied.
};

}  // namespace tenon::detail
