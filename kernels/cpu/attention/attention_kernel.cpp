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
        blocks_(ceil_div(queries_, step_)) {}

  void run(const Word* arguments, void* /*workspace*/) const override {
    // The queries that share keys add to one gradient, so one thread takes them all.
    const int64_t together = at_.is_backward ? group_ * blocks_ : 1;
    const int64_t cost = together * gemm_cost(keys_, step_, (features_ + values_) * (at_.is_backward ? 3 : 1));
    parallel_for(op_.shape[0] * heads_ * blocks_ / together, cost, [&](int64_t begin, int64_t end) {
      auto* scores = static_cast<float*>(thread_scratch(ScratchUse::Kernel, 2 * keys_ * step_ * sizeof(float)));
      for (int64_t item = begin * together; item < end * together; ++item) {
        const int64_t first = item % blocks_ * step_;
        const int64_t queries = std::min(step_, queries_ - first);
        const int64_t seen = op_.causal ? first + 1 + op_.causal_lead(queries_, keys_) : keys_;
        const Block block{
            {scores, std::min(seen + queries - 1, keys_), queries, step_, seen, static_cast<float>(op_.scale)},
            arguments,
            item / blocks_ / heads_,
            item / blocks_ % heads_,
            first};
        at_.is_backward ? backward(block, item % together == 0) : forward(block);
      }
    });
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
  void backward(const Block& block, bool is_first_for_keys) const {
    const Matrix<float> of_keys = by_key(block, at_.key_gradient);
    const Matrix<float> of_values = by_key(block, at_.value_gradient);
    for (int64_t key = 0; key < keys_ && is_first_for_keys; ++key) {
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
  return {.kernel = std::make_shared<AttentionKernel>(op)};
}

}  // namespace tenon::detail::cpu
