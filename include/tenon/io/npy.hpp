#pragma once

// Reading and writing NumPy's .npy files.

#include <tenon/tensor.hpp>

#include <string>

namespace tenon::io {

/// Reads a NumPy .npy file, in either byte order and either axis order, into a contiguous tensor on the CPU.
/// uint16 becomes int32, and uint64 becomes int64. Throws `FileError` if the file is missing, cut short,
/// too long or in another format, or has elements that no dtype holds.
TENON_API Tensor load_npy(const std::string& path);

/// Takes a tensor on any device, with any strides. Atomic: whatever goes wrong, a file already at `path` stays whole.
/// Throws `FileError` if it cannot write, and `DTypeError` for bfloat16 and float8, which NumPy lacks.
TENON_API void save_npy(const std::string& path, const Tensor& x);

}  // namespace tenon::io
