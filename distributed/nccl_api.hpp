#pragma once

// The few functions of NCCL 2 and the CUDA driver that are used. Their ABI is stable, and declaring them here lets a
// build without either one use them where it runs. tests/distributed/fake_nccl.cpp holds this against their headers.

#include <array>
#include <cstddef>

namespace tenon::detail {

struct NcclApi {
  using Handle = void*;
  struct UniqueId {
    std::array<char, 128> bytes;
  };
  enum class Type : int { Bytes = 1, Int32 = 2, Int64 = 4, Float32 = 7, Float64 = 8 };
  enum class Op : int { Sum = 0, Product = 1, Max = 2, Min = 3 };

  /// Prefers the copies that the host program has linked. Throws `DeviceError` if one is missing.
  NcclApi();

  // NCCL's calls return 0 for success.
  int (*push_context)(Handle context);
  int (*pop_context)(Handle* context);
  int (*context_device)(int* device);
  int (*bus_id)(char* id, int length, int device);

  int (*version)(int* code);
  int (*unique_id)(UniqueId* id);
  int (*init_rank)(Handle* comm, int ranks, UniqueId id, int rank);
  int (*destroy)(Handle comm);
  int (*abort)(Handle comm);
  int (*all_reduce)(const void* from, void* to, std::size_t count, Type type, Op op, Handle comm, Handle stream);
  int (*broadcast)(const void* from, void* to, std::size_t count, Type type, int root, Handle comm, Handle stream);
  int (*all_gather)(const void* from, void* to, std::size_t count, Type type, Handle comm, Handle stream);
  const char* (*error_text)(int status);
};

}  // namespace tenon::detail
