#pragma once

// Running a piece launch by launch, as eager code would have.

#include "compiler/trace/gradient_log.hpp"

#include <exception>

namespace tenon::detail {

struct Failure {
  std::size_t launch = 0;  ///< The first that has not taken effect.
  std::exception_ptr error;
};

/// From a failure on, which may be given, nothing older is written to. New storages still get their values if all that
/// they read has some; the others get no memory. `gradients` keeps what it may have to put back.
std::optional<Failure> run_unplanned(Piece& piece, GradientLog& gradients, std::optional<Failure> failure = {});

/// Takes the memory of the piece's new storages away.
void discard_results(const Piece& piece) noexcept;

/// Puts the storages of `piece` in place of the buffers that `access` names.
void locate_in(const Piece& piece, Access& access);

}  // namespace tenon::detail
