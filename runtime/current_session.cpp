// Each thread's stack of sessions, and the seeds of new ones.

#include "runtime/current_session.hpp"

#include "core/fail.hpp"
#include "core/fork.hpp"
#include "core/log.hpp"

#include <pthread.h>

#include <algorithm>

namespace tenon {
namespace detail {

struct SessionStack {
  struct Entry {
    Ref<Session> session;
    bool is_activation;

    bool is_live() const noexcept { return is_activation || session->handles > 0; }
  };

  ~SessionStack();

  std::vector<Entry> entries;
  Ref<Session> fallback;                   ///< For a program that makes none. It counts as a handle.
  SmallVector<Ref<Session>, 2> inherited;  ///< Earlier fallbacks, which a fork handler had better not destroy.
};

namespace {

/// Behind a plain pointer, so that a static destructor that runs after the thread's clean-up gets a new one.
SessionStack& session_stack() {
  struct Cleanup {
    ~Cleanup() { delete std::exchange(modes.sessions, nullptr); }
  };
  if (modes.sessions == nullptr) [[unlikely]] {
    thread_local const Cleanup cleanup;
    modes.sessions = new SessionStack;
  }
  return *modes.sessions;
}

std::optional<std::uint64_t> last_seed;
std::uint64_t derived_seeds = 0;  ///< Those handed out since `last_seed` was set.
constinit thread_local std::optional<std::uint64_t> own_seed;

std::mutex& seed_mutex() {
  static std::mutex& mutex = new_fork_safe_mutex();
  return mutex;
}

std::optional<std::uint64_t> seed_for_new_session() {
  if (own_seed) return own_seed;
  const std::scoped_lock lock(seed_mutex());
  if (!last_seed) return std::nullopt;
  // Philox needs keys only to differ. These are far from the neighbouring seeds that other ranks and runs take.
  return *last_seed ^ mix_hash(0, static_cast<std::int64_t>(++derived_seeds));
}

Ref<Session> open_session(const DeviceChoice& choice, const SessionOptions& options) {
  auto session = Ref<Session>::make(choice.device, choice.reason, options);
  session->random.seed = seed_for_new_session();
  return session;
}

/// In a forked child, a thread that never made a session gets a new automatic one in place of the parent's GPU.
void drop_inherited_fallback() {
  SessionStack* stack = modes.sessions;
  if (stack != nullptr && stack->fallback && stack->fallback->device().is_inherited()) {
    stack->inherited.push_back(std::exchange(stack->fallback, {}));
  }
}

/// Tapes and plans may keep the session for longer than the host program keeps its stream.
void leave_host_stream(Session& session) noexcept {
  if (session.device().is_inherited()) return;
  try {
    session.redirect(std::nullopt);
  } catch (const Error& error) {
    warn(text("a DeviceSession could not leave the host program's stream: {}", error.what()));
  }
}

}  // namespace

SessionStack::~SessionStack() {
  if (fallback && --fallback->handles == 0) leave_host_stream(*fallback);
}

std::optional<DType> session_autocast() noexcept {
  const SessionStack* stack = modes.sessions;
  if (stack == nullptr) return std::nullopt;
  for (auto entry = stack->entries.rbegin(); entry != stack->entries.rend(); ++entry) {
    if (entry->is_live()) return entry->session->autocast();
  }
  return stack->fallback ? stack->fallback->autocast() : std::nullopt;
}

[[gnu::noinline]] static Session& find_current_session() {
  SessionStack& stack = session_stack();
  // The last handle may have died on another thread.
  while (!stack.entries.empty() && !stack.entries.back().is_live()) stack.entries.pop_back();
  if (!stack.entries.empty()) return *stack.entries.back().session;
  if (!stack.fallback) {
    stack.fallback = open_session(choose_device("auto"), {});
    ++stack.fallback->handles;
    // After the device has been opened, so that the fork has been counted when this runs.
    [[maybe_unused]] static const int watches_forks = pthread_atfork(nullptr, nullptr, drop_inherited_fallback);
  }
  return *stack.fallback;
}

Session& current_session() {
  const SessionStack* const stack = modes.sessions;
  if (stack == nullptr) return find_current_session();
  if (stack->entries.empty()) return stack->fallback ? *stack->fallback : find_current_session();
  return stack->entries.back().is_live() ? *stack->entries.back().session : find_current_session();
}

Ref<Session> open_current_session(const DeviceChoice& choice, const SessionOptions& options) {
  Ref<Session> session = open_session(choice, options);
  session_stack().entries.push_back({session, false});
  return session;
}

void drop_session_handle(Session& session) noexcept {
  if (--session.handles > 0) return;
  Claimant::settle_own_quietly("the end of a DeviceSession");
  leave_host_stream(session);
  if (modes.sessions == nullptr) return;
  std::erase_if(modes.sessions->entries, [](const auto& entry) { return !entry.is_live(); });
}

void seed_later_sessions(std::uint64_t seed) {
  const std::scoped_lock lock(seed_mutex());
  last_seed = own_seed = seed;
  derived_seeds = 0;
}

}  // namespace detail

DeviceSession::Activation::Activation(detail::Session& session) {
  detail::session_stack().entries.push_back({detail::Ref(&session), true});
}

DeviceSession::Activation::~Activation() {
  auto& entries = detail::session_stack().entries;
  const auto newest = std::find_if(entries.rbegin(), entries.rend(), [](const auto& e) { return e.is_activation; });
  if (newest != entries.rend()) entries.erase(std::next(newest).base());
}

}  // namespace tenon
