// Starts and ends MPI, lets threads take turns in it, and checks that the ranks agree.

#include "distributed/mpi_channel.hpp"

#include "core/fail.hpp"

#include <tenon/distributed.hpp>

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <thread>

namespace tenon::detail {

using distributed::DistError;

namespace {

[[nodiscard]] std::unique_lock<std::recursive_mutex> mpi_turn() noexcept {
  static_assert(std::is_trivially_destructible_v<std::recursive_mutex>, "it is used as the program exits");
  static std::recursive_mutex mutex;
  return std::unique_lock(mutex);
}

void check_mpi(int status, const char* function) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> message{};
  int length = 0;
  const auto turn = mpi_turn();
  MPI_Error_string(status, message.data(), &length);
  fail<DistError>("{} failed: {}", function, message.data());
}

bool has_finished(MPI_Request& request, const char* function) {
  int is_done = 0;
  const auto turn = mpi_turn();
  check_mpi(MPI_Test(&request, &is_done, MPI_STATUS_IGNORE), function);
  return is_done != 0;
}

/// False if the call has not finished within `limit`.
bool wait_for_late_ranks(MPI_Request& request, const char* function, MpiChannel::Seconds limit) {
  using namespace std::chrono_literals;
  const auto start = std::chrono::steady_clock::now();
  while (!has_finished(request, function)) {
    const MpiChannel::Seconds waited = std::chrono::steady_clock::now() - start;
    if (waited >= limit) return false;
    // The late rank may need this core. Sleeping makes a wait longer by a small part of itself.
    waited < 2ms ? std::this_thread::yield()
                 : std::this_thread::sleep_for(std::min<MpiChannel::Seconds>(waited / 100, 2ms));
  }
  return true;
}

bool mpi_answers(int (*question)(int*)) noexcept {
  int answer = 0;
  return question(&answer) == MPI_SUCCESS && answer != 0;
}

bool thread_may_call_mpi() noexcept {
  int level = MPI_THREAD_SINGLE;
  const auto turn = mpi_turn();
  MPI_Query_thread(&level);
  return level >= MPI_THREAD_SERIALIZED || mpi_answers(MPI_Is_thread_main);
}

void require_mpi_thread(const char* op) {
  if (thread_may_call_mpi()) return;
  fail<DistError>("{}: MPI was started for its main thread alone; ask MPI_Init_thread for MPI_THREAD_SERIALIZED", op);
}

}  // namespace

/// The channels of this process, and the end of MPI.
struct MpiProcess {
  static MpiProcess& get() {
    static auto* const process = new MpiProcess;  // Used as the program exits.
    return *process;
  }

  /// MPI calls this as it starts to finalise, whoever asked it to.
  static int close_channels(MPI_Comm /*self*/, int /*key*/, void* /*value*/, void* /*extra*/) noexcept {
    const MpiProcess& process = get();
    const auto turn = mpi_turn();
    for (const auto& channel : process.channels) channel->leave();
    for (const auto& channel : process.channels) {
      channel->timeout_ = MpiChannel::Seconds::max();  // Another rank may have hours of its own work left.
      channel->has_everyone_left();
      channel->release();
    }
    return MPI_SUCCESS;
  }

  /// Finalising waits for all ranks. A rank that has failed exits without it, so that the launcher ends the job.
  static void finalize_at_exit(int status, void* /*extra*/) noexcept {
    const MpiProcess& process = get();
    if (status != 0 || getpid() != process.starter) return;
    const auto turn = mpi_turn();
    if (mpi_answers(MPI_Finalized)) return;
    const auto is_stuck = [](const auto& channel) { return channel->state_ == MpiChannel::State::TimedOut; };
    if (std::ranges::none_of(process.channels, is_stuck)) MPI_Finalize();
  }

  void add(const std::shared_ptr<MpiChannel>& channel) {
    const auto turn = mpi_turn();
    if (finalize_key == MPI_KEYVAL_INVALID) {
      check_mpi(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, close_channels, &finalize_key, nullptr),
                "MPI_Comm_create_keyval");
      check_mpi(MPI_Comm_set_attr(MPI_COMM_SELF, finalize_key, nullptr), "MPI_Comm_set_attr");
    }
    std::erase_if(channels, [](const std::shared_ptr<MpiChannel>& old) {
      using enum MpiChannel::State;
      const bool is_over = old.use_count() == 1 && (old->state_ == Closed || (old->state_ == Leaving && old->wait({})));
      if (is_over) old->release();
      return is_over;
    });
    channels.push_back(channel);
  }

  std::vector<std::shared_ptr<MpiChannel>> channels;
  int finalize_key = MPI_KEYVAL_INVALID;
  pid_t starter = 0;  ///< A forked child must not end its parent's MPI.
};

void run_mpi(const char* function, const std::function<int(MPI_Request*)>& start) {
  MPI_Request request = MPI_REQUEST_NULL;
  {
    const auto turn = mpi_turn();
    check_mpi(start(&request), function);
  }
  // Without sleeping: the ranks have just met, and data moves only while MPI is being called.
  while (!has_finished(request, function)) std::this_thread::yield();
}

void start_mpi() {
  MpiProcess& process = MpiProcess::get();
  const auto turn = mpi_turn();
  if (mpi_answers(MPI_Initialized)) return;
  int level = 0;
  check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level), "MPI_Init_thread");
  process.starter = getpid();
  on_exit(MpiProcess::finalize_at_exit, nullptr);
}

std::shared_ptr<MpiChannel> MpiChannel::open(MPI_Comm parent, Seconds timeout) {
  auto turn = mpi_turn();
  if (!mpi_answers(MPI_Initialized)) fail<DistError>("Communicator: call MPI_Init before from_mpi");
  if (mpi_answers(MPI_Finalized)) fail<DistError>("Communicator: MPI has been finalised, and cannot start again");
  require_mpi_thread("Communicator");
  if (parent == MPI_COMM_NULL || parent == MPI_Comm{}) fail<ValueError>("Communicator: the MPI communicator is null");
  int is_between_groups = 0;
  check_mpi(MPI_Comm_test_inter(parent, &is_between_groups), "MPI_Comm_test_inter");
  if (is_between_groups != 0) fail<ValueError>("Communicator: it is an intercommunicator; use MPI_Intercomm_merge");

  std::shared_ptr<MpiChannel> channel(new MpiChannel(timeout));
  MPI_Request duplication = MPI_REQUEST_NULL;
  check_mpi(MPI_Comm_idup(parent, &channel->all_, &duplication), "MPI_Comm_idup");
  turn.unlock();
  wait_for_late_ranks(duplication, "MPI_Comm_idup", Seconds::max());
  turn.lock();
  check_mpi(MPI_Comm_set_errhandler(channel->all_, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
  MPI_Comm_rank(channel->all_, &channel->rank_);
  MPI_Comm_size(channel->all_, &channel->size_);
  MpiProcess::get().add(channel);
  return channel;
}

std::string MpiChannel::machine_name() {
  std::string name(MPI_MAX_PROCESSOR_NAME, '\0');
  int length = 0;
  const auto turn = mpi_turn();
  check_mpi(MPI_Get_processor_name(name.data(), &length), "MPI_Get_processor_name");
  return name;
}

int MpiChannel::post(std::uint64_t signature, bool leaves) noexcept {
  const auto turn = mpi_turn();
  words_ = {static_cast<std::int64_t>(signature), static_cast<std::int64_t>(~signature), leaves ? rank_ : -1};
  return MPI_Iallreduce(MPI_IN_PLACE, words_.data(), std::ssize(words_), MPI_INT64_T, MPI_MAX, all_, &meeting_);
}

bool MpiChannel::wait(Seconds limit) { return wait_for_late_ranks(meeting_, "MPI_Iallreduce", limit); }

void MpiChannel::close(State state, std::string reason) {
  state_ = state;
  why_closed_ = std::move(reason);
}

bool MpiChannel::meet(const char* op, std::uint64_t signature) {
  if (state_ == State::Open) {
    require_mpi_thread(op);
    close(State::TimedOut, "MPI has failed");  // In case it throws.
    check_mpi(post(signature, false), "MPI_Iallreduce");
    if (!wait(timeout_)) {
      close(State::TimedOut,
            text("a rank has not come within {} s; it has died, hangs, or needs a longer timeout", timeout_.count()));
    } else if (words_[2] >= 0) {
      close(State::Closed, text("rank {} has left; it failed, or made fewer calls than this one", words_[2]));
    } else {
      state_ = State::Open;
      return words_[0] == ~words_[1];
    }
  }
  fail<DistError>("{}: {}", op, why_closed_);
}

void MpiChannel::leave() noexcept {
  if (state_ != State::Open || is_inherited() || !thread_may_call_mpi()) return;
  state_ = post(0, true) == MPI_SUCCESS ? State::Leaving : State::TimedOut;
  why_closed_ = "MPI has ended";
}

bool MpiChannel::has_everyone_left() noexcept {
  try {
    if (state_ == State::Leaving) state_ = wait(timeout_) ? State::Closed : State::TimedOut;
  } catch (const std::exception&) {
    state_ = State::TimedOut;
  }
  return state_ == State::Closed && words_[0] == 0 && words_[1] == -1;
}

void MpiChannel::release() noexcept {
  if (state_ == State::TimedOut) return;  // Its meeting is still under way.
  const auto turn = mpi_turn();
  MPI_Comm_free(&all_);
}

}  // namespace tenon::detail
