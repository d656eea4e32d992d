// Saving and loading a checkpoint on all ranks together.

#include "core/fail.hpp"
#include "distributed/rank_group.hpp"

#include <tenon/detail/collective.hpp>
#include <tenon/ops/creation.hpp>

namespace tenon::distributed {
namespace {

/// If `action` throws on any rank, it throws on all: the same type for a file or a misfit, and else `DistError`.
template <class Action>
void succeed_together(const Communicator& communicator, const char* op, const Action& action) {
  std::string problem;  // Its first letter tells the type.
  const auto note = [&](char type, const std::exception& error) {
    problem = detail::text("{}{} (on rank {})", type, error.what(), communicator.rank());
  };
  try {
    action();
  } catch (const FileError& error) {
    note('F', error);
  } catch (const ValueError& error) {
    note('V', error);
  } catch (const std::exception& error) {
    note('D', error);
  }
  problem = communicator.state().mpi.first_text(op, problem);
  if (problem.empty()) return;
  if (problem[0] == 'F') throw FileError(problem.substr(1));
  if (problem[0] == 'V') throw ValueError(problem.substr(1));
  throw DistError(problem.substr(1));
}

std::uint64_t current_key() { return static_cast<std::uint64_t>(detail::generator_key().item<std::int64_t>()); }

}  // namespace

void save_checkpoint(const Communicator& communicator, const std::string& path, const TrainingState& state,
                     const SaveCheckpointOptions& options) {
  detail::finish_pending_launches("save_checkpoint");
  succeed_together(communicator, "save_checkpoint", [&] {
    if (communicator.rank() == 0) tenon::save_checkpoint(path, state, options);
  });
}

io::Metadata load_checkpoint(const Communicator& communicator, const std::string& path, const TrainingState& state) {
  detail::finish_pending_launches("load_checkpoint");
  // The file has rank 0's generator alone, with which all ranks would drop the same units.
  const std::uint64_t key = current_key();
  const std::uint64_t distance =
      key - std::stoull(communicator.state().mpi.first_text("load_checkpoint", std::to_string(key)));
  io::Metadata metadata;
  succeed_together(communicator, "load_checkpoint", [&] {
    metadata = tenon::load_checkpoint(path, state);
    if (state.random) detail::generator_key().fill_(static_cast<std::int64_t>(current_key() + distance));
  });
  return metadata;
}

}  // namespace tenon::distributed
