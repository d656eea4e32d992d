#pragma once

// The tensors and NumPy arrays among the values of a pickle that `torch.save` wrote.

#include "io/pickle.hpp"
#include "io/stored_weights.hpp"

#include <optional>

namespace tenon::detail {

/// What a pickle says of a storage, whose bytes lie elsewhere in the file.
struct TorchStorage {
  std::string key;
  const StoredType* type = nullptr;  ///< Bytes, if it has none.
  std::uint64_t size = 0;            ///< In bytes.
  std::int64_t offset = 0;           ///< In elements. Before PyTorch 0.4, a storage could be a view of another.
};

/// Empty for a value that is no storage.
std::optional<TorchStorage> torch_storage(const InputFile& file, const PickleValue& value);

struct TorchArchive {
  std::shared_ptr<const InputFile> file;
  std::function<StoredBytes(const TorchStorage& storage)> bytes_of;
  bool big_endian = false;
};

/// The name of a `Global`, or of what an `Object` calls; else empty.
std::string_view pickled_name(const PickleValue& value);

/// Recognises the calls that rebuild tensors. Tensors of one storage get the same elements.
class TorchTensors {
 public:
  explicit TorchTensors(const TorchArchive& archive) : archive_(archive), file_(*archive.file) {}

  /// Empty for any other value, and for elements that no dtype holds. Throws `FileError` for a damaged tensor.
  std::optional<StoredTensor> find(const PickleValue& value);
  /// The bytes of a `bytes` object, in whichever way its protocol wrote them.
  std::optional<std::string> find_bytes(const PickleValue& value);

 private:
  std::optional<StoredTensor> rebuild(const PickleValue& callee, const PickleValue& arguments, int depth);
  std::optional<StoredTensor> strided(std::string_view function, const PickleValue& arguments);
  std::optional<StoredTensor> numpy_array(const PickleValue& object);
  std::optional<StoredTensor> numpy_elements(StoredArray array, const PickleValue& dtype, const PickleValue& data);
  std::shared_ptr<const StoredElements> elements_of(const TorchStorage& storage, const StoredType& type);

  const PickleValue& item(const PickleValue* tuple, std::size_t position) const;
  Shape sizes(const PickleValue& tuple) const;
  [[noreturn]] void damaged(std::string_view problem) const;

  const TorchArchive& archive_;
  const InputFile& file_;
  std::map<std::pair<std::string, const StoredType*>, std::shared_ptr<const StoredElements>> elements_;
  std::map<const PickleValue*, std::optional<StoredTensor>> arrays_;
  std::uint64_t copied_bytes_ = 0;
};

/// Every value below `root`, under the keys and positions that lead to it, joined by dots.
StoredWeights flatten_pickle(const TorchArchive& archive, const PickleValue& root);

}  // namespace tenon::detail
