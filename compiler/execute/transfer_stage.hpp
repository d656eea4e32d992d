#pragma once

// A plan's copy between devices, or its exchange between processes.

#include "compiler/execute/stage.hpp"
#include "compiler/graph.hpp"
#include "runtime/collective.hpp"

namespace tenon::detail {

/// Where `access` begins, given where each buffer does.
inline Location locate(const Access& access, const std::vector<Location>& places) {
  const auto [slot, offset] = places[access.buffer];
  return {slot, offset + access.offset * static_cast<std::int64_t>(element_size(access.dtype))};
}

/// It lies between segments, so that no backend has to capture another library's calls. It borrows its arguments.
class TransferStage final : public Stage {
 public:
  TransferStage(const Step& step, const std::vector<Location>& places)
      : step_(step), places_(places), context_(step.session->stream_context(*step.device)) {}

  void run(const Run& run) override {
    const View to = view_in(run, step_.outputs[0]);
    const View from = view_in(run, step_.inputs[0]);
    if (step_.collective) return run_collective(*step_.session, *step_.collective, to, from);
    step_.session->transfer_now(context_, to, from);
  }

 private:
  View view_in(const Run& run, const Access& access) const {
    const Location location = locate(access, places_);
    const auto& [storage, address] = run.slots[location.slot];
    const std::int64_t start = address - storage->data() + location.offset;
    const auto size = static_cast<std::int64_t>(element_size(access.dtype));
    return {Ref(storage), access.shape, access.strides, start / size, access.dtype};
  }

  const Step& step_;
  const std::vector<Location>& places_;
  StreamContext& context_;
};

}  // namespace tenon::detail
