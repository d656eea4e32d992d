#pragma once

// Functions of functions: mapping one over an axis, and its derivatives. They nest in any order. A derivative is
// differentiable itself, also by what the function captures, unless it is taken under `NoGrad`.

#include <tenon/autograd.hpp>

namespace tenon {

enum class Randomness : std::uint8_t { Different, Same };

struct VmapOptions {
  /// The axis of the samples: one for all arguments, or one for each. All samples share an argument that has none.
  std::vector<std::optional<std::int64_t>> in_dims{0};
  std::int64_t out_dim = 0;
  Randomness randomness = Randomness::Different;  ///< Whether each sample has random numbers of its own.
};

namespace detail {

using ListFunction = std::function<TensorList(const TensorList&)>;

TENON_API std::vector<Tensor> run_vmap(const ListFunction& function, const TensorList& arguments,
                                       const VmapOptions& options);
TENON_API std::vector<Tensor> reverse_jacobians(const TensorListFunction& function, const TensorList& inputs);
TENON_API std::vector<Tensor> forward_jacobians(const TensorListFunction& function, const TensorList& inputs);

template <std::size_t Count, class F>
decltype(auto) call_with(F& function, const TensorList& arguments) {
  return [&]<std::size_t... At>(std::index_sequence<At...>) -> decltype(auto) {
    return function(arguments[At]...);
  }(std::make_index_sequence<Count>());
}

template <auto jacobians, class F>
auto jacobian_function(F function) {
  return [function = std::move(function)]<std::same_as<Tensor>... T>(const T&... inputs) {
    std::vector<Tensor> all =
        jacobians([&](const TensorList& x) -> Tensor { return call_with<sizeof...(T)>(function, x); }, {inputs...});
    if constexpr (sizeof...(T) == 1) {
      return Tensor(all[0]);
    } else {
      return all;
    }
  };
}

}  // namespace detail

/// A function that gives what stacking `function`'s results for each sample would, but calls it once. `function` takes
/// tensors, and returns a tensor or a list of them. It throws `ValueError` if it reads a sample's values on the host,
/// or writes them to an argument or to a tensor from outside.
template <class F>
auto vmap(F function, VmapOptions options = {}) {
  return
      [function = std::move(function), options = std::move(options)]<std::same_as<Tensor>... T>(const T&... arguments) {
        const auto call = [&](const TensorList& x) { return detail::call_with<sizeof...(T)>(function, x); };
        if constexpr (std::is_convertible_v<decltype(call({})), Tensor>) {
          return Tensor(
              detail::run_vmap([&](const TensorList& x) { return TensorList{call(x)}; }, {arguments...}, options)[0]);
        } else {
          return detail::run_vmap(call, {arguments...}, options);
        }
      };
}

/// A function that gives the Jacobian of `function`, with the shape of its result followed by that of its argument; or
/// for several arguments, a list of them. The first does one backward pass for all rows, and the second suits few
/// inputs.
template <class F>
auto jacrev(F function) {
  return detail::jacobian_function<detail::reverse_jacobians>(std::move(function));
}
template <class F>
auto jacfwd(F function) {
  return detail::jacobian_function<detail::forward_jacobians>(std::move(function));
}

struct VjpResult {
  Tensor output;
  /// From a gradient of the output, that of each input. It may be called many times.
  std::function<std::vector<Tensor>(const Tensor& gradient)> pullback;
};
TENON_API VjpResult vjp(const TensorListFunction& function, const TensorList& inputs);
/// `function(inputs)`, and its derivative in the direction that `tangents` give.
TENON_API JvpResult jvp(const TensorListFunction& function, const TensorList& inputs, const TensorList& tangents);
/// For a function with one element: its Hessian times `vectors`, in one part for each input.
TENON_API std::vector<Tensor> hvp(const TensorListFunction& function, const TensorList& inputs,
                                  const TensorList& vectors);

}  // namespace tenon
