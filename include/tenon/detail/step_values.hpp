#pragma once

// A compiled step's arguments and results, flattened so that the library need not know their types.

#include <tenon/tensor.hpp>

#include <bit>
#include <tuple>
#include <type_traits>

namespace tenon::detail {

using StepTensors = SmallVector<Tensor, 16>;

template <class T>
concept TensorRange = std::is_same_v<typename T::value_type, Tensor>;

template <bool on_device, class T>
using AsPassed = std::conditional_t<on_device && std::is_floating_point_v<T>, const Tensor&, const T&>;

template <bool on_device, class T>
AsPassed<on_device, T> pass(const T& argument, const Tensor*& numbers) {
  if constexpr (on_device && std::is_floating_point_v<T>) {
    return *numbers++;
  } else {
    return argument;  // NOLINT(bugprone-return-const-ref-from-parameter): it outlives the call.
  }
}

struct StepArguments {
  StepTensors tensors;
  SmallVector<std::int64_t, 16> values;  ///< What tells plans apart, besides the tensors.
  SmallVector<double, 8> numbers;        ///< To become device scalars.

  template <bool on_device, class T>
  void add(const T& argument) {
    if constexpr (std::is_same_v<T, Tensor>) {
      values.push_back(-1);
      tensors.push_back(argument);
    } else if constexpr (TensorRange<T>) {
      values.push_back(static_cast<std::int64_t>(argument.size()));
      tensors.append(argument);
    } else if constexpr (std::is_floating_point_v<T>) {
      values.append(std::array<std::int64_t, 2>{-2, on_device ? 0 : std::bit_cast<std::int64_t>(double{argument})});
      if (on_device) numbers.push_back(argument);
    } else {
      static_assert(std::is_integral_v<T> || std::is_enum_v<T>,
                    "a compiled step takes tensors, lists of tensors, bools, integers, enums and reals");
      values.append(std::array<std::int64_t, 2>{-3, static_cast<std::int64_t>(argument)});
    }
  }
};

struct StepResults {
  StepTensors tensors;
  SmallVector<std::size_t, 4> list_sizes;

  template <class T>
  void put(const T& result) {
    if constexpr (std::is_same_v<T, Tensor>) {
      tensors.push_back(result);
    } else if constexpr (requires { std::tuple_size<T>::value; }) {
      std::apply([&](const auto&... parts) { (put(parts), ...); }, result);
    } else {
      static_assert(TensorRange<T>, "a compiled step returns tensors: alone, or in vectors, pairs, tuples and arrays");
      list_sizes.push_back(result.size());
      tensors.append(result);
    }
  }

  template <class T>
  void take(T& result) {
    if constexpr (std::is_same_v<T, Tensor>) {
      result = std::move(tensors[tensors_taken++]);
    } else if constexpr (requires { std::tuple_size<T>::value; }) {
      std::apply([&](auto&... parts) { (take(parts), ...); }, result);
    } else {
      result.resize(list_sizes[lists_taken++]);
      for (Tensor& tensor : result) take(tensor);
    }
  }

  std::size_t tensors_taken = 0;
  std::size_t lists_taken = 0;
};

/// Borrows the function of one call. Unlike `std::function`, it never allocates.
class StepBody {
 public:
  template <class F>
  explicit StepBody(const F& function)
      : function_(&function), run_([](const void* erased, const Tensor* numbers, StepResults& results) {
          (*static_cast<const F*>(erased))(numbers, results);
        }) {}

  void operator()(const Tensor* numbers, StepResults& results) const { run_(function_, numbers, results); }

 private:
  const void* function_;
  void (*run_)(const void*, const Tensor*, StepResults&);
};

}  // namespace tenon::detail
