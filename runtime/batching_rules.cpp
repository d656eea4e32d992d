// How each kind of op takes one more axis, for the samples of a `vmap`.

#include "runtime/batching.hpp"
#include "runtime/primitives.hpp"

#include <algorithm>
#include <deque>

namespace tenon::detail {

namespace {

/// A launch that owns its views.
struct Rewritten {
  /// `rewrite` gives each operand's replacement, from the operand and its position.
  template <class Rewrite>
  Rewritten(const Launch& original, const Rewrite& rewrite) : launch(original) {
    for (ViewList* operands : {&launch.inputs, &launch.outputs}) {
      for (const View*& operand : *operands) operand = &views.emplace_back(rewrite(*operand, views.size()));
    }
  }

  std::deque<View> views;
  Launch launch;
};

/// With its first two axes as one, if the strides allow that.
std::optional<View> with_first_axes_joined(View x) {
  if (x.shape[1] > 1 && x.shape[0] > 1 && x.strides[0] != x.shape[1] * x.strides[1]) return std::nullopt;
  if (x.shape[1] == 1) x.strides[1] = x.strides[0];
  x.shape[1] *= x.shape[0];
  x.shape.erase_at(0);
  x.strides.erase_at(0);
  return x;
}

void run_program(const Batching& batching, Session& session, DeviceState& device, const Launch& launch) {
  Rewritten all(launch, [&](View x, std::size_t /*position*/) {
    if (!batching.differs(x)) return x;
    while (x.shape.size() < launch.shape.size()) x = x.unsqueezed(0);
    return batching.all_of(x);
  });
  all.launch.shape.insert_at(0, batching.count());
  all.launch.attributes = backend::ProgramAttributes{launch.reduced_axes() << 1U};
  session.run(device, all.launch);
}

void run_indexing(const Batching& batching, Session& session, DeviceState& device, const Launch& launch) {
  Rewritten all(launch, [&](const View& x, std::size_t /*position*/) { return batching.all_of(x); });
  all.launch.shape.insert_at(0, batching.count());
  ++std::get<backend::IndexingAttributes>(all.launch.attributes).axis;
  session.run(device, all.launch);
}

void run_product(const Batching& batching, Session& session, DeviceState& device, const Launch& launch) {
  const Route route = Route::exactly_on(session, device);
  const bool has_addend = launch.inputs.size() > 2;
  const View out = batching.all_of(*launch.outputs[0]);
  const View addend = has_addend ? batching.all_of(*launch.inputs[2]) : out;
  // With a shared factor, the samples are further rows of one product, or of its transpose.
  for (const std::size_t own : {0, 1}) {
    const View& shared = *launch.inputs[1 - own];
    if (launch.shape.size() != 2 || batching.differs(shared)) continue;
    const auto as_rows = [&](const View& x) { return with_first_axes_joined(own == 0 ? x : x.transposed(1, 2)); };
    const std::array rows{as_rows(out), as_rows(batching.all_of(*launch.inputs[own])), as_rows(addend)};
    if (!rows[0] || !rows[1] || !rows[2]) continue;
    return multiply(route, launch.name, *rows[0], *rows[1], own == 0 ? shared : shared.transposed(0, 1),
                    has_addend ? &*rows[2] : nullptr);
  }
  const View a = batching.all_of(*launch.inputs[0]);
  const View b = batching.all_of(*launch.inputs[1]);
  multiply(route, launch.name, out, a, b, has_addend ? &addend : nullptr);
}

/// For a kind whose dense operands have a batch as their first axis, except the `weights`, a bit for each. False if
/// they do not line up.
bool run_as_larger_batch(const Batching& batching, Session& session, DeviceState& device, const Launch& launch,
                         std::uint64_t weights = 0) {
  bool lines_up = true;
  Rewritten all(launch, [&](View x, std::size_t position) {
    if (has_axis(weights, position)) {
      lines_up = lines_up && !batching.differs(x);
      return x;
    }
    const View samples = batching.all_of(x);
    const std::optional<View> joined = with_first_axes_joined(samples);
    lines_up = lines_up && joined && samples.strides[0] == x.numel();
    return joined.value_or(x);
  });
  all.launch.shape[0] *= batching.count();
  if (lines_up) session.run(device, all.launch);
  return lines_up;
}

bool run_by_rule(const Batching& batching, Session& session, DeviceState& device, const Launch& launch) {
  switch (launch.kind) {
    case OpKind::Map:
    case OpKind::Reduce:
    case OpKind::Rows: run_program(batching, session, device, launch); return true;
    case OpKind::Matmul: run_product(batching, session, device, launch); return true;
    case OpKind::Gather:
    case OpKind::Scatter:
    case OpKind::ScatterMax:
    case OpKind::ScatterMin: run_indexing(batching, session, device, launch); return true;
    case OpKind::Scan:
    case OpKind::FoldingScan:
    case OpKind::Sort:
    case OpKind::Linalg:
    case OpKind::Fft:
    case OpKind::MaxPool:
    case OpKind::SumPool:
    case OpKind::SumPoolGradient: return run_as_larger_batch(batching, session, device, launch);
    case OpKind::Convolution: return run_as_larger_batch(batching, session, device, launch, 0b10);
    case OpKind::ConvolutionImageGradient: return run_as_larger_batch(batching, session, device, launch, 0b01);
    case OpKind::Resample:
    case OpKind::ResampleGradient:
      return run_as_larger_batch(batching, session, device, launch, axis_bit(launch.inputs.size()) - 2);
    default: return false;
  }
}

}  // namespace

void launch_for_all(const Batching& batching, Session& session, DeviceState& device, const Launch& launch) {
  if (batching.count() == 0 || run_by_rule(batching, session, device, launch)) return;
  for (std::int64_t i = 0; i < batching.count(); ++i) {
    const Rewritten one(launch, [&](const View& x, std::size_t /*position*/) {
      return batching.differs(x) ? batching.all_of(x).selected(0, i) : x;
    });
    session.run(device, one.launch);
  }
}

}  // namespace tenon::detail
