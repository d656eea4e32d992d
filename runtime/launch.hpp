#pragma once

// A launch: one op over views, on its way to a device.

#include "core/hash.hpp"
#include "kernels/ir/program_builder.hpp"
#include "runtime/view.hpp"

#include <variant>

namespace tenon::detail {

class Session;
struct Launch;

/// Does a launch's work as simpler launches on the same device.
using Decomposition = void (*)(Session& session, DeviceState& device, const Launch& launch);

/// The attributes of one family of op kinds.
using FamilyAttributes = std::variant<backend::ProgramAttributes, backend::IndexingAttributes, backend::SortAttributes,
                                      backend::AttentionAttributes, backend::WindowAttributes, backend::UserAttributes,
                                      backend::LinalgAttributes, backend::FftAttributes, backend::ScanAttributes>;

/// A launch without its operands.
struct LaunchHeader {
  OpKind kind = OpKind::Map;
  const char* name = "";  ///< Lasts as long as the process.
  Shape shape;
  const Program* program = nullptr;  ///< From `intern`, so that equal programs have one address.
  FamilyAttributes attributes;       ///< A family that has none keeps the default.
  Decomposition decomposition = nullptr;
  backend::KernelOptions options;
  bool is_fallback = false;  ///< It is on the CPU because its own device refused it.

  AxisMask reduced_axes() const noexcept {
    const auto* own = std::get_if<backend::ProgramAttributes>(&attributes);
    return own != nullptr ? own->reduced_axes : 0;
  }
  const backend::UserKernel* user_kernel() const noexcept {
    const auto* own = std::get_if<backend::UserAttributes>(&attributes);
    return own != nullptr ? own->user_kernel : nullptr;
  }
  /// Keeps the program or the user's kernel alive, and so its address from being reused.
  std::shared_ptr<const void> code() const {
    if (program != nullptr) return program->shared_from_this();
    return user_kernel() != nullptr ? user_kernel()->shared_from_this() : nullptr;
  }
  const backend::Window& window() const { return std::get<backend::WindowAttributes>(attributes).window; }
};

using ViewList = SmallVector<const View*, 8>;

/// An op over views, which it borrows. A program's operands broadcast to `shape`.
struct Launch : LaunchHeader {
  Launch(LaunchHeader header, ViewList inputs = {}, ViewList outputs = {})
      : LaunchHeader(std::move(header)), inputs(std::move(inputs)), outputs(std::move(outputs)) {}
  /// Without operands so far. Unlike the other, it makes no header to move from.
  Launch(OpKind kind, const char* name, const Shape& shape, const Program* program = nullptr)
      : LaunchHeader{kind, name, shape, program, {}, nullptr, {}} {}

  ViewList inputs;
  ViewList outputs;
};

/// The commonest launch, in short: a map whose operands are scalars, or contiguous and of the output's shape.
struct DenseMap {
  static constexpr std::size_t max_inputs = 8;

  const char* name;
  const Program& program;
  const ViewList& inputs;
  const View& output;
};

/// The kind that runs `program`, given whether any of its outputs has an element for each point of a row.
OpKind program_kind(const Program& program, AxisMask reduced_axes, bool writes_elements);

/// What the backend sees.
Op describe(const Launch& launch);

/// Everything in `describe(launch)`, flat, to look its kernel up by.
using LaunchKey = SmallVector<std::int64_t, 96>;
void write_key(const Launch& launch, LaunchKey& key);
void write_key(const DenseMap& map, LaunchKey& key);

std::uint64_t program_hash(const Program& program);
/// The one shared copy of this program.
std::shared_ptr<const Program> intern(std::shared_ptr<const Program> program);

}  // namespace tenon::detail
