#pragma once

// Opt-in: <tenon/tenon.hpp> does not include this, and a program that does links libtenon_distributed too.
// It needs no MPI header. Every rank must make the same calls in the same order; see docs/distributed.md.

#include <tenon/checkpoint.hpp>
#include <tenon/error.hpp>

#include <chrono>
#include <variant>

namespace tenon {
namespace detail {
class RankGroup;
}

namespace distributed {

/// A rank that has left, does not answer or makes another call, or a failure of MPI or NCCL.
struct TENON_API DistError : Error {
  using Error::Error;
};

enum class ReduceOp : std::uint8_t { Sum, Avg, Product, Min, Max };

/// What carries the tensors of a GPU. `Auto` is NCCL if each rank has a GPU of its own and NCCL starts, else MPI.
enum class Transport : std::uint8_t { Auto, Mpi, Nccl };

struct CommunicatorOptions {
  /// As for a `DeviceSession`. With `auto` or `cuda`, each local rank takes the next GPU, and makes it the current one.
  std::variant<std::string, Device> device = "auto";
  Transport transport = Transport::Auto;
  /// How long a call waits for the other ranks to reach it.
  std::chrono::duration<double> timeout = std::chrono::minutes(30);
  /// Ranks that may run on the same cores divide Tenon's and OpenBLAS's threads among them.
  bool share_cores = true;
};

/// A cheap handle to a group of processes, for one thread at a time.
class TENON_API Communicator {
 public:
  /// All ranks of the job. If nobody has started MPI, this does, and ends it when the program exits.
  /// If any rank cannot have its device or the transport, all throw `DeviceError`.
  explicit Communicator(const CommunicatorOptions& options = {});

  /// The ranks of an `MPI_Comm` of the host program. It is duplicated, so no message of the host's is disturbed.
  template <class MpiComm>
    requires std::is_pointer_v<MpiComm> || std::is_integral_v<MpiComm>
  static Communicator from_mpi(MpiComm comm, const CommunicatorOptions& options = {}) {
    return {std::as_bytes(std::span(&comm, 1)), options};
  }

  int rank() const noexcept;
  int size() const noexcept;
  /// Among the ranks on this machine.
  int local_rank() const noexcept;
  /// This rank's part of each batch.
  data::Shard shard() const noexcept { return {rank(), size()}; }
  /// This rank's device, for its `DeviceSession`.
  Device device() const;
  /// `Mpi` or `Nccl`, and why, in words for a person.
  Transport transport() const noexcept;
  const std::string& reason() const noexcept;

  /// Collectives take any dtype, layout and device, and work inside a compiled step. They throw `AutogradError` for a
  /// tensor that requires gradients, unless under `NoGrad`, and `DistError` if the ranks' calls differ.

  /// Combines the ranks' elements in place, and returns `x`. `Avg` needs a floating dtype.
  Tensor all_reduce(const Tensor& x, ReduceOp op = ReduceOp::Sum) const;
  /// Copies the elements of rank `src` in place, and returns `x`.
  Tensor broadcast(const Tensor& x, int src = 0) const;
  /// The ranks' tensors, stacked along a new first axis.
  Tensor all_gather(const Tensor& x) const;
  /// Waits until every rank's host is here. It does not wait for devices.
  void barrier() const;

  detail::RankGroup& state() const noexcept { return *group_; }

 private:
  Communicator(std::span<const std::byte> mpi_comm, const CommunicatorOptions& options);

  std::shared_ptr<detail::RankGroup> group_;
};

struct DistributedDataParallelOptions {
  /// Gradients travel in buckets of up to this many MiB; a larger one travels alone.
  double bucket_cap_mb = 25;
  /// Each `backward` ends by copying rank 0's buffers, such as running statistics, to the others.
  bool broadcast_buffers = true;
};

/// Keeps the ranks' copies of a model equal. The model itself is called as before.
class TENON_API DistributedDataParallel {
 public:
  /// Copies rank 0's parameters and buffers to the others. If the ranks' models or options differ, all throw a
  /// `ValueError` that names the first difference.
  DistributedDataParallel(const nn::Module& model, const Communicator& communicator,
                          const DistributedDataParallelOptions& options = {});

  /// `loss.backward()`, and then the average of the ranks' gradients, weighted by `samples`: how many terms this
  /// rank's loss is the mean of. With 0, this rank adds nothing, whatever its loss. A parameter that requires
  /// gradients and got none counts as zeros. Returns the same average of the losses, detached.
  Tensor backward(const Tensor& loss, std::int64_t samples, const BackwardOptions& options = {}) const;
  /// For a count that only the device knows, such as the tokens that are not padding.
  Tensor backward(const Tensor& loss, const Tensor& samples, const BackwardOptions& options = {}) const;

 private:
  nn::Module model_;
  Communicator communicator_;
  DistributedDataParallelOptions options_;
};

/// Rank 0 writes the file. Every rank returns once it is whole, or throws what rank 0 did.
TENON_API void save_checkpoint(const Communicator& communicator, const std::string& path, const TrainingState& state,
                               const SaveCheckpointOptions& options = {});

/// Every rank reads the file, whatever the number of ranks that saved it; if one cannot, all throw. Ranks that were
/// seeded differently stay as far apart as they were.
TENON_API io::Metadata load_checkpoint(const Communicator& communicator, const std::string& path,
                                       const TrainingState& state);

}  // namespace distributed
}  // namespace tenon
