// Checksums of saved tensors whose address the host program has.

#include "autograd/host_writes.hpp"

#include "autograd/formula/formula.hpp"
#include "core/fail.hpp"
#include "runtime/primitives.hpp"

namespace tenon::detail {
namespace {

constexpr const char* host_write_advice =
    "has been written to through its address (from_blob, data_ptr, span or DLPack); pass a clone() to the forward "
    "pass, or write after backward";

View checksum_view(const Ref<Storage>& checksum) { return {checksum, {}, {}, 0, float64}; }
View all_of(const View& view) {
  return view.span({0, static_cast<std::int64_t>(view.storage->bytes() / element_size(view.dtype))});
}

/// Always on the device of `view`, where a sum repeats bit for bit.
Ref<Storage> checksum_of(const View& view) {
  static const Formula& formula = builtin("checksum", [](const Expr& x, const Expr& position) {
    // Irrational weights, so that no exchange of elements cancels. One NaN must not hide all other changes.
    return row_sum(where(isfinite(x), x, sign(x) + 0.3) * sqrt(position + 2));
  });
  const Unrecorded at_once;
  const View distinct = view.without_repeats().as_reals();
  const View positions = View::positions(distinct.shape);
  const Route route = Route::exactly_on(current_session(), *view.device());
  const View total = route.allocate({}, float64);
  formula.run(route, {distinct.shape, float64, axis_bit(distinct.shape.size()) - 1}, {&distinct, &positions}, {&total});
  return total.storage;
}

}  // namespace

Ref<Storage> checksum_for_backward(const View& view) {
  Storage::HostWrites& known = view.storage->host_writes;
  if (!known.has_been_saved.load(std::memory_order_relaxed))
    known.has_been_saved.store(true, std::memory_order_relaxed);
  // No host code runs between a frozen step's forward and backward passes.
  const bool is_needed = known.are_possible && !is_freezing() && view.numel() > 0;
  return is_needed ? checksum_of(view) : Ref<Storage>();
}

void before_lending_for_writes(const View& view) {
  Storage::HostWrites& known = view.storage->host_writes;
  if (known.are_possible.exchange(true) || !known.has_been_saved || view.storage->bytes() == 0) return;
  known.first_checksum = checksum_of(all_of(view));
  known.has_first_checksum = true;
}

void check_no_host_writes(const char* op, const View& view, const Ref<Storage>& checksum) {
  static const Formula& compare =
      builtin(lasting_name(text("backward: a tensor that it needs {}", host_write_advice)),
              [](const Expr& a, const Expr& b) { return zero_if_valid(a == b || (isnan(a) && isnan(b))); });
  const Storage::HostWrites& known = view.storage->host_writes;
  if (!checksum && (!known.has_first_checksum || is_freezing() || view.numel() == 0)) return;
  const Unrecorded at_once;
  const View before = checksum_view(checksum ? checksum : known.first_checksum);
  const View now = checksum_view(checksum_of(checksum ? view : all_of(view)));
  const Route route = Route::exactly_on(current_session(), *view.device());
  const View unused = route.allocate({}, int64);
  try {
    compare.run(route, {{}, float64}, {&before, &now}, {&unused});
  } catch (const IndexError&) {
    if (!view.device()->is_host()) throw;
    fail<AutogradError>("{}: a tensor of shape {} that its backward needs {}", op, view.shape, host_write_advice);
  }
}

}  // namespace tenon::detail
