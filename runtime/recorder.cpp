// What the host's needs mean inside a compiled step.

#include "runtime/recorder.hpp"

#include "core/fail.hpp"

namespace tenon::detail {

HostRead::HostRead(const char* op) : reader_(Claimant::reader, Claimant::reader != nullptr ? Claimant::reader : op) {
  if (!is_freezing()) return;
  fail<CompileError>(
      "{}: this needs a tensor's values on the host, which a frozen step cannot give; return the tensor and read it "
      "outside the step, choose with where(), or compile without freeze",
      op);
}

void refuse_in_frozen_step(const char* op) {
  if (!is_freezing()) return;
  fail<CompileError>("{}: a frozen step's replays would not repeat this; do it outside, or compile without freeze", op);
}

void fail_two_dtypes() {
  fail<CompileError>(
      "view: a frozen step, or an optimizer's step in a compiled one, cannot use the same memory in two dtypes; make "
      "the view outside, and clone() it");
}

void end_piece(const char* op) {
  refuse_in_frozen_step(op);
  Claimant::settle_own(op);
}

}  // namespace tenon::detail
