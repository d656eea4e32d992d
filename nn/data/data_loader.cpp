// `DataLoader`: its position, its loops and its state.

#include "nn/data/data_loader.hpp"

#include "core/fail.hpp"
#include "nn/data/prefetcher.hpp"

#include <tenon/ops/creation.hpp>
#include <tenon/ops/random.hpp>

namespace tenon {
namespace detail {
namespace {

/// Far beyond any run, and far from overflow.
constexpr std::int64_t max_loader_epoch = std::int64_t{1} << 62;
constexpr const char* next_epoch_key = "next_epoch";

std::int64_t loader_number(const StateDict& values, const char* key) { return values.at(key).item<std::int64_t>(); }

std::int64_t next_epoch_in(const StateDict& values) {
  return values.contains(next_epoch_key) ? loader_number(values, next_epoch_key) : loader_number(values, "epoch") + 1;
}

Tensor stored_number(std::int64_t value) { return tensor(value, {.device = Device::cpu()}); }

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

/// Hands out epochs: one to each loop, and one after another to `next()`.
class LoaderState final : public Counted {
 public:
  struct Loop {
    std::unique_ptr<EpochReader> reader;
    bool has_advanced = false;  ///< Beyond its first batch, unlike an iterator that was only looked at.
  };

  LoaderState(BatchSource batches, std::uint64_t seed) : supply_(std::move(batches)), seed_(seed) {}

  const BatchSource& source() const noexcept { return supply_.source; }

  /// Where the latest batch came from, or between loops where the next will.
  LoaderCursor cursor() const noexcept {
    if (latest_ != nullptr) return latest_->reader->cursor();
    return open_ ? open_->cursor() : LoaderCursor{seed_, next_epoch_, 0};
  }

  data::Batch next() {
    refuse_in_frozen_step("DataLoader");
    const Unrecorded at_once;
    if (!open_ || open_->is_at_end()) open_ = begin_epoch();
    latest_ = nullptr;
    is_loaded_ = false;
    return open_->take();
  }

  void enter(Loop& loop) {
    refuse_in_frozen_step("DataLoader");
    const Unrecorded at_once;
    // A run that was saved after its last batch resumes with an empty loop, and so with whatever follows that loop.
    if (!open_ || (open_->is_at_end() && !is_loaded_)) open_ = begin_epoch();
    loops_.push_back(&loop);
    give_open_epoch(loop);
  }

  /// Empty at the end of the loop's epoch.
  data::Batch next_in(Loop& loop) {
    refuse_in_frozen_step("DataLoader");
    const Unrecorded at_once;
    if (is_loaded_) give_open_epoch(loop);
    latest_ = &loop;
    if (!loop.reader->is_at_end()) return loop.reader->take();
    leave(loop);
    return {};
  }

  void leave(Loop& loop) noexcept {
    std::erase(loops_, &loop);
    if (latest_ == &loop) latest_ = nullptr;
    loop.reader.reset();
  }

  void set_epoch(std::int64_t epoch) noexcept {
    open_.reset();
    is_loaded_ = false;
    latest_ = nullptr;
    next_epoch_ = epoch;
  }

  StateDict state_dict() const {
    // A run resumes in the loop that is under way, also just after another one has ended inside it.
    const auto is_under_way = [&](const Loop* loop) { return loop == latest_ || loop->has_advanced; };
    const auto loop = std::find_if(loops_.rbegin(), loops_.rend(), is_under_way);
    const EpochReader* reader = loop != loops_.rend() && !is_loaded_ ? (*loop)->reader.get() : open_.get();
    const LoaderCursor at = reader != nullptr ? reader->cursor() : start_of_next_epoch();
    StateDict values{{"seed", stored_number(static_cast<std::int64_t>(at.seed))},
                     {"epoch", stored_number(at.epoch)},
                     {"position", stored_number(at.position)},
                     {"dataset_size", stored_number(at.size)}};
    if (reader != nullptr && next_epoch_ != at.epoch + 1) values.emplace(next_epoch_key, stored_number(next_epoch_));
    return values;
  }

  void load(const LoaderCursor& at, std::int64_t next_epoch) {
    auto reader = std::make_unique<EpochReader>(supply_, at);
    set_epoch(next_epoch);
    seed_ = at.seed;
    open_ = std::move(reader);
    is_loaded_ = true;
  }

 private:
  LoaderCursor start_of_next_epoch() const { return {seed_, next_epoch_, 0, source().dataset.size()}; }

  std::unique_ptr<EpochReader> begin_epoch() {
    const LoaderCursor start = start_of_next_epoch();
    check_loader_options(start.size, source().options);
    auto reader = std::make_unique<EpochReader>(supply_, start);
    ++next_epoch_;
    return reader;
  }

  void give_open_epoch(Loop& loop) noexcept {
    loop.reader = std::move(open_);
    is_loaded_ = false;
  }

  BatchSupply supply_;
  std::uint64_t seed_;
  std::int64_t next_epoch_ = 0;        ///< The first that has not been begun.
  std::unique_ptr<EpochReader> open_;  ///< An epoch that has been begun, and that no loop has.
  bool is_loaded_ = false;             ///< `open_` is a loaded position, from which no batch has been taken.
  std::vector<const Loop*> loops_;
  const Loop* latest_ = nullptr;  ///< The one that took the latest batch, while it lasts.
};

/// What an iterator and its copies point to.
class LoaderLoop final : public Counted {
 public:
  explicit LoaderLoop(LoaderState& loader) : loader_(&loader) { loader.enter(loop_); }
  ~LoaderLoop() override { loader_->leave(loop_); }

  data::Batch first() { return loader_->next_in(loop_); }
  data::Batch next() {
    loop_.has_advanced = true;
    return loop_.reader ? loader_->next_in(loop_) : data::Batch();
  }

 private:
  Ref<LoaderState> loader_;
  LoaderState::Loop loop_;
};

StateTargets loader_targets(const data::DataLoader& loader) {
  StateDict numbers = loader.state_dict();
  numbers.erase(next_epoch_key);
  StateTargets targets = targets_of(numbers);
  targets.push_back({next_epoch_key, stored_number(0), false});
  return targets;
}

std::string loader_misfit(const data::DataLoader& loader, const StateDict& values) {
  const std::int64_t size = loader.state().source().dataset.size();
  const std::int64_t saved_size = loader_number(values, "dataset_size");
  const std::int64_t epoch = loader_number(values, "epoch");
  const std::int64_t position = loader_number(values, "position");
  if (saved_size != size) return text("it was saved over {} samples, but the dataset has {}", saved_size, size);
  if (epoch < 0 || epoch > max_loader_epoch || position < 0 || position > size) {
    return text("there is no position {} of epoch {}", position, epoch);
  }
  const std::int64_t next_epoch = next_epoch_in(values);
  return next_epoch >= 0 && next_epoch <= max_loader_epoch + 1 ? "" : text("there is no epoch {}", next_epoch);
}

}  // namespace detail

namespace data {

using detail::fail;

Tensor Shard::of(const Tensor& batch) const {
  if (batch.dim() == 0) fail<ShapeError>("Shard: a tensor of shape [] has no axis of samples");
  const detail::ShardRange range = detail::shard_range("Shard", *this, batch.size(0));
  return batch.narrow(0, range.first, range.count);
}

DataLoader::Iterator::Iterator(detail::LoaderState& state)
    : loop_(detail::Ref<detail::LoaderLoop>::make(state)), batch_(loop_->first()) {}

DataLoader::Iterator& DataLoader::Iterator::operator++() {
  batch_ = loop_->next();
  return *this;
}

DataLoader::DataLoader(const TensorList& tensors, const DataLoaderOptions& options)
    : DataLoader(TensorDataset(tensors), options) {}

void DataLoader::open(detail::DatasetCalls dataset, const DataLoaderOptions& options) {
  const detail::HostRead reading("DataLoader");
  detail::check_loader_options(dataset.size(), options);
  detail::BatchSource source{std::move(dataset), options, detail::Ref(&detail::current_session())};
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

std::int64_t DataLoader::size() const {
  const detail::BatchSource& source = state_->source();
  const auto [batches, rest] = std::div(source.dataset.size(), source.options.batch_size);
  return batches + (!source.options.drop_last && rest > 0 ? 1 : 0);
}

void DataLoader::set_epoch(std::int64_t epoch) const {
  if (epoch < 0 || epoch > detail::max_loader_epoch) fail<ValueError>("set_epoch: there is no epoch {}", epoch);
  state_->set_epoch(epoch);
}

StateDict DataLoader::state_dict() const { return state_->state_dict(); }

void DataLoader::load_state_dict(const StateDict& values) const {
  using detail::loader_number;
  std::string problems = detail::StateLoading(detail::loader_targets(*this), values).problems(true);
  if (problems.empty()) problems = detail::loader_misfit(*this, values);
  if (!problems.empty()) fail<ValueError>("load_state_dict: the values do not fit the DataLoader: {}", problems);
  state_->load({static_cast<std::uint64_t>(loader_number(values, "seed")), loader_number(values, "epoch"),
                loader_number(values, "position"), loader_number(values, "dataset_size")},
               detail::next_epoch_in(values));
}

}  // namespace data
}  // namespace tenon
