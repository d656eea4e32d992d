#pragma once

// The files of tests/fixtures/make_weights.py, and PyTorch files put together byte by byte.

#include <tenon/io/weights.hpp>

#include "tests/io/file_support.hpp"

namespace tenon::test {

inline std::string weights_fixture(const std::string& name) { return data_folder() / "weights" / name; }

/// Of the shapes in the fixtures.
inline nn::Sequential fixture_model() { return nn::Sequential(nn::Linear(2, 3), nn::Linear(3, 1)); }

inline StateDict counting_weights() {
  const Tensor all = arange(13, float32);
  return {{"0.weight", all.slice(0, 0, 6).reshape({3, 2})},
          {"0.bias", all.slice(0, 6, 9)},
          {"1.weight", all.slice(0, 9, 12).reshape({1, 3})},
          {"1.bias", all.slice(0, 12)}};
}

inline std::string pickled(std::int64_t number) { return "\x8a\x08" + length_field(number, 8); }
inline std::string pickled(const std::string& text) { return 'X' + length_field(text.size(), 4) + text; }
inline std::string pickled_tuple(const Shape& numbers) {
  std::string tuple = "(";
  for (const std::int64_t number : numbers) tuple += pickled(number);
  return tuple + 't';
}

/// A view of the one storage of `legacy_torch_file`, which it says has `count` elements.
inline std::string pickled_tensor(std::int64_t count, std::int64_t offset, const Shape& shape, const Strides& strides) {
  return "ctorch._utils\n_rebuild_tensor_v2\n((" + pickled("storage") + "ctorch\nFloatStorage\n" + pickled("0") +
         pickled("cpu") + pickled(count) + "NtQ" + pickled(offset) + pickled_tuple(shape) + pickled_tuple(strides) +
         "\x89}tR";
}

/// `opcodes` make the saved value. The file has a storage unless `elements` is empty.
inline std::string legacy_torch_file(const std::string& opcodes, const std::vector<float>& elements = {}) {
  const std::string start = "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.M\xe9\x03.}." + opcodes + '.';
  if (elements.empty()) return start + "].";
  return start + ']' + pickled("0") + "a." + length_field(elements.size(), 8) +
         std::string(reinterpret_cast<const char*>(elements.data()), elements.size() * sizeof(float));
}

/// A module of the given buffers.
struct BufferHolder : nn::Module {
  explicit BufferHolder(const StateDict& tensors) {
    for (const auto& [name, tensor] : tensors) register_buffer(name, tensor);
  }
};

}  // namespace tenon::test
