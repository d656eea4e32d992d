#pragma once

// One launch of a generated CUDA kernel, before it is compiled.

#include "kernels/cuda/device/plans.cuh"
#include "kernels/ir/loop_nest.hpp"

#include <array>
#include <compare>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tenon::detail::cuda {

/// A word that is only known at launch.
struct Slot {
  /// A `FirstBlock` is 0, or `shift` if the launch goes backwards.
  enum class Kind : std::uint8_t { Argument, Workspace, IndexErrors, FirstBlock };

  Kind kind = Kind::Argument;
  std::size_t argument = 0;
  std::int64_t shift = 0;  ///< Is added to that argument, or to the workspace's address.
};

inline constexpr Slot index_errors{Slot::Kind::IndexErrors};

struct Binding {
  std::size_t word = 0;
  Slot slot;
};

/// A word that is nearly always a multiple of so many bytes.
struct Alignment {
  std::size_t word = 0;
  std::int64_t bytes = 0;
};

/// How a launch passes over memory. It finds in the L2 cache what the one before has touched last.
enum class Course : std::uint8_t {
  Forwards,
  Either,  ///< Its blocks may take their shares in reverse, which changes no result.
  Brief,   ///< It leaves the cache much as it was.
};

/// All that decides a kernel's machine code.
struct KernelSource {
  std::string_view name;    ///< What profilers show.
  std::string_view header;  ///< The file of `device/` that the body needs.
  std::string body;         ///< Statements that see the words as `w` and the block's number as `block`.
  std::size_t word_count = 0;
  int threads = block_threads;
  int resident_blocks = 0;
  int cluster_blocks = 1;

  /// The kernel's definition, under the name `symbol`. The body sees `is_aligned`, which says that the call's
  /// `alignments` hold.
  std::string definition(std::string_view symbol, bool is_aligned = true) const;
  friend auto operator<=>(const KernelSource&, const KernelSource&) = default;
};

/// One kernel launch. Each `pass` appends to its parameter, and returns the expression that reads the value there.
struct Call {
  std::string_view name;
  std::string_view header;
  std::string prelude;  ///< Reads and writes no global memory, and so runs before the wait for earlier kernels.
  std::string body;
  std::int64_t blocks = 1;
  std::array<std::int64_t, 2> tiles{1, 1};  ///< The grid's other two axes.
  int threads = block_threads;
  int resident_blocks = 0;        ///< If not 0, the compiler leaves registers for this many on a multiprocessor.
  std::int64_t shared_bytes = 0;  ///< Beyond those that the code declares.
  bool is_cooperative = false;    ///< Its blocks wait for each other, so all must run at once.
  int cluster_blocks = 1;         ///< So many neighbours run at once, and reach each other's shared memory.
  Course course = Course::Forwards;
  std::vector<std::int64_t> words{};
  std::vector<Binding> bindings{};
  std::vector<Alignment> alignments{};

  std::string pass(std::int64_t value);
  std::string pass(Slot slot);
  std::string pass_pointer(std::string_view type, Slot slot);
  /// As an array of `Divisor`.
  std::string pass_sizes(const Shape& sizes);
  /// The offset of the `Point` named `point`. A last stride of 0 or 1 is written into the code; the rest are passed.
  /// If it `is_small`, it is summed in 32 bits.
  std::string pass_offset(std::string_view point, const Strides& strides, bool is_small = false);

  template <class Plan>
  std::string pass_plan(std::string_view type, const Plan& plan) {
    const std::size_t first = words.size();
    words.resize(first + sizeof(Plan) / sizeof(std::int64_t));
    overwrite(first, plan);
    return plan_text(type, first);
  }

  template <class Plan>
  void overwrite(std::size_t first_word, const Plan& plan) {
    std::memcpy(&words[first_word], &plan, sizeof(Plan));
  }

  KernelSource source() const {
    return {name,          header, prelude + "await_predecessors();\n" + body, words.size(), threads, resident_blocks,
            cluster_blocks};
  }

 private:
  static std::string plan_text(std::string_view type, std::size_t first_word);
};

Divisor make_divisor(std::int64_t size);

/// With commas between them.
std::string argument_list(std::span<const std::string> arguments);

/// The most words that a kernel's parameter can hold.
inline constexpr std::size_t max_words = 4088;

/// The most blocks along the second or third axis of a grid.
inline constexpr std::int64_t max_tiles = 65535;

/// The most that a kernel counts in 32 bits. That leaves room for the threads that reach past the end.
inline constexpr std::int64_t max_small_count = 1 << 30;

/// The device type that holds a dtype in memory, and the one for a register type.
std::string_view stored_type(DType dtype);
std::string_view held_type(DType type);

/// Of a `SharedTile`.
inline std::int64_t tile_bytes(DType dtype, std::int64_t lines, std::int64_t length) {
  return lines * tile_pitch_bytes(length, static_cast<std::int64_t>(element_size(dtype)));
}

/// The logarithm of the least power of two that is at least `count`.
int bits_for(std::int64_t count) noexcept;

/// Op names, numbered from 1 so that a kernel can report one.
std::int64_t name_number(const std::string& name);
std::string numbered_name(std::int64_t number);

}  // namespace tenon::detail::cuda
