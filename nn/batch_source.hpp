#pragma once

#include "autograd/session.hpp"

#include <tenon/data.hpp>

namespace tenon::detail {

/// Where a batch starts. With the dataset and the options, it decides the batch.
struct LoaderCursor {
  std::uint64_t seed = 0;
  std::int64_t epoch = 0;
  std::int64_t position = 0;
};

/// The samples of a batch that a shard takes.
struct ShardRange {
  std::int64_t first = 0;
  std::int64_t count = 0;
};

/// Throws `ValueError` for a shard that does not exist.
ShardRange shard_range(const char* op, const data::Shard& shard, std::int64_t samples);

/// A dataset, and how to cut it into batches. It never changes, so threads share it.
struct BatchSource {
  std::int64_t size;
  std::function<TensorList(std::span<const std::int64_t>)> fetch;
  data::DataLoaderOptions options;  ///< With the device filled in.
  Ref<Session> owner;               ///< Whose report counts the uploads.

  bool is_at_end(const LoaderCursor& at) const noexcept {
    return size - at.position < (options.drop_last ? options.batch_size : 1);
  }
  /// Where the next batch starts: `at`, unless its epoch has no more.
  LoaderCursor settled(const LoaderCursor& at) const noexcept {
    return is_at_end(at) ? LoaderCursor{at.seed, at.epoch + 1, 0} : at;
  }
  LoaderCursor after(const LoaderCursor& batch) const noexcept {
    return {batch.seed, batch.epoch, batch.position + std::min(options.batch_size, size - batch.position)};
  }
};

/// Makes batches for one thread, in a session and on a stream of its own: it neither draws from the training run's
/// generator nor queues its uploads behind the run's kernels.
class BatchMaker {
 public:
  explicit BatchMaker(const BatchSource& source);

  data::Batch make(const LoaderCursor& at);

 private:
  Tensor delivered(const Tensor& field);

  const BatchSource& source_;
  Ref<Session> session_;
};

}  // namespace tenon::detail
