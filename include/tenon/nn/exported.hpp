#pragma once

// Models that `torch.export.save` wrote. See docs/exported.md.

#include <tenon/nn/module.hpp>

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tenon {
namespace detail::exported {
class Call;
struct Program;
}  // namespace detail::exported

/// An input, output, parameter or buffer of an exported model.
struct ExportedTensor {
  std::string name{};  ///< A nested one has its path, such as `batch.pos` or `output.0`.
  DType dtype = float32;
  Shape shape{};                     ///< With -1 for a size that may change.
  std::vector<std::string> sizes{};  ///< Each as a number or a formula, such as `8`, `s0` or `2*s0 + 1`.
};

struct ExportedInfo {
  std::string torch_version{};
  std::vector<ExportedTensor> inputs{};  ///< In the order of the Python call, with lists and dicts flattened.
  std::vector<ExportedTensor> outputs{};
  std::vector<ExportedTensor> parameters{};  ///< A tied one appears once.
  std::vector<ExportedTensor> buffers{};     ///< With the graph's constants.
  std::vector<std::string> constraints{};    ///< On the sizes that may change, such as `s0 <= 512`.
  /// Whether dropout and batch norm were exported as in training; empty if the model has neither.
  std::optional<bool> training{};
  std::map<std::string, std::int64_t> unsupported_ops{};  ///< How often each occurs.
};

/// Describes a file without reading its weights. Throws as `load_exported` does, but lists unsupported ops instead.
TENON_API ExportedInfo inspect_exported(const std::string& path);
TENON_API std::ostream& operator<<(std::ostream& out, const ExportedInfo& info);

/// The arguments of an op that you supply, by their names in its PyTorch schema. PyTorch leaves out those that were not
/// passed. Each getter throws `ValueError` for an argument that is absent or of another type.
class TENON_API ExportedArguments {
 public:
  explicit ExportedArguments(const detail::exported::Call& call) noexcept : call_(call) {}

  /// Whether it was passed, and is not `None`.
  bool has(std::string_view name) const;
  Tensor tensor(std::string_view name) const;
  TensorList tensors(std::string_view name) const;
  /// A bool, an integer or a real.
  Scalar number(std::string_view name) const;
  Shape integers(std::string_view name) const;
  std::vector<double> reals(std::string_view name) const;
  std::string text(std::string_view name) const;
  DType dtype(std::string_view name) const;

 private:
  const detail::exported::Call& call_;
};

/// Returns all of an op's results, and leaves its arguments unchanged. Gradients are those of the ops that it calls.
using ExportedOp = std::function<TensorList(const ExportedArguments& arguments)>;

struct LoadExportedOptions {
  /// By name, with or without the overload: `mylib.warp` or `aten.histc.default`. They replace Tenon's own.
  std::map<std::string, ExportedOp> ops{};
  std::optional<Device> device{};  ///< Of the parameters and buffers. By default, the current session's.
};

namespace nn {

/// A module that runs an exported graph. Its parameters and buffers have PyTorch's names.
class TENON_API Exported : public Module {
 public:
  /// Takes `info().inputs` and gives `info().outputs`. A number is a tensor without axes, and `None` an undefined one.
  /// Throws `ValueError`, `ShapeError` or `DTypeError` with the name of an input that the export does not allow.
  std::vector<Tensor> operator()(const TensorList& inputs) const;
  template <std::same_as<Tensor>... Tensors>
  std::vector<Tensor> operator()(const Tensors&... inputs) const {
    return (*this)(TensorList{inputs...});
  }
  /// With the inputs by name.
  template <std::same_as<StateDict> Named>
  std::vector<Tensor> operator()(const Named& inputs) const {
    return (*this)(in_order(inputs));
  }

  const ExportedInfo& info() const noexcept;

  /// Export fixes the mode of dropout and batch norm. Asking for the other one throws `ValueError`, and so does a call
  /// after a parent module has changed it.
  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method)
  void train(bool training = true) const;
  void eval() const { train(false); }
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)

 private:
  friend struct detail::exported::Program;

  explicit Exported(std::shared_ptr<const detail::exported::Program> program);
  TensorList in_order(const StateDict& inputs) const;

  std::shared_ptr<const detail::exported::Program> program_;
};

}  // namespace nn

/// Reads a `.pt2` file of PyTorch 2.9 or later. Nothing in it is run. Throws `FileError` for a damaged file, for one in
/// another format, and for unsupported ops, which it lists.
TENON_API nn::Exported load_exported(const std::string& path, const LoadExportedOptions& options = {});

}  // namespace tenon
