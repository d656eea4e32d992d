#pragma once

// An MPI communicator with timeouts and checked calls.

#include <tenon/detail/ref.hpp>

#include <mpi.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <functional>
#include <memory>
#include <string>

namespace tenon::detail {

/// Calls `start` to begin a nonblocking call, and waits for its end. Throws `DistError` if MPI fails.
/// Threads take turns in MPI, so that `MPI_THREAD_SERIALIZED` is enough. A blocking call would keep its turn while it
/// waited for another rank, where the turn may be with another communicator's thread.
void run_mpi(const char* function, const std::function<int(MPI_Request*)>& start);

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
  int rank() const noexcept { return rank_; }
  int size() const noexcept { return size_; }
  /// Ranks on one machine get equal names.
  static std::string machine_name();
  /// A forked child must not speak for its parent.
  bool is_inherited() const noexcept { return getpid() != process_; }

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
  int rank_ = 0;
  int size_ = 1;
  pid_t process_ = getpid();
  Seconds timeout_;
  State state_ = State::Open;
  std::string why_closed_;
  MPI_Request meeting_ = MPI_REQUEST_NULL;
  /// The largest signature, the complement of the smallest, and the last rank that leaves or else -1.
  std::array<std::int64_t, 3> words_{};
};

}  // namespace tenon::detail
