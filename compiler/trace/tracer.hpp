#pragma once

// The recorder of a step that runs on every call: it puts launches off until something needs their results.

#include "compiler/piece_runner.hpp"
#include "compiler/trace/gradient_log.hpp"
#include "compiler/trace/growth.hpp"
#include "compiler/trace/recent_loops.hpp"

#include <tenon/detail/step_values.hpp>

namespace tenon::detail {

class Tracer final : public Recorder, Claimant {
 public:
  Tracer(PieceRunner& runner, LaunchTypes& types) : runner_(runner), types_(types) {}

  /// Runs `body` and all its launches, also if it throws. The error that eager code would have met first is thrown.
  /// False, without running it, if the thread cannot put launches off.
  bool trace(const StepBody& body, const Tensor* numbers);
  /// For when launch types are forgotten.
  void forget_loops() noexcept { loops_.clear(); }

  void launch(Session& session, DeviceState& device, const Launch& launch) override;
  void transfer(Session& session, const View& to, const View& from) override;
  void collective(Session& session, const std::shared_ptr<const Collective>& exchange, const View& to,
                  const View& from) override;
  void adopt(Session& session, const Ref<Storage>& storage) override;
  bool holds(const Storage& storage) const noexcept override;
  void begin_transaction() override;
  void end_transaction(bool commits) override;
  bool repeat_loop(LibraryLoop& loop) override;
  void end_loop(const LibraryLoop& loop) override;
  void before_host_access(Session& session, const Ref<Storage>& storage) override;
  void touch_gradient(TensorImpl& leaf, bool reads) override;

 private:
  void add(const LaunchType& type, const Shape& shape, Piece::Views inputs, Piece::Views outputs,
           const std::shared_ptr<const Collective>& exchange);
  /// Runs other threads' work that must come first. True if the host program can reach the storage by itself.
  bool make_ready(const View& operand, bool writes) const;
  void add_with_exposed(const LaunchType& type, const Shape& shape, Piece::Views inputs, Piece::Views outputs,
                        const std::shared_ptr<const Collective>& exchange);
  void append(const LaunchType& type, const Shape& shape, Piece::Views inputs, Piece::Views outputs,
              const std::shared_ptr<const Collective>& exchange);
  const char* reason_to_end();

  void run_pending(const char* reason) noexcept override;
  void throw_kept_error() override;

  PieceRunner& runner_;
  LaunchTypes& types_;
  Piece piece_;
  GradientLog gradients_;
  Growth growth_;
  std::vector<RecentLoops> loops_;  ///< In the order in which a call runs them.
  std::size_t loops_run_ = 0;
  /// With its number. Null again if meanwhile the piece ends, the host reads a value, or another loop begins.
  std::pair<const LibraryLoop*, std::size_t> recorded_loop_;
  std::exception_ptr error_;
  std::optional<std::size_t> transaction_start_;
  bool has_launched_ = false;  ///< In this call. Unlike the piece, no other thread changes it.
  bool uses_exposed_memory_ = false;
  std::map<const Storage*, DType> exposed_dtypes_;  ///< In which the piece uses them.
  std::size_t bytes_at_last_check_ = 0;
};

}  // namespace tenon::detail
