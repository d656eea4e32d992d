// Allocates aligned host memory, and keeps each thread's scratch.

#include "kernels/cpu/memory.hpp"

#include "core/fail.hpp"
#include "core/layout.hpp"

#include <pthread.h>
#include <sys/mman.h>

#include <array>
#include <cstdlib>

namespace tenon::detail::cpu {
namespace {

constexpr std::size_t huge_page = 2 << 20;

struct Scratch {
  void* memory;
  std::size_t bytes;
};
constinit thread_local std::array<Scratch, 4> thread_scratches{};

/// Through a key, because the destructors of a host's thread-local and static objects may still run kernels.
void free_scratch_with_thread() {
  static const pthread_key_t key = [] {
    pthread_key_t made{};
    pthread_key_create(&made, [](void* /*value*/) {
      for (Scratch& scratch : thread_scratches) std::free(std::exchange(scratch, {}).memory);
    });
    return made;
  }();
  pthread_setspecific(key, &thread_scratches);
}

}  // namespace

void* allocate_aligned(std::size_t bytes) noexcept {
  if (bytes < huge_page) return std::aligned_alloc(64, round_up(bytes, 64));
  // Huge pages save faults and address translations, and spread evenly over a cache that physical addresses index.
  void* memory = nullptr;
  if (posix_memalign(&memory, huge_page, bytes) != 0) return nullptr;
  madvise(memory, bytes / huge_page * huge_page, MADV_HUGEPAGE);
  return memory;
}

void* thread_scratch(ScratchUse use, std::size_t bytes) {
  Scratch& scratch = thread_scratches[static_cast<std::size_t>(use)];
  if (bytes <= scratch.bytes) return scratch.memory;
  free_scratch_with_thread();
  std::free(std::exchange(scratch, {}).memory);
  const std::size_t size = round_up(bytes, huge_page);
  scratch.memory = allocate_aligned(size);
  if (scratch.memory == nullptr) {
    fail<OutOfMemory>("cpu is out of memory: a kernel's thread asked for {}; try fewer threads", byte_text(size));
  }
  scratch.bytes = size;
  return scratch.memory;
}

}  // namespace tenon::detail::cpu
