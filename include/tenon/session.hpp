#pragma once

// `DeviceSession`, which decides where work runs, and its options.

#include <tenon/device.hpp>
#include <tenon/dtype.hpp>

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tenon {
namespace detail {
class Session;
}

struct SessionOptions {
  bool strict = false;         ///< An op that would make a round trip through the CPU throws instead.
  bool deterministic = false;  ///< A run repeats bit for bit on one device.
  bool allow_tf32 = false;     ///< Float32 products may round their operands to 10 bits of mantissa.

  // Switches for tracking down a numerical difference.
  bool forward_on_cpu = false;
  bool backward_on_cpu = false;
  bool optimizer_on_cpu = false;     ///< Covers gradient clipping too.
  bool activations_on_host = false;  ///< The forward pass returns each result to the host.

  friend bool operator==(const SessionOptions&, const SessionOptions&) = default;
};

/// Half-precision products over float32 weights, with a loss scale that keeps small gradients from rounding to zero.
struct MixedPrecisionConfig {
  DType dtype = float16;  ///< Or `bfloat16`.
  double initial_scale = 65536;
  std::int64_t growth_window = 2000;  ///< The scale grows after this many steps in a row without an overflow.
  double factor = 2;                  ///< By which it grows, and shrinks at an overflow. 1 keeps it fixed.
  double min_scale = 1;
  double max_scale = 16777216;
  std::optional<bool> loss_scaling{};  ///< By default, for float16 alone: bfloat16 has the range of float32.

  friend bool operator==(const MixedPrecisionConfig&, const MixedPrecisionConfig&) = default;
};

/// What a `DeviceSession` has done since it was made, or since `reset_report()`.
struct SessionReport {
  struct Fallback {
    std::string op{};
    std::string reason{};
    std::uint64_t count = 0;
  };
  struct Transfers {
    std::uint64_t count = 0;
    std::uint64_t bytes = 0;
  };

  std::string device{};
  std::string reason{};               ///< Why this device was taken.
  std::uint64_t device_launches = 0;  ///< Kernels on the session's device, replayed ones too.
  std::uint64_t other_launches = 0;   ///< Kernels anywhere else; for a GPU session, on the CPU.
  std::uint64_t decompositions = 0;   ///< Composites that ran as their parts.
  std::uint64_t graph_launches = 0;   ///< Segments of compiled plans that the device replayed as one.
  std::vector<Fallback> fallbacks{};  ///< Round trips through the CPU, by op.
  Transfers uploads{};
  Transfers downloads{};
};

TENON_API std::ostream& operator<<(std::ostream& out, const SessionReport& report);

/// Decides where work runs. It is a handle to a device, a stream, a random generator, options and counters.
/// The newest live one that was constructed on a thread is current there.
class TENON_API DeviceSession {
 public:
  /// Makes a session current on this thread until the end of the scope.
  class TENON_API Activation : detail::Scope {
   public:
    explicit Activation(detail::Session& session);
    ~Activation();
  };

  /// The device that `TENON_DEVICE` names; without it, the GPU if one works, else the CPU.
  DeviceSession();
  explicit DeviceSession(const SessionOptions& options);
  /// `auto` (as above), or an id that `Device` takes. One asked for by name throws `DeviceError` if it cannot be used.
  explicit DeviceSession(std::string_view device, const SessionOptions& options = {});
  explicit DeviceSession(const Device& device, const SessionOptions& options = {});
  DeviceSession(const DeviceSession& other) noexcept;
  DeviceSession& operator=(DeviceSession other) noexcept;
  ~DeviceSession();

  /// This thread's current session; a default one is made if there is none.
  static DeviceSession current();
  [[nodiscard]] Activation activate() const;

  Device device() const;
  /// Why this device was taken, in words for a person.
  const std::string& reason() const noexcept;

  SessionOptions options() const noexcept;
  void set_options(const SessionOptions& options);

  /// From now on, ops outside any `Autocast` scope run as if inside one, `backward()` scales the loss, and optimizers
  /// skip a step whose gradients overflowed. Each call starts from `initial_scale`; `optim::LossScaler` reads the
  /// scale. Throws `ValueError` or `DTypeError` for bad settings, and `CompileError` inside a frozen step.
  void enable_mixed_precision(const MixedPrecisionConfig& config = {});
  void disable_mixed_precision();
  std::optional<MixedPrecisionConfig> mixed_precision() const;

  /// Waits for this session's work, and throws any `IndexError` that the device has reported.
  void synchronize() const;

  SessionReport report() const;
  void reset_report();

  detail::Session& state() const noexcept;
  friend bool operator==(const DeviceSession&, const DeviceSession&) = default;

 private:
  explicit DeviceSession(detail::Ref<detail::Session> state) noexcept;

  detail::Ref<detail::Session> state_;
};

/// Seeds the current session, and those that this thread makes later. Each session that is made later on a thread
/// without a seed of its own gets another stream of numbers, decided by the order in which they are made.
TENON_API void manual_seed(std::uint64_t seed);

}  // namespace tenon
