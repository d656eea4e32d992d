// Launches or records the exchanges that libtenon_distributed asks for.

#include "runtime/collective.hpp"

#include "autograd/random_state.hpp"
#include "core/fail.hpp"
#include "runtime/session.hpp"

namespace tenon::detail {

Collective::~Collective() = default;

void run_collective(StreamContext& context, const Collective& collective, const Work& work, const void* input,
                    void* output) {
  const auto run = [&](backend::Stream* stream) { collective.run(input, output, stream); };
  profiled(context, [&] { return work; }, [&] { context.queue().with_stream(run); });
}

void launch_collective(const std::shared_ptr<const Collective>& collective, const Tensor& input, const Tensor& output) {
  Session& session = current_session();
  const View& from = view_of(input);
  const View& to = view_of(output);
  to.storage->bump_version();
  if (modes.recorder != nullptr) return modes.recorder->collective(session, collective, to, from);
  StreamContext& context = session.stream_context(*to.device());
  from.storage->before_read(context.queue());
  to.storage->before_write(context.queue());
  const Work work{collective->name(), "collective", to.shape, bytes_touched(from) + bytes_touched(to)};
  run_collective(context, *collective, work, from.word().pointer(), to.word().pointer());
}

Tensor generator_key() { return make_tensor(random_state().selected(0, 0)); }

bool is_inside_step() noexcept { return modes.recorder != nullptr; }

void require_outside_step(const char* op) {
  if (is_inside_step()) fail<CompileError>("{}: a compiled step cannot do this; do it outside", op);
}

}  // namespace tenon::detail
