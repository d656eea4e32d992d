// `DistributedDataParallel`: averaging gradients in buckets during backward.

#include "core/fail.hpp"
#include "distributed/buckets.hpp"
#include "distributed/rank_group.hpp"

#include <tenon/autograd.hpp>
#include <tenon/detail/collective.hpp>
#include <tenon/expr.hpp>
#include <tenon/ops/creation.hpp>
#include <tenon/ops/maps.hpp>

#include <algorithm>
#include <sstream>
#include <unordered_map>

namespace tenon {
namespace detail {
namespace {

constexpr const char* parallel_op = "DistributedDataParallel";

/// A line for each thing that the ranks must agree on.
std::string describe_model(const nn::Module& model, const distributed::DistributedDataParallelOptions& options) {
  std::string lines =
      text("bucket_cap_mb {}\nbroadcast_buffers {}\n", options.bucket_cap_mb, options.broadcast_buffers);
  for (const auto& [name, x] : model.named_parameters()) {
    lines += text("{}parameter {} of {} {}\n", x.requires_grad() ? "" : "frozen ", name, x.dtype(), x.shape());
  }
  for (const auto& [name, x] : model.named_buffers()) lines += text("buffer {} of {} {}\n", name, x.dtype(), x.shape());
  // Layers without tensors show only here.
  std::ostringstream layers;
  layers << model;
  return lines + "the layers\n" + layers.str();
}

std::string first_unequal_line(const std::string& expected, const std::string& mine, int rank) {
  std::istringstream left(expected);
  std::istringstream right(mine);
  const auto next = [](std::istringstream& lines) {
    std::string line;
    return std::getline(lines >> std::ws, line) && line != "the layers" ? line : "nothing more";
  };
  while (left || right) {
    const std::string first = next(left);
    const std::string second = next(right);
    if (first != second) return text("rank 0 has {} where rank {} has {}", first, rank, second);
  }
  return {};
}

void broadcast_in_buckets(RankGroup& group, const char* op, const std::vector<nn::NamedTensor>& tensors,
                          double cap_mb) {
  const NoGrad no_grad;
  for (const Bucket& bucket : into_buckets(tensors, cap_mb, [](DType dtype) { return dtype; })) {
    const Tensor flat = empty({bucket.count}, {.dtype = bucket.dtype, .device = bucket.members[0].tensor.device()});
    const std::vector<Tensor> slots = bucket.slots(flat);
    for (std::size_t i = 0; i < slots.size(); ++i) slots[i].copy_(real_parts(bucket.members[i].tensor));
    group.run({op,
               text("{}, for {} ({} of {})", op, bucket.contents, bucket.count, bucket.dtype),
               {.kind = CollectiveCall::Kind::Broadcast},
               flat,
               flat});
    for (std::size_t i = 0; i < slots.size(); ++i) real_parts(bucket.members[i].tensor).copy_(slots[i]);
  }
}

/// The mean of no samples is NaN, which a factor of 0 would not remove.
Tensor weighted(const Tensor& x, const Tensor& weight) {
  static const auto* const op =
      new ElementwiseOp("weight", [](const Expr& value, const Expr& by) { return where(by == 0, 0, value * by); });
  return (*op)(x.to(weight.dtype()), weight);
}

/// One backward pass. A bucket holds weighted gradients, a 1 for each gradient that is absent, the weight and the
/// weighted loss, so that no collective has to come first. Buckets leave in one order on every rank, each once it is
/// complete.
class GradientAveraging : Scope {
 public:
  GradientAveraging(RankGroup& group, const nn::Module& model, double cap_mb, Tensor loss, Tensor weight)
      : group_(group), loss_(std::move(loss)), weight_(std::move(weight)) {
    std::vector<nn::NamedTensor> parameters = model.named_parameters();
    std::erase_if(parameters, [](const nn::NamedTensor& x) { return !x.tensor.requires_grad(); });
    std::ranges::reverse(parameters);  // Backward usually meets the last ones first.
    buckets_ = into_buckets(parameters, cap_mb, [](DType dtype) { return reduction_type(dtype); });
    if (buckets_.empty()) fail<AutogradError>("backward: no parameter of the model requires gradients");
    for (const Bucket& bucket : buckets_) {
      for (const auto& [name, parameter] : bucket.members) bucket_of_[&parameter.impl()] = missing_.size();
      missing_.push_back(bucket.members.size());
    }
  }

  void note_complete(const Tensor& leaf) {
    const auto bucket = bucket_of_.find(&leaf.impl());
    if (bucket == bucket_of_.end()) return;
    --missing_[bucket->second];
    while (sent_.size() < buckets_.size() && missing_[sent_.size()] == 0) send_next();
  }

  void send_rest() {
    while (sent_.size() < buckets_.size()) send_next();
  }

  void wait() {
    for (const Exchange& exchange : sent_) group_.finish(exchange);
  }

  /// Returns the average loss.
  Tensor set_gradients() const {
    for (std::size_t number = 0; number < buckets_.size(); ++number) {
      const Bucket& bucket = buckets_[number];
      const Tensor& flat = sent_[number].output;
      const Tensor total = flat[-2];
      const std::vector<Tensor> slots = bucket.slots(flat);
      for (std::size_t i = 0; i < slots.size(); ++i) {
        const Tensor& parameter = bucket.members[i].tensor;
        if (!parameter.grad().defined()) {
          // A gradient of zeros would decay the weight. A frozen step cannot read the count, and has to accept that.
          if (!is_inside_frozen_step() &&
              flat[bucket.count + static_cast<std::int64_t>(i)].item<int>() == group_.mpi.size())
            continue;
          parameter.set_grad(empty_like(parameter));
        }
        real_parts(parameter.grad()).copy_(slots[i] / total);
      }
    }
    const Tensor& last = sent_.back().output;
    return (last[-1] / last[-2]).to(loss_.dtype()).reshape(loss_.shape());
  }

 private:
  void send_next() {
    const Bucket& bucket = buckets_[sent_.size()];
    const Device device = bucket.members[0].tensor.device();
    const Tensor flat =
        empty({bucket.count + std::ssize(bucket.members) + 2}, {.dtype = bucket.dtype, .device = device});
    const Tensor absent = flat.slice(0, bucket.count, -2).zero_();
    const Tensor weight = weight_.to(device).to(bucket.dtype);
    const std::vector<Tensor> slots = bucket.slots(flat);
    for (std::size_t i = 0; i < slots.size(); ++i) {
      const Tensor gradient = bucket.members[i].tensor.grad();
      if (gradient.defined()) {
        slots[i].copy_(weighted(real_parts(gradient), weight));
      } else {
        slots[i].zero_();
        absent[static_cast<std::int64_t>(i)] = 1;
      }
    }
    flat[-2].copy_(weight);
    flat[-1].copy_(weighted(loss_.reshape({}), weight));
    Exchange exchange{"backward",
                      text("backward, for the gradients of {} ({} of {})", bucket.contents, bucket.count, bucket.dtype),
                      {.kind = CollectiveCall::Kind::AllReduce},
                      flat,
                      flat};
    group_.start(exchange);
    sent_.push_back(std::move(exchange));
  }

  RankGroup& group_;
  Tensor loss_;
  Tensor weight_;
  std::vector<Bucket> buckets_;
  std::vector<std::size_t> missing_;  ///< For each bucket, the gradients that are not complete.
  std::unordered_map<const TensorImpl*, std::size_t> bucket_of_;
  std::vector<Exchange> sent_;
};

}  // namespace
}  // namespace detail

namespace distributed {

DistributedDataParallel::DistributedDataParallel(const nn::Module& model, const Communicator& communicator,
                                                 const DistributedDataParallelOptions& options)
    : model_(model), communicator_(communicator), options_(options) {
  using namespace detail;
  finish_pending_launches(parallel_op);
  if (!(options.bucket_cap_mb > 0)) {
    fail<ValueError>("{}: bucket_cap_mb must be positive, not {}", parallel_op, options.bucket_cap_mb);
  }
  RankGroup& group = communicator.state();
  const std::string mine = describe_model(model, options);
  const std::string expected = group.mpi.first_text(parallel_op, mine);
  const std::string difference =
      group.mpi.first_text(parallel_op, first_unequal_line(expected, mine, group.mpi.rank()));
  if (!difference.empty()) fail<ValueError>("{}: the ranks' models differ: {}", parallel_op, difference);
  broadcast_in_buckets(group, parallel_op, model.named_parameters(), options.bucket_cap_mb);
  broadcast_in_buckets(group, parallel_op, model.named_buffers(), options.bucket_cap_mb);
}

Tensor DistributedDataParallel::backward(const Tensor& loss, std::int64_t samples,
                                         const BackwardOptions& options) const {
  if (samples < 0) {
    detail::fail<ValueError>("backward: samples must not be negative, but is {}", samples);
  }
  return backward(loss, full({}, samples, {.dtype = float64}), options);
}

Tensor DistributedDataParallel::backward(const Tensor& loss, const Tensor& samples,
                                         const BackwardOptions& options) const {
  using namespace detail;
  if (loss.numel() != 1 || samples.numel() != 1) {
    fail<ShapeError>("backward: the loss {} and samples {} must each have one element", loss.shape(), samples.shape());
  }
  RankGroup& group = communicator_.state();
  GradientAveraging averaging(group, model_, options_.bucket_cap_mb, loss.detach(), samples.detach().reshape({}));
  const NoGrad no_grad;
  try {
    backward_reporting(loss, options, [&](const Tensor& leaf) { averaging.note_complete(leaf); });
    averaging.send_rest();
  } catch (...) {
    averaging.wait();  // NCCL may still be writing to the buckets.
    throw;
  }
  averaging.wait();
  // Before the gradients are unpacked, so that a plan can fuse that with the optimizer.
  if (options_.broadcast_buffers)
    broadcast_in_buckets(group, "backward", model_.named_buffers(), options_.bucket_cap_mb);
  return averaging.set_gradients();
}

}  // namespace distributed
}  // namespace tenon
