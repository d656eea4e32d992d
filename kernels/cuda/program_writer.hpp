#pragma once

// Code generation for the body of a map or reduction.

#include "kernels/cuda/recipe.hpp"
#include "kernels/ir/memo.hpp"
#include "kernels/ir/schedule.hpp"

#include <map>

namespace tenon::detail::cuda {

/// Where a thread finds its pack of an operand.
struct Place {
  std::string word;         ///< The launch argument.
  std::string offset;       ///< Terms to add to it.
  std::string step;         ///< The distance between the pack's elements.
  bool is_cached = false;   ///< It is read from, or added to, `slot` of the row cache `s<n>`.
  bool is_aligned = false;  ///< Its word is one of the call's `alignments`, and all its packs then are aligned.
};

/// `step` as code: 0 and 1 are written out, so that the loads can be merged or widened.
std::string pass_step(Call& call, std::int64_t step);

/// A run of instructions that a thread does for one pack.
struct Stretch {
  Level level = Level::Element;
  std::span<const int> values{};
  std::span<const std::size_t> outputs{};
  std::span<const int> reductions{};  ///< Each is added to the variable `totals<value>`.
};

/// For a kernel whose threads have few elements of a map each, and so run all of its program for each of them.
struct ElementSchedule {
  explicit ElementSchedule(const Op& map);
  static std::shared_ptr<const ElementSchedule> of(const Op& map);

  Stretch stretch() const { return {Level::Element, values, outputs}; }

  Schedule schedule;
  std::vector<int> values;
  std::vector<std::size_t> outputs;
};

/// Writes a program's statements. Value n is `v<n>`: an array, unless it changes with every element. Operand n is
/// held in the pack `m<n>`, which the caller provides, and for an output stores, if its place has no word.
class ProgramWriter {
 public:
  /// Passes all the words that it will need.
  ProgramWriter(Call& call, const Op& op, const Schedule& schedule, std::vector<Place> places, int width,
                int row_width);

  /// Fills the call's empty body as `write` does, which runs only the first time. It passes no words, and depends on
  /// nothing but `settings`, the call's prelude and what this writer was made from, without the op's sizes.
  template <class Write, class... Settings>
  void write_once(const Write& write, const Settings&... settings) {
    call_.body = *remembered(form().add(settings...), [&] {
      write();
      return std::move(call_.body);
    });
  }

  /// Declares a value that outlives its stretch.
  void declare(int value);
  /// The two halves of a stretch; the code before them defines `count`, the number of real elements in the pack.
  void load(const Stretch& stretch);
  void compute_and_store(const Stretch& stretch);
  /// Loads, computes and stores, in a scope of their own.
  void write(const Stretch& stretch, std::string_view count);
  /// Brings the packs of some cached inputs into `slot`.
  void fetch(const std::vector<std::size_t>& inputs, std::string_view count);
  /// Writes out `slot` of the cached outputs.
  void store_sums(std::string_view count);

 private:
  struct LabelTest {
    std::string distance;  ///< From the pack's first position to the label; negative if that is far.
    std::string step;      ///< Between its positions.
  };

  Form form() const;
  int width(Level level) const;
  std::string name(int value) const;
  std::string weight_of_half_score(int value) const;
  std::string value_of(int value) const;
  std::vector<std::size_t> loaded_operands(const Stretch& stretch) const;
  std::vector<std::size_t> stored_operands(const Stretch& stretch) const;
  std::vector<std::size_t> cached_among(std::size_t begin, std::size_t end) const;
  std::optional<LabelTest> label_test(const Instruction& equal) const;
  /// Whether all elements of a pack have the same value.
  bool is_shared_by_pack(int value) const;
  /// The last arguments of `take` and `put`.
  std::string pass_table_axis(const Instruction& instruction, std::size_t operand);
  std::string table_start(std::size_t operand) const;
  std::string take(int value) const;
  void write_output(std::size_t output, int width, std::string& before, std::string& inside, std::string& after);
  std::string test_for_change(std::size_t operand, const Stretch& stretch) const;
  void store(const Stretch& stretch);
  bool is_packed(std::size_t operand, Level level) const;
  void locate(const std::vector<std::size_t>& operands, Level level);
  /// `call` is the start of a call for operand {0}, up to its pointer.
  void transfer(std::string_view call, const std::vector<std::size_t>& operands, Level level);

  Call& call_;
  const Op& op_;
  const Schedule& schedule_;
  std::vector<Place> places_;
  int width_;
  int row_width_;
  std::map<int, std::string> checks_;            ///< By value: the last arguments of its `take` or `checked`.
  std::map<std::size_t, std::string> put_axes_;  ///< By operand.
};

}  // namespace tenon::detail::cuda
