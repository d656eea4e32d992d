#pragma once

// Collectives on host memory, through MPI.

#include "distributed/call.hpp"

#include <string>
#include <vector>

namespace tenon::detail {

class MpiChannel;

/// Exchanges of host memory among a group of ranks.
class MpiLink : Scope {
 public:
  /// From the bytes of an `MPI_Comm`; without any, all ranks of the job.
  MpiLink(std::span<const std::byte> comm, std::chrono::duration<double> timeout);
  ~MpiLink();

  int rank() const noexcept { return rank_; }
  int size() const noexcept { return size_; }
  int local_rank() const noexcept { return local_rank_; }
  /// Whether this process is a forked child of the rank.
  bool is_inherited() const noexcept;

  /// Waits for all ranks. Unless all are about to do the same, all throw `DistError`.
  void agree(const char* op, const std::string& description);
  /// Comes after `agree`.
  void carry(const CollectiveCall& call, const void* input, void* output) const;

  /// The text of the first rank that has one; empty if none has. No `agree` need come first.
  std::string first_text(const char* op, const std::string& mine);
  /// The texts of the ranks on this machine, which must have one length.
  std::vector<std::string> local_texts(const char* op, const std::string& mine);

  /// Leaves, waits for the others, and tells whether they left too.
  bool leave_together() noexcept;

 private:
  std::string first_of(const std::string& mine) const;
  std::vector<std::string> all_texts(const std::string& mine) const;
  void broadcast(void* bytes, std::size_t count, int source) const;

  std::shared_ptr<MpiChannel> channel_;
  int rank_ = 0;
  int size_ = 1;
  int local_rank_ = 0;
  std::vector<int> local_ranks_;  ///< Those on this machine.
};

}  // namespace tenon::detail
