// The public handle, and which session is current on a thread.

#include "autograd/random_state.hpp"
#include "core/fail.hpp"
#include "core/log.hpp"
#include "runtime/session.hpp"

#include <tenon/cuda_handles.hpp>

#include <pthread.h>

#include <algorithm>
#include <functional>
#include <ostream>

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

Ref<Session> make_current(Ref<Session> session) {
  session_stack().entries.push_back({session, false});
  return session;
}

void* cuda_handle(const char* name, DeviceState& device, Queue& queue) {
  const bool is_cuda = device.id().starts_with("cuda:");
  const auto ask = [&](backend::Stream* stream) { return device.backend().native_handle(name, stream); };
  void* handle = is_cuda ? queue.with_stream(ask) : nullptr;
  if (handle == nullptr) fail<DeviceError>("cuda::{}: {} is not a CUDA device", name, device.id());
  return handle;
}

void* cuda_handle(const char* name, Session& session) {
  return cuda_handle(name, session.device(), session.lane(session.device()).queue());
}

void redirect(Session& session, std::optional<void*> native) {
  session.device().redirect_queue(session.lane(session.device()).queue(), native);
}

void choose_cuda_stream(const char* op, Session& session, std::optional<void*> native) {
  const std::string& id = session.device().id();
  if (!id.starts_with("cuda:")) fail<DeviceError>("cuda::{}: {} is not a CUDA device", op, id);
  if (modes.recorder != nullptr) fail<CompileError>("cuda::{}: a compiled step cannot do this; do it outside", op);
  redirect(session, native);
}

/// Tapes and plans may keep the session for longer than the host program keeps its stream.
void leave_host_stream(Session& session) noexcept {
  if (session.device().is_inherited()) return;
  try {
    redirect(session, std::nullopt);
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
  const auto current =
      std::find_if(stack->entries.rbegin(), stack->entries.rend(), std::mem_fn(&SessionStack::Entry::is_live));
  if (current != stack->entries.rend()) return current->session->autocast();
  return stack->fallback ? stack->fallback->autocast() : std::nullopt;
}

Session& current_session() {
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

}  // namespace detail

DeviceSession::Activation::Activation(detail::Session& session) {
  detail::session_stack().entries.push_back({detail::Ref(&session), true});
}

DeviceSession::Activation::~Activation() {
  auto& entries = detail::session_stack().entries;
  const auto newest = std::find_if(entries.rbegin(), entries.rend(), [](const auto& e) { return e.is_activation; });
  if (newest != entries.rend()) entries.erase(std::next(newest).base());
}

DeviceSession::DeviceSession(detail::Ref<detail::Session> state) noexcept : state_(std::move(state)) {
  ++state_->handles;
}
DeviceSession::DeviceSession() : DeviceSession("auto") {}
DeviceSession::DeviceSession(const SessionOptions& options) : DeviceSession("auto", options) {}
DeviceSession::DeviceSession(std::string_view device, const SessionOptions& options)
    : DeviceSession(detail::make_current(detail::open_session(detail::choose_device(device), options))) {}
DeviceSession::DeviceSession(const Device& device, const SessionOptions& options)
    : DeviceSession(detail::make_current(detail::open_session({device, "the program chose it"}, options))) {}
DeviceSession::DeviceSession(const DeviceSession& other) noexcept : DeviceSession(other.state_) {}

DeviceSession& DeviceSession::operator=(DeviceSession other) noexcept {
  std::swap(state_, other.state_);
  return *this;
}

DeviceSession::~DeviceSession() {
  if (--state_->handles > 0) return;
  detail::leave_host_stream(*state_);
  if (detail::modes.sessions == nullptr) return;
  std::erase_if(detail::modes.sessions->entries, [](const auto& entry) { return !entry.is_live(); });
}

DeviceSession DeviceSession::current() { return DeviceSession(detail::Ref(&detail::current_session())); }
DeviceSession::Activation DeviceSession::activate() const { return Activation(*state_); }
detail::Session& DeviceSession::state() const noexcept { return *state_; }
Device DeviceSession::device() const { return Device(detail::Ref(&state_->device())); }
const std::string& DeviceSession::reason() const noexcept { return state_->reason(); }
SessionOptions DeviceSession::options() const noexcept { return state_->options(); }
SessionReport DeviceSession::report() const { return state_->report(); }
void DeviceSession::reset_report() { state_->reset_report(); }
void DeviceSession::synchronize() const { state_->synchronize(); }

void DeviceSession::set_options(const SessionOptions& options) {
  if (detail::modes.recorder != nullptr) {
    detail::fail<CompileError>("set_options: a compiled step cannot change its session's options; do it outside");
  }
  state_->set_options(options);
}

void DeviceSession::enable_mixed_precision(const MixedPrecisionConfig& config) { state_->set_mixed_precision(config); }
void DeviceSession::disable_mixed_precision() { state_->set_mixed_precision(std::nullopt); }
std::optional<MixedPrecisionConfig> DeviceSession::mixed_precision() const {
  return state_->settings().mixed_precision;
}

std::ostream& operator<<(std::ostream& out, const SessionReport& report) {
  using detail::byte_text;
  using detail::text;
  out << text("device {} ({})\n", report.device, report.reason)
      << text("launches: {} on the device, {} elsewhere; {} graphs, {} decompositions\n", report.device_launches,
              report.other_launches, report.graph_launches, report.decompositions)
      << text("transfers: {} up ({}), {} down ({})\n", report.uploads.count, byte_text(report.uploads.bytes),
              report.downloads.count, byte_text(report.downloads.bytes))
      << (report.fallbacks.empty() ? "fallbacks: none" : "fallbacks:");
  for (const auto& [op, reason, count] : report.fallbacks) out << text("\n  {} x{}: {}", op, count, reason);
  return out;
}

CUctx_st* cuda::context(const Device& device) {
  return static_cast<CUctx_st*>(detail::cuda_handle("context", device.state(), device.state().queue(0)));
}
CUstream_st* cuda::stream(const DeviceSession& session) {
  return static_cast<CUstream_st*>(detail::cuda_handle("stream", session.state()));
}
cublasContext* cuda::cublas_handle(const DeviceSession& session) {
  return static_cast<cublasContext*>(detail::cuda_handle("cublas", session.state()));
}
void cuda::set_stream(const DeviceSession& session, CUstream_st* stream) {
  detail::choose_cuda_stream("set_stream", session.state(), stream);
}
void cuda::reset_stream(const DeviceSession& session) {
  detail::choose_cuda_stream("reset_stream", session.state(), std::nullopt);
}

}  // namespace tenon
