// Attention for one block of queries at a time, so that its scores never leave the cache. Backward makes them again.

#include "kernels/cpu/attention/decoding_kernel.hpp"
#include "kernels/cpu/attention/masks.hpp"
#include "kernels/cpu/gemm/parallel_gemm.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/memory.hpp"
#include "kernels/cpu/simd/instruction_set.hpp"
#include "kernels/ir/attention.hpp"

#include <array>

namespace tenon::detail::cpu {
namespace {

using std::int64_t;

class AttentionKernel final : public Kernel {
 public:
  explicit AttentionKernel(const Op& op)
      : op_(op),
        at_(op),
        heads_(op.shape[1]),
        group_(heads_ / op.inputs[AttentionOperands::key].shape[1]),
        queries_(op.shape[2]),
        keys_(op.inputs[AttentionOperands::key].shape[2]),
        features_(op.inputs[AttentionOperands::query].shape[3]),
        values_(op.shape[3]),
        // Narrow blocks skip more of what a causal mask hides; wide ones read long keys and values less often.
        step_(std::min<int64_t>(keys_ > 256 ? widest : widest / 2, round_up(queries_, 16))),
        blocks_(ceil_div(queries_, step_)),
        key_heads_(op.shape[0] * heads_ / group_),
        layers_(at_.is_backward ? std::max<int64_t>(std::min(16 / key_heads_, group_ * blocks_ / 2), 1) : 1) {}

  std::size_t workspace_bytes() const { return key_heads_ * (layers_ - 1) * layer_elements() * sizeof(float); }

  void run(const Word* arguments, void* workspace) const override {
    // The queries that share keys add to one gradient, so one thread takes all those of a layer.
    const int64_t sharing = group_ * blocks_;
    const int64_t parts = at_.is_backward ? layers_ : sharing;
    const int64_t cost = sharing / parts * gemm_cost(keys_, step_, (features_ + values_) * (at_.is_backward ? 3 : 1));
    auto* const layers = static_cast<float*>(workspace);
    parallel_for(key_heads_ * parts, cost, [&](int64_t begin, int64_t end) {
      auto* scores = static_cast<float*>(thread_scratch(ScratchUse::Kernel, 2 * keys_ * step_ * sizeof(float)));
      for (int64_t item = begin; item < end; ++item) {
        const int64_t part = item % parts;
        for (int64_t number = part; number < sharing; number += parts) {
          const Block block = block_at(arguments, scores, item / parts, number);
          at_.is_backward ? backward(block, totals_of(block, layers, part), number == part) : forward(block);
        }
      }
    });
    if (layers_ > 1) join_layers(arguments, layers);
  }

 private:
  static constexpr int64_t widest = 64;
  using At = AttentionOperands;

  struct Block : ScoreBlock {
    const Word* arguments;
    int64_t sample;
    int64_t head;
    int64_t first;  ///< The number of its first query.
  };

  /// The gradients of one head's keys and values.
  struct Totals {
    Matrix<float> of_keys;
    Matrix<float> of_values;
  };

  /// `key_head` counts through all samples, and `number` through the blocks that share it.
  Block block_at(const Word* arguments, float* scores, int64_t key_head, int64_t number) const {
    const int64_t head = key_head * group_ + number % group_;
    const int64_t first = number / group_ * step_;
    const int64_t queries = std::min(step_, queries_ - first);
    const int64_t seen = op_.causal ? first + 1 + op_.causal_lead(queries_, keys_) : keys_;
    return {{scores, std::min(seen + queries - 1, keys_), queries, step_, seen, static_cast<float>(op_.scale)},
            arguments,
            head / heads_,
            head % heads_,
            first};
  }

  int64_t layer_elements() const { return keys_ * (features_ + values_); }

  /// The first layer is the outputs.
  Totals totals_of(const Block& block, float* layers, int64_t layer) const {
    if (layer == 0) return {by_key(block, at_.key_gradient), by_key(block, at_.value_gradient)};
    const int64_t key_head = (block.sample * heads_ + block.head) / group_;
    float* const first = layers + (key_head * (layers_ - 1) + layer - 1) * layer_elements();
    return {{first, features_}, {first + keys_ * features_, values_}};
  }

  void join_layers(const Word* arguments, float* layers) const {
    constexpr int64_t band = 32;
    const int64_t bands = ceil_div(keys_, band);
    parallel_for(key_heads_ * bands, 2 * layers_ * band * (features_ + values_), [&](int64_t begin, int64_t end) {
      for (int64_t item = begin; item < end; ++item) {
        const Block block = block_at(arguments, nullptr, item / bands, 0);
        const int64_t first = item % bands * band;
        const auto add = [&](const Matrix<float>& to, const Matrix<float>& from, int64_t width) {
          for (int64_t key = first; key < std::min(first + band, keys_); ++key)
            std::transform(to.at(key, 0), to.at(key, width), from.at(key, 0), to.at(key, 0), std::plus());
        };
        const Totals totals = totals_of(block, layers, 0);
        for (int64_t layer = 1; layer < layers_; ++layer) {
          const Totals terms = totals_of(block, layers, layer);
          add(totals.of_keys, terms.of_keys, features_);
          add(totals.of_values, terms.of_values, values_);
        }
      }
    });
  }

  /// From line `first` of one head on.
  MatrixSteps head_of(const Block& block, std::size_t position, int64_t head, int64_t first) const {
    const Operand& x = operand_at(op_, position);
    const int64_t offset = block.sample * step_along(x, 0) + head * step_along(x, 1) + first * step_along(x, 2);
    return {advanced(block.arguments[position], x, offset).pointer(), step_along(x, 2), step_along(x, 3)};
  }
  static Matrix<float> as_floats(const MatrixSteps& steps) {
    return {static_cast<float*>(steps.first), steps.row_step, 1};
  }
  Matrix<float> by_query(const Block& block, std::size_t position) const {
    return as_floats(head_of(block, position, block.head, block.first));
  }
  Matrix<float> by_key(const Block& block, std::size_t position) const {
    return as_floats(head_of(block, position, block.head / group_, 0));
  }
  Matrix<float> weights(const Block& block) const { return {block.scores, step_}; }
  Matrix<float> spare(const Block& block) const { return {block.scores + keys_ * step_, step_}; }

  /// The loops work on whole vectors, whose unused lanes should not hold slow or signalling leftovers.
  void clear_padding(const Block& block, const Matrix<float>& scores) const {
    if (block.queries < step_) std::fill_n(scores.first, block.keys * step_, 0);
  }

  void weigh(const Block& block, float* logsumexp) const {
    clear_padding(block, weights(block));
    multiply<float>(products_, {block.keys, block.queries, features_, by_key(block, At::key),
                                by_query(block, At::query).transposed(), weights(block)});
    if (op_.has_mask) {
      const auto [first, query_step, key_step] = head_of(block, at_.mask, block.head, block.first);
      clear_padding(block, spare(block));
      apply_mask(op_.inputs[at_.mask].dtype, {first, key_step, query_step}, spare(block), weights(block), block.keys,
                 block.queries);
    }
    loops_.weigh(block, op_.has_mask ? spare(block).first : nullptr, logsumexp);
  }

  void drop(const Block& block, const Matrix<float>& values) const {
    if (op_.dropout_p == 0) return;
    std::array<std::uint32_t, widest> query_seeds{};
    const MatrixSteps seeds = head_of(block, at_.query_seeds, block.head, block.first);
    std::copy_n(static_cast<const std::uint32_t*>(seeds.first), block.queries, query_seeds.begin());
    const auto* key_seeds =
        static_cast<const std::uint32_t*>(head_of(block, at_.key_seeds, block.head / group_, 0).first);
    loops_.drop(block,
                {query_seeds.data(), key_seeds, op_.dropout_threshold(), static_cast<float>(1 / (1 - op_.dropout_p))},
                values.first);
  }

  void forward(const Block& block) const {
    std::array<float, widest> logsumexp;
    weigh(block, logsumexp.data());
    drop(block, weights(block));
    const Matrix<float> statistics = by_query(block, at_.statistics);
    for (int64_t i = 0; i < block.queries; ++i) *statistics.at(i, 0) = logsumexp[i];
    multiply<float>(products_, {block.queries, values_, block.keys, weights(block).transposed(),
                                by_key(block, At::value), by_query(block, at_.result)});
  }

  /// Leaves the gradient of the unscaled products in `spare`.
  void differentiate_softmax(const Block& block) const {
    const Matrix<float> gradient = spare(block);
    if (!at_.has_score_gradient) return loops_.differentiate(block, gradient.first);
    ScoreBlock unscaled = block;
    unscaled.scale = 1;
    loops_.differentiate(unscaled, gradient.first);
    const Matrix<float> stored = by_query(block, at_.score_gradient);
    products_.floats->narrow(stored.steps(), gradient.transposed().steps(), block.queries, block.keys);
    for (int64_t i = 0; i < block.queries; ++i) std::fill(stored.at(i, block.keys), stored.at(i, keys_), 0);
    std::for_each(gradient.first, gradient.at(block.keys, 0), [&](float& term) { term *= block.scale; });
  }

  /// The saved logsumexp goes unused: beside a large bias it has lost the digits that the weights need.
  void backward(const Block& block, const Totals& totals, bool is_first_in_layer) const {
    const auto& [of_keys, of_values] = totals;
    for (int64_t key = 0; key < keys_ && is_first_in_layer; ++key) {
      std::fill_n(of_keys.at(key, 0), features_, 0);
      std::fill_n(of_values.at(key, 0), values_, 0);
    }
    weigh(block, nullptr);
    const Matrix<float> given = by_query(block, At::result_gradient);
    const Matrix<float> of_scores = spare(block);
    const auto [keys, queries] = std::pair(block.keys, block.queries);
    clear_padding(block, of_scores);
    multiply<float>(products_, {keys, queries, values_, by_key(block, At::value), given.transposed(), of_scores});
    drop(block, of_scores);
    differentiate_softmax(block);
    drop(block, weights(block));
    multiply<float>(products_, {keys, values_, queries, weights(block), given, of_values, of_values});
    multiply<float>(products_, {keys, features_, queries, of_scores, by_query(block, At::query), of_keys, of_keys});
    multiply<float>(products_, {queries, features_, keys, of_scores.transposed(), by_key(block, At::key),
                                by_query(block, at_.query_gradient)});
  }

  Op op_;
  AttentionOperands at_;
  OwnLoops products_;
  const AttentionLoops& loops_ = attention_loops();
  int64_t heads_;
  int64_t group_;  ///< The heads that share keys and values.
  int64_t queries_;
  int64_t keys_;
  int64_t features_;
  int64_t values_;
  int64_t step_;  ///< The queries in a block.
  int64_t blocks_;
  int64_t key_heads_;  ///< Of all samples.
  /// Sets of queries whose gradients are summed apart, so that few heads fill many threads. The shapes decide them.
  int64_t layers_;
};

}  // namespace

Prepared prepare_attention(const Op& op) {
  const DType dtype = op.inputs[0].dtype;
  const bool has_few_queries = op.shape[2] < (dtype == float32 ? 4 : 16);
  if (op.causal && op.causal_lead(op.shape[2], op.inputs[AttentionOperands::key].shape[2]) < 0) {
    return {.refusal = "the first queries lie before the first key"};
  }
  if (has_few_queries && op.kind == OpKind::Attention && dtype != float64 && op.dropout_p == 0)
    return prepare_decoding(op);
  if (dtype != float32) return {.refusal = "attention of many queries, and its backward, are fused only in float32"};
  if (has_few_queries) return {.refusal = "too few queries to fill a vector"};
  const auto kernel = std::make_shared<AttentionKernel>(op);
  return {kernel, kernel->workspace_bytes()};
}

}  // namespace tenon::detail::cpu
