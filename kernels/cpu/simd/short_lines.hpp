#pragma once

// Moves lines that are much shorter than a vector, several at a time. See half.hpp for why all is static.

#include "kernels/cpu/simd/simd.hpp"

namespace tenon::detail::cpu {
namespace {

#if defined(__AVX2__)

/// Lines of `length` elements `step` apart, which start `line_step` apart in memory and follow each other in a tile.
template <class T>
class ShortLines {
 public:
  ShortLines(std::int64_t line_step, std::int64_t length, std::int64_t step) {
    const std::int64_t reach = (length - 1) * step + 1;
    if (line_step < 0 || step < 0 || 2 * length > lanes<T> || reach + line_step > lanes<T>) return;
    line_step_ = static_cast<int>(line_step);
    length_ = static_cast<int>(length);
    reach_ = static_cast<int>(reach);
    together_ = lanes<T> / length_;
    if (span(together_) > lanes<T>) together_ = (lanes<T> - reach_) / line_step_ + 1;
    const Words word = lane_numbers<std::int32_t>();
    const Words lane = word / words;
    const Words line = lane * (255 / length_ + 1) >> 8;  // The quotient, for numbers this small.
    order_ = (line * line_step_ + (lane - line * length_) * static_cast<int>(step)) * words + word % words;
  }

  bool can_load() const { return together_ > 1; }
  /// Only AVX-512 skips the gaps quickly, and the elements must lie in their order.
  bool can_store() const { return vector_bytes == 64 && can_load() && reach_ >= length_ && line_step_ >= reach_; }

  void load(T* tile, const T* memory, std::int64_t lines) const {
    // While there is room, whole vectors move, and the next one overwrites the surplus.
    for (const int whole = span(together_); lines * length_ >= lanes<T>; lines -= together_) {
      store_vector(tile, permuted(load_first(memory, whole)));
      tile += together_ * length_;
      memory += together_ * line_step_;
    }
    for (std::int64_t line = 0; line < lines; line += together_) {
      const int count = lines - line < together_ ? static_cast<int>(lines - line) : together_;
      store_first(tile + line * length_, permuted(load_first(memory + line * line_step_, span(count))),
                  count * length_);
    }
  }

  void store([[maybe_unused]] T* memory, [[maybe_unused]] const T* tile, [[maybe_unused]] std::int64_t lines) const {
#if defined(__AVX512F__)
    const auto first_words = [](int count) { return static_cast<__mmask16>((1U << count * words) - 1); };
    const Words bits = (lane_numbers<std::int32_t>() < together_ * length_ * words) & (repeated(1) << (order_ & 15));
    const auto places = static_cast<__mmask16>(fold_lanes<std::int32_t>(bits, [](Words a, Words b) { return a | b; }));
    for (std::int64_t line = 0; line < lines; line += together_) {
      const int count = lines - line < together_ ? static_cast<int>(lines - line) : together_;
      const __m512 values = _mm512_maskz_loadu_ps(first_words(count * length_), tile + line * length_);
      _mm512_mask_storeu_ps(memory + line * line_step_, places & first_words(span(count)),
                            _mm512_maskz_expand_ps(places, values));
    }
#endif
  }

 private:
  using Words = Vector<std::int32_t>;
  static constexpr int words = sizeof(T) / 4;

  int span(int lines) const { return (lines - 1) * line_step_ + reach_; }

  Vector<T> permuted(Vector<T> values) const {
#if defined(__AVX512F__)
    return __builtin_bit_cast(Vector<T>, _mm512_maskz_permutexvar_ps(0xffff, __builtin_bit_cast(__m512i, order_),
                                                                     __builtin_bit_cast(__m512, values)));
#else
    return __builtin_bit_cast(
        Vector<T>, _mm256_permutevar8x32_ps(__builtin_bit_cast(__m256, values), __builtin_bit_cast(__m256i, order_)));
#endif
  }

  Words order_{};  ///< For each 32 bits of a tile's vector, where they lie in memory's.
  int together_ = 0;
  int line_step_ = 0;
  int length_ = 0;
  int reach_ = 0;
};

#else

/// Vectors of 16 bytes hold too few lines to gain.
template <class T>
struct ShortLines {
  ShortLines(std::int64_t /*line_step*/, std::int64_t /*length*/, std::int64_t /*step*/) {}

  static bool can_load() { return false; }
  static bool can_store() { return false; }
  static void load(T* /*tile*/, const T* /*memory*/, std::int64_t /*lines*/) {}
  static void store(T* /*memory*/, const T* /*tile*/, std::int64_t /*lines*/) {}
};

#endif

}  // namespace
}  // namespace tenon::detail::cpu
