// Keeps track of which storages differ between the samples of a `vmap`.

#include "runtime/batching.hpp"
#include "core/fail.hpp"
#include "runtime/primitives.hpp"

#include <algorithm>

namespace tenon::detail {

Batching::Batching(std::int64_t count, std::function<View()> draw_states)
    : count_(count), draw_states_(std::move(draw_states)) {}

Storage::Samples* Batching::find(const Storage& storage) const noexcept {
  Storage::Samples* samples = storage.samples.get();
  while (samples != nullptr && samples->batching != generation_) samples = samples->next.get();
  return samples;
}

Storage::Samples& Batching::add_to(Storage& storage) const {
  auto samples = std::make_unique<Storage::Samples>(Storage::Samples{generation_});
  samples->next = std::move(storage.samples);
  storage.samples = std::move(samples);
  return *storage.samples;
}

View Batching::argument(const View& all) const {
  Shape shape = all.shape;
  shape.erase_at(0);
  const auto size = static_cast<std::int64_t>(element_size(all.dtype));
  View sample{Ref<Storage>::make(*all.device(), element_count(shape) * size), shape, contiguous_strides(shape), 0,
              all.dtype};
  Storage::Samples& samples = add_to(*sample.storage);
  samples.all = all.storage;
  samples.first_byte = all.offset * size;
  samples.is_argument = true;
  return sample;
}

View Batching::all_of(const View& x) const {
  View all = x;
  all.shape.insert_at(0, count_);
  all.strides.insert_at(0, 0);
  if (!differs(x)) return all;
  const Storage::Samples& samples = *find(*x.storage);
  const auto size = static_cast<std::int64_t>(element_size(x.dtype));
  const auto step = static_cast<std::int64_t>(x.storage->bytes());
  if (step % size != 0 || samples.first_byte % size != 0) {
    fail<ValueError>("vmap: the samples are not aligned for a view as {}; clone() the tensor first", x.dtype);
  }
  all.storage = samples.all;
  all.strides[0] = step / size;
  all.offset += samples.first_byte / size;
  return all;
}

void Batching::Active::adopt(Session& session, const Ref<Storage>& storage) {
  // Only a frozen step makes constants, which have memory.
  if (storage->has_memory()) return outer_->adopt(session, storage);
  batching_.add_to(*storage);
}

void Batching::Active::share(Session& session, const Ref<Storage>& storage) const {
  if (!storage || batching_.find(*storage) == nullptr || batching_.has_samples(*storage)) return;
  std::unique_ptr<Storage::Samples>* link = &storage->samples;
  while ((*link)->batching != batching_.generation_) link = &(*link)->next;
  *link = std::move((*link)->next);
  if (outer_ != nullptr) return outer_->adopt(session, storage);
  storage->allocate(session.stream_context(storage->device()).queue());
}

void Batching::Active::spread(Session& session, const char* op, const View& output) const {
  Storage& storage = *output.storage;
  Storage::Samples* samples = batching_.find(storage);
  if (batching_.is_argument(output))
    fail<ValueError>("{}: vmap's arguments cannot be written to; change a clone()", op);
  if (batching_.has_samples(storage)) return;
  if (storage.generation() < batching_.generation_ || storage.is_exposed()) {
    fail<ValueError>(
        "{}: inside vmap it writes each sample's values to one tensor of shape {} that all share; return them "
        "instead, and put batch norm in eval()",
        op, output.shape);
  }
  const auto elements = static_cast<std::int64_t>(storage.bytes() / element_size(output.dtype));
  const View all = session.allocate(storage.device(), {batching_.count_, elements}, output.dtype);
  if (samples == nullptr) {
    // It holds values that were the same for all samples until now.
    const View shared = output.span({0, elements});
    session.run(storage.device(), copy_launch(all, shared));
    // So that reading it after the call fails, and does not give those. A compiled step drops them once it has run.
    if (!is_freezing() && storage.claims.load() == 0) storage.deallocate();
    samples = &batching_.add_to(storage);
  }
  samples->all = all.storage;
}

bool Batching::Active::prepare(Session& session, const char* op, const ViewList& inputs,
                               const ViewList& outputs) const {
  const auto differs = [&](const View* x) { return batching_.differs(*x); };
  const bool varies = std::ranges::any_of(inputs, differs) || std::ranges::any_of(outputs, differs);
  for (const View* input : inputs) share(session, input->storage);
  for (const View* output : outputs) varies ? spread(session, op, *output) : share(session, output->storage);
  return varies;
}

void Batching::Active::launch(Session& session, DeviceState& device, const Launch& launch) {
  const Override outside(modes.recorder, outer_);
  if (prepare(session, launch.name, launch.inputs, launch.outputs))
    return launch_for_all(batching_, session, device, launch);
  session.run(device, launch);
}

void Batching::Active::transfer(Session& session, const View& to, const View& from) {
  const Override outside(modes.recorder, outer_);
  if (!prepare(session, "copy", {&from}, {&to})) return session.transfer(to, from);
  const View all_to = batching_.all_of(to);
  const View all_from = batching_.all_of(from);
  if (all_to.strides[0] == to.numel() && all_from.strides[0] == to.numel()) {
    return session.transfer(all_to.span(all_to.extent()), all_from.span(all_from.extent()));
  }
  for (std::int64_t i = 0; i < batching_.count_; ++i) session.transfer(all_to.selected(0, i), all_from.selected(0, i));
}

void Batching::Active::collective(Session& /*session*/, const std::shared_ptr<const Collective>& /*exchange*/,
                                  const View& /*to*/, const View& /*from*/) {
  fail<ValueError>("vmap: ranks cannot exchange tensors inside it; exchange its result");
}

void Batching::Active::before_host_access(Session& session, const Ref<Storage>& storage) {
  if (batching_.has_samples(*storage)) {
    fail<ValueError>(
        "{}: inside vmap it needs values on the host that differ between samples; choose with where(), or loop",
        Claimant::reader != nullptr ? Claimant::reader : "reading a tensor");
  }
  share(session, storage);
  if (outer_ != nullptr) outer_->before_host_access(session, storage);
}

void Batching::Active::with_all_samples(const View& x, const std::function<void(const View&)>& read) {
  const Override outside(modes.recorder, outer_);
  const View all = batching_.differs(x) ? batching_.all_of(x) : x;
  outer_ != nullptr ? outer_->with_all_samples(all, read) : read(all);
}

const View* Batching::Active::random_state() {
  if (!batching_.draw_states_) return outer_ != nullptr ? outer_->random_state() : nullptr;
  View& state = batching_.random_state_;
  if (!state.storage) {
    const Override outside(modes.recorder, outer_);
    state = batching_.argument(batching_.draw_states_());
    state.storage->samples->is_argument = false;
  }
  return &state;
}

void Batching::Active::touch_gradient(TensorImpl& leaf, bool reads) {
  if (!reads)
    fail<AutogradError>(
        "vmap: a tensor's grad() cannot hold one gradient for each sample; call tenon::grad in place of backward");
  if (outer_ != nullptr) outer_->touch_gradient(leaf, reads);
}

void Batching::Active::touch(TensorImpl& tensor) {
  if (outer_ != nullptr) outer_->touch(tensor);
}

void Batching::Active::touch_flag(HostFlag& flag, bool reads) {
  if (outer_ != nullptr) outer_->touch_flag(flag, reads);
}

void Batching::Active::begin_transaction() {
  if (outer_ != nullptr) outer_->begin_transaction();
}

void Batching::Active::end_transaction(bool commits) {
  if (outer_ != nullptr) outer_->end_transaction(commits);
}

}  // namespace tenon::detail
