#pragma once

// Loads Fashion-MNIST for the examples.

#include "command_line.hpp"

#include <tenon/tenon.hpp>

#include <filesystem>
#include <string>

namespace fashion_mnist {

inline constexpr int side = 28;
inline constexpr int pixels = side * side;
inline constexpr int classes = 10;

struct Samples {
  tenon::Tensor images;  ///< [count, 784] float32, from 0 to 1.
  tenon::Tensor labels;  ///< [count] int64.
};

inline cxxopts::Option data_option() {
  return {"data", "The folder of the four IDX files", text_or("/usr/share/datasets/fashion-mnist"), "DIR"};
}

/// The path of a file of the data set, which may be gzipped.
inline std::string find_file(const std::filesystem::path& folder, const std::string& name) {
  if (!is_directory(folder)) {
    throw tenon::FileError("there is no folder " + folder.string() +
                           "; install dataset-fashion-mnist, or name the data's folder with --data");
  }
  // MNIST's archives carry this name inside, and some programs unpack to it.
  const std::string unpacked = std::string(name).replace(name.rfind("-idx"), 1, ".");
  for (const std::string& file : {name, name + ".gz", unpacked}) {
    if (exists(folder / file)) return folder / file;
  }
  throw tenon::FileError(folder.string() + " has neither " + name + " nor " + name + ".gz");
}

inline tenon::Tensor load_bytes(const std::string& path) {
  tenon::Tensor bytes = tenon::io::load_idx(path);
  if (bytes.dtype() != tenon::uint8) throw tenon::DTypeError(path + " does not hold unsigned bytes");
  return bytes;
}

/// Loads the `train` or `t10k` part onto `device`. Throws, naming the file, unless it looks like Fashion-MNIST.
inline Samples load(const std::filesystem::path& folder, const std::string& part, const tenon::Device& device) {
  const std::string images_path = find_file(folder, part + "-images-idx3-ubyte");
  const tenon::Tensor images = load_bytes(images_path);
  if (images.dim() != 3 || images.size(0) == 0 || images.size(1) != side || images.size(2) != side) {
    throw tenon::ShapeError(images_path + " has shape " + to_string(images.shape()) +
                            ", not that of one or more 28 x 28 images");
  }

  const std::string labels_path = find_file(folder, part + "-labels-idx1-ubyte");
  const tenon::Tensor labels = load_bytes(labels_path).to(device).to(tenon::int64);
  if (labels.dim() != 1 || labels.size(0) != images.size(0)) {
    throw tenon::ShapeError(labels_path + " has shape " + to_string(labels.shape()) + ", but there are " +
                            std::to_string(images.size(0)) + " images to label");
  }
  if (const int largest = tenon::amax(labels).item<int>(); largest >= classes) {
    throw tenon::IndexError(labels_path + " has the label " + std::to_string(largest) +
                            ", but classes run from 0 to 9");
  }

  return {.images = images.to(device).flatten(1) / 255, .labels = labels};
}

}  // namespace fashion_mnist
