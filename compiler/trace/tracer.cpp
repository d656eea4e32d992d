// Adds launches to the pending piece, and decides when that must end.

#include "compiler/trace/tracer.hpp"

#include "runtime/primitives.hpp"
#include "runtime/provenance.hpp"

#include <tenon/detail/collective.hpp>

#include <algorithm>
#include <list>

namespace tenon::detail {

bool Tracer::trace(const StepBody& body, const Tensor* numbers) {
  StepResults unused;
  if (!enter()) return false;
  piece_.begin(bit());
  loops_run_ = 0;
  has_launched_ = false;
  std::exception_ptr thrown;
  try {
    const Override<Recorder*> recorder(modes.recorder, this);
    body(numbers, unused);
  } catch (...) {
    thrown = std::current_exception();
  }
  settle_own_quietly(nullptr);
  leave();
  throw_kept_error();
  if (thrown) std::rethrow_exception(thrown);
  return true;
}

void Tracer::adopt(Session& session, const Ref<Storage>& storage) {
  Queue& queue = session.stream_context(storage->device()).queue();
  const std::scoped_lock lock(mutex());
  // A memo finds a loop's operands by their storages.
  if (recorded_loop_.first == nullptr) piece_.drop_recent_temporaries();
  piece_.adopt(storage.unshared_copy(), queue);
}

bool Tracer::holds(const Storage& storage) const noexcept { return (storage.claims.load() & bit()) != 0; }

[[gnu::always_inline]] inline bool Tracer::make_ready(const View& operand, bool writes) const {
  if (!operand.storage) return false;
  const Storage& storage = *operand.storage;
  const Claims claims = storage.claims.load();
  if ((claims & ~claimed_for_writing) != bit()) {
    if (claims != 0 && (writes || claims >= claimed_for_writing)) settle(claims & ~bit());
    if ((claims & bit()) == 0 && !storage.has_memory()) Storage::fail_without_memory();
  }
  return storage.is_exposed();
}

[[gnu::always_inline]] inline void Tracer::append(const LaunchType& type, const Shape& shape, Piece::Views inputs,
                                                  Piece::Views outputs,
                                                  const std::shared_ptr<const Collective>& exchange) {
  std::unique_lock lock(mutex());
  has_launched_ = true;
  piece_.add(type, shape, inputs, outputs);
  if (exchange) piece_.attach(exchange);
  const char* const reason = reason_to_end();
  lock.unlock();
  if (reason != nullptr) settle_own(reason);
}

[[gnu::always_inline]] inline void Tracer::add(const LaunchType& type, const Shape& shape, Piece::Views inputs,
                                               Piece::Views outputs,
                                               const std::shared_ptr<const Collective>& exchange) {
  bool is_exposed = false;
  for (const View* input : inputs) is_exposed |= make_ready(*input, false);
  for (const View* output : outputs) is_exposed |= make_ready(*output, true);
  if (is_exposed) [[unlikely]]
    return add_with_exposed(type, shape, inputs, outputs, exchange);
  append(type, shape, inputs, outputs, exchange);
}

void Tracer::launch(Session& session, DeviceState& device, const Launch& launch) {
  add(types_.of_launch(session, device, launch), launch.shape, {launch.inputs.data(), launch.inputs.size()},
      {launch.outputs.data(), launch.outputs.size()}, nullptr);
}

void Tracer::transfer(Session& session, const View& to, const View& from) { collective(session, nullptr, to, from); }

void Tracer::collective(Session& session, const std::shared_ptr<const Collective>& exchange, const View& to,
                        const View& from) {
  add(types_.of_transfer(session, to, from, exchange ? exchange->name() : nullptr), to.shape, std::array{&from},
      std::array{&to}, exchange);
}

/// The host program may touch such memory as soon as it has control again. A small input is copied at once; any other
/// use ends the piece. It may also be seen in several dtypes, of which a plan takes only one.
void Tracer::add_with_exposed(const LaunchType& type, const Shape& shape, Piece::Views inputs, Piece::Views outputs,
                              const std::shared_ptr<const Collective>& exchange) {
  // Where a copy costs about as much as a split.
  const std::size_t max_copied_bytes = type.step.device->is_host() ? 128 << 10 : 4 << 20;
  const auto is_exposed = [](const View* view) { return view->storage && view->storage->is_exposed(); };
  const auto is_large = [&](const View* view) {
    return is_exposed(view) && view->without_repeats().numel() * element_size(view->dtype) > max_copied_bytes;
  };
  const auto keeps_dtype = [&](const View* view) {
    return exposed_dtypes_.try_emplace(view->storage.get(), view->dtype).first->second == view->dtype;
  };
  if (!uses_exposed_memory_) exposed_dtypes_.clear();
  for (const View* output : outputs) {
    if (is_exposed(output) && !keeps_dtype(output)) fail_two_dtypes();
  }
  uses_exposed_memory_ |= std::ranges::any_of(outputs, is_exposed) || std::ranges::any_of(inputs, is_large);

  std::list<View> copies;
  ViewList used;
  for (const View* input : inputs) {
    used.push_back(input);
    if (!is_exposed(input) || (uses_exposed_memory_ && keeps_dtype(input))) continue;
    const Unrecorded at_once;
    const Override<Recomputation*> untracked(modes.checkpoint, nullptr);
    Session& session = *type.step.session;
    const DeviceSession::Activation active(session);
    const View distinct = input->without_repeats();
    const View copy = session.allocate(*input->device(), distinct.shape,
                                       dense_strides(distinct.shape, distinct.strides), input->dtype);
    session.run(*input->device(), copy_launch(copy, distinct));
    used.back() = &copies.emplace_back(copy.expanded(input->shape));
  }
  append(type, shape, {used.data(), used.size()}, outputs, exchange);
}

inline const char* Tracer::reason_to_end() {
  constexpr std::size_t max_launches = 1 << 18;
  constexpr std::size_t max_abandoned_bytes = 256 << 20;
  if (transaction_start_) return nullptr;
  if (std::exchange(uses_exposed_memory_, false)) return "memory that the program has the address of";
  if (piece_.size() >= max_launches) return "its length";
  // Such as the batches of a loop inside the step, which eager code would have freed.
  if (piece_.held_bytes() < bytes_at_last_check_ + max_abandoned_bytes) return nullptr;
  bytes_at_last_check_ = piece_.held_bytes();
  return piece_.abandoned_bytes() >= max_abandoned_bytes ? "the memory of inputs that the program has dropped"
                                                         : nullptr;
}

void Tracer::begin_transaction() {
  const std::scoped_lock lock(mutex());
  transaction_start_ = piece_.size();
}

void Tracer::end_transaction(bool commits) {
  std::unique_lock lock(mutex());
  const std::size_t start = std::exchange(transaction_start_, std::nullopt).value_or(0);
  if (!commits) return piece_.truncate(start);
  piece_.join_from(start);
  const char* const reason = reason_to_end();
  lock.unlock();
  if (reason != nullptr) settle_own(reason);
}

bool Tracer::repeat_loop(LibraryLoop& loop) {
  constexpr std::size_t max_loops = 64;
  const std::size_t number = loops_run_++;
  const auto is_plain = [&](const View* operand) {
    const Claims claims = operand->storage->claims.load() & ~claimed_for_writing;
    // A memo places its launches by the operands' offsets, which count a complex element once.
    return !is_complex(operand->dtype) && (claims == bit() || (claims == 0 && operand->storage->has_memory())) &&
           !operand->storage->is_exposed();
  };
  const std::scoped_lock lock(mutex());
  recorded_loop_ = {};
  if (number >= max_loops || tracks_provenance() || modes.detect_anomaly) return false;
  if (!std::ranges::all_of(loop.operands, is_plain)) return false;
  if (number >= loops_.size()) loops_.resize(number + 1);
  has_launched_ = true;
  const auto [memo, matches] = loops_[number].find(loop);
  if (matches) return memo->repeat(piece_, loop);
  if (memo != nullptr && memo->begin_recording(piece_, loop)) recorded_loop_ = {&loop, number};
  return false;
}

void Tracer::end_loop(const LibraryLoop& loop) {
  const std::scoped_lock lock(mutex());
  try {
    if (recorded_loop_.first == &loop) loops_[std::exchange(recorded_loop_, {}).second].end_recording(piece_, loop);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the loop has done its work, and can run again.
  }
}

void Tracer::before_host_access(Session& /*session*/, const Ref<Storage>& /*storage*/) {
  const std::scoped_lock lock(mutex());
  recorded_loop_ = {};
}

void Tracer::touch_gradient(TensorImpl& leaf, bool /*reads*/) {
  if (!has_launched_) return;
  const std::scoped_lock lock(mutex());
  gradients_.note(leaf, piece_);
}

void Tracer::run_pending(const char* reason) noexcept {
  if (piece_.buffers().empty()) return;
  const Unrecorded at_once;
  const Override deferred(modes.runs_deferred, true);
  const Override unchecked(modes.detect_anomaly, false);
  const Override<Recomputation*> untracked(modes.checkpoint, nullptr);
  const Override<Transaction*> not_held_back(modes.transaction, nullptr);
  try {
    gradients_.forget_dropped_leaves();
    growth_.begin(piece_);
    piece_.close();
    // After an error that has not been thrown yet, eager code would have done none of this.
    const std::optional<Failure> failure =
        error_ ? run_unplanned(piece_, gradients_, Failure{0, error_}) : runner_.run(piece_, gradients_, reason);
    growth_.end(piece_);
    if (failure) {
      error_ = failure->error;
      gradients_.undo_after(failure->launch, piece_);
    }
  } catch (...) {
    if (!error_) error_ = std::current_exception();
    growth_.end(piece_);
    discard_results(piece_);
    gradients_.drop_those_without_values();
  }
  gradients_.clear();
  piece_.clear();
  bytes_at_last_check_ = 0;
  recorded_loop_ = {};
  if (transaction_start_) transaction_start_ = 0;
}

void Tracer::throw_kept_error() {
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

}  // namespace tenon::detail
