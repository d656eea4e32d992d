// Detects the processor's instruction set, and picks its tables of loops.

#include "kernels/cpu/simd/instruction_set.hpp"

#include "core/fail.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include <algorithm>
#include <array>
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
  static const bool has_f16c = [] {  // Older Clangs have no name for it.
    std::array<unsigned, 4> words{};
    return __get_cpuid(1, words.data(), &words[1], &words[2], &words[3]) != 0 && (words[2] & bit_F16C) != 0;
  }();
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && has_f16c) return InstructionSet::Avx2;
#endif
  return InstructionSet::Baseline;
}

#if defined(__x86_64__)
/// Linux lets a process use the tiles only once it has asked, since they enlarge its signal frames.
bool may_use_amx() noexcept {
  static const bool is_granted = [] {
    constexpr unsigned bf16_and_tiles = 1U << 22U | 1U << 24U;
    constexpr int request_permission = 0x1023;
    constexpr int tile_data = 18;
    std::array<unsigned, 4> words{};
    return __get_cpuid_count(7, 0, words.data(), &words[1], &words[2], &words[3]) != 0 &&
           (words[3] & bf16_and_tiles) == bf16_and_tiles && syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
  }();
  return is_granted;
}
#endif

struct LoopTables {
  const VectorLoops& vectors;
  const GemmLoopSet& products;
  const MatrixLoopSet& matrices;
  const AttentionLoops& attention;
  const ConvolutionLoopSet& convolutions;
  const FftLoopSet& transforms;
  const SmallMatrixLoopSet& batches;
  const PoolingLoopSet& pools;
};

LoopTables chosen_loops() {
  [[maybe_unused]] const InstructionSet chosen = instruction_set();
#if defined(__x86_64__)
  if (chosen == InstructionSet::Avx512) {
    return {avx512_loops,        avx512_products,   avx512_matrices, avx512_attention,
            avx512_convolutions, avx512_transforms, avx512_batches,  avx512_pools};
  }
  if (chosen == InstructionSet::Avx2) {
    return {avx2_loops,        avx2_products,   avx2_matrices, avx2_attention,
            avx2_convolutions, avx2_transforms, avx2_batches,  avx2_pools};
  }
#endif
  return {baseline_loops,        baseline_products,   baseline_matrices, baseline_attention,
          baseline_convolutions, baseline_transforms, baseline_batches,  baseline_pools};
}

}  // namespace

InstructionSet instruction_set() { return std::min(best_supported(), best_allowed()); }

const char* instruction_set_name() {
#if defined(__aarch64__)
  constexpr std::array names{"NEON"};
#else
  constexpr std::array names{"", "AVX2", "AVX-512"};
#endif
  return names.at(static_cast<std::size_t>(instruction_set()));
}

const VectorLoops& vector_loops() { return chosen_loops().vectors; }
const GemmLoopSet& gemm_loops() { return chosen_loops().products; }
const AttentionLoops& attention_loops() { return chosen_loops().attention; }
const ConvolutionLoopSet& convolution_loops() { return chosen_loops().convolutions; }
const PoolingLoopSet& pooling_loops() { return chosen_loops().pools; }
const FftLoopSet& fft_loops() { return chosen_loops().transforms; }
const SmallMatrixLoopSet& small_matrix_loops() { return chosen_loops().batches; }

const MatrixLoops& matrix_loops(DType dtype) {
  const MatrixLoopSet& set = chosen_loops().matrices;
  if (is_half(dtype)) return dtype == float16 ? set.float16s : set.bfloat16s;
  return dtype == float32 ? set.floats : set.doubles;
}

PackedHalfLoops packed_half_loops(DType dtype) {
#if defined(__x86_64__)
  if (dtype == bfloat16 && instruction_set() == InstructionSet::Avx512) {
    if (may_use_amx()) return bfloat16_tiles;
    // AMD's cores multiply pairs as often as floats. Intel's are not known to, so they widen.
    if (__builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd")) return bfloat16_pairs;
  }
#endif
  return {1, matrix_loops(dtype).widen, gemm_loops().floats.multiply};
}

}  // namespace tenon::detail::cpu
