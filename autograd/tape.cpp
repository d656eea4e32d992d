// Adds nodes to the tape, and checks saved tensors when backward reads them.

#include "autograd/tape.hpp"

#include "autograd/aliasing.hpp"
#include "autograd/host_writes.hpp"
#include "core/fail.hpp"

#include <algorithm>

namespace tenon::detail {
namespace {

std::atomic<std::uint64_t> last_sequence = 0;

/// Room for a node with any common rule.
struct NodeMemory final : Recycled<NodeMemory> {
  std::array<std::byte, sizeof(Node) + 160> bytes;
};

Tensor with_history(View view, Ref<Node> node, int output) {
  Tensor tensor = make_tensor(std::move(view));
  tensor.impl().node = std::move(node);
  tensor.impl().output = output;
  return tensor;
}

}  // namespace

std::uint64_t next_sequence() noexcept { return last_sequence.load(std::memory_order_relaxed); }

void fail_graph_crosses_step(const char* op) {
  fail<CompileError>(
      "{}: the autograd graph crosses the boundary of a frozen step; call backward inside the step, or use NoGrad or "
      "detach(), or compile without freeze",
      op);
}

bool requires_gradient(TensorImpl& tensor) {
  if (tensor.base) refresh_history(tensor);
  return tensor.requires_grad || tensor.node;
}

Edge::Edge(const Tensor& input) {
  if (!requires_gradient(input)) return;
  TensorImpl& impl = input.impl();
  node = impl.node;
  if (!node) leaf = Ref(&impl);
  output = impl.output;
  dtype = impl.view.dtype;
  shape = impl.view.shape;
}

Saved Saved::of(const View& view) {
  return view.storage ? Saved{view, view.storage->version(), checksum_for_backward(view)} : Saved{view};
}

const View& Saved::checked(const char* op) const {
  if (!view.storage) return view;
  if (view.storage->version() != version) {
    fail<AutogradError>(
        "{}: a tensor of shape {} that its backward needs has been changed in place; change a clone() instead, or do "
        "so after backward",
        op, view.shape);
  }
  if (view.storage->host_writes.are_possible) check_no_host_writes(op, view, checksum);
  return view;
}

Node::Node(const char* op, const Operands& inputs) : name(op), session(&current_session()) {
  for (const TensorRef input : inputs) {
    const Edge& edge = edges.emplace_back(*input);
    if (edge.node && edge.node->recording != recording) fail_graph_crosses_step(op);
  }
  sequence = last_sequence.fetch_add(1, std::memory_order_relaxed);
}

// NOLINTNEXTLINE(misc-new-delete-overloads)
void* Node::operator new(std::size_t bytes) {
  return bytes <= sizeof(NodeMemory) ? NodeMemory::operator new(sizeof(NodeMemory)) : ::operator new(bytes);
}

void Node::operator delete(void* memory, std::size_t bytes) noexcept {
  bytes <= sizeof(NodeMemory) ? NodeMemory::operator delete(memory) : ::operator delete(memory);
}

void Node::add_output(const Tensor& tensor) {
  const auto position = static_cast<int>(output_count++);
  TensorImpl& impl = tensor.impl();
  if (!is_inexact(impl.view.dtype)) return;
  impl.node = Ref(this);
  impl.output = position;
}

void Node::save(int position, const Tensor& tensor) {
  if (modes.checkpoint == nullptr) {
    slots_.emplace_back(position, view_of(tensor));
    return;
  }
  checkpoint_ = Ref(modes.checkpoint);
  slots_.emplace_back(position, checkpoint_->keep(view_of(tensor)));
}

View Node::fetch(int position) const {
  const Slot* slot = std::ranges::find(slots_, position, &Slot::position);
  if (slot == slots_.end()) {
    fail<AutogradError>("{}: an earlier backward pass has freed what it saved; give that pass retain_graph = true",
                        name);
  }
  return checkpoint_ ? checkpoint_->fetch(slot->ticket, name) : slot->saved.checked(name);
}

bool Node::describe(LibraryLoop& loop) const {
  if (checkpoint_ || !hooks_.empty() || session.get() != &current_session() || !describe_rule(loop)) return false;
  loop.add_to_key(Word::of(name).integer, output_count, edges.size(), slots_.size());
  for (const auto& [position, saved, ticket] : slots_) {
    if (saved.view.storage && saved.view.storage->version() != saved.version) return false;
    loop.add_to_key(position);
    loop.add_view(saved.view);
  }
  return true;
}

void Node::release_saved() noexcept {
  if (slots_.empty()) return;
  if (checkpoint_) {
    for (const Slot& slot : slots_) checkpoint_->forget(slot.ticket);
  }
  slots_.clear();
  checkpoint_ = {};
}

std::shared_ptr<Hooks>& Node::hooks(std::size_t output) {
  hooks_.resize(output_count);
  return hooks_[output];
}

void Node::destroy() const noexcept {
  // Freeing a node frees its inputs' nodes; a queue keeps a long chain off the stack.
  [[gnu::tls_model("initial-exec")]] thread_local const Node* waiting = nullptr;
  [[gnu::tls_model("initial-exec")]] thread_local bool draining = false;
  next_to_destroy_ = std::exchange(waiting, this);
  if (std::exchange(draining, true)) return;
  while (waiting != nullptr) delete std::exchange(waiting, waiting->next_to_destroy_);
  draining = false;
}

Tensor Backward::input(std::size_t position) const {
  View view = node.fetch(static_cast<int>(position));
  const Edge& edge = node.edges[position];
  if (!modes.gradients || !edge) return make_tensor(std::move(view));
  return edge.leaf ? Tensor(edge.leaf) : with_history(std::move(view), edge.node, edge.output);
}

Tensor Backward::output(std::size_t position) const {
  View view = node.fetch(~static_cast<int>(position));
  if (!modes.gradients || !is_inexact(view.dtype)) return make_tensor(std::move(view));
  return with_history(std::move(view), Ref(&node), static_cast<int>(position));
}

}  // namespace tenon::detail
