// Attention for one block of queries at a time, so that its scores never leave the cache. Backward makes them again.

#include "kernels/cpu/attention/decoding_kernel.hpp"
#include "kernels/cpu/gemm/parallel_gemm.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/memory.hpp"
#include "kernels/cpu/simd/instruction_set.hpp"

#include <array>

namespace tenon::detail::cpu {
namespace {

using std::int64_t;

class AttentionKernel final : public Kernel {
 public:
  explicit AttentionKernel(const Op& op)
      : op_(op),
        is_backward_(op.kind == OpKind::AttentionBackward),
        has_bias_(op.inputs.size() == (is_backward_ ? 7 : 4)),
        heads_(op.shape[1]),
        group_(heads_ / op.inputs[Key].shape[1]),
        queries_(op.shape[2]),
        keys_(op.inputs[Key].shape[2]),
        features_(op.inputs[Query].shape[3]),
        values_(op.shape[3]),
        // Narrow blocks skip more of what a causal mask hides; wide ones read long keys and values less often.
        step_(std::min<int64_t>(keys_ > 256 ? widest : widest / 2, round_up(queries_, 16))),
        blocks_(ceil_div(queries_, step_)) {}

  void run(const Word* arguments, void* /*workspace*/) const override {
    // The queries that share keys add to one gradient, so one thread takes them all.
    const int64_t together = is_backward_ ? group_ * blocks_ : 1;
    const int64_t cost = together * gemm_cost(keys_, step_, (features_ + values_) * (is_backward_ ? 3 : 1));
    parallel_for(op_.shape[0] * heads_ * blocks_ / together, cost, [&](int64_t begin, int64_t end) {
      auto* scores = static_cast<float*>(thread_scratch(ScratchUse::Kernel, 2 * keys_ * step_ * sizeof(float)));
      for (int64_t item = begin * together; item < end * together; ++item) {
        const int64_t first = item % blocks_ * step_;
        const int64_t queries = std::min(step_, queries_ - first);
        const int64_t keys = op_.causal ? std::min(first + queries, keys_) : keys_;
        const Block block{{scores, keys, queries, step_, op_.causal ? first + 1 : keys, static_cast<float>(op_.scale)},
                          arguments,
                          item / blocks_ / heads_,
                          item / blocks_ % heads_,
                          first};
        is_backward_ ? backward(block, item % together == 0) : forward(block);
      }
    });
  }

 private:
  static constexpr int64_t widest = 64;
  enum Input : std::uint8_t { Query, Key, Value, Gradient = 5 };

  struct Block : ScoreBlock {
    const Word* arguments;
    int64_t sample;
    int64_t head;
    int64_t first;  ///< The number of its first query.
  };

  /// An axis of one element may have any stride, and is broadcast.
  Matrix<float> head_of(const Block& block, std::size_t position, int64_t head) const {
    const Operand& x = operand_at(op_, position);
    const auto step = [&](std::size_t axis) { return x.shape[axis] > 1 ? x.strides[axis] : 0; };
    return {block.arguments[position].pointer<float>() + block.sample * step(0) + head * step(1), step(2),
            x.shape[3] > 1 ? x.strides[3] : 1};
  }
  Matrix<float> by_query(const Block& block, std::size_t position) const {
    return head_of(block, position, block.head).from(block.first, 0);
  }
  Matrix<float> by_key(const Block& block, std::size_t position) const {
    return head_of(block, position, block.head / group_);
  }
  std::size_t output(std::size_t number) const { return op_.inputs.size() + number; }
  Matrix<float> weights(const Block& block) const { return {block.scores, step_}; }
  Matrix<float> spare(const Block& block) const { return {block.scores + keys_ * step_, step_}; }

  /// The loops work on whole vectors, whose unused lanes should not hold slow or signalling leftovers.
  void clear_padding(const Block& block, const Matrix<float>& scores) const {
    if (block.queries < step_) std::fill_n(scores.first, block.keys * step_, 0);
  }

  void weigh(const Block& block, float* logsumexp) const {
    clear_padding(block, weights(block));
    multiply<float>(products_, {block.keys, block.queries, features_, by_key(block, Key),
                                by_query(block, Query).transposed(), weights(block)});
    if (has_bias_) {
      const Matrix<float> bias = by_query(block, op_.inputs.size() - 1);
      clear_padding(block, spare(block));
      products_.floats->widen(spare(block).steps(), bias.transposed().steps(), block.keys, block.queries);
    }
    loops_.weigh(block, has_bias_ ? spare(block).first : nullptr, logsumexp);
  }

  void forward(const Block& block) const {
    std::array<float, widest> logsumexp;
    weigh(block, logsumexp.data());
    const Matrix<float> statistics = by_query(block, output(1));
    for (int64_t i = 0; i < block.queries; ++i) *statistics.at(i, 0) = logsumexp[i];
    multiply<float>(products_, {block.queries, values_, block.keys, weights(block).transposed(), by_key(block, Value),
                                by_query(block, output(0))});
  }

  /// The saved logsumexp goes unused: beside a large bias it has lost the digits that the weights need.
  void backward(const Block& block, bool is_first_for_keys) const {
    const Matrix<float> of_keys = by_key(block, output(Key));
    const Matrix<float> of_values = by_key(block, output(Value));
    for (int64_t key = 0; key < keys_ && is_first_for_keys; ++key) {
      std::fill_n(of_keys.at(key, 0), features_, 0);
      std::fill_n(of_values.at(key, 0), values_, 0);
    }
    weigh(block, nullptr);
    const Matrix<float> given = by_query(block, Gradient);
    const Matrix<float> of_scores = spare(block);
    const auto [keys, queries] = std::pair(block.keys, block.queries);
    multiply<float>(products_, {keys, values_, queries, weights(block), given, of_values, of_values});
    clear_padding(block, of_scores);
    multiply<float>(products_, {keys, queries, values_, by_key(block, Value), given.transposed(), of_scores});
    loops_.differentiate(block, of_scores.first);
    multiply<float>(products_, {keys, features_, queries, of_scores, by_query(block, Query), of_keys, of_keys});
    multiply<float>(products_, {queries, features_, keys, of_scores.transposed(), by_key(block, Key),
                                by_query(block, output(Query))});
  }

  Op op_;
  OwnLoops products_;
  const AttentionLoops& loops_ = attention_loops();
  bool is_backward_;
  bool has_bias_;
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
  if (has_few_queries && op.kind == OpKind::Attention && dtype != float64) return prepare_decoding(op);
  if (dtype != float32) return {.refusal = "attention of many queries, and its backward, are fused only in float32"};
  if (has_few_queries) return {.refusal = "too few queries to fill a vector"};
  return {.kernel = std::make_shared<AttentionKernel>(op)};
}

}  // namespace tenon::detail::cpu
