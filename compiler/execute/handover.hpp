#pragma once

// Gives a plan's results the memory of inputs that the program has dropped.

#include "compiler/execute/journal.hpp"

namespace tenon::detail {

/// Eager code that replaces its state part by part, as a decoder does its cache, writes each new part where an old one
/// has just been read. That memory is still in the processor's cache, and the state is never there twice.
class Handover {
 public:
  /// It does nothing unless the whole plan runs on the host, where order is strict.
  explicit Handover(const Graph& lowered);

  /// `needed` are buffers that a failure brings back. With `sizes_vary`, the results get room to grow for later ones.
  void run(const Piece& piece, const Journal& journal, std::span<const int> needed, bool sizes_vary) const;

 private:
  struct Use {
    int wave;
    int buffer;

    auto operator<=>(const Use&) const = default;
  };

  std::vector<Use> last_of_inputs_;  ///< Both in the plan's order.
  std::vector<Use> first_of_results_;
};

}  // namespace tenon::detail
