#pragma once

// Collectives on GPU memory, through NCCL.

#include "distributed/mpi_link.hpp"
#include "distributed/nccl_api.hpp"

#include <tenon/backend/device.hpp>

namespace tenon::detail {

/// Exchanges of one GPU's memory, on a stream of their own so that kernels go on meanwhile.
class NcclLink : Scope {
 public:
  /// All ranks get one, or else all get null and the same `refusal`.
  static std::unique_ptr<NcclLink> connect(MpiLink& mpi, const Device& device, std::string& refusal);
  ~NcclLink();

  /// `2.28.9`.
  std::string version() const;
  /// Enqueues it after all that `stream` holds now. The ranks have agreed on it.
  void start(const CollectiveCall& call, const void* input, void* output, backend::Stream& stream);
  /// Makes later work on `stream` wait for all that has been started.
  void finish(backend::Stream& stream);

 private:
  NcclLink(MpiLink& mpi, const Device& device);

  /// Calls `action` with the GPU's context current.
  template <class Action>
  auto in_context(const Action& action) const;
  void check(int status, const char* function) const;
  std::string card_id() const;
  std::string new_unique_id() const;
  void join(const std::string& unique_id);

  MpiLink& mpi_;
  Device device_;
  NcclApi api_;
  void* context_;
  std::unique_ptr<backend::Stream> stream_;
  std::unique_ptr<backend::Event> ready_;
  std::unique_ptr<backend::Event> done_;
  NcclApi::Handle comm_ = nullptr;
  bool has_all_ranks_ = false;
};

}  // namespace tenon::detail
