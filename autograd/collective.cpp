// Launches or records the exchanges that libtenon_distributed asks for.

#include "runtime/collective.hpp"

#include "autograd/random_state.hpp"
#include "runtime/session.hpp"

namespace tenon::detail {

Collective::~Collective() = default;

void run_collective(Session& session, const Collective& collective, const View& to, const View& from) {
  StreamContext& context = session.stream_context(*to.device());
  const void* const input = from.word().pointer();
  from.storage->before_read(context.queue());
  to.storage->before_write(context.queue());
  void* const output = to.word().pointer();
  const auto work = [&] {
    return Work{collective.name(), "collective", to.shape, bytes_touched(from) + bytes_touched(to)};
  };
  const auto run = [&](backend::Stream* stream) { collective.run(input, output, stream); };
  profiled(context, work, [&] { context.queue().with_stream(run); });
}

void launch_collective(const std::shared_ptr<const Collective>& collective, const Tensor& input, const Tensor& output) {
  Session& session = current_session();
  const View& from = view_of(input);
  const View& to = view_of(output);
  to.storage->bump_version();
  if (modes.recorder != nullptr) return modes.recorder->collective(session, collective, to, from);
  run_collective(session, *collective, to, from);
}

Tensor generator_key() { return make_tensor(random_state().selected(0, 0)); }

bool is_inside_frozen_step() noexcept { return is_freezing(); }

void finish_pending_launches(const char* op) { end_piece(op); }

}  // namespace tenon::detail
