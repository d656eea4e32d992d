#pragma once

// An op from a kernel of your own: a C++ function on the CPU, a launch on CUDA.

#include <tenon/autograd.hpp>
#include <tenon/backend/op.hpp>

#include <span>

struct CUstream_st;

namespace tenon {

/// What one call of a kernel gets. Every tensor is contiguous, and on the device that the kernel is for.
class TENON_API KernelArguments {
 public:
  KernelArguments(const backend::Op& op, std::span<const backend::Word> words, void* stream) noexcept
      : op_(op), words_(words), stream_(stream) {}

  /// A tensor's address. Throws `DTypeError` if `T` is not its type, and `ValueError` if there is no such tensor.
  template <class T>
  const T* input(std::size_t position) const {
    return static_cast<const T*>(address(false, position, dtype_of<T>));
  }
  template <class T>
  T* output(std::size_t position) const {
    return static_cast<T*>(address(true, position, dtype_of<T>));
  }
  /// An input that was given as a number.
  Scalar number(std::size_t position) const;

  const Shape& input_shape(std::size_t position) const { return operand(false, position).shape; }
  const Shape& output_shape(std::size_t position) const { return operand(true, position).shape; }
  DType input_dtype(std::size_t position) const { return operand(false, position).dtype; }
  /// As many bytes as `workspace_bytes` asked for, aligned for any type.
  void* workspace() const noexcept { return words_.back().pointer(); }
  /// The `cudaStream_t` to enqueue on; null on the CPU.
  CUstream_st* stream() const noexcept { return static_cast<CUstream_st*>(stream_); }

 private:
  const backend::Operand& operand(bool is_output, std::size_t position) const;
  void* address(bool is_output, std::size_t position, DType dtype) const;

  const backend::Op& op_;
  std::span<const backend::Word> words_;
  void* stream_;
};

/// A kernel's function, which knows whether it has captured anything.
struct KernelFunction {
  KernelFunction() = default;
  template <std::invocable<const KernelArguments&> F>
  KernelFunction(F function) : run(std::move(function)), has_state(!std::is_empty_v<F> && !std::is_pointer_v<F>) {}

  std::function<void(const KernelArguments&)> run;
  bool has_state = false;
};

struct KernelOpOptions {
  /// Makes the results, with `empty`, or with `zeros` for a kernel that adds to them. A number among the inputs is an
  /// undefined tensor here.
  std::function<TensorList(const TensorList& inputs)> outputs{};
  KernelFunction cpu{};
  /// Only enqueues, on `stream()`. Without it, tensors on a GPU make a round trip through `cpu`.
  KernelFunction cuda{};
  /// As that of a `CustomOp`; a number is a tensor without axes here. Without it, backward through the op throws.
  CustomOp::Backward backward{};
  std::function<std::size_t(const TensorList& inputs)> workspace_bytes{};
  /// A compiled step calls a kernel when its piece ends. So a function that has captured something runs at once, which
  /// splits the step, unless this promises that what it has captured stays the same during a step.
  bool captures_constants = false;
  /// False for a `cuda` function that a CUDA graph cannot hold, as when it synchronises.
  bool in_cuda_graph = true;
};

/// An op that runs your kernel in order with Tenon's. The kernel must touch nothing but its arguments: pass whatever
/// changes as an input, be it a tensor or a number.
class TENON_API KernelOp {
 public:
  /// Throws `ValueError` without `outputs`, or without either function.
  KernelOp(std::string_view name, KernelOpOptions options);

  std::vector<Tensor> operator()(std::initializer_list<TensorOrScalar> inputs) const;
  std::vector<Tensor> operator()(const TensorList& inputs) const;

 private:
  struct State;

  std::shared_ptr<const State> state_;
};

}  // namespace tenon
