// The process's default dtype. It stands apart from the descriptors, of which each plug-in has its own copy.

#include "core/fail.hpp"

#include <tenon/dtype.hpp>

#include <atomic>

namespace tenon {

namespace {

constinit std::atomic<DType> default_dtype = float32;

}  // namespace

DType get_default_dtype() noexcept { return default_dtype.load(std::memory_order_relaxed); }

void set_default_dtype(DType dtype) {
  if (!is_floating_point(dtype) || detail::is_float8(dtype)) {
    detail::fail<DTypeError>("set_default_dtype: choose from float16, bfloat16, float32 and float64, not {}", dtype);
  }
  default_dtype = dtype;
}

}  // namespace tenon
