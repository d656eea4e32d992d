// Describes a launch to a backend, derives its key, and interns programs.

#include "runtime/launch.hpp"

#include "core/fork.hpp"

#include <mutex>
#include <unordered_map>

namespace tenon::detail {
namespace {

Operand describe(const View& view, const Shape* target) {
  if (target == nullptr) return {view.source, view.dtype, view.shape, view.strides};
  return {view.source, view.dtype, *target, broadcast_strides(view.shape, view.strides, *target)};
}

template <class... Integers>
void append_words(LaunchKey& key, Integers... values) {
  key.append(std::array{static_cast<std::int64_t>(values)...});
}

/// Up to seven values, each of which fits a byte, as one word.
template <class... Bytes>
std::int64_t packed_bytes(Bytes... values) {
  static_assert(sizeof...(values) < sizeof(std::int64_t));
  std::int64_t word = 0;
  ((word = word * 256 + static_cast<std::uint8_t>(values)), ...);
  return word;
}

void append_fields(LaunchKey& key, const backend::ProgramAttributes& attributes) {
  const auto& [reduced_axes] = attributes;
  append_words(key, reduced_axes);
}

void append_fields(LaunchKey& key, const backend::IndexingAttributes& attributes) {
  const auto& [axis, accumulate] = attributes;
  append_words(key, axis, accumulate);
}

void append_fields(LaunchKey& key, const backend::ScanAttributes& attributes) {
  const auto& [fold] = attributes;
  append_words(key, fold);
}

void append_fields(LaunchKey& key, const backend::SortAttributes& attributes) {
  const auto& [descending, leading] = attributes;
  append_words(key, descending, leading);
}

void append_fields(LaunchKey& key, const backend::AttentionAttributes& attributes) {
  const auto& [causal, scale, lower_right, has_mask, dropout_p] = attributes;
  append_words(key, packed_bytes(causal, lower_right, has_mask), Word::of(scale).integer, Word::of(dropout_p).integer);
}

void append_fields(LaunchKey& key, const backend::WindowAttributes& attributes) {
  const auto& [window] = attributes;
  const auto& [down, along, groups, channels_last, deep] = window;
  for (const auto& [size, stride, padding, dilation] : {down, along, deep})
    append_words(key, size, stride, padding, dilation);
  append_words(key, groups, channels_last);
}

void append_fields(LaunchKey& key, const backend::LinalgAttributes& attributes) {
  const auto& [routine, upper, transposed, unit_diagonal] = attributes;
  append_words(key, routine, upper, transposed, unit_diagonal);
}

void append_fields(LaunchKey& key, const backend::FftAttributes& attributes) {
  const auto& [type, scale] = attributes;
  append_words(key, type, Word::of(scale).integer);
}

void append_fields(LaunchKey& key, const backend::UserAttributes& attributes) {
  const auto& [user_kernel] = attributes;
  append_words(key, Word::of(user_kernel).integer);
}

}  // namespace

std::uint64_t program_hash(const Program& program) {
  std::uint64_t hash = 0;
  for (const Instruction& instruction : program.code) {
    hash = mix_hash(mix_hash(hash, static_cast<int>(instruction.opcode)), instruction.immediate.integer);
    hash = mix_hash(hash, std::int64_t{instruction.args[0]} * 256 + static_cast<int>(instruction.type));
    hash = mix_hash(hash, std::int64_t{instruction.args[1]} << 32U | instruction.args[2]);
  }
  return hash;
}

OpKind program_kind(const Program& program, AxisMask reduced_axes, bool writes_elements) {
  const int depth = reduction_depth(program);
  if (depth == 0 && reduced_axes == 0) return OpKind::Map;
  return depth == 1 && !writes_elements ? OpKind::Reduce : OpKind::Rows;
}

Op describe(const Launch& launch) {
  Op op{{launch.options}, launch.kind, launch.name, launch.shape};
  std::visit([&]<class Family>(const Family& own) { static_cast<Family&>(op) = own; }, launch.attributes);
  if (launch.program != nullptr) op.program = launch.program->shared_from_this();
  const Shape* target = op.program ? &launch.shape : nullptr;
  const bool multiplies = has_epilogue(launch.kind) || launch.kind == OpKind::Recurrence;
  for (const View* input : launch.inputs) {
    const bool is_factor = multiplies && op.inputs.size() < 2;
    op.inputs.push_back(describe(*input, is_factor ? nullptr : target));
  }
  for (const View* output : launch.outputs) op.outputs.push_back(describe(*output, target));
  return op;
}

void write_key(const Launch& launch, LaunchKey& key) {
  // Each structured binding here and in `append_fields` stops compiling if its struct gains a field.
  const auto& [kind, name, shape, program, attributes, decomposition, options, is_fallback] =
      static_cast<const LaunchHeader&>(launch);
  const auto& [allow_tf32, deterministic, is_replayed] = options;
  append_words(key, packed_bytes(kind, attributes.index(), shape.size(), allow_tf32, deterministic, is_replayed),
               Word::of(name).integer, Word::of(program).integer, launch.inputs.size());
  key.append(shape);
  std::visit([&](const auto& own) { append_fields(key, own); }, attributes);
  for (const ViewList* views : {&launch.inputs, &launch.outputs}) {
    for (const View* view : *views) {
      key.push_back(packed_bytes(view->shape.size(), view->source, view->dtype));
      for (std::size_t axis = 0; axis < view->shape.size(); ++axis) {
        append_words(key, view->shape[axis], view->strides[axis]);
      }
    }
  }
}

void write_key(const DenseMap& map, LaunchKey& key) {
  static_assert(DenseMap::max_inputs <= sizeof(std::uint64_t) && dtype_table.size() <= 128, "an input takes one byte");
  std::uint64_t inputs = 0;
  for (const View* input : map.inputs)
    inputs = inputs * 256 + (input->storage ? 128 : 0) + static_cast<std::uint8_t>(input->dtype);
  // Shorter than the key of any `Launch`.
  append_words(key, inputs, map.output.dtype, Word::of(map.name).integer, Word::of(&map.program).integer,
               map.output.numel());
}

std::shared_ptr<const Program> intern(std::shared_ptr<const Program> program) {
  static std::mutex& mutex = new_fork_safe_mutex();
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
