#pragma once

// Faster allocation for the small objects that every op makes.

#include "core/prefetch.hpp"

#include <cstddef>
#include <new>
#include <utility>

#if defined(__SANITIZE_ADDRESS__)
#define TENON_ADDRESS_SANITIZER
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define TENON_ADDRESS_SANITIZER
#endif
#endif

namespace tenon::detail {

/// A base that keeps each thread's freed `T`s for its next ones. A step frees thousands at once, far more than malloc's
/// own thread cache holds.
template <class T>
class Recycled {
 public:
  static void* operator new(std::size_t bytes) {
    if (list.first == nullptr) return ::operator new(bytes);
    ++list.room;
    // A step that streams its weights has pushed the list out of the caches.
    prefetch_bytes(list.first->next, sizeof(T));
    return std::exchange(list.first, list.first->next);
  }

  static void operator delete(void* memory) noexcept {
    if (list.room == 0 && !open_list()) return ::operator delete(memory);
    --list.room;
    list.first = new (memory) Link{list.first};
  }

 private:
  friend T;
  Recycled() = default;

  static constexpr std::size_t kept_bytes = 2 << 20;

  struct Link {
    Link* next;
  };
  struct List {
    Link* first = nullptr;
    int room = 0;
    bool was_opened = false;
  };
  struct Closer {
    ~Closer() {
      list.room = 0;
      while (list.first != nullptr) ::operator delete(std::exchange(list.first, list.first->next));
    }
  };

  [[gnu::noinline]] static bool open_list() noexcept {
#ifdef TENON_ADDRESS_SANITIZER
    return false;  // It would hide a use after free.
#else
    if (std::exchange(list.was_opened, true)) return false;
    thread_local const Closer closer;
    list.room = static_cast<int>(kept_bytes / sizeof(T));
    return true;
#endif
  }

  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local List list;
};

}  // namespace tenon::detail
