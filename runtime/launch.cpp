#include "runtime/launch.hpp"

#include "core/process_mutex.hpp"

#include <mutex>
#include <unordered_map>

namespace tenon::detail {
namespace {

Operand describe(const View& view, const Shape* target) {
  if (target == nullptr) return {view.source, view.dtype, view.shape, view.strides};
  return {view.source, view.dtype, *target, broadcast_strides(view.shape, view.strides, *target)};
}

}  // namespace

std::uint64_t program_hash(const Program& program) {
  std::uint64_t hash = 0;
  for (const Instruction& instruction : program.code) {
    hash = mix_hash(mix_hash(hash, static_cast<int>(instruction.opcode)), instruction.immediate.integer);
    hash = mix_hash(hash, instruction.args[0] * 8 + static_cast<int>(instruction.type));
    hash = mix_hash(hash, std::int64_t{instruction.args[1]} << 32U | instruction.args[2]);
  }
  return hash;
}

OpKind program_kind(const Program& program, AxisMask reduced_axes, bool writes_elements) {
  const int depth = reduction_depth(program);
  if (depth == 0 && reduced_axes == 0) return OpKind::Map;
  return depth == 1 && !writes_elements ? OpKind::Reduce : OpKind::Rows;
}

const char* kind_name(OpKind kind) noexcept {
  switch (kind) {
    case OpKind::Map: return "map";
    case OpKind::Reduce: return "reduce";
    case OpKind::Matmul: return "matmul";
    case OpKind::Gather: return "gather";
    case OpKind::Scatter: return "scatter";
    case OpKind::Scan: return "scan";
    case OpKind::Sort: return "sort";
    case OpKind::Rows: return "rows";
    case OpKind::RowsAndColumnSums: return "rows+sums";
    case OpKind::FusedMatmul: return "matmul+map";
    case OpKind::Batch: return "batch";
    case OpKind::Attention:
    case OpKind::AttentionBackward: return "attention";
    case OpKind::Convolution:
    case OpKind::ConvolutionImageGradient:
    case OpKind::ConvolutionWeightGradient: return "convolution";
    case OpKind::MaxPool:
    case OpKind::SumPool:
    case OpKind::SumPoolGradient: return "pool";
  }
  return "unknown";
}

Op describe(const Launch& launch) {
  Op op{launch.attributes, launch.kind, launch.name, launch.shape};
  if (launch.program != nullptr) op.program = launch.program->shared_from_this();
  const Shape* target = op.program ? &launch.shape : nullptr;
  for (const View* input : launch.inputs) {
    const bool is_factor = launch.kind == OpKind::FusedMatmul && op.inputs.size() < 2;
    op.inputs.push_back(describe(*input, is_factor ? nullptr : target));
  }
  for (const View* output : launch.outputs) op.outputs.push_back(describe(*output, target));
  return op;
}

void write_key(const Launch& launch, LaunchKey& key) {
  const backend::OpAttributes& attributes = launch.attributes;
  const std::array<std::int8_t, 8> small{
      static_cast<std::int8_t>(launch.kind),
      static_cast<std::int8_t>(attributes.axis),
      static_cast<std::int8_t>(attributes.accumulate),
      static_cast<std::int8_t>(attributes.descending),
      static_cast<std::int8_t>(attributes.allow_tf32),
      static_cast<std::int8_t>(2 * attributes.deterministic + attributes.is_replayed),
      static_cast<std::int8_t>(launch.shape.size()),
      static_cast<std::int8_t>(launch.inputs.size())};
  key.append(std::array{std::bit_cast<std::int64_t>(small), Word::of(launch.name).integer,
                        Word::of(launch.program).integer, static_cast<std::int64_t>(attributes.reduced_axes)});
  key.append(launch.shape);
  if (launch.kind >= OpKind::Attention) {
    key.append(std::array{static_cast<std::int64_t>(attributes.causal), Word::of(attributes.scale).integer});
    const backend::Window& window = attributes.window;
    key.append(std::bit_cast<std::array<std::int64_t, 4>>(std::array{window.down, window.along}));
    key.push_back(std::int64_t{window.groups} * 2 + static_cast<int>(window.channels_last));
  }
  for (const ViewList* views : {&launch.inputs, &launch.outputs}) {
    for (const View* view : *views) {
      key.push_back(std::ssize(view->shape) * 256 + static_cast<std::int64_t>(view->source) * 16 +
                    static_cast<int>(view->dtype));
      for (std::size_t axis = 0; axis < view->shape.size(); ++axis) {
        key.append(std::array{view->shape[axis], view->strides[axis]});
      }
    }
  }
}

void write_key(const DenseMap& map, LaunchKey& key) {
  std::int64_t types = static_cast<int>(map.output.dtype);
  for (const View* input : map.inputs) types = types * 32 + (input->storage ? 16 : 0) + static_cast<int>(input->dtype);
  // Shorter than the key of any `Launch`.
  key.append(std::array{types, Word::of(map.name).integer, Word::of(&map.program).integer, map.output.numel()});
}

std::shared_ptr<const Program> intern(std::shared_ptr<const Program> program) {
  static std::mutex& mutex = new_process_mutex();
  static auto* const known = new std::unordered_multimap<std::uint64_t, std::weak_ptr<const Program>>;
  static std::size_t sweep_at = 1024;

  const std::uint64_t hash = program_hash(*program);
  const std::scoped_lock lock(mutex);
  for (auto [entry, end] = known->equal_range(hash); entry != end;) {
    std::shared_ptr<const Program> other = entry->second.lock();
    if (other && other->code == program->code && other->outputs == program->outputs) return other;
    entry = other ? std::next(entry) : known->erase(entry);
  }
  if (known->size() >= sweep_at) {
    std::erase_if(*known, [](const auto& entry) { return entry.second.expired(); });
    sweep_at = 2 * known->size() + 1024;
  }
  known->emplace(hash, program);
  return program;
}

}  // namespace tenon::detail
