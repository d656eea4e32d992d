#pragma once

// From a position in an epoch to its batch.

#include "runtime/session.hpp"

#include <tenon/data.hpp>

namespace tenon::detail {

/// Where a batch starts. With the dataset and the options, it decides the batch.
struct LoaderCursor {
  std::uint64_t seed = 0;
  std::int64_t epoch = 0;
  std::int64_t position = 0;
  std::int64_t size = 0;  ///< Of the dataset, when the epoch began.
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
  DatasetCalls dataset;
  data::DataLoaderOptions options;  ///< With the device filled in.
  Ref<Session> owner;               ///< Whose report counts the uploads.

  bool is_at_end(const LoaderCursor& at) const noexcept {
    return at.size - at.position < (options.drop_last ? options.batch_size : 1);
  }
  LoaderCursor after(LoaderCursor batch) const noexcept {
    batch.position += std::min(options.batch_size, batch.size - batch.position);
    return batch;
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
