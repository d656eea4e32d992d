#pragma once

// A step's launches as data: what is recorded, what the passes rewrite, and what a plan is built from.

#include "runtime/session.hpp"

#include <vector>

namespace tenon::detail {

class Lineage;

/// A view that names a buffer of its graph, and no storage. The operands of a program over a shape that is not empty
/// have that shape's rank, with size 1 and stride 0 wherever they repeat: equal accesses name equal elements.
struct Access : View {
  int buffer = -1;
  int node = -1;  ///< In the `Lineage` of its step, if that has one.
  std::optional<backend::TableAxis> table{};
  /// For positions, which have no buffer to tell them apart; see `Step::size_history`.
  std::uint32_t size_history = 0;
  int link = -1;             ///< See `backend::Operand`.
  bool holds_parts = false;  ///< Of a complex tensor that a frozen step hands out.

  bool is_memory() const noexcept { return source == Source::Memory; }
  /// As those of a `View`, but with all that a table's indices can reach.
  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): a view is too hot for virtual functions.
  Extent extent() const noexcept;
  Extent byte_extent() const noexcept;
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)
  /// In the form that a program over `domain` takes.
  void fit(const Shape& domain);
  Access fitted(const Shape& domain) const;
};

bool operator==(const Access& a, const Access& b);
bool overlap(const Access& a, const Access& b) noexcept;
/// Whether they share no element. Unlike `overlap`, it tells apart ranges of columns of one matrix.
bool lie_apart(const Access& a, const Access& b);

/// How far the passes may change a step. It drops each time that a backend refuses what they made of it.
enum class FusionLimit : std::uint8_t { None, Inline, Any };

struct Step : LaunchHeader {
  bool is_transfer = false;
  std::shared_ptr<const Collective> collective;  ///< For a transfer between processes, rather than devices.
  Ref<Session> session;
  DeviceState* device = nullptr;
  std::vector<Access> inputs;  ///< For a group, these two hold all the members' operands.
  std::vector<Access> outputs;
  std::vector<Step> members;
  std::vector<int> origins;  ///< The recorded steps whose work it does.
  FusionLimit fusion_limit = FusionLimit::Any;
  bool may_batch = true;
  bool may_sum_columns = true;
  std::size_t longest_chain = 24;     ///< A backend's compiler takes about a second for this many members.
  bool is_checked_elsewhere = false;  ///< A later step reads all that its `Take`s do.
  bool is_recomputed = false;  ///< To save memory, as by a checkpoint; sharing the first run's work would undo that.
  bool is_beside_previous = false;  ///< On the host: they are of one wave, whose steps may run at once.
  Lineage* lineage = nullptr;       ///< Null unless the plan is to take other sizes too.
  /// Differs for two recorded steps whose sizes have differed in some call, even if they are equal in this one.
  std::uint64_t size_history = 0;
  int shape_node = -1;  ///< The node there whose shape is the step's.

  /// A step without operands.
  static Step of(Session& session, DeviceState& device, const LaunchHeader& header);
  static Step transfer(Session& session, const View& to, const View& from);

  void set_program(std::shared_ptr<const Program> code);
  /// Makes it a program of that kind, over the same shape.
  void become_program(std::shared_ptr<const Program> code, OpKind as, AxisMask axes = 0);
  /// Makes it a batch or chain whose only member is what it was, unless it is one already.
  void become_group(OpKind as);
  void add_member(const Step& member);
  /// Brings operands as a launch has them into the form that `Access` describes.
  void fit_operands();
  bool is_map() const noexcept { return !is_transfer && kind == OpKind::Map; }
  /// A map that moves elements and changes none.
  bool is_plain_copy() const noexcept;
  /// A batch or a chain.
  bool is_group() const noexcept { return !members.empty(); }
  bool has_tables() const noexcept;
  bool writes_to(int buffer) const noexcept;
  /// A map, a reduction or a mix of both.
  bool is_program() const noexcept { return is_map() || kind == OpKind::Reduce || kind == OpKind::Rows; }
  /// Whether it can report an `IndexError`, which is an effect even if nobody reads its outputs.
  bool checks_indices() const;
  /// Whether one kernel could do both.
  bool runs_beside(const Step& other) const noexcept {
    return session == other.session && device == other.device && is_recomputed == other.is_recomputed;
  }

 private:
  std::shared_ptr<const void> code_;
};

/// Memory that no other buffer of the graph overlaps, unless both are only read.
struct Buffer {
  Ref<DeviceState> device;
  std::size_t bytes = 0;
  bool is_temporary = true;      ///< Nothing outside the step sees it.
  bool may_be_borrowed = false;  ///< From the host program, in some call: it may be unaligned, and have gaps in use.
  int original = -1;             ///< The recorded buffer whose size it has, if there is a `Lineage`.
  bool is_new_result = false;    ///< Until the step first uses it, it holds nothing.
  bool may_extend = false;       ///< Unless it is such a result that shares an input's memory; see `Growth`.
};

struct Graph {
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  /// How many numbers each run is given. A scalar that takes one holds `number_tag` plus its position as its value,
  /// so that the passes merge only scalars that take the same.
  std::int64_t number_count = 0;
  static constexpr std::int64_t number_tag = 0x7FF5'7E40'0000'0000;  ///< A NaN that no decomposition uses.

  /// The position of the number that it takes, or -1.
  int number_of(const Access& access) const noexcept {
    const bool is_tag = access.offset >= number_tag && access.offset < number_tag + number_count;
    return access.source == Source::Scalar && is_tag ? static_cast<int>(access.offset - number_tag) : -1;
  }
  bool is_temporary(const Access& access) const { return buffers[access.buffer].is_temporary; }
  /// For an access without repeated elements, such as an output.
  bool fills_buffer(const Access& access) const {
    return !access.table && access.numel() * element_size(access.dtype) == buffers[access.buffer].bytes;
  }
  /// Keeping this much alive for longer does no harm.
  static constexpr std::int64_t negligible_bytes = 1 << 20;
  /// A step may wait for this many others, whatever memory that holds.
  static constexpr int nearby_steps = 6;

  bool is_on_host() const;
  bool has_large_temporary(const std::vector<Access>& operands) const;
  /// Whether running the step this many steps later would keep much more memory alive than it frees.
  bool is_costly_to_delay(const Step& step, double distance) const;
  /// For each buffer, the positions of the steps that touch it, ascending.
  std::vector<std::vector<int>> users() const;
  /// For each step, the number of its wave. Memory can change hands only between waves.
  std::vector<int> waves() const;
};

/// Calls `visit(access, writes)` for each operand in memory, inputs first.
template <class AnyStep, class Visitor>
void for_each_access(AnyStep& step, const Visitor& visit) {
  for (auto& input : step.inputs) {
    if (input.buffer >= 0) visit(input, false);
  }
  for (auto& output : step.outputs) visit(output, true);
}

/// It borrows the step's operands. Not for a group, and it leaves out tables.
Launch launch_of(const Step& step);
Op describe(const Step& step);
/// Everything in `describe(step)`, flat.
void write_key(const Step& step, std::vector<std::int64_t>& key);

}  // namespace tenon::detail
