// Reads and writes .npy files, and reads the .npz archives that hold them.

#include "io/formats.hpp"
#include "io/stored_weights.hpp"
#include "io/zip.hpp"
#include "runtime/recorder.hpp"

#include <tenon/io/npy.hpp>

#include <algorithm>
#include <charconv>

namespace tenon {
namespace detail {
namespace {

/// Reads the header, a Python literal such as `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`.
class NpyHeaderParser {
 public:
  NpyHeaderParser(const InputFile& file, std::string_view header) : file_(file), rest_(header) {}

  StoredArray parse() {
    std::vector<std::string_view> keys;
    expect("{");
    while (!accept("}")) {
      const std::string_view key = string();
      if (std::ranges::count(keys, key) > 0) file_.refuse("has a damaged header: '{}' appears twice", key);
      keys.push_back(key);
      expect(":");
      value_of(key);
      if (!next_is("}")) expect(",");
    }
    skip_spaces();
    if (!rest_.empty()) unexpected("the end");
    if (keys.size() != 3) file_.refuse("has a damaged header: it needs 'descr', 'fortran_order' and 'shape'");
    return array_;
  }

 private:
  void value_of(std::string_view key) {
    if (key == "descr") {
      element_type();
    } else if (key == "fortran_order") {
      array_.column_major = accept("True");
      if (!array_.column_major && !accept("False")) unexpected("True or False");
    } else if (key == "shape") {
      shape();
    } else {
      file_.refuse("has a damaged header: the key '{}' is unknown", excerpt(key));
    }
  }

  void element_type() {
    if (next_is("["))
      file_.refuse("holds a structured array; save each field by itself, as numpy.save(path, a[field])");
    const std::string_view descr = string();
    std::string_view name = descr;
    array_.big_endian = name.starts_with('>');
    if (name.find_first_of("<>|=") == 0) name.remove_prefix(1);
    array_.type = npy_type(name == "?" ? "b1" : name);
    if (array_.type != nullptr) return;
    file_.refuse("holds {} ('{}'); save numbers with parts of up to 64 bits, as with a.astype(numpy.float32)",
                 name.starts_with('O') ? "pickled Python objects" : "elements that no dtype holds", excerpt(descr));
  }

  void shape() {
    expect("(");
    while (!accept(")")) {
      if (array_.shape.size() == max_rank) file_.refuse("has more axes than the limit of {}", max_rank);
      std::int64_t size = 0;
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), size);
      if (error == std::errc::result_out_of_range) file_.refuse("has a size that overflows 64 bits");
      if (error != std::errc()) unexpected("a size");
      rest_.remove_prefix(end - rest_.data());
      array_.shape.push_back(size);
      accept("L");  // Python 2 wrote long integers so.
      if (!next_is(")")) expect(",");
    }
  }

  std::string_view string() {
    if (!next_is("'") && !next_is("\"")) unexpected("a string");
    const std::size_t end = rest_.find(rest_[0], 1);
    if (end == std::string_view::npos) unexpected("a closed string");
    const std::string_view inside = rest_.substr(1, end - 1);
    rest_.remove_prefix(end + 1);
    return inside;
  }

  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }

  bool next_is(std::string_view token) {
    skip_spaces();
    return rest_.starts_with(token);
  }

  bool accept(std::string_view token) {
    const bool found = next_is(token);
    if (found) rest_.remove_prefix(token.size());
    return found;
  }

  void expect(std::string_view token) {
    if (!accept(token)) unexpected(text("\"{}\"", token));
  }

  [[noreturn]] void unexpected(std::string_view wanted) const {
    file_.refuse("has a damaged header: expected {} at \"{}\"", wanted, excerpt(rest_, 20));
  }

  const InputFile& file_;
  std::string_view rest_;
  StoredArray array_;
};

/// `bytes` are a whole .npy file, and the elements must take all that follows the header.
StoredArray read_npy_header(const StoredBytes& bytes) {
  const InputFile& file = *bytes.file;
  const ByteReader read = bytes.open();
  std::uint64_t offset = 0;
  const auto require = [&](std::uint64_t count, std::string_view part) {
    const std::uint64_t left = bytes.size - offset;
    if (count > left) file.refuse("is cut short: it has {} of the {} bytes of its {}", left, count, part);
  };
  const auto next = [&](std::uint64_t count, std::string_view part) {
    require(count, part);
    std::string text(count, '\0');
    read(text.data(), count);
    offset += count;
    return text;
  };
  if (bytes.size < npy_magic.size() || next(npy_magic.size(), "start") != npy_magic) {
    file.refuse("is not a .npy file: it does not start with \\x93NUMPY");
  }
  const std::string version = next(2, "version");
  const int major = static_cast<unsigned char>(version[0]);
  const int minor = static_cast<unsigned char>(version[1]);
  if (major < 1 || major > 3 || minor != 0) file.refuse("has version {}.{}, not 1.0, 2.0 or 3.0", major, minor);

  const std::uint64_t length = from_little_endian(next(major == 1 ? 2 : 4, "header length"));
  if (length > max_header_bytes) file.refuse("has a header of {} bytes, past the limit of 100 MB", length);
  StoredArray array = NpyHeaderParser(file, next(length, "header")).parse();
  array.offset = offset;
  const std::uint64_t needed = stored_count(file, "array", array.shape) * array.type->bytes;
  require(needed, "elements");
  if (bytes.size - offset > needed) {
    file.refuse("has {} bytes more than its shape {} needs", bytes.size - offset - needed, array.shape);
  }
  return array;
}

/// Version 1.0, which is long enough for any shape.
std::string npy_header(const StoredType& type, const Shape& shape) {
  std::string sizes;
  for (const std::int64_t size : shape) sizes += text("{}{}", sizes.empty() ? "" : ", ", size);
  if (shape.size() == 1) sizes += ',';
  std::string literal = text("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}), }}",
                             type.bytes == 1 ? '|' : '<', type.npy_name, sizes);
  const std::size_t prefix = npy_magic.size() + 4;
  literal.resize(round_up(prefix + literal.size() + 1, 64) - prefix, ' ');
  literal.back() = '\n';
  return std::string(npy_magic) + '\1' + '\0' + to_little_endian(literal.size(), 2) + literal;
}

}  // namespace

StoredTensor npy_tensor(const std::shared_ptr<const InputFile>& file) {
  const std::string start = file->start();
  if (const std::string_view other = other_format(start); !start.starts_with(npy_magic) && !other.empty()) {
    file->refuse("{}", other);
  }
  const StoredArray array = read_npy_header(file_range(file, 0, file->size()));
  return stored_array(file_range(file, array.offset, file->size() - array.offset), array);
}

StoredWeights npz_weights(const std::shared_ptr<const ZipArchive>& archive) {
  constexpr std::string_view suffix = ".npy";
  StoredWeights weights;
  for (const auto& [path, entry] : archive->entries()) {
    // The Finder adds a file of attributes for each one that it zips.
    if (!path.ends_with(suffix) || path.starts_with("__MACOSX/")) continue;
    const std::string name = path.substr(0, path.size() - suffix.size());
    try {
      const StoredArray array = read_npy_header(zip_range(archive, entry));
      weights.tensors[name] = stored_array(zip_range(archive, entry, array.offset), array);
    } catch (const FileError& error) {
      weights.refusals[name] = text("{} (in the array \"{}\")", error.what(), excerpt(name));
    }
  }
  return weights;
}

}  // namespace detail

Tensor io::load_npy(const std::string& path) {
  const detail::HostRead reading("load_npy");
  return detail::read_stored(detail::npy_tensor(std::make_shared<detail::InputFile>("load_npy", path)));
}

void io::save_npy(const std::string& path, const Tensor& x) {
  const detail::HostRead reading("save_npy");
  const detail::StoredType& type = detail::stored_type(x.dtype());
  if (type.npy_name.empty()) {
    detail::fail<DTypeError>("save_npy: NumPy has no {}; save x.to(float32), or use save_safetensors", x.dtype());
  }
  detail::OutputFile file("save_npy", path);
  file.write(detail::npy_header(type, x.shape()));
  detail::write_array(file, x);
  file.commit();
}

}  // namespace tenon
