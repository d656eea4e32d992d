// Writes a kernel's source around its body, and packs its arguments.

#include "kernels/cuda/call.hpp"

#include "core/fail.hpp"

#include <fmt/ranges.h>
#include <algorithm>
#include <array>
#include <bit>
#include <mutex>

namespace tenon::detail::cuda {
namespace {

// Each new size passes all its words again, so these few texts are joined and not formatted.
std::string word_text(std::size_t word) { return std::string("w[").append(fmt::format_int(word).c_str()) += ']'; }

struct Names {
  std::mutex mutex;
  std::vector<std::string> all{"an indexing op"};  ///< The first stands in once the numbers run out.
};

Names& names() {
  static Names* const shared = new Names;  // Never destroyed: threads may outlive `main`.
  return *shared;
}

}  // namespace

Divisor make_divisor(std::int64_t size) {
  size = std::max<std::int64_t>(size, 1);
  const __uint128_t excess = (__uint128_t{1} << bits_for(size)) - size;
  return {size, static_cast<u64>((excess << 64U) / size) + 1};
}

std::string KernelSource::definition(std::string_view symbol, bool is_aligned) const {
  const std::string bounds = resident_blocks > 0 ? text("{}, {}", threads, resident_blocks) : text("{}", threads);
  const std::string cluster = cluster_blocks > 1 ? text(" __cluster_dims__({}, 1, 1)", cluster_blocks) : "";
  return text(R"(#include "{}"
extern "C" __global__ void __launch_bounds__({}){} {}(const __grid_constant__ tenon::detail::cuda::Words<{}> words) {{
using namespace tenon::detail::cuda;
const i64* w = words.at;
u32 block = blockIdx.x;
[[maybe_unused]] constexpr bool is_aligned = {};
{}}}
)",
              header, bounds, cluster, symbol, word_count, is_aligned, body);
}

std::string Call::pass(std::int64_t value) {
  words.push_back(value);
  return word_text(words.size() - 1);
}

std::string Call::pass(Slot slot) {
  bindings.push_back({words.size(), slot});
  return pass(0);
}

std::string Call::pass_pointer(std::string_view type, Slot slot) { return text("pointer<{}>({})", type, pass(slot)); }

std::string Call::pass_sizes(const Shape& sizes) {
  if (sizes.size() == 1) return "nullptr";  // Nothing is divided by the outermost size.
  std::string first = '&' + pass_plan("Divisor", make_divisor(sizes[0]));
  for (std::size_t axis = 1; axis < sizes.size(); ++axis) pass_plan("Divisor", make_divisor(sizes[axis]));
  return first;
}

std::string Call::pass_offset(std::string_view point, const Strides& strides, bool is_small) {
  std::string sum;
  if (std::ranges::count(strides, 0) == std::ssize(strides)) return sum;
  const std::string_view type = is_small ? "int(" : "(";
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    const bool last = axis + 1 == strides.size();
    if (last && strides[axis] == 0) continue;
    sum.append(axis == 0 ? " + (" : " + ")
        .append(type)
        .append(point)
        .append(".at[")
        .append(fmt::format_int(axis).c_str()) += "])";
    if (!last || strides[axis] != 1) sum.append(" * ").append(type).append(pass(strides[axis])) += ')';
  }
  return sum += ')';
}

std::string Call::plan_text(std::string_view type, std::size_t first_word) {
  return std::string("plan_at<").append(type).append(">(").append(word_text(first_word)) += ')';
}

std::string argument_list(std::span<const std::string> arguments) { return fmt::to_string(fmt::join(arguments, ", ")); }

std::string_view stored_type(DType dtype) {
  switch (dtype) {
    case bool_: return "Flag";
    case uint8: return "u8";
    case int8: return "signed char";
    case int16: return "short";
    case int32: return "int";
    case uint32: return "u32";
    case int64: return "i64";
    case float8_e4m3fn: return "E4M3";
    case float8_e5m2: return "E5M2";
    case float16: return "Half";
    case bfloat16: return "BFloat";
    case float32: return "float";
    case complex64:
    case complex128:  // No launch has these.
    case float64: break;
  }
  return "double";
}

std::string_view held_type(DType type) { return type == bool_ ? "bool" : stored_type(type); }

int bits_for(std::int64_t count) noexcept {
  return count <= 1 ? 0 : static_cast<int>(std::bit_width(static_cast<std::uint64_t>(count - 1)));
}

std::int64_t name_number(const std::string& name) {
  const std::scoped_lock lock(names().mutex);
  std::vector<std::string>& all = names().all;
  const std::int64_t number = std::ranges::find(all, name) - all.begin() + 1;
  if (number >= std::int64_t{1} << name_bits) return 1;
  if (number > std::ssize(all)) all.push_back(name);
  return number;
}

std::string numbered_name(std::int64_t number) {
  const std::scoped_lock lock(names().mutex);
  return names().all.at(number - 1);
}

}  // namespace tenon::detail::cuda
