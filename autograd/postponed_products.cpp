// Collects the factors of a gradient's products, and decides when to multiply them.

#include "autograd/postponed_products.hpp"

#include "autograd/core_ops.hpp"

#include <algorithm>

namespace tenon::detail {

bool PostponedProducts::add(Tensor& total, const char* op, const Tensor& left, const Tensor& right, Multiply multiply) {
  constexpr std::int64_t shallow = 256;
  constexpr std::int64_t deep_enough = 2048;
  // The first term runs at once, so that a weight which is used once pays nothing.
  if (!total.defined() || left.size(0) > shallow) return false;
  // Stacking copies the factors, which for an activation's gradient costs more than adding to it.
  const bool is_brief = total.numel() <= shallow * shallow;
  if (left.numel() + right.numel() > (is_brief ? 2 : 1) * total.numel()) return false;
  if (left.dtype() != total.dtype() || view_of(left).device() != view_of(total).device() ||
      view_of(right).device() != view_of(total).device()) {
    return false;
  }
  auto sum = std::ranges::find(sums_, &total, &Sum::total);
  if (sum == sums_.end()) sum = sums_.insert(sum, {&total, op, multiply, Ref(&current_session())});
  if (sum->session.get() != &current_session()) return false;
  sum->lefts.push_back(left);
  sum->rights.push_back(right);
  sum->depth += left.size(0);
  if (sum->depth >= deep_enough) finish(sum - sums_.begin());
  return true;
}

void PostponedProducts::finish(std::size_t position) {
  const Sum sum = std::move(sums_[position]);
  sums_.erase(sums_.begin() + static_cast<std::ptrdiff_t>(position));
  const DeviceSession::Activation session(*sum.session);
  *sum.total = added(*sum.total, sum.multiply(sum.op, sum.lefts, sum.rights));
}

void PostponedProducts::run(const Tensor* begin, const Tensor* end) {
  for (std::size_t position = sums_.size(); position-- > 0;) {
    if (!std::less()(sums_[position].total, begin) && std::less()(sums_[position].total, end)) finish(position);
  }
}

void PostponedProducts::run_all() {
  while (!sums_.empty()) finish(sums_.size() - 1);
}

}  // namespace tenon::detail
