#pragma once

// Searching sorted values, and counting equal ones.

#include <tenon/tensor.hpp>

namespace tenon {

struct SearchOptions {
  bool right = false;  ///< Gives the position after equal elements, not before them.
  bool out_int32 = false;
  Tensor sorter{};  ///< The positions that sort the last axis, if it is not sorted already.
};
/// Where each value would go in the rising last axis of `sorted`, which is a vector or has the leading axes of
/// `values`.
TENON_API Tensor searchsorted(const Tensor& sorted, const TensorOrScalar& values, const SearchOptions& options = {});
TENON_API Tensor bucketize(const Tensor& x, const Tensor& boundaries, const SearchOptions& options = {});

struct IsinOptions {
  bool invert = false;
};
/// Whether each element equals any of `candidates`.
TENON_API Tensor isin(const Tensor& x, const Tensor& candidates, const IsinOptions& options = {});

// The shapes of these results depend on the data, so they wait for the device, and split a compiled step.

struct BincountOptions {
  Tensor weights{};  ///< Summed in place of ones.
  std::int64_t minlength = 0;
};
/// How often each integer from 0 up occurs in a vector.
TENON_API Tensor bincount(const Tensor& x, const BincountOptions& options = {});

struct UniqueOptions {
  bool return_inverse = false;
  bool return_counts = false;
  std::optional<std::int64_t> axis{};  ///< Compares whole slabs.
};
struct UniqueResult {
  Tensor values;
  Tensor inverse{};  ///< If asked for: the position in `values` of each element or slab.
  Tensor counts{};   ///< If asked for.
};
/// The distinct elements, rising. Each NaN is distinct.
TENON_API Tensor unique(const Tensor& x);
TENON_API UniqueResult unique(const Tensor& x, const UniqueOptions& options);

}  // namespace tenon
