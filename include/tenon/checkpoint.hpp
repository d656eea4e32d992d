#pragma once

// Saving and resuming a whole training run.

#include <tenon/data.hpp>
#include <tenon/io/safetensors.hpp>
#include <tenon/nn/module.hpp>
#include <tenon/optim/ema.hpp>
#include <tenon/optim/lbfgs.hpp>
#include <tenon/optim/schedules.hpp>

#include <variant>

namespace tenon {

/// Something that a checkpoint saves, and loads in place. A `StateDict` serves for the tensors of a class of your own.
using CheckpointPart = std::variant<Tensor, StateDict, nn::Module, optim::Optimizer, optim::Schedule, optim::EMA,
                                    data::DataLoader, optim::LBFGS>;

/// Handles to the parts of a training run. One that is left out is neither saved nor loaded.
struct TrainingState {
  std::optional<nn::Module> model{};
  std::optional<optim::Optimizer> optimizer{};
  std::optional<optim::Schedule> schedule{};
  std::optional<optim::EMA> ema{};
  std::optional<data::DataLoader> loader{};
  /// Further parts, such as a second model and its optimizer, under names without dots.
  std::map<std::string, CheckpointPart> extra{};
  bool random = true;  ///< The current session's generator.
  bool scaler = true;  ///< The current session's loss scale, if it has one.
};

struct SaveCheckpointOptions {
  io::Metadata metadata{};  ///< Text of your own. Keys that start with `tenon.` are reserved.
};

/// Writes one safetensors file, in the format of docs/checkpoints.md. Atomic: after a kill or a full disk, a file
/// already at `path` is whole. Throws `FileError` if it cannot write.
TENON_API void save_checkpoint(const std::string& path, const TrainingState& state,
                               const SaveCheckpointOptions& options = {});

/// Copies a checkpoint into the parts, on whichever devices they are, and returns the metadata that it was saved with.
/// Throws `FileError` for a newer format or a damaged file, which checksums show, and a `ValueError` that lists all
/// that does not fit; nothing has changed then.
TENON_API io::Metadata load_checkpoint(const std::string& path, const TrainingState& state);

}  // namespace tenon
