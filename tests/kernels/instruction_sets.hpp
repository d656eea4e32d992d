#pragma once

// Runs a test with each instruction set that the processor has.

#include "tests/support/scopes.hpp"
#include "tests/support/test.hpp"

namespace tenon::test {

/// Runs `check` in a new session on the CPU for each instruction set, or for the best below it that the processor has.
inline void with_each_instruction_set(const std::function<void()>& check) {
  for (const char* name : {"baseline", "avx2", "avx512"}) {
    BOOST_TEST_INFO_SCOPE(name);
    const ScopedVariable limit("TENON_CPU_ISA", name);
    const DeviceSession session("cpu");
    check();
#if !defined(__x86_64__)
    break;
#endif
  }
}

inline bool has_own_products() { return Device::cpu().info().name.find(" and ") != std::string::npos; }

/// Small whole numbers, whose sums are exact in any order.
inline Tensor whole_numbers(const Shape& shape, DType dtype = float32) { return randint(-3, 4, shape).to(dtype); }

/// Quicker than `check_close` on large tensors.
inline bool are_identical(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() && a.to(float64).to_vector<double>() == b.to(float64).to_vector<double>();
}

}  // namespace tenon::test
