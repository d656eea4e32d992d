#pragma once

// Gives a fuzzer's bytes to a reader as a file.

#include <tenon/error.hpp>
#include <tenon/ops/complex.hpp>
#include <tenon/session.hpp>
#include <tenon/tensor.hpp>

#include "tests/support/scopes.hpp"

#include <cstring>
#include <fstream>

namespace tenon::test {

inline void require(bool holds) {
  if (!holds) std::abort();
}

/// Calls `read` with a file of these bytes. A reader may refuse it only by a `FileError` that names it.
template <class Read>
int fuzz(const std::uint8_t* bytes, std::size_t size, const Read& read) {
  static const DeviceSession session("cpu");
  static const TemporaryFolder folder;
  const std::string path = folder.path / "input";
  std::ofstream(path, std::ios::binary).write(reinterpret_cast<const char*>(bytes), static_cast<std::streamsize>(size));
  try {
    read(path);
  } catch (const FileError& error) {
    require(std::strstr(error.what(), path.c_str()) != nullptr);
  }
  return 0;
}

/// With the checksums in a ZIP directory set to zero, which means none. Otherwise hardly a change would get past them.
inline std::string without_checksums(const std::uint8_t* bytes, std::size_t size) {
  constexpr std::string_view record = "PK\x01\x02";
  constexpr std::size_t checksum_at = 16;
  std::string archive(reinterpret_cast<const char*>(bytes), size);
  for (std::size_t at = archive.find(record); at < size && at + checksum_at + 4 <= size;
       at = archive.find(record, at + 1)) {
    archive.replace(at + checksum_at, 4, 4, '\0');
  }
  return archive;
}

template <class Read>
int fuzz(const std::string& bytes, const Read& read) {
  return fuzz(reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size(), read);
}

/// What a reader accepts must come back the same from the writer, and any error on the way ends the process.
template <class SaveAndLoad>
void require_round_trip(const Tensor& x, const SaveAndLoad& save_and_load) noexcept {
  const Tensor again = save_and_load();
  require(x.is_contiguous() && again.shape() == x.shape() && again.dtype() == x.dtype());
  const auto parts = [](const Tensor& z) { return (is_complex(z.dtype()) ? view_as_real(z) : z).to_vector<double>(); };
  const std::vector<double> before = parts(x);
  const std::vector<double> after = parts(again);
  require(before.empty() || std::memcmp(before.data(), after.data(), before.size() * sizeof(double)) == 0);
}

}  // namespace tenon::test
