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

template <class T>
concept TupleLike = requires { std::tuple_size<T>::value; };

template <class T>
concept Real = std::is_floating_point_v<std::remove_cvref_t<T>>;

/// What a frozen step can tell its plans apart by.
template <class T>
concept FlatArgument = std::is_same_v<T, Tensor> || TensorRange<T> || std::is_arithmetic_v<T> || std::is_enum_v<T>;

/// Whether a frozen step can make one without its function.
template <class T>
constexpr bool is_flat_result() {
  if constexpr (TupleLike<T>) {
    return []<std::size_t... i>(std::index_sequence<i...>) {
      return (is_flat_result<std::tuple_element_t<i, T>>() && ...);
    }(std::make_index_sequence<std::tuple_size_v<T>>());
  } else {
    return std::is_void_v<T> || std::is_same_v<T, Tensor> || (TensorRange<T> && requires(T list) { list.resize(0); });
  }
}

template <bool on_device, class T>
using AsPassed = std::conditional_t<on_device && Real<T>, const Tensor&, T&&>;

template <bool on_device, class T>
AsPassed<on_device, T> pass(std::remove_reference_t<T>& argument, const Tensor*& numbers) {
  if constexpr (on_device && Real<T>) {
    return *numbers++;
  } else {
    return static_cast<T&&>(argument);
  }
}

/// Drops the history of a tensor from which no backward pass can reach a leaf any more.
TENON_API void detach_if_spent(Tensor& result);

/// Detaches the spent tensors that a list, pair, tuple or array owns. Anything else is left as it is.
template <class T>
void detach_if_spent(T& result) {
  if constexpr (TupleLike<T> && requires { std::get<0>(result); }) {
    [&]<std::size_t... i>(std::index_sequence<i...>) {
      ((std::is_reference_v<std::tuple_element_t<i, T>> ? void() : detach_if_spent(std::get<i>(result))), ...);
    }(std::make_index_sequence<std::tuple_size_v<T>>());
  } else if constexpr (TensorRange<T> && requires { result.resize(0); }) {
    for (Tensor& tensor : result) detach_if_spent(tensor);
  }
}

struct StepArguments {
  StepTensors tensors;
  SmallVector<std::int64_t, 16> values;  ///< What tells plans apart, besides the tensors.
  SmallVector<double, 8> numbers;        ///< To become device scalars.

  template <class T>
  void add_if_real(const T& argument) {
    if constexpr (Real<T>) numbers.push_back(argument);
  }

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
    } else if constexpr (TupleLike<T>) {
      std::apply([&](const auto&... parts) { (put(parts), ...); }, result);
    } else {
      list_sizes.push_back(result.size());
      tensors.append(result);
    }
  }

  template <class T>
  void take(T& result) {
    if constexpr (std::is_same_v<T, Tensor>) {
      result = std::move(tensors[tensors_taken++]);
    } else if constexpr (TupleLike<T>) {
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
