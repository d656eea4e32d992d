// Runs collectives as MPI calls, in messages of a bounded size.

#include "distributed/mpi_link.hpp"

#include "core/fail.hpp"
#include "distributed/mpi_channel.hpp"

#include <cstring>
#include <gsl/narrow>

namespace tenon::detail {
namespace {

/// MPI counts in `int`.
constexpr std::size_t max_message_bytes = std::size_t{1} << 30;

MPI_Comm communicator_from(std::span<const std::byte> bytes) {
  MPI_Comm comm = MPI_COMM_WORLD;
  if (bytes.empty()) {
    start_mpi();
    return comm;
  }
  const std::span<std::byte> handle = std::as_writable_bytes(std::span(&comm, 1));
  if (bytes.size() != handle.size()) {
    fail<ValueError>("Communicator: that is not an MPI_Comm of the MPI that Tenon was built with");
  }
  std::memcpy(handle.data(), bytes.data(), bytes.size());
  return comm;
}

MPI_Datatype mpi_type(DType dtype) {
  if (is_floating_point(dtype)) return dtype == float64 ? MPI_DOUBLE : MPI_FLOAT;
  return dtype == int64 ? MPI_INT64_T : MPI_INT32_T;
}

MPI_Op mpi_op(distributed::ReduceOp op) {
  using enum distributed::ReduceOp;
  if (op == Min || op == Max) return op == Min ? MPI_MIN : MPI_MAX;
  return op == Product ? MPI_PROD : MPI_SUM;
}

void all_reduce(const MpiChannel& channel, void* values, int count, MPI_Datatype type, MPI_Op op) {
  run_mpi("MPI_Iallreduce", [&](MPI_Request* request) {
    return MPI_Iallreduce(MPI_IN_PLACE, values, count, type, op, channel.all(), request);
  });
}

void all_gather(const MpiChannel& channel, const void* input, void* output, std::size_t bytes) {
  const int length = gsl::narrow<int>(bytes);
  run_mpi("MPI_Iallgather", [&](MPI_Request* request) {
    return MPI_Iallgather(input, length, MPI_BYTE, output, length, MPI_BYTE, channel.all(), request);
  });
}

template <class Send>
void in_messages(void* bytes, std::size_t count, const Send& send) {
  for (std::size_t done = 0; done < count; done += max_message_bytes) {
    send(static_cast<std::byte*>(bytes) + done, gsl::narrow<int>(std::min(count - done, max_message_bytes)));
  }
}

}  // namespace

MpiLink::MpiLink(std::span<const std::byte> comm, std::chrono::duration<double> timeout)
    : channel_(MpiChannel::open(communicator_from(comm), timeout)), rank_(channel_->rank()), size_(channel_->size()) {
  const std::vector<std::string> machines = all_texts(MpiChannel::machine_name());
  for (int other = 0; other < size_; ++other) {
    if (other == rank_) local_rank_ = static_cast<int>(local_ranks_.size());
    if (machines[other] == machines[rank_]) local_ranks_.push_back(other);
  }
}

MpiLink::~MpiLink() { channel_->leave(); }

bool MpiLink::is_inherited() const noexcept { return channel_->is_inherited(); }

bool MpiLink::leave_together() noexcept {
  channel_->leave();
  return channel_->has_everyone_left();
}

void MpiLink::agree(const char* op, const std::string& description) {
  if (channel_->meet(op, std::hash<std::string>()(description))) return;
  const std::string expected = first_of(description);
  const std::string other = first_of(description == expected ? "" : text("rank {} is at {}", rank_, description));
  fail<distributed::DistError>("{}: the ranks' calls differ: rank 0 is at {}, but {}", op, expected, other);
}

void MpiLink::broadcast(void* bytes, std::size_t count, int source) const {
  in_messages(bytes, count, [&](void* part, int length) {
    run_mpi("MPI_Ibcast",
            [&](MPI_Request* request) { return MPI_Ibcast(part, length, MPI_BYTE, source, channel_->all(), request); });
  });
}

void MpiLink::carry(const CollectiveCall& call, const void* input, void* output) const {
  using enum CollectiveCall::Kind;
  const std::size_t bytes = call.bytes();
  if (call.kind == Barrier || bytes == 0) return;
  if (call.kind == Broadcast) return broadcast(output, bytes, call.source);
  if (call.kind == AllReduce) {
    return in_messages(output, bytes, [&](void* part, int length) {
      const int count = length / static_cast<int>(element_size(call.dtype));
      all_reduce(*channel_, part, count, mpi_type(call.dtype), mpi_op(call.op));
    });
  }
  if (bytes * size_ <= max_message_bytes) return all_gather(*channel_, input, output, bytes);
  auto* const rows = static_cast<std::byte*>(output);
  std::memcpy(rows + rank_ * bytes, input, bytes);
  for (int source = 0; source < size_; ++source) broadcast(rows + source * bytes, bytes, source);
}

std::string MpiLink::first_of(const std::string& mine) const {
  int first = mine.empty() ? size_ : rank_;
  all_reduce(*channel_, &first, 1, MPI_INT, MPI_MIN);
  if (first == size_) return {};
  std::uint64_t length = mine.size();
  broadcast(&length, sizeof(length), first);
  std::string found = mine;
  found.resize(length);
  broadcast(found.data(), found.size(), first);
  return found;
}

std::string MpiLink::first_text(const char* op, const std::string& mine) {
  agree(op, op);
  return first_of(mine);
}

std::vector<std::string> MpiLink::local_texts(const char* op, const std::string& mine) {
  agree(op, op);
  const std::vector<std::string> all = all_texts(mine);
  std::vector<std::string> texts;
  texts.reserve(local_ranks_.size());
  for (const int other : local_ranks_) texts.push_back(all[other]);
  return texts;
}

std::vector<std::string> MpiLink::all_texts(const std::string& mine) const {
  std::string joined(mine.size() * size_, '\0');
  all_gather(*channel_, mine.data(), joined.data(), mine.size());
  std::vector<std::string> texts;
  texts.reserve(size_);
  for (int other = 0; other < size_; ++other) texts.push_back(joined.substr(other * mine.size(), mine.size()));
  return texts;
}

}  // namespace tenon::detail
