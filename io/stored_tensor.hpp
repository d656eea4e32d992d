#pragma once

// Tensors that are still in a file, and the ways to read them whole or in chunks.

#include "io/elements.hpp"

#include <functional>
#include <memory>
#include <span>

namespace tenon::detail {

class ZipArchive;
struct ZipEntry;

/// Each call gives the next bytes, or throws `FileError`.
using ByteReader = std::function<void(void* to, std::uint64_t count)>;

/// A run of bytes that can be read from its start any number of times. It keeps its file open.
struct StoredBytes {
  std::shared_ptr<const InputFile> file;
  std::function<ByteReader()> open;
  std::uint64_t size = 0;
  bool may_be_damaged = false;  ///< Whether reading it all could still show damage, as a checksum does.
};

/// Refuses a file that ends before the range does.
StoredBytes file_range(std::shared_ptr<const InputFile> file, std::uint64_t offset, std::uint64_t size);
/// The entry from `offset` to its end.
StoredBytes zip_range(const std::shared_ptr<const ZipArchive>& archive, const ZipEntry& entry,
                      std::uint64_t offset = 0);
/// Bytes of `file` that are in memory already.
StoredBytes held_bytes(std::shared_ptr<const InputFile> file, std::string bytes);

/// Elements of one type, which several tensors may view.
struct StoredElements {
  StoredBytes bytes;
  const StoredType* type = nullptr;
  bool big_endian = false;

  std::int64_t count() const noexcept { return static_cast<std::int64_t>(bytes.size / type->bytes); }
};

/// Its layout lies within its elements.
struct StoredTensor {
  std::shared_ptr<const StoredElements> elements;
  Shape shape{};
  Strides strides{};
  std::int64_t offset = 0;
  bool is_negated = false;  ///< PyTorch keeps a lazy negation or conjugation as a flag.
  bool is_conjugated = false;

  DType dtype() const noexcept { return elements->type->dtype; }
  bool has_flags() const noexcept { return is_negated || is_conjugated; }
  friend bool operator==(const StoredTensor&, const StoredTensor&) = default;
};

/// Over the whole of `bytes`, which must have the size that `array` needs; its offset is not used.
StoredTensor stored_array(StoredBytes bytes, const StoredArray& array);

/// Reads elements in order, into vectors on the CPU.
class ElementReader {
 public:
  explicit ElementReader(const StoredElements& elements) : elements_(elements), read_(elements.bytes.open()) {}

  /// How many elements to take at a time: few enough to stay in the cache, and to go unnoticed beside a model.
  std::int64_t chunk() const noexcept { return (1 << 20) / element_size(elements_.type->dtype); }
  Tensor next(std::int64_t count);
  void skip(std::int64_t count);

 private:
  const StoredElements& elements_;
  ByteReader read_;
};

/// Comes before reading whole storages of these sizes, in bytes, to the CPU.
void expect_host_tensors(std::span<const std::size_t> sizes);

/// `x` as a view of `elements`, a vector that holds all of its stored ones.
Tensor view_in(const Tensor& elements, const StoredTensor& x);

struct StoredCopy {
  Tensor target;  ///< Of the source's shape, on any device and with any dtype and strides.
  const StoredTensor* source = nullptr;
};

/// Copies a chunk at a time, and reads elements that several sources share only once.
void copy_stored(std::span<const StoredCopy> copies);
/// A contiguous tensor on the CPU, with memory of its own.
Tensor read_stored(const StoredTensor& x);

}  // namespace tenon::detail
