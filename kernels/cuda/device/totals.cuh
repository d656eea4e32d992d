#pragma once

// The accumulators of reductions.

#include "pack.cuh"

namespace tenon::detail::cuda {

template <class T>
inline T highest() {
  return static_cast<T>(infinity());
}
template <>
inline i64 highest<i64>() {
  return ~lowest_integer;
}

template <class T>
struct Sum {
  using Kept = typename Wide<T>::Type;
  static T identity() { return 0; }
  template <class U>
  static U fold(U a, U b) {
    return add(a, b);
  }
};
template <class T>
struct Prod {
  using Kept = typename Wide<T>::Type;
  static T identity() { return 1; }
  template <class U>
  static U fold(U a, U b) {
    return multiply(a, b);
  }
};
template <class T>
struct Min {
  using Kept = T;
  static T identity() { return highest<T>(); }
  static T fold(T a, T b) { return lesser(a, b); }
  template <class Stored>
  static u32 fold_pairs(u32 a, u32 b) {
    return least(Stored{}, a, b);
  }
};
template <class T>
struct Max {
  using Kept = T;
  static T identity() { return -highest<T>() - 1; }
  static T fold(T a, T b) { return greater(a, b); }
  template <class Stored>
  static u32 fold_pairs(u32 a, u32 b) {
    return greatest(Stored{}, a, b);
  }
};

// One instruction each. Unlike `lesser` and `greater` they order the two zeros, which a reduction is free to do.
template <>
inline float Min<float>::fold(float a, float b) {
  return least(a, b);
}
template <>
inline float Max<float>::fold(float a, float b) {
  return greatest(a, b);
}

/// One thread's running totals for its `Rows` rows.
template <class Fold, int Rows, class Kept = typename Fold::Kept>
struct Totals {
  Kept at[Rows];

  Totals() {
#pragma unroll
    for (int i = 0; i < Rows; ++i) at[i] = Fold::identity();
  }

  template <class T, int Width>
  void add(const Pack<T, Width>& terms, int count) {
    if constexpr (Width == Rows) {
#pragma unroll
      for (int i = 0; i < Rows; ++i) at[i] = Fold::fold(at[i], Kept{terms.at[i]});
    } else {
      T folded = terms.at[0];
#pragma unroll
      for (int i = 1; i < Width; ++i) folded = i < count ? Fold::fold(folded, terms.at[i]) : folded;
      at[0] = Fold::fold(at[0], Kept{folded});
    }
  }

  /// For the extremes of a half type, which along a row are taken two at a time. A short pack repeats its first
  /// element.
  template <class Stored, int Width>
  void add_stored(const Pack<Stored, Width>& pack) {
    if constexpr (Width == Rows) {
#pragma unroll
      for (int i = 0; i < Rows; ++i) at[i] = Fold::fold(at[i], widen(pack, i));
    } else {
      u32 pair = pair_at(pack, 0);
#pragma unroll
      for (int i = 1; i < Width / 2; ++i) pair = Fold::template fold_pairs<Stored>(pair, pair_at(pack, i));
      float low, high;
      widen_pair(Stored{}, pair, low, high);
      at[0] = Fold::fold(at[0], Fold::fold(low, high));
    }
  }
};

}  // namespace tenon::detail::cuda
