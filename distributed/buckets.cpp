// Groups tensors into flat buffers of a bounded size.

#include "distributed/buckets.hpp"

#include <algorithm>
#include <map>

namespace tenon::detail {

std::vector<Tensor> Bucket::slots(const Tensor& flat) const {
  std::vector<Tensor> parts;
  std::int64_t start = 0;
  for (const auto& [name, tensor] : members) {
    const Tensor reals = real_parts(tensor);
    parts.push_back(flat.narrow(0, start, reals.numel()).view(reals.shape()));
    start += reals.numel();
  }
  return parts;
}

std::vector<Bucket> into_buckets(const std::vector<nn::NamedTensor>& tensors, double cap_mb,
                                 DType (*travel_type)(DType)) {
  std::vector<Bucket> buckets;
  std::map<DType, std::size_t> latest;
  for (const nn::NamedTensor& named : tensors) {
    const std::int64_t count = real_parts(named.tensor).numel();
    if (count == 0) continue;
    const DType dtype = travel_type(real_dtype(named.tensor.dtype()));
    const auto [open, is_first] = latest.try_emplace(dtype, buckets.size());
    const auto fits = [&](const Bucket& bucket) {
      return static_cast<double>((bucket.count + count) * element_size(dtype)) <= cap_mb * (1 << 20);
    };
    if (is_first || !fits(buckets[open->second])) {
      open->second = buckets.size();
      buckets.push_back({dtype});
    }
    buckets[open->second].members.push_back(named);
    buckets[open->second].count += count;
  }
  for (Bucket& bucket : buckets) {
    std::vector<nn::NamedTensor>& members = bucket.members;
    bucket.contents = members.size() > 1 ? members.front().name + " to " + members.back().name : members[0].name;
    // Odd sizes go last, so that the large tensors stay aligned for vector loads without padding.
    std::ranges::stable_partition(members, [](const nn::NamedTensor& x) { return x.tensor.numel() % 16 == 0; });
  }
  return buckets;
}

}  // namespace tenon::detail
