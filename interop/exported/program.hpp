#pragma once

// All that a file says of a model, apart from the values of its tensors. Copies and clones of a module share it.

#include "interop/exported/input_checks.hpp"

namespace tenon::detail::exported {

class Archive;

struct Program {
  /// A parameter, buffer or constant.
  struct State {
    std::string name;
    bool is_parameter = false;
    bool is_persistent = true;
    DType dtype = float32;
    // Where it is registered.
    std::size_t module = 0;
    std::size_t position = 0;
  };
  /// A module on the way to some state. The first is the model itself, and parents come before their children.
  struct Submodule {
    std::size_t parent = 0;
    std::size_t position = 0;
  };
  /// A `Token` orders side effects, and has no value.
  struct Source {
    enum class Kind : std::uint8_t { State, Input, Token };

    Kind kind = Kind::Token;
    std::size_t index = 0;
    bool is_overwritten = false;  ///< By an output of the graph.
  };

  /// Reads the weights, and makes the module.
  static nn::Exported load(Program program, const Archive& archive, const Device& device);

  Graph graph{};
  std::vector<Source> sources{};                      ///< Of each input of the graph.
  std::vector<std::optional<Source>> destinations{};  ///< What each output of the graph overwrites, if anything.
  std::vector<State> state{};
  std::vector<Submodule> submodules{};
  InputChecks checks{};
  ExportedInfo info{};
  std::string mode_op{};  ///< One that shows `info.training`.
  bool runs_users_code = false;
  std::uint64_t serial = 0;  ///< Unlike its address, never another program's.
};

/// With a graph that is ready to run, unless `info` lists unsupported ops.
Program read_program(const Archive& archive, const std::map<std::string, ExportedOp>& supplied);

}  // namespace tenon::detail::exported
