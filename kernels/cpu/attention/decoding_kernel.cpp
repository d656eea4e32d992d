// Reads keys and values once, as they are stored, for all the queries that share them. Threads take fixed chunks of the
// keys, whose results are then weighed together.

#include "kernels/cpu/attention/decoding_kernel.hpp"

#include "kernels/cpu/attention/masks.hpp"
#include "kernels/cpu/memory.hpp"
#include "kernels/cpu/simd/instruction_set.hpp"
#include "kernels/cpu/thread_pool.hpp"
#include "kernels/ir/attention.hpp"

#include <cmath>
#include <limits>

namespace tenon::detail::cpu {
namespace {

using std::int64_t;

class DecodingKernel final : public Kernel {
 public:
  explicit DecodingKernel(const Op& op)
      : op_(op),
        key_heads_(op.inputs[Key].shape[1]),
        group_(op.shape[1] / key_heads_),
        rows_(group_ * op.shape[2]),
        lead_(op.causal ? op.causal_lead(op.shape[2], op.inputs[Key].shape[2]) : op.inputs[Key].shape[2]),
        keys_(std::min(op.shape[2] + lead_, op.inputs[Key].shape[2])),
        features_(op.inputs[Query].shape[3]),
        values_(op.shape[3]),
        chunk_(even_piece(keys_, 256, 16)),
        chunks_(ceil_div(keys_, chunk_)) {}

  std::size_t workspace_bytes() const { return op_.shape[0] * key_heads_ * chunks_ * share_size() * sizeof(float); }

  void run(const Word* arguments, void* workspace) const override {
    auto* const shares = static_cast<float*>(workspace);
    const int64_t heads = op_.shape[0] * key_heads_;
    parallel_for(heads * chunks_, (rows_ + 8) * chunk_ * (features_ + values_) / 4, [&](int64_t begin, int64_t end) {
      for (int64_t item = begin; item < end; ++item) {
        attend(arguments, item / chunks_, item % chunks_ * chunk_, shares + item * share_size());
      }
    });
    parallel_for(heads, chunks_ * share_size(), [&](int64_t begin, int64_t end) {
      for (int64_t head = begin; head < end; ++head) {
        for (int64_t row = 0; row < rows_; ++row) join(arguments, head, row, shares + head * chunks_ * share_size());
      }
    });
  }

 private:
  enum Input : std::uint8_t { Query, Key, Value, Mask };
  static constexpr float hidden = -std::numeric_limits<float>::infinity();

  /// For each row, a chunk leaves its weighted values, its largest score and the sum of its weights.
  int64_t share_size() const { return rows_ * (values_ + 2); }

  MatrixSteps line(const Word* arguments, std::size_t position, const std::array<int64_t, 4>& at) const {
    const Operand& x = operand_at(op_, position);
    int64_t offset = 0;
    for (std::size_t axis = 0; axis < at.size(); ++axis) offset += at[axis] * step_along(x, axis);
    return {advanced(arguments[position], x, offset).pointer(), x.strides[2], step_along(x, 3)};
  }
  /// `head` counts the heads of the keys through all samples, and `row` the queries that share one.
  MatrixSteps by_query(const Word* arguments, std::size_t position, int64_t head, int64_t row, int64_t from = 0) const {
    const int64_t queries = op_.shape[2];
    return line(arguments, position,
                {head / key_heads_, head % key_heads_ * group_ + row / queries, row % queries, from});
  }

  void attend(const Word* arguments, int64_t head, int64_t first, float* share) const {
    const int64_t count = std::min(chunk_, keys_ - first);
    const auto query_step = static_cast<int64_t>(round_up(features_, 16));
    const auto score_step = static_cast<int64_t>(round_up(count, 16));
    auto* const queries = static_cast<float*>(
        thread_scratch(ScratchUse::Kernel, (rows_ * (query_step + score_step) + score_step) * sizeof(float)));
    float* const scores = queries + rows_ * query_step;
    float* const bias = op_.has_mask ? scores + rows_ * score_step : nullptr;
    for (int64_t row = 0; row < rows_; ++row) {
      stored_.widen({queries + row * query_step, 0, 1}, by_query(arguments, Query, head, row), 1, features_);
    }
    const std::array<int64_t, 4> start{head / key_heads_, head % key_heads_, first, 0};
    const MatrixSteps keys = line(arguments, Key, start);
    stored_.dot_rows({keys.first, keys.row_step, count, features_, queries, query_step, rows_, scores, score_step});
    for (int64_t row = 0; row < rows_; ++row) {
      float* const weights = scores + row * score_step;
      const int64_t seen = std::clamp<int64_t>(row % op_.shape[2] + 1 + lead_ - first, 0, count);
      if (op_.has_mask) {
        apply_mask(op_.inputs[Mask].dtype, by_query(arguments, Mask, head, row, first), {bias}, {weights}, 1, count);
      }
      float* const sums = share + row * (values_ + 2);
      std::fill_n(sums, values_, 0);
      loops_.weigh_row(weights, bias, seen, static_cast<float>(op_.scale), sums + values_);
      std::fill(weights + seen, weights + count, 0);
    }
    const MatrixSteps values = line(arguments, Value, start);
    stored_.add_rows({values.first, values.row_step, count, values_, scores, score_step, rows_, share, values_ + 2});
  }

  void join(const Word* arguments, int64_t head, int64_t row, float* shares) const {
    float* const sums = shares + row * (values_ + 2);
    float top = hidden;
    for (int64_t chunk = 0; chunk < chunks_; ++chunk) top = std::max(top, sums[chunk * share_size() + values_]);
    if (top == hidden) top = 0;
    float total = 0;
    for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
      const float* const part = sums + chunk * share_size();
      const float weight = std::exp(part[values_] - top);
      total += weight * part[values_ + 1];
      for (int64_t i = 0; i < values_; ++i) sums[i] = (chunk > 0 ? sums[i] : 0) + weight * part[i];
    }
    for (int64_t i = 0; i < values_ && total != 0; ++i) sums[i] /= total;
    stored_.narrow(by_query(arguments, op_.inputs.size(), head, row), {sums, 0, 1}, 1, values_);
    *static_cast<float*>(by_query(arguments, op_.inputs.size() + 1, head, row).first) = top + std::log(total);
  }

  Op op_;
  const MatrixLoops& stored_ = matrix_loops(op_.inputs[Query].dtype);
  const AttentionLoops& loops_ = attention_loops();
  int64_t key_heads_;
  int64_t group_;  ///< The heads that share keys and values.
  int64_t rows_;   ///< The queries of all those heads.
  int64_t lead_;   ///< The keys that a query sees beyond the one of its own number.
  int64_t keys_;
  int64_t features_;
  int64_t values_;
  int64_t chunk_;
  int64_t chunks_;
};

}  // namespace

Prepared prepare_decoding(const Op& op) {
  const auto kernel = std::make_shared<DecodingKernel>(op);
  return {kernel, kernel->workspace_bytes()};
}

}  // namespace tenon::detail::cpu
