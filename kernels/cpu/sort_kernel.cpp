// Sorts rows by radix, as words that hold the leading bits of a key above its position.

#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/thread_pool.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <span>

namespace tenon::detail::cpu {
namespace {

using std::int64_t;
using std::uint64_t;

constexpr int most_key_bits = 32;

/// The words differ, so each goes to the place that the count of smaller ones gives. Nothing branches on them.
void sort_by_ranks(std::span<uint64_t> words, uint64_t* spare) {
  std::ranges::copy(words, spare);
  for (const uint64_t word : std::span(spare, words.size())) {
    std::size_t rank = 0;
    for (std::size_t i = 0; i < words.size(); ++i) rank += spare[i] < word ? 1 : 0;
    words[rank] = word;
  }
}

/// Stably, by `bits` bits from `lowest` up, in digits of at most `widest`. Not inlined, so that its counts leave the
/// stack again.
template <int widest>
[[gnu::noinline]] void sort_by_digits(std::span<uint64_t> words, uint64_t* spare, int lowest, int bits) {
  constexpr int most_digits = (most_key_bits + widest - 1) / widest;
  const int digits = (bits + widest - 1) / widest;
  const int width = (bits + digits - 1) / digits;
  const std::size_t values = std::size_t{1} << width;
  const auto digit_of = [=](uint64_t word, int digit) { return (word >> (lowest + digit * width)) & (values - 1); };
  std::array<std::array<std::size_t, 1 << widest>, most_digits> places;
  for (int digit = 0; digit < digits; ++digit) std::fill_n(places[digit].begin(), values, 0);
  for (const uint64_t word : words) {
    for (int digit = 0; digit < most_digits && digit < digits; ++digit) ++places[digit][digit_of(word, digit)];
  }
  uint64_t* from = words.data();
  for (int digit = 0; digit < digits; ++digit, std::swap(from, spare)) {
    std::size_t* const next = places[digit].data();
    std::exclusive_scan(next, next + values, next, std::size_t{0});
    for (const uint64_t word : std::span(from, words.size())) spare[next[digit_of(word, digit)]++] = word;
  }
  if (from != words.data()) std::copy_n(from, words.size(), words.data());
}

void sort_words(std::span<uint64_t> words, uint64_t* spare, int lowest, int bits) {
  if (words.size() <= 40) return sort_by_ranks(words, spare);
  words.size() <= 4096 ? sort_by_digits<8>(words, spare, lowest, bits) : sort_by_digits<11>(words, spare, lowest, bits);
}

template <class T>
class SortedRow {
 public:
  SortedRow(const T* values, int64_t length, bool descending, uint64_t* spare)
      : values_(values),
        length_(length),
        position_bits_(static_cast<int>(std::bit_width(static_cast<uint64_t>(length)))),
        flip_(descending ? -1 : 0),
        spare_(spare) {}

  /// Writes, in rising order, positions among which are the first `count` of the sorted row.
  std::span<uint64_t> candidates(int64_t count, uint64_t* positions) const {
    // Each group has a key at or below its least, so `count` groups have that many at or below the bound.
    const int64_t groups = static_cast<int64_t>(round_up(2 * count, 16));
    if (count == 0 || 4 * groups > length_) {
      std::iota(positions, positions + length_, 0);
      return {positions, positions + length_};
    }
    Key* const least = new (spare_) Key[groups];
    for (int64_t i = 0; i < groups; ++i) least[i] = key(i);
    for (int64_t first = groups; first < length_; first += groups) {
      for (int64_t i = 0, end = std::min(groups, length_ - first); i < end; ++i)
        least[i] = std::min(least[i], key(first + i));
    }
    std::nth_element(least, least + count - 1, least + groups);
    const Key bound = least[count - 1];
    uint64_t* next = positions;
    constexpr int64_t run = 64;
    for (int64_t first = 0; first < length_; first += run) {
      // The tests are taken apart from the moves, so that they can be vectorised.
      std::array<std::uint8_t, run> passes{};
      for (int64_t i = 0, end = std::min(run, length_ - first); i < end; ++i) passes[i] = key(first + i) <= bound;
      int64_t at = first;
      for (uint64_t bytes : std::bit_cast<std::array<uint64_t, run / 8>>(passes)) {
        for (; bytes != 0; bytes &= bytes - 1) *next++ = at + std::countr_zero(bytes) / 8;
        at += 8;
      }
    }
    return {positions, next};
  }

  /// Of positions that are in rising order.
  void sort(std::span<uint64_t> positions) const {
    Key low = key(positions[0]);
    Key high = low;
    for (uint64_t& position : positions) {
      low = std::min(low, key(position));
      high = std::max(high, key(position));
    }
    const auto above_low = [low](Key x) { return static_cast<uint64_t>(x) - static_cast<uint64_t>(low); };
    const auto range_bits = static_cast<int>(std::bit_width(above_low(high)));
    if (range_bits == 0) return;
    const int bits = std::min({range_bits, most_key_bits, 64 - position_bits_});
    const int dropped = range_bits - bits;
    for (uint64_t& position : positions) position |= above_low(key(position)) >> dropped << position_bits_;
    sort_words(positions, spare_, position_bits_, bits);

    const uint64_t position_mask = (uint64_t{1} << position_bits_) - 1;
    if (dropped == 0) {
      for (uint64_t& word : positions) word &= position_mask;
      return;
    }
    // Keys that agree in the leading bits are sorted again by the rest.
    for (auto first = positions.begin(), end = first; first != positions.end(); first = end) {
      const uint64_t last_word = *first | position_mask;
      for (; end != positions.end() && *end <= last_word; ++end) *end &= position_mask;
      if (end - first > 1) sort({first, end});
    }
  }

 private:
  using Key = std::conditional_t<sizeof(T) == 4, std::int32_t, int64_t>;

  /// An integer that orders as the value should. All NaNs are one largest value, and the zeros are equal.
  Key key(uint64_t position) const {
    const auto bits = std::bit_cast<Key>(values_[position]);
    if constexpr (std::is_integral_v<T>) {
      return bits ^ flip_;
    } else {
      constexpr auto infinity = std::bit_cast<Key>(std::numeric_limits<T>::infinity());
      const Key magnitude = bits & std::numeric_limits<Key>::max();
      const Key sign = bits >> (8 * sizeof(Key) - 1);
      return (magnitude > infinity ? infinity + 1 : (magnitude ^ sign) - sign) ^ flip_;
    }
  }

  const T* values_;
  int64_t length_;
  int position_bits_;
  Key flip_;
  uint64_t* spare_;  ///< A word for each value.
};

template <class T>
class SortKernel final : public Kernel {
 public:
  explicit SortKernel(const Op& op) : rows_(op.shape[0]), length_(op.shape[1]), attributes_(op) {}

  std::size_t workspace_bytes() const { return shares() * length_ * sizeof(uint64_t); }

  void run(const Word* arguments, void* workspace) const override {
    constexpr int64_t cost_of_element = 16;
    if (rows_ * length_ == 0) return;
    parallel_for(shares(), rows_ / shares() * length_ * cost_of_element, [&](int64_t begin, int64_t end) {
      uint64_t* const spare = static_cast<uint64_t*>(workspace) + begin * length_;
      for (int64_t row = rows_ * begin / shares(); row < rows_ * end / shares(); ++row) {
        const SortedRow<T> sorted(arguments[0].pointer<T>() + row * length_, length_, attributes_.descending, spare);
        sorted.sort(sorted.candidates(attributes_.leading, arguments[1].pointer<uint64_t>() + row * length_));
      }
    });
  }

 private:
  /// Runs of rows, each with spare words of its own.
  int64_t shares() const { return std::min<int64_t>(rows_, 64); }

  int64_t rows_;
  int64_t length_;
  backend::SortAttributes attributes_;
};

}  // namespace

Prepared prepare_sort(const Op& op) {
  return visit_wide_type(op.inputs[0].dtype, [&]<class T>(T) {
    const auto kernel = std::make_shared<SortKernel<T>>(op);
    return Prepared{kernel, kernel->workspace_bytes()};
  });
}

}  // namespace tenon::detail::cpu
