// Allocates, launches and transfers for a session, and counts it all.

#include "runtime/session.hpp"

#include "core/fail.hpp"
#include "core/log.hpp"
#include "runtime/fallback.hpp"
#include "runtime/profile_log.hpp"
#include "runtime/provenance.hpp"
#include "runtime/transaction.hpp"

#include <algorithm>
#include <cstring>

namespace tenon::detail {

Session::Session(const Device& device, std::string reason, const SessionOptions& options)
    : own_context_(device.state()), reason_(std::move(reason)), options_(PackedOptions{options}) {}

StreamContext& Session::other_context(DeviceState& device) {
  const std::scoped_lock lock(mutex_);
  for (StreamContext& context : other_contexts_) {
    if (&context.device() == &device) return context;
  }
  return other_contexts_.emplace_back(device);
}

Ref<Storage> Session::allocate_bytes(DeviceState& device, std::size_t bytes) {
  auto storage = Ref<Storage>::make(device, bytes);
  if (modes.recorder != nullptr) {
    modes.recorder->adopt(*this, storage);
  } else {
    storage->allocate(stream_context(device).queue());
    if (modes.transaction != nullptr) modes.transaction->keep(storage);
  }
  return storage;
}

View Session::allocate(DeviceState& device, const Shape& shape, const Strides& strides, DType dtype) {
  return {allocate_bytes(device, element_count(shape) * element_size(dtype)), shape, strides, 0, dtype};
}

View Session::upload(DeviceState& device, const void* values, const Shape& shape, DType dtype) {
  const Override recorder(modes.recorder, is_freezing() ? modes.recorder : nullptr);  // `values` will not last.
  View view = allocate(device, shape, dtype);
  const std::size_t bytes = view.storage->bytes();
  if (bytes == 0) return view;
  if (is_freezing()) {
    // The step may write to its tensor, so each replay starts from a constant copy.
    View constant = view.span(view.extent());
    constant.storage = make_storage(host_device(), bytes, host_device().queue(0));
    std::memcpy(constant.storage->data(), values, bytes);
    modes.recorder->adopt(*this, constant.storage);
    transfer(view.span(view.extent()), constant);
  } else {
    upload_bytes(stream_context(device), view.storage->data(), values, bytes);
  }
  if (tracks_provenance()) {
    set_provenance(*view.storage, std::hash<std::string_view>()({static_cast<const char*>(values), bytes}));
  }
  return view;
}

void Session::run(DeviceState& device, const Launch& launch) {
  if (element_count(launch.shape) == 0) {
    const auto is_empty = [](const View* output) { return output->numel() == 0; };
    if (launch.program == nullptr || std::ranges::all_of(launch.outputs, is_empty)) return;
  }
  if (tracks_provenance()) [[unlikely]] {
    track_launch(launch);
  } else if (!modes.runs_deferred) {
    for (const View* output : launch.outputs) output->storage->bump_version();
  }
  if (modes.recorder != nullptr) {
    for (const View* input : launch.inputs) modes.recorder->require_values(*input);
    return modes.recorder->launch(*this, device, launch);
  }
  run_now(device, launch);
}

void Session::run_now(DeviceState& device, const Launch& launch) {
  StreamContext& target = stream_context(device);
  std::shared_ptr<const StreamContext::Entry> entry = target.prepare(launch);
  const backend::Prepared& prepared = entry->prepared;
  if (!prepared.kernel) [[unlikely]] {
    const Fallback fallback(*this, device, launch, prepared.refusal);
    fallback.count();
    return fallback.run(launch);
  }

  Queue& queue = target.queue();
  Ref<Storage> workspace;
  if (prepared.workspace_bytes > 0) workspace = allocate_bytes(device, prepared.workspace_bytes);
  SmallVector<Word, 16> words;
  for (const View* input : launch.inputs) {
    words.push_back(input->word());
    if (input->storage) input->storage->before_read(queue);
  }
  for (const View* output : launch.outputs) {
    output->storage->before_write(queue);
    words.push_back(output->word());
  }
  void* const scratch = workspace ? workspace->data() : nullptr;
  if (modes.transaction != nullptr) {
    return modes.transaction->add_launch(*this, target, launch, std::move(entry), {words.data(), words.size()},
                                         scratch);
  }
  const auto enqueue = [&] { queue.launch(*prepared.kernel, {words.data(), words.size()}, scratch); };
  profiled(target, [&] { return work_of(launch); }, enqueue);
  count(&target == &own_context_ ? DeviceLaunches : OtherLaunches);
}

void Session::run(const DenseMap& map) {
  LaunchKey key;
  write_key(map, key);
  const std::shared_ptr<const StreamContext::Entry> entry = own_context_.find(key);
  if (!entry || modes.transaction != nullptr || is_profiling()) [[unlikely]] {
    return run_in_full(map, key);
  }
  std::array<Word, DenseMap::max_inputs + 1> words;
  for (std::size_t i = 0; i < map.inputs.size(); ++i) words[i] = map.inputs[i]->word();
  words[map.inputs.size()] = map.output.word();
  map.output.storage->bump_version();
  own_context_.queue().launch(*entry->prepared.kernel, {words.data(), map.inputs.size() + 1}, nullptr);
  count(DeviceLaunches);
}

void Session::run_in_full(const DenseMap& map, const LaunchKey& key) {
  const Launch launch{{OpKind::Map, map.name, map.output.shape, &map.program}, map.inputs, {&map.output}};
  run(device(), launch);
  if (map.output.numel() == 0) return;
  auto entry = own_context_.prepare(launch);
  if (entry->prepared.workspace_bytes == 0) own_context_.remember(key, std::move(entry));
}

void Session::note_round_trip(const DeviceState& device, const char* op, const std::string& refusal) {
  const std::string cause = text("{}: {} cannot run it ({})", op, device.id(), refusal);
  if (options().strict) fail<DeviceError>("{}, and strict mode forbids a round trip through the CPU", cause);
  std::unique_lock lock(mutex_);
  const auto known = std::ranges::find(fallbacks_, op, &SessionReport::Fallback::op);
  if (known != fallbacks_.end()) {
    ++known->count;
    return;
  }
  fallbacks_.push_back({op, refusal, 1});
  lock.unlock();
  warn(text("{}, so it makes a round trip through the CPU", cause));
}

void Session::transfer(const View& to, const View& from) {
  if (to.numel() == 0) return;
  if (is_complex(to.dtype)) {
    const auto reals = [](const View& span) { return span.as_reals().span(span.as_reals().extent()); };
    return transfer(reals(to), reals(from));
  }
  if (!to.device()->is_host() && !from.device()->is_host()) {
    const View relay = allocate(host_device(), to.shape, to.dtype);
    transfer(relay, from);
    return transfer(to, relay);
  }
  if (!modes.runs_deferred) tracks_provenance() ? track_transfer(to, from) : to.storage->bump_version();
  if (modes.recorder != nullptr) {
    modes.recorder->require_values(from);
    return modes.recorder->transfer(*this, to, from);
  }
  StreamContext& context = stream_context(from.device()->is_host() ? *to.device() : *from.device());
  if (modes.transaction == nullptr) return transfer_now(context, to, from);
  modes.transaction->add_transfer([this, &context, to, from] { transfer_now(context, to, from); });
}

void Session::transfer_now(StreamContext& context, const View& to, const View& from) {
  const std::size_t bytes = to.numel() * element_size(to.dtype);
  const void* const source = from.word().pointer();
  if (from.device()->is_host()) {
    to.storage->before_write(context.queue());
    upload_bytes(context, to.word().pointer(), source, bytes);
  } else {
    to.storage->before_write(to.device()->queue(0));
    from.storage->before_read(context.queue());
    download_bytes(context, to.word().pointer(), source, bytes);
  }
}

void Session::upload_bytes(StreamContext& context, void* to, const void* from, std::size_t bytes) {
  const auto enqueue = [&] { context.queue().upload(to, from, bytes); };
  if (context.device().is_host()) return enqueue();
  profiled_transfer(context, "upload", bytes, enqueue);
  count(Uploads);
  count(UploadedBytes, bytes);
}

void Session::download_bytes(StreamContext& context, void* to, const void* from, std::size_t bytes) {
  profiled_transfer(context, "download", bytes, [&] { context.queue().download(to, from, bytes); });
  count(Downloads);
  count(DownloadedBytes, bytes);
}

void Session::count_launches(const DeviceState& device, std::uint64_t kernels, std::uint64_t graphs) noexcept {
  count(&device == &own_context_.device() ? DeviceLaunches : OtherLaunches, kernels);
  if (graphs > 0) count(GraphLaunches, graphs);
}

void Session::synchronize() {
  Claimant::settle_own("synchronize");
  own_context_.queue().synchronize();
  const std::scoped_lock lock(mutex_);
  for (const StreamContext& context : other_contexts_) context.queue().synchronize();
}

SessionReport Session::report() const {
  Claimant::settle_own("report");
  SessionReport report{.device = device().id(),
                       .reason = reason_,
                       .device_launches = counters_[DeviceLaunches],
                       .other_launches = counters_[OtherLaunches],
                       .decompositions = counters_[Decompositions],
                       .graph_launches = counters_[GraphLaunches],
                       .uploads = {counters_[Uploads], counters_[UploadedBytes]},
                       .downloads = {counters_[Downloads], counters_[DownloadedBytes]}};
  const std::scoped_lock lock(mutex_);
  std::ranges::copy_if(fallbacks_, std::back_inserter(report.fallbacks),
                       [](const auto& fallback) { return fallback.count > 0; });
  return report;
}

void Session::reset_report() {
  Claimant::settle_own("reset_report");
  for (std::atomic<std::uint64_t>& counter : counters_) counter = 0;
  const std::scoped_lock lock(mutex_);
  for (SessionReport::Fallback& fallback : fallbacks_) fallback.count = 0;  // Kept, so that it warns only once.
}

}  // namespace tenon::detail
