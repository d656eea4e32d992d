// What all distributions share, and those that wrap another.

#include "nn/distributions/parameters.hpp"

#include <tenon/autograd.hpp>

#include <numbers>

namespace tenon {

using namespace detail;

Shape detail::joint_shape(const char* name, const TensorOrScalar& a, const TensorOrScalar& b) {
  return broadcast_shape(name, {as_parameter(name, a, b), as_parameter(name, b, a)});
}

Tensor detail::as_parameter(const char* name, const TensorOrScalar& value, const TensorOrScalar& other) {
  const Tensor& own = TensorImpl::unwrap(value);
  if (view_of(own).storage) {
    require_floating(name, own.dtype(), "each parameter");
    return own;
  }
  const Tensor& model = TensorImpl::unwrap(other);
  return empty({}, view_of(model).storage ? model.options() : TensorOptions()).fill_(value);
}

void detail::check_event(const char* name, const distributions::Distribution& distribution, const Tensor& value) {
  const Shape& event = distribution.event_shape();
  if (value.shape().size() < event.size() ||
      !std::equal(event.begin(), event.end(), value.shape().end() - event.size())) {
    fail<ShapeError>("{}: a value of shape {} does not end in the event's shape {}", name, value.shape(), event);
  }
}

Tensor detail::sum_of_last(const Tensor& x, std::size_t count) {
  return count == 0 ? x : x.flatten(-static_cast<std::int64_t>(count)).sum(-1);
}

namespace distributions {
namespace {

/// How many axes of the batch of `base` stay so.
std::size_t kept_axes(const Distribution& base, std::int64_t count) {
  if (count < 0 || count > std::ssize(base.batch_shape())) {
    fail<ValueError>("Independent: a batch of shape {} has no {} axes", base.batch_shape(), count);
  }
  return base.batch_shape().size() - count;
}

/// The part of a whole result's shape that was asked for.
Shape asked_shape(const Distribution& distribution, Shape whole) {
  whole.resize(whole.size() - distribution.batch_shape().size() - distribution.event_shape().size());
  return whole;
}

[[noreturn]] void fail_without_closed_form(const char* quantity) {
  fail<ValueError>("TanhTransformed: its {} has no closed form; estimate it from samples", quantity);
}

}  // namespace

Distribution::Distribution(Shape batch_shape, Shape event_shape)
    : batch_shape_(std::move(batch_shape)), event_shape_(std::move(event_shape)) {}
Distribution::~Distribution() = default;

Tensor Distribution::sample(const Shape& shape) const {
  const NoGrad no_grad;
  return draw(spliced(spliced(event_shape_, 0, 0, batch_shape_), 0, 0, shape));
}

Tensor Distribution::rsample(const Shape& shape) const {
  if (!has_rsample()) fail<ValueError>("rsample: a discrete distribution has no differentiable draws; use sample");
  return draw(spliced(spliced(event_shape_, 0, 0, batch_shape_), 0, 0, shape));
}

Tensor Distribution::stddev() const { return sqrt(variance()); }

Independent::Independent(std::shared_ptr<const Distribution> base, std::int64_t count)
    : Distribution(spliced(base->batch_shape(), kept_axes(*base, count), count, {}),
                   spliced(base->event_shape(), 0, 0, spliced(base->batch_shape(), 0, kept_axes(*base, count), {}))),
      base_dist(std::move(base)),
      reinterpreted_batch_ndims(count) {}

Tensor Independent::draw(const Shape& shape) const {
  return has_rsample() ? base_dist->rsample(asked_shape(*this, shape)) : base_dist->sample(asked_shape(*this, shape));
}
Tensor Independent::log_prob(const Tensor& value) const {
  return sum_of_last(base_dist->log_prob(value), reinterpreted_batch_ndims);
}
Tensor Independent::entropy() const { return sum_of_last(base_dist->entropy(), reinterpreted_batch_ndims); }
Tensor Independent::mean() const { return base_dist->mean(); }
Tensor Independent::variance() const { return base_dist->variance(); }

TanhTransformed::TanhTransformed(std::shared_ptr<const Distribution> base)
    : Distribution(base->batch_shape(), base->event_shape()), base_dist(std::move(base)) {
  if (!base_dist->has_rsample()) fail<ValueError>("TanhTransformed: the distribution must be continuous");
}

Tensor TanhTransformed::draw(const Shape& shape) const { return tanh(base_dist->rsample(asked_shape(*this, shape))); }

Tensor TanhTransformed::log_prob_of_tanh(const Tensor& x) const {
  const Tensor log_slope = 2 * (std::numbers::ln2 - x + logsigmoid(2 * x));
  return base_dist->log_prob(x) - sum_of_last(log_slope, event_shape().size());
}

Tensor TanhTransformed::log_prob(const Tensor& value) const {
  // A draw may have rounded to 1, whose inverse is infinite.
  const double edge = 1 - finfo(value.dtype()).eps / 2;
  const Tensor outside = sum_of_last(value.abs() > 1, event_shape().size()) > 0;
  return where(outside, impossible, log_prob_of_tanh(atanh(clamp(value, -edge, edge))));
}

Tensor TanhTransformed::entropy() const { fail_without_closed_form("entropy"); }
Tensor TanhTransformed::mean() const { fail_without_closed_form("mean"); }
Tensor TanhTransformed::variance() const { fail_without_closed_form("variance"); }

}  // namespace distributions

}  // namespace tenon
