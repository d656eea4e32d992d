#pragma once

// The files of tests/fixtures/exported/make.py.

#include "tests/io/file_support.hpp"

namespace tenon::test {

inline std::string exported_file(const std::string& name) { return data_folder() / "exported" / name; }

/// A model of the newest release, with what PyTorch gives for `inputs`.
struct ExportedCase {
  explicit ExportedCase(const std::string& name, const std::string& release = "2.13", const std::string& form = "")
      : model(load_exported(exported_file(release + '/' + name + form + ".pt2"))),
        saved(io::load_safetensors(exported_file(release + '/' + name + ".safetensors"))) {
    while (saved.contains("input." + std::to_string(inputs.size()))) {
      inputs.push_back(saved.at("input." + std::to_string(inputs.size())).to(DeviceSession::current().device()));
    }
  }

  nn::Exported model;
  StateDict saved;
  std::vector<Tensor> inputs;
};

/// Relative to the largest element, since one near zero may be the difference of large terms.
inline void check_like_pytorch(const Tensor& actual, const Tensor& expected, double scale = 0,
                               Where where = Where::current()) {
  BOOST_CHECK_EQUAL(actual.dtype(), expected.dtype());
  if (!expected.is_floating_point()) return check_close(actual, expected, exact, where);
  for (const double value : expected.to_vector<double>()) scale = std::max(scale, std::abs(value));
  check_close(actual, expected, Tolerance{.absolute = 1e-4 * scale}, where);
}

}  // namespace tenon::test
