#pragma once

// The state that a thread's scopes set, and that every op reads.

#include <tenon/detail/ref.hpp>
#include <tenon/dtype.hpp>

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

namespace tenon::detail {

struct HostAccessLog;
class ProfileLog;
class Recomputation;
class Recorder;
struct SessionStack;
class Transaction;

/// The parts of a training step that a session can pin to the CPU.
enum class Phase : std::uint8_t { Forward, Backward, Optimizer };

/// The dtype of the current session's mixed precision, if that is on.
std::optional<DType> session_autocast() noexcept;

/// Reads as the optional dtype that products run in: the innermost scope's choice, or outside any, the session's.
class AutocastMode {
 public:
  constexpr AutocastMode() noexcept = default;
  constexpr AutocastMode(std::optional<DType> dtype) noexcept : chosen_(dtype), is_chosen_(true) {}
  constexpr AutocastMode(std::nullopt_t /*off*/) noexcept : is_chosen_(true) {}

  bool is_chosen() const noexcept { return is_chosen_; }
  std::optional<DType> dtype() const noexcept { return is_chosen_ ? chosen_ : session_autocast(); }
  explicit operator bool() const noexcept { return dtype().has_value(); }
  DType operator*() const noexcept { return dtype().value_or(float32); }

 private:
  std::optional<DType> chosen_;
  bool is_chosen_ = false;
};

/// What a thread's scopes have set.
struct Modes {
  bool gradients = true;
  bool detect_anomaly = false;
  bool recomputing = false;    ///< Work is done again to save memory, as by a checkpoint.
  bool runs_deferred = false;  ///< The launches are a compiled step's, whose writes have been counted already.
  Phase phase = Phase::Forward;
  AutocastMode autocast;
  const char* differentiating = nullptr;    ///< The op whose backward is running.
  Recomputation* checkpoint = nullptr;      ///< Takes the tensors that the tape would save.
  std::uint64_t checkpoint_generation = 0;  ///< Of the storages made since the outermost checkpoint's run began.
  HostAccessLog* host_access = nullptr;
  Transaction* transaction = nullptr;
  Recorder* recorder = nullptr;
  std::uint64_t recording = 0;  ///< The number of a frozen step's recording, which marks what is made meanwhile.
  SessionStack* sessions = nullptr;
  ProfileLog* profiler = nullptr;
};

// Every op reads these several times, and the default model would make each read a call.
[[gnu::tls_model("initial-exec")]] extern constinit thread_local Modes modes;

/// Whether the running code is being recorded for a frozen step, whose replays will not run it.
inline bool is_freezing() noexcept { return modes.recording != 0; }

/// Sets a variable until the end of the scope.
template <class T>
class Override : Scope {
 public:
  Override(T& variable, std::type_identity_t<T> value)
      : variable_(variable), previous_(std::exchange(variable, value)) {}
  ~Override() { variable_ = previous_; }

 private:
  T& variable_;
  T previous_;
};

/// In this scope work runs at once, even inside a compiled step: for state that must outlast it.
class Unrecorded {
  Override<Recorder*> recorder_{modes.recorder, nullptr};
  Override<std::uint64_t> recording_{modes.recording, 0};
};

/// A copy of `name` that lasts as long as the process.
const char* lasting_name(std::string_view name);

}  // namespace tenon::detail
