#pragma once

// Datasets, and the loader that shuffles, batches and prefetches them.

#include <tenon/state_dict.hpp>

#include <concepts>
#include <iterator>

namespace tenon {
namespace detail {
class LoaderLoop;
class LoaderState;

/// A dataset of any type.
struct DatasetCalls {
  std::function<std::int64_t()> size{};
  std::function<TensorList(std::span<const std::int64_t>)> fetch{};
  std::function<std::uint64_t()> revision{};  ///< Changes with the samples; empty if the dataset cannot tell.
};

}  // namespace detail

namespace data {

/// One tensor for each field of a sample, such as the input and the label, with the samples along axis 0.
using Batch = std::vector<Tensor>;

/// A dataset whose `get(index)` gives one sample: a tensor, or a list of them. The loader stacks the samples.
template <class D>
concept SampleDataset = requires(const D& dataset, std::int64_t index) {
  { dataset.size() } -> std::integral;
  TensorList{dataset.get(index)};
};

/// A dataset whose `get_batch(indices)` gives a whole batch: to pad it, or to save the work of stacking.
template <class D>
concept BatchDataset = requires(const D& dataset, std::span<const std::int64_t> indices) {
  { dataset.size() } -> std::integral;
  TensorList{dataset.get_batch(indices)};
};

/// Sample i is row i of each tensor. The tensors may be on any device, and are not copied: a loader's next batch shows
/// any write to them.
class TENON_API TensorDataset {
 public:
  /// Throws `ShapeError` unless all have the same size along axis 0.
  explicit TensorDataset(const TensorList& tensors);

  std::int64_t size() const { return tensors_[0].size(0); }
  TensorList get(std::int64_t index) const;
  Batch get_batch(std::span<const std::int64_t> indices) const;

 private:
  friend class DataLoader;

  /// Changes with every write to the tensors.
  std::uint64_t revision() const;

  TensorList tensors_;
};

/// One of `count` consecutive parts of a batch. Their sizes differ by at most one, the larger first, so the last ones
/// are empty if the batch has fewer than `count` samples.
struct TENON_API Shard {
  int rank = 0;
  int count = 1;

  /// A view of this part of axis 0. Throws `ValueError` unless `rank` is from 0 to `count - 1`.
  Tensor of(const Tensor& batch) const;
};

struct DataLoaderOptions {
  std::int64_t batch_size = 1;
  bool shuffle = false;
  bool drop_last = false;  ///< Leaves out an epoch's last batch if it is short.
  /// Decides each epoch's order, and the random ops of the dataset. By default, drawn from the current session.
  std::optional<std::uint64_t> seed{};
  int num_workers = 1;             ///< Threads that load in the background. With 0, the caller loads each batch.
  int prefetch_factor = 2;         ///< Batches that are loaded ahead, for each worker.
  std::optional<Device> device{};  ///< Where batches go. By default, the current session's.
  /// Loads only this part of each batch. Sizes and positions still count all parts, and `seed` is 0 by default.
  std::optional<Shard> shard{};
};

/// A cheap handle to a position in a dataset, and the threads that load what comes next. Copies share them, and must
/// be used by one thread at a time. The batches do not depend on the number of workers.
class TENON_API DataLoader {
 public:
  class TENON_API Iterator {
   public:
    using value_type = Batch;
    using difference_type = std::ptrdiff_t;

    explicit Iterator(detail::LoaderState& state);
    const Batch& operator*() const noexcept { return batch_; }
    Iterator& operator++();
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const noexcept { return batch_.empty(); }

   private:
    detail::Ref<detail::LoaderLoop> loop_;
    Batch batch_;
  };

  /// Keeps the dataset, whose const members the workers call at the same time, in sessions on the CPU. They load
  /// ahead only within an epoch, so the dataset and its size may change between epochs.
  /// Throws `ValueError` for a bad option, or a dataset too small for one batch.
  template <class Dataset>
    requires SampleDataset<Dataset> || BatchDataset<Dataset>
  explicit DataLoader(Dataset dataset, const DataLoaderOptions& options = {}) {
    const auto kept = std::make_shared<const Dataset>(std::move(dataset));
    detail::DatasetCalls calls{.size = [kept] { return static_cast<std::int64_t>(kept->size()); }};
    if constexpr (BatchDataset<Dataset>) {
      calls.fetch = [kept](std::span<const std::int64_t> at) { return TensorList{kept->get_batch(at)}; };
    } else {
      calls.fetch = stacking([kept](std::int64_t index) { return TensorList{kept->get(index)}; });
    }
    if constexpr (std::derived_from<Dataset, TensorDataset>) {
      calls.revision = [kept] { return kept->TensorDataset::revision(); };
    }
    open(std::move(calls), options);
  }
  /// Over a `TensorDataset`.
  explicit DataLoader(const TensorList& tensors, const DataLoaderOptions& options = {});

  /// The number of batches in an epoch.
  std::int64_t size() const;

  /// Each loop has an epoch of its own, which ends when the loop is left. It is a whole one, unless `next()` or a
  /// loaded position has begun it. What the dataset throws is thrown when the turn of its batch comes.
  Iterator begin() const { return Iterator(state()); }
  std::default_sentinel_t end() const noexcept { return {}; }
  /// The batches one by one, epoch after epoch without end. A batch that throws counts as taken.
  Batch next() const;

  /// Counts from 0. Between loops, the one that the next loop will take.
  std::int64_t epoch() const noexcept;
  /// How many samples of this epoch have been taken. Those loaded ahead do not count.
  std::int64_t position() const noexcept;
  /// The next loop, or `next()`, starts this epoch.
  void set_epoch(std::int64_t epoch) const;

  /// A copy of `seed`, `epoch`, `position` and `dataset_size`; and of `next_epoch`, after a loop inside a loop.
  StateDict state_dict() const;
  /// Throws `ValueError`, and stays where it is, if that is not the state of a loader over as many samples.
  void load_state_dict(const StateDict& values) const;

  detail::LoaderState& state() const noexcept;

 private:
  using Fetch = std::function<TensorList(std::span<const std::int64_t>)>;

  static Fetch stacking(std::function<TensorList(std::int64_t)> get);
  void open(detail::DatasetCalls dataset, const DataLoaderOptions& options);

  detail::Ref<detail::LoaderState> state_;
};

}  // namespace data
}  // namespace tenon
