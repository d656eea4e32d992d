#pragma once

// The vector behind shapes and lists of operands.

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <new>
#include <type_traits>
#include <utility>

namespace tenon::detail {

/// A vector that keeps its first `N` elements inline, so that common ranks and arities never touch the heap.
template <class T, std::size_t N>
class SmallVector {
 public:
  using value_type = T;
  using iterator = T*;
  using const_iterator = const T*;

  // NOLINTNEXTLINE(modernize-use-equals-default): a defaulted one would zero the inline bytes on `{}`.
  SmallVector() noexcept {}
  [[gnu::always_inline]] SmallVector(std::initializer_list<T> values) {
    reserve(values.size());
    for (const T& value : values) new (data_ + size_++) T(value);
  }
  SmallVector(const SmallVector& other) {
    if (!copy_inline(other)) copy_each(other);
  }
  SmallVector(SmallVector&& other) noexcept { take(other); }
  ~SmallVector() { release(); }

  SmallVector& operator=(const SmallVector& other) {
    if (this != &other && !copy_inline(other)) copy_each(other);
    return *this;
  }
  SmallVector& operator=(SmallVector&& other) noexcept {
    if (this != &other) {
      release();
      take(other);
    }
    return *this;
  }

  std::size_t size() const noexcept { return size_; }
  bool empty() const noexcept { return size_ == 0; }
  T* data() noexcept { return data_; }
  const T* data() const noexcept { return data_; }
  T* begin() noexcept { return data_; }
  T* end() noexcept { return data_ + size_; }
  const T* begin() const noexcept { return data_; }
  const T* end() const noexcept { return data_ + size_; }
  T& operator[](std::size_t i) noexcept { return data_[i]; }
  const T& operator[](std::size_t i) const noexcept { return data_[i]; }
  T& front() noexcept { return data_[0]; }
  const T& front() const noexcept { return data_[0]; }
  T& back() noexcept { return data_[size_ - 1]; }
  const T& back() const noexcept { return data_[size_ - 1]; }

  void push_back(T value) {
    reserve(size_ + 1);
    new (data_ + size_) T(std::move(value));
    ++size_;
  }
  /// No argument may be one of its own elements.
  template <class... Arguments>
  T& emplace_back(Arguments&&... arguments) {
    reserve(size_ + 1);
    T* const made = new (data_ + size_) T(std::forward<Arguments>(arguments)...);
    ++size_;
    return *made;
  }
  void pop_back() noexcept { data_[--size_].~T(); }
  void clear() noexcept {
    if constexpr (std::is_trivially_destructible_v<T>) size_ = 0;
    while (size_ > 0) pop_back();
  }
  void resize(std::size_t count, const T& value = T()) {
    reserve(count);
    while (size_ > count) pop_back();
    for (; size_ < count; ++size_) new (data_ + size_) T(value);
  }
  template <class Range>
  void append(const Range& values) {
    reserve(size_ + values.size());
    T* next = end();
    for (const auto& value : values) new (next++) T(value);
    size_ = static_cast<std::uint32_t>(next - data_);
  }
  void insert_at(std::size_t position, T value) {
    push_back(std::move(value));
    for (std::size_t i = size_ - 1; i > position; --i) std::swap(data_[i], data_[i - 1]);
  }
  void erase_at(std::size_t position) {
    for (std::size_t i = position; i + 1 < size_; ++i) data_[i] = std::move(data_[i + 1]);
    pop_back();
  }
  void reserve(std::size_t count) {
    if (count > capacity_) [[unlikely]]
      grow(2 * count);
  }

  friend bool operator==(const SmallVector& a, const SmallVector& b) {
    if (a.size_ != b.size_) return false;
    for (std::size_t i = 0; i < a.size_; ++i) {
      if (!(a[i] == b[i])) return false;
    }
    return true;
  }

 private:
  // NOLINTNEXTLINE(bugprone-sizeof-expression): elements may well be pointers.
  static constexpr std::size_t element_size = sizeof(T);

  T* inline_data() noexcept { return reinterpret_cast<T*>(inline_.data()); }

  /// Copying a few plain words whole costs less than a loop over those in use. False if it does not apply.
  bool copy_inline(const SmallVector& other) noexcept {
    if (!std::is_trivially_copyable_v<T> || sizeof inline_ > 64 || capacity_ > N || other.capacity_ > N) return false;
#pragma GCC diagnostic push
#if !defined(__clang__)  // Bytes may be copied before they have a value.
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
    inline_ = other.inline_;
#pragma GCC diagnostic pop
    size_ = other.size_;
    return true;
  }
  [[gnu::noinline]] void copy_each(const SmallVector& other) {
    clear();
    append(other);
  }
  void move_to(T* target) noexcept {
    for (std::size_t i = 0; i < size_; ++i) {
      new (target + i) T(std::move(data_[i]));
      data_[i].~T();
    }
  }
  [[gnu::noinline]] void grow(std::size_t capacity) {
    T* larger = static_cast<T*>(::operator new(capacity * element_size));
    move_to(larger);
    if (capacity_ > N) ::operator delete(static_cast<void*>(data_));
    data_ = larger;
    capacity_ = static_cast<std::uint32_t>(capacity);
  }
  void release() noexcept {
    clear();
    if (capacity_ > N) [[unlikely]]
      free_heap();
  }
  [[gnu::noinline]] void free_heap() noexcept {
    ::operator delete(static_cast<void*>(data_));
    data_ = inline_data();
    capacity_ = N;
  }
  void take(SmallVector& other) noexcept {
    if (other.capacity_ > N) [[unlikely]] {
      data_ = std::exchange(other.data_, other.inline_data());
      capacity_ = std::exchange(other.capacity_, N);
    } else if (!copy_inline(other)) {
      other.move_to(data_);
    }
    size_ = std::exchange(other.size_, 0);
  }

  alignas(T) std::array<std::byte, N * element_size> inline_;
  T* data_ = inline_data();
  std::uint32_t size_ = 0;
  std::uint32_t capacity_ = N;
};

}  // namespace tenon::detail
