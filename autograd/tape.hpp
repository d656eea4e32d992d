#pragma once

// The tape: one node for each differentiable op, with what its backward needs.

#include "autograd/postponed_products.hpp"
#include "autograd/tensor_impl.hpp"
#include "runtime/session.hpp"

#include <cstring>
#include <tuple>
#include <typeinfo>

namespace tenon::detail {

/// Where an input's gradient goes: to an output of an earlier node, to a leaf, or nowhere.
struct Edge {
  Edge() = default;
  explicit Edge(const Tensor& input);

  explicit operator bool() const noexcept { return node || leaf; }

  Ref<Node> node;
  Ref<TensorImpl> leaf;
  int output = 0;
  DType dtype = float32;
  Shape shape;
};

/// Where a part of a tensor lies, once the whole is laid out densely in `format`.
struct Region {
  View positions;
  MemoryFormat format = contiguous_format;
};

/// Elements kept for backward. They carry no history, so a node that saves its own output forms no cycle.
struct Saved {
  View view;
  std::uint64_t version = 0;
  Ref<Storage> checksum{};  ///< If the host program may write to them.

  static Saved of(const View& view);
  /// Throws `AutogradError` if they have been written to since.
  const View& checked(const char* op) const;
};

/// Holds the saved tensors of a checkpoint's nodes, and brings back those that it has dropped.
class Recomputation : public Counted {
 public:
  virtual std::size_t keep(const View& view) = 0;
  virtual View fetch(std::size_t ticket, const char* op) = 0;
  virtual void forget(std::size_t ticket) noexcept = 0;
};

/// One node's turn in a backward pass. A gradient may have any shape that its input broadcasts to, and any dtype.
struct Backward {
  Node& node;
  const TensorList& grad_outputs;  ///< Undefined for an output that got none.
  PostponedProducts& postponed;
  SmallVector<Tensor*, 8> totals;  ///< For each input that `needs` one: the sum of its gradients so far.
  SmallVector<bool, 8> needs;
  TensorList gradients;

  const Tensor& grad() const { return grad_outputs[0]; }
  /// What the node has saved, with its history if gradients are being recorded.
  Tensor input(std::size_t position) const;
  Tensor output(std::size_t position) const;
};

/// One op on the tape.
class Node : public Counted {
 public:
  Node(const char* op, const Operands& inputs);

  // NOLINTNEXTLINE(misc-new-delete-overloads): it pairs with the sized form.
  static void* operator new(std::size_t bytes);
  static void operator delete(void* memory, std::size_t bytes) noexcept;

  virtual void backward(Backward& pass) const = 0;
  /// For a view of a part of its input.
  virtual const Region* region() const noexcept { return nullptr; }
  /// Adds all that decides what `backward` launches, but the edges. False if the node cannot tell, if it would run
  /// the user's code, or if it would throw.
  bool describe(LibraryLoop& loop) const;

  /// Makes this node the history of the next output.
  void add_output(const Tensor& tensor);
  void save_input(std::size_t position, const Tensor& input) { save(static_cast<int>(position), input); }
  void save_output(std::size_t position, const Tensor& output) { save(~static_cast<int>(position), output); }
  void release_saved() noexcept;
  bool is_checkpointed() const noexcept { return static_cast<bool>(checkpoint_); }
  std::shared_ptr<Hooks>& hooks(std::size_t output);
  const Hooks* hooks_if_any(std::size_t output) const noexcept {
    return output < hooks_.size() ? hooks_[output].get() : nullptr;
  }

  const char* const name;
  const Ref<Session> session;
  const std::uint64_t recording = modes.recording;
  SmallVector<Edge, 3> edges;
  std::uint64_t sequence = 0;  ///< Greater than that of every node that the edges reach.
  std::size_t output_count = 0;
  std::atomic<bool> has_run = false;
  std::atomic<bool> is_spent = false;  ///< It has run in a pass that did not retain the graph.

 private:
  friend struct Backward;

  struct Slot {
    Slot(int place, const View& view) : position(place), saved(Saved::of(view)) {}
    Slot(int place, std::size_t kept_under) : position(place), ticket(kept_under) {}

    int position;  ///< An input's, or the complement of an output's.
    Saved saved;
    std::size_t ticket = 0;
  };

  virtual bool describe_rule(LibraryLoop& /*loop*/) const { return false; }
  void save(int position, const Tensor& tensor);
  View fetch(int position) const;
  void destroy() const noexcept override;

  SmallVector<Slot, 3> slots_;
  Ref<Recomputation> checkpoint_;
  std::vector<std::shared_ptr<Hooks>> hooks_;
  mutable const Node* next_to_destroy_ = nullptr;
};

/// Brings a view's history up to date first.
bool requires_gradient(TensorImpl& tensor);
inline bool requires_gradient(const Tensor& tensor) { return tensor.defined() && requires_gradient(tensor.impl()); }

/// Whether an op on these belongs on the tape.
inline bool is_taped(const Operands& inputs) {
  if (!modes.gradients) return false;
  for (const TensorRef input : inputs) {
    if (requires_gradient(*input)) return true;
  }
  return false;
}

/// Adds a rule's type and captures to a key, if they are plain words or the rule can do so itself.
template <class Rule>
bool add_rule_to_key(const Rule& rule, LibraryLoop& loop) {
  loop.add_to_key(Word::of(&typeid(Rule)).integer);
  if constexpr (requires { rule.describe(loop); }) {
    return rule.describe(loop);
  } else if constexpr (std::has_unique_object_representations_v<Rule> && !std::is_empty_v<Rule>) {
    std::array<std::int64_t, ceil_div(sizeof(Rule), sizeof(std::int64_t))> words{};
    std::memcpy(words.data(), static_cast<const void*>(&rule), sizeof(Rule));
    loop.key.append(words);
    return true;
  } else {
    return std::is_empty_v<Rule>;
  }
}

/// A rule from a `Function` that captures nothing, and the settings that it takes after its first argument. Unlike
/// captures, those can be listed, so that a compiled step need not run a backward pass that it has seen.
template <class Function, class... Settings>
struct RuleWith {
  RuleWith(Function /*function*/, Settings... values) : settings(std::move(values)...) {}

  template <class First>
  auto operator()(First&& first) const {
    return std::apply([&](const Settings&... all) { return Function{}(std::forward<First>(first), all...); }, settings);
  }
  bool describe(LibraryLoop& loop) const {
    std::apply([&](const Settings&... all) { loop.add_to_key(all...); }, settings);
    return true;
  }

  std::tuple<Settings...> settings;
};

template <class Rule>
Ref<Node> make_node(const char* op, const Operands& inputs, Rule rule) {
  struct RuleNode final : Node {
    RuleNode(const char* op, const Operands& inputs, Rule&& rule) : Node(op, inputs), apply(std::move(rule)) {}
    void backward(Backward& pass) const override { apply(pass); }
    bool describe_rule(LibraryLoop& loop) const override { return add_rule_to_key(apply, loop); }
    Rule apply;
  };
  return Ref<Node>::make<RuleNode>(op, inputs, std::move(rule));
}

/// Puts an op with one output on the tape. `rule` takes a `Backward&`, and must capture no tensor, and no
/// address of anything that can change.
template <class Rule>
Node& tape(const Tensor& output, const char* op, const Operands& inputs, Rule rule) {
  const Ref<Node> node = make_node(op, inputs, std::move(rule));
  node->add_output(output);
  return *node;
}

/// For an op of one input that saves nothing; `rule` maps the output's gradient to the input's.
template <class Rule>
Tensor taped(Tensor output, const char* op, const Tensor& input, Rule rule) {
  struct UnaryRule {
    void operator()(Backward& pass) const { pass.gradients[0] = map(pass.grad()); }
    bool describe(LibraryLoop& loop) const { return add_rule_to_key(map, loop); }
    Rule map;
  };
  if (is_inexact(output.dtype()) && is_taped({input})) tape(output, op, {input}, UnaryRule{std::move(rule)});
  return output;
}

/// No node that is made from now on has a lower `sequence`.
std::uint64_t next_sequence() noexcept;

/// The gradients that reach the `wanted` edges through nodes from the `oldest` sequence on, which are kept. No hook of
/// a leaf or an older node runs. They have a history if gradients are being recorded.
TensorList gradients_within(const TensorList& outputs, const TensorList& seeds, const std::vector<Edge>& wanted,
                            std::uint64_t oldest);

[[noreturn]] void fail_graph_crosses_step(const char* op);

}  // namespace tenon::detail
