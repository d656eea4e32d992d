// `DeviceSession`, the public handle to a session, with its report and its CUDA handles.

#include "autograd/loss_scale.hpp"
#include "core/fail.hpp"
#include "runtime/current_session.hpp"
#include "runtime/session.hpp"

#include <tenon/cuda_handles.hpp>

#include <ostream>

namespace tenon {
namespace detail {

namespace {

void* cuda_handle(const char* name, DeviceState& device, Queue& queue) {
  const bool is_cuda = device.id().starts_with("cuda:");
  const auto ask = [&](backend::Stream* stream) { return device.backend().native_handle(name, stream); };
  void* handle = is_cuda ? queue.with_stream(ask) : nullptr;
  if (handle == nullptr) fail<DeviceError>("cuda::{}: {} is not a CUDA device", name, device.id());
  return handle;
}

void* cuda_handle(const char* name, Session& session) {
  Claimant::settle_own("a CUDA handle");  // What the program enqueues with it comes after the launches so far.
  return cuda_handle(name, session.device(), session.stream_context(session.device()).queue());
}

void choose_cuda_stream(const char* op, Session& session, std::optional<void*> native) {
  const std::string& id = session.device().id();
  if (!id.starts_with("cuda:")) fail<DeviceError>("cuda::{}: {} is not a CUDA device", op, id);
  end_piece(op);
  session.redirect(native);
}

}  // namespace

}  // namespace detail

DeviceSession::DeviceSession(detail::Ref<detail::Session> state) noexcept : state_(std::move(state)) {
  ++state_->handles;
}
DeviceSession::DeviceSession() : DeviceSession("auto") {}
DeviceSession::DeviceSession(const SessionOptions& options) : DeviceSession("auto", options) {}
DeviceSession::DeviceSession(std::string_view device, const SessionOptions& options)
    : DeviceSession(detail::open_current_session(detail::choose_device(device), options)) {}
DeviceSession::DeviceSession(const Device& device, const SessionOptions& options)
    : DeviceSession(detail::open_current_session({device, "the program chose it"}, options)) {}
DeviceSession::DeviceSession(const DeviceSession& other) noexcept : DeviceSession(other.state_) {}

DeviceSession& DeviceSession::operator=(DeviceSession other) noexcept {
  std::swap(state_, other.state_);
  return *this;
}

DeviceSession::~DeviceSession() { detail::drop_session_handle(*state_); }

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
  detail::end_piece("set_options");
  state_->set_options(options);
}

void DeviceSession::enable_mixed_precision(const MixedPrecisionConfig& config) {
  detail::set_mixed_precision(*state_, config);
}
void DeviceSession::disable_mixed_precision() { detail::set_mixed_precision(*state_, std::nullopt); }
std::optional<MixedPrecisionConfig> DeviceSession::mixed_precision() const {
  return detail::settings_of(*state_).mixed_precision;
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
