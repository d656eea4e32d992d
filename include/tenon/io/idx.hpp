#pragma once

// Reading IDX files, such as MNIST's.

#include <tenon/tensor.hpp>

#include <string>

namespace tenon::io {

/// Reads an IDX file, the format of MNIST, gzipped or not, into a tensor on the CPU.
/// Throws `FileError` if the file is missing, cut short, too long or in another format.
TENON_API Tensor load_idx(const std::string& path);

}  // namespace tenon::io
