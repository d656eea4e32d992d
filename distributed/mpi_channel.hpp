#pragma once

#include <tenon/detail/ref.hpp>

#include <mpi.h>

#include <array>
#include <chrono>
#include <memory>
#include <string>

namespace tenon::detail {

/// Throws `DistError` unless it is `MPI_SUCCESS`.
void check_mpi(int status, const char* function);

/// Starts MPI unless the host program has.
void start_mpi();

/// Tenon's own duplicate of a communicator. Ranks meet before each exchange, and a rank that leaves says so at the
/// next meeting: a mistake on one rank is then an error on the others, where MPI alone would hang or mix up bytes.
class MpiChannel : Scope {
 public:
  using Seconds = std::chrono::duration<double>;

  /// It lasts until every rank has left, or MPI ends.
  static std::shared_ptr<MpiChannel> open(MPI_Comm parent, Seconds timeout);

  MPI_Comm all() const noexcept { return all_; }
  /// The ranks on this machine.
  MPI_Comm local() const noexcept { return local_; }

  /// Waits for all ranks, and tells whether they brought the same `signature`. Throws `DistError` if one has left or
  /// is late, and from then on always.
  bool meet(const char* op, std::uint64_t signature);
  /// Does not wait.
  void leave() noexcept;
  /// After `leave`: waits, and tells whether the others left too.
  bool has_everyone_left() noexcept;

 private:
  enum class State : std::uint8_t { Open, Leaving, Closed, TimedOut };

  explicit MpiChannel(Seconds timeout) : timeout_(timeout) {}

  friend struct MpiProcess;

  int post(std::uint64_t signature, bool leaves) noexcept;
  /// False if the meeting has not taken place within `limit`.
  bool wait(Seconds limit);
  void close(State state, std::string reason);
  void release() noexcept;

  MPI_Comm all_ = MPI_COMM_NULL;
  MPI_Comm local_ = MPI_COMM_NULL;
  Seconds timeout_;
  State state_ = State::Open;
  std::string why_closed_;
  MPI_Request meeting_ = MPI_REQUEST_NULL;
  /// The largest signature, the complement of the smallest, and the last rank that leaves or else -1.
  std::array<std::int64_t, 3> words_{};
};

}  // namespace tenon::detail
