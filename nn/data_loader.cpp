#include "nn/data_loader.hpp"

#include "kernels/fail.hpp"
#include "nn/prefetcher.hpp"
#include "nn/state_loading.hpp"

#include <tenon/ops/creation.hpp>
#include <tenon/ops/random.hpp>

namespace tenon {
namespace detail {

class LoaderState final : public Counted {
 public:
  LoaderState(BatchSource batches, std::uint64_t seed) : source(std::move(batches)), cursor_{seed} {}

  const LoaderCursor& cursor() const noexcept { return cursor_; }

  data::Batch next() {
    if (modes.recorder != nullptr) {
      fail<CompileError>("DataLoader: a compiled step would replay one batch; take it outside and pass it in");
    }
    const LoaderCursor at = source.settled(cursor_);
    // Not before the first batch is wanted, since a checkpoint may move the cursor until then.
    if (source.options.num_workers > 0 && !prefetcher_) prefetcher_.emplace(source, at);
    if (source.options.num_workers == 0 && !maker_) maker_.emplace(source);
    std::future<data::Batch> fetched = prefetcher_ ? prefetcher_->take() : std::future<data::Batch>();
    cursor_ = source.after(at);
    return prefetcher_ ? fetched.get() : maker_->make(at);
  }

  /// Empty at the end of an epoch. The cursor leaves the epoch only now, so that a run saved after the last batch
  /// resumes with whatever follows its loop.
  data::Batch next_in_epoch() {
    if (!source.is_at_end(cursor_)) return next();
    cursor_ = source.settled(cursor_);
    return {};
  }

  void seek(const LoaderCursor& to) {
    const auto first_batch = [&](const LoaderCursor& from) {
      const LoaderCursor at = source.settled(from);
      return std::tuple(at.seed, at.epoch, at.position);
    };
    if (first_batch(to) != first_batch(cursor_)) prefetcher_.reset();
    cursor_ = to;
  }

  const BatchSource source;

 private:
  LoaderCursor cursor_;
  std::optional<BatchMaker> maker_;
  std::optional<Prefetcher> prefetcher_;
};

namespace {

/// Far beyond any run, and far from overflow.
constexpr std::int64_t max_loader_epoch = std::int64_t{1} << 62;

std::int64_t loader_number(const StateDict& values, const char* key) { return values.at(key).item<std::int64_t>(); }

void check_loader_options(std::int64_t size, const data::DataLoaderOptions& options) {
  const auto require_at_least = [](const char* name, std::int64_t value, std::int64_t least) {
    if (value < least) fail<ValueError>("DataLoader: {} must be at least {}, not {}", name, least, value);
  };
  require_at_least("batch_size", options.batch_size, 1);
  require_at_least("num_workers", options.num_workers, 0);
  require_at_least("prefetch_factor", options.prefetch_factor, 1);
  require_at_least("the size of the dataset", size, 1);
  if (options.shard) shard_range("DataLoader", *options.shard, size);
  if (options.drop_last && size < options.batch_size) {
    fail<ValueError>("DataLoader: drop_last leaves no batch of {} from {} samples", options.batch_size, size);
  }
}

}  // namespace

std::string loader_misfit(const data::DataLoader& loader, const StateDict& values) {
  const std::int64_t size = loader.state().source.size;
  const std::int64_t saved_size = loader_number(values, "dataset_size");
  const std::int64_t epoch = loader_number(values, "epoch");
  const std::int64_t position = loader_number(values, "position");
  if (saved_size != size) return text("it was saved over {} samples, but the dataset has {}", saved_size, size);
  const bool exists = epoch >= 0 && epoch <= max_loader_epoch && position >= 0 && position <= size;
  return exists ? "" : text("there is no position {} of epoch {}", position, epoch);
}

}  // namespace detail

namespace data {

using detail::fail;

Tensor Shard::of(const Tensor& batch) const {
  if (batch.dim() == 0) fail<ShapeError>("Shard: a tensor of shape [] has no axis of samples");
  const detail::ShardRange range = detail::shard_range("Shard", *this, batch.size(0));
  return batch.narrow(0, range.first, range.count);
}

DataLoader::Iterator::Iterator(detail::LoaderState& state) : state_(&state), batch_(state.next_in_epoch()) {}

DataLoader::Iterator& DataLoader::Iterator::operator++() {
  batch_ = state_->next_in_epoch();
  return *this;
}

DataLoader::DataLoader(const TensorList& tensors, const DataLoaderOptions& options)
    : DataLoader(TensorDataset(tensors), options) {}

void DataLoader::open(std::int64_t size, Fetch fetch, const DataLoaderOptions& options) {
  detail::require_values("DataLoader");
  detail::check_loader_options(size, options);
  detail::BatchSource source{size, std::move(fetch), options, detail::Ref(&detail::current_session())};
  if (!options.device) source.options.device = DeviceSession::current().device();
  // Shards must agree on the order, and their sessions' generators need not.
  const bool draws_seed = !options.seed && !options.shard;
  const std::uint64_t seed =
      draws_seed ? randint(std::int64_t{1} << 62, {}).item<std::int64_t>() : options.seed.value_or(0);
  state_ = detail::Ref<detail::LoaderState>::make(std::move(source), seed);
}

detail::LoaderState& DataLoader::state() const noexcept { return *state_; }
Batch DataLoader::next() const { return state_->next(); }
std::int64_t DataLoader::epoch() const noexcept { return state_->cursor().epoch; }
std::int64_t DataLoader::position() const noexcept { return state_->cursor().position; }

std::int64_t DataLoader::size() const noexcept {
  const detail::BatchSource& source = state_->source;
  const std::int64_t batch_size = source.options.batch_size;
  return source.size / batch_size + (!source.options.drop_last && source.size % batch_size > 0 ? 1 : 0);
}

void DataLoader::set_epoch(std::int64_t epoch) const {
  if (epoch < 0 || epoch > detail::max_loader_epoch) fail<ValueError>("set_epoch: there is no epoch {}", epoch);
  state_->seek({state_->cursor().seed, epoch, 0});
}

StateDict DataLoader::state_dict() const {
  const auto stored = [](std::int64_t value) { return tensor(value, {.device = Device::cpu()}); };
  return {{"seed", stored(static_cast<std::int64_t>(state_->cursor().seed))},
          {"epoch", stored(epoch())},
          {"position", stored(position())},
          {"dataset_size", stored(state_->source.size)}};
}

void DataLoader::load_state_dict(const StateDict& values) const {
  std::vector<nn::NamedTensor> expected;
  for (const auto& [name, number] : state_dict()) expected.push_back({name, number});
  std::string problems = detail::StateLoading(expected, values).problems(true);
  if (problems.empty()) problems = detail::loader_misfit(*this, values);
  if (!problems.empty()) fail<ValueError>("load_state_dict: the values do not fit the DataLoader: {}", problems);
  state_->seek({static_cast<std::uint64_t>(detail::loader_number(values, "seed")),
                detail::loader_number(values, "epoch"), detail::loader_number(values, "position")});
}

}  // namespace data
}  // namespace tenon
