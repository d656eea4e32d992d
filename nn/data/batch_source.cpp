// Fetches the samples at a position, and sends their batch to the device.

#include "nn/data/batch_source.hpp"

#include "autograd/random_state.hpp"
#include "core/fail.hpp"
#include "nn/data/sample_order.hpp"
#include "runtime/primitives.hpp"

#include <tenon/autograd.hpp>

namespace tenon::detail {

ShardRange shard_range(const char* op, const data::Shard& shard, std::int64_t samples) {
  if (shard.rank < 0 || shard.rank >= shard.count) {
    fail<ValueError>("{}: there is no rank {} among {} shards", op, shard.rank, shard.count);
  }
  const std::int64_t each = samples / shard.count;
  const std::int64_t larger = samples % shard.count;
  return {shard.rank * each + std::min<std::int64_t>(shard.rank, larger), each + (shard.rank < larger ? 1 : 0)};
}

BatchMaker::BatchMaker(const BatchSource& source)
    : source_(source), session_(Ref<Session>::make(Device::cpu(), "it loads data", source.owner->options())) {
  session_->random.seed = 0;  // Each batch brings its own, so the system's entropy is not needed.
}

data::Batch BatchMaker::make(const LoaderCursor& at) {
  const DeviceSession::Activation active(*session_);
  const NoGrad no_grad;
  const Autocast full_precision(std::nullopt);

  const auto [skipped, count] = shard_range("DataLoader", source_.options.shard.value_or(data::Shard()),
                                            source_.after(at).position - at.position);
  // An empty shard takes its shapes from one sample, so that no dataset has to make a batch of none.
  const std::int64_t first = at.position + (count > 0 ? skipped : 0);
  const std::uint64_t epoch_key = derived_key(at.seed, at.epoch);
  const std::array<std::uint64_t, 2> generator{derived_key(derived_key(epoch_key, 1), first), 0};
  copy_elements(random_state(), session_->upload(host_device(), generator.data(), {2}, int64));

  std::vector<std::int64_t> indices;
  for (std::int64_t i = first; i < first + std::max<std::int64_t>(count, 1); ++i) {
    indices.push_back(source_.options.shuffle ? shuffled_index(i, at.size, derived_key(epoch_key, 0)) : i);
  }
  data::Batch batch;
  for (const Tensor& field : source_.dataset.fetch(indices)) {
    if (!field.defined()) fail<ValueError>("DataLoader: the dataset left field {} of a batch undefined", batch.size());
    batch.push_back(delivered(count > 0 || field.dim() == 0 ? field : field.narrow(0, 0, 0)));
  }
  if (batch.empty()) fail<ValueError>("DataLoader: the dataset gave a batch without tensors");
  return batch;
}

Tensor BatchMaker::delivered(const Tensor& field) {
  const Device& device = *source_.options.device;
  // Contiguous, so that every batch of one shape fits one compiled plan.
  const Tensor dense = field.detach().contiguous();
  if (device.is_cpu() || !dense.device().is_cpu() || dense.numel() == 0) return dense.to(device);
  View uploaded = session_->allocate(device.state(), dense.shape(), dense.dtype());
  source_.owner->upload_bytes(session_->stream_context(device.state()), uploaded.storage->data(),
                              view_of(dense).word().pointer(), uploaded.storage->bytes());
  return make_tensor(std::move(uploaded));
}

}  // namespace tenon::detail
