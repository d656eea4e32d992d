// Runs a piece's launches one by one, with memory only from each temporary's first use to its last.

#include "compiler/execute/unplanned.hpp"

#include "runtime/collective.hpp"
#include "runtime/transaction.hpp"

#include <algorithm>

namespace tenon::detail {
namespace {

class UnplannedRun {
 public:
  UnplannedRun(const Piece& piece, GradientLog& gradients)
      : piece_(piece), gradients_(gradients), uses_(piece.buffers().size()) {
    for (std::size_t launch = 0; launch < piece.size(); ++launch) {
      piece.for_each_buffer(launch, [&](int buffer) {
        uses_[buffer].first = std::min(uses_[buffer].first, launch);
        uses_[buffer].last = launch;
      });
    }
    for (const int buffer : gradients.buffers()) uses_[buffer].last = never;
  }

  std::optional<Failure> run(std::optional<Failure> failure) {
    for (std::size_t first = 0, end = 0; first < piece_.size(); first = end) {
      do ++end;
      while (end < piece_.size() && piece_[end].joins_previous);
      if (!failure) gradients_.release_up_to(first);
      bool has_run = false;
      try {
        has_run = !failure || may_run_after(failure->launch, first, end);
        if (has_run) run_together(first, end);
      } catch (...) {
        has_run = false;
        if (!failure) failure = Failure{first, std::current_exception()};
      }
      for (std::size_t launch = first; launch < end; ++launch) {
        if (!has_run) spoil_outputs(launch, failure->launch);
        piece_.for_each_buffer(launch, [&](int buffer) {
          if (piece_.buffers()[buffer].is_temporary && uses_[buffer].last == launch) storage(buffer).deallocate();
        });
      }
    }
    for (int buffer = 0; buffer < std::ssize(uses_); ++buffer) {
      if (uses_[buffer].first == never && !piece_.buffers()[buffer].is_temporary) allocate(buffer);
    }
    return failure;
  }

 private:
  static constexpr std::size_t never = SIZE_MAX;
  struct Uses {
    std::size_t first = never;
    std::size_t last = never;
    bool is_spoiled = false;  ///< It is new, and a write to it has been left out.
  };

  Storage& storage(int buffer) const { return *piece_.buffers()[buffer].storage; }
  bool is_made_from(int buffer, std::size_t launch) const {
    return piece_.buffers()[buffer].is_new() && uses_[buffer].first >= launch;
  }
  void allocate(int buffer) const {
    const Piece::Buffer& known = piece_.buffers()[buffer];
    if (known.is_new() && !known.storage->has_memory()) known.storage->allocate(*known.queue);
  }

  bool may_run_after(std::size_t failed, std::size_t first, std::size_t end) {
    bool may_run = true;
    for (std::size_t launch = first; launch < end; ++launch) {
      piece_.read(launch, step_);
      may_run &= !step_.collective;
      for_each_access(step_, [&](const Access& access, bool writes) {
        may_run &= !uses_[access.buffer].is_spoiled && (!writes || is_made_from(access.buffer, failed));
      });
    }
    return may_run;
  }

  void spoil_outputs(std::size_t launch, std::size_t failed) {
    piece_.read(launch, step_);
    for (const Access& output : step_.outputs) {
      if (!is_made_from(output.buffer, failed)) continue;
      uses_[output.buffer].is_spoiled = true;
      storage(output.buffer).deallocate();
    }
  }

  void run_together(std::size_t first, std::size_t end) {
    if (end - first == 1) return run_one(first);
    Transaction all_or_none(end - first);
    for (std::size_t launch = first; launch < end; ++launch) run_one(launch);
    all_or_none.commit();
  }

  void run_one(std::size_t launch) {
    piece_.read(launch, step_);
    for_each_access(step_, [&](Access& access, bool /*writes*/) {
      allocate(access.buffer);
      locate_in(piece_, access);
    });
    Session& session = *step_.session;
    std::optional<DeviceSession::Activation> active;
    if (&session != &current_session()) active.emplace(session);
    if (step_.collective) return run_collective(session, *step_.collective, step_.outputs[0], step_.inputs[0]);
    if (step_.is_transfer) return session.transfer(step_.outputs[0], step_.inputs[0]);
    session.run(*step_.device, launch_of(step_));
  }

  const Piece& piece_;
  GradientLog& gradients_;
  std::vector<Uses> uses_;  ///< For each buffer.
  Step step_;
};

}  // namespace

std::optional<Failure> run_unplanned(Piece& piece, GradientLog& gradients, std::optional<Failure> failure) {
  piece.give_temporaries_storage();
  return UnplannedRun(piece, gradients).run(std::move(failure));
}

void discard_results(const Piece& piece) noexcept {
  for (const Piece::Buffer& buffer : piece.buffers()) {
    if (buffer.is_new() && buffer.storage) buffer.storage->deallocate();
  }
}

void locate_in(const Piece& piece, Access& access) {
  const Piece::Buffer& buffer = piece.buffers()[access.buffer];
  access.storage = buffer.storage;
  access.offset += buffer.anchor;
}

}  // namespace tenon::detail
