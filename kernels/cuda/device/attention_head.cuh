#pragma once

// Where a block of attention finds its operands, and which keys its rows may see.

#include "tiles.cuh"

namespace tenon::detail::cuda {

template <class T>
struct Heads {
  T* first;
  const HeadStrides* strides;
};

/// Those that it does not have are null.
template <class T, class Mask>
struct AttentionInputs {
  Heads<const T> query;
  Heads<const T> key;
  Heads<const T> value;
  Heads<const Mask> mask;
  Heads<const u32> query_seeds;
  Heads<const u32> key_seeds;
};

/// One head of the keys. Its rows are the queries of the `Group` heads that share it.
template <class T, class Mask, int Features, int Group, MaskShape mask_shape, bool causal, bool drops>
class AttentionHead {
 public:
  AttentionHead(const AttentionPlan& plan, const AttentionInputs<T, Mask>& inputs, u32 block)
      : plan_(plan), in_(inputs) {
    const u32 parts = plan.parts;
    const u32 tiles = plan.tiles;
    const u32 heads = plan.key_heads;
    part_ = block % parts;
    tile_ = block / parts % tiles;
    head_ = block / parts / tiles % heads;
    sample_ = block / parts / tiles / heads;
  }

 protected:
  template <class U>
  U* of_row(const Heads<U>& x, int row) const {
    const HeadStrides& s = *x.strides;
    return x.first + part_ * s.part + sample_ * s.sample + (head_ * Group + u32(row) % Group) * s.head +
           u32(row) / Group * s.line;
  }
  template <class U>
  U* of_key(const Heads<U>& x, int key) const {
    return x.first + sample_ * x.strides->sample + head_ * x.strides->head + key * x.strides->line;
  }

  int keys_seen_by(int row) const {
    return causal ? min(static_cast<int>(plan_.keys), row / Group + static_cast<int>(plan_.lead) + 1) : plan_.keys;
  }
  int first_row_to_see(int key) const { return causal ? max(key - static_cast<int>(plan_.lead), 0) * Group : 0; }

  u32 seed_of(int row) const { return drops && row < plan_.rows ? *of_row(in_.query_seeds, row) : 0; }
  bool is_dropped(u32 row_seed, const u32* key_seed) const {
    return drops && row_seed * *key_seed < static_cast<u32>(plan_.threshold);
  }
  float kept_scale() const { return drops ? kept_scale_ : 1; }

  /// From the product of a query and a key, and their element of the mask.
  float score_of(float product, const Mask* element) const {
    if constexpr (mask_shape == MaskShape::None) return product * scale_;
    return masked(product, scale_, *element);
  }
  static float masked(float product, float scale, Flag sees) { return sees != Flag{} ? product * scale : -infinity(); }
  template <class Real>
  static float masked(float product, float scale, Real bias) {
    return fma(product, scale, widen(bias));
  }

  struct Term {
    float score;
    bool is_dropped;

    bool is_hidden() const { return score == -infinity(); }
  };
  /// Straight from memory. The whole warp asks, and four lanes share each row and key.
  Term term(int row, int key) const {
    const float product = dot<Features>(of_row(in_.query, row), of_key(in_.key, key));
    const Mask* element = nullptr;
    if constexpr (mask_shape != MaskShape::None) element = of_row(in_.mask, row) + key * in_.mask.strides->element;
    return {key < keys_seen_by(row) ? score_of(product, element) : -infinity(),
            drops && is_dropped(seed_of(row), of_key(in_.key_seeds, 0) + key)};
  }
  template <int Length>
  static float dot(const T* left, const T* right) {
    float sum = 0;
#pragma unroll 1
    for (int at = lane_number() % 4; at < Length; at += 4) sum = fma(widen(left[at]), widen(right[at]), sum);
    return WarpTile<BFloat, 16, 16>::row_sum(sum);
  }
  /// Adds `line` by its `weight` to row `i` of a lane's sums.
  template <int Length, class Tile>
  static void add_line(Tile& sums, int i, float weight, const T* line) {
#pragma unroll
    for (int j = 0; j < Tile::columns; ++j) {
      if (Tile::column(j) < Length) sums.at[i][j] = fma(weight, widen(line[Tile::column(j)]), sums.at[i][j]);
    }
  }

  const AttentionPlan& plan_;
  AttentionInputs<T, Mask> in_;
  float scale_ = plan_.scale;
  float kept_scale_ = plan_.kept_scale;
  u32 part_;
  u32 tile_;
  u32 head_;
  u32 sample_;
};

}  // namespace tenon::detail::cuda
