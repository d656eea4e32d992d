#pragma once

// Testing the CUDA backend directly, below sessions and tensors.

#include "tests/backends/cuda/cases.hpp"

#include <tenon/backend/device.hpp>

#include <boost/test/unit_test.hpp>

namespace tenon::test {

using backend::Word;
using Bytes = std::vector<std::byte>;

/// Skips a test where there is no GPU, unless `TENON_DEVICE` asks for one.
boost::unit_test::precondition needs_gpu();

/// The GPU's backend, with a stream and memory that last as long as this does.
class Gpu : detail::Scope {
 public:
  Gpu();
  ~Gpu();

  void* allocate(std::size_t bytes);

  template <class T>
  Word upload(const std::vector<T>& values) {
    void* memory = allocate(values.size() * sizeof(T));
    backend.copy(memory, values.data(), values.size() * sizeof(T), backend::Direction::HostToDevice, stream.get());
    backend.synchronize(stream.get());
    return Word::of(memory);
  }

  template <class T>
  std::vector<T> download(Word address, std::size_t count) {
    std::vector<T> values(count);
    backend.copy(values.data(), address.pointer(), count * sizeof(T), backend::Direction::DeviceToHost, stream.get());
    backend.synchronize(stream.get());
    return values;
  }

  /// Throws if the op is refused.
  backend::Prepared prepare(const Op& op);
  void launch(const Op& op, const std::vector<Word>& arguments);

  BackendDevice& backend;
  std::unique_ptr<backend::Stream> stream;

 private:
  std::vector<void*> memory_;
};

/// Random arguments for a launch of the case.
std::vector<Word> draw_arguments(Gpu& gpu, const Case& tested);

/// Runs each case on the GPU and the CPU, and compares all their memory: inputs, outputs and the gaps around them.
void check_against_cpu(const Cases& cases);

}  // namespace tenon::test
