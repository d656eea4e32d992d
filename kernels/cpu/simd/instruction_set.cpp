// Detects the processor's instruction set, and picks its tables of loops.

#include "kernels/cpu/simd/instruction_set.hpp"

#include "core/fail.hpp"

#include <algorithm>
#include <cstdlib>
#include <string_view>

namespace tenon::detail::cpu {
namespace {

InstructionSet best_allowed() {
  const char* variable = std::getenv("TENON_CPU_ISA");
  const std::string_view name = variable != nullptr ? variable : "";
  if (name.empty() || name == "avx512") return InstructionSet::Avx512;
  if (name == "avx2") return InstructionSet::Avx2;
  if (name == "baseline") return InstructionSet::Baseline;
  fail<ValueError>("TENON_CPU_ISA is '{}'; choose from baseline, avx2 and avx512", name);
}

InstructionSet best_supported() noexcept {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
    return InstructionSet::Avx512;
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return InstructionSet::Avx2;
#endif
  return InstructionSet::Baseline;
}

struct LoopTables {
  const VectorLoops* vectors;
  const GemmLoopSet* products;
  const AttentionLoops* attention;
};

LoopTables chosen_loops() {
#if defined(__x86_64__)
  if (instruction_set() == InstructionSet::Avx512) return {&avx512_loops, &avx512_products, &avx512_attention};
  if (instruction_set() == InstructionSet::Avx2) return {&avx2_loops, &avx2_products, &avx2_attention};
#endif
  return {&baseline_loops, nullptr, nullptr};
}

}  // namespace

InstructionSet instruction_set() { return std::min(best_supported(), best_allowed()); }

const VectorLoops& vector_loops() { return *chosen_loops().vectors; }
const GemmLoopSet* gemm_loops() { return chosen_loops().products; }
const AttentionLoops* attention_loops() { return chosen_loops().attention; }

}  // namespace tenon::detail::cpu
