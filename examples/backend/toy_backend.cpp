// A backend from outside Tenon, for a make-believe accelerator that has memory of its own and can only multiply
// matrices. Tenon runs everything else on the CPU, and moves the operands. docs/writing-a-backend.md is the guide.

#include <tenon/backend/device.hpp>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <unordered_map>

namespace {

namespace backend = tenon::backend;
using backend::Word;
using std::int64_t;

/// The card's memory. A real backend would call its driver here.
class Memory {
 public:
  static constexpr std::size_t capacity = std::size_t{2} << 30;

  /// Null if there is no room: Tenon then gives back what it has cached, and asks again.
  void* allocate(std::size_t bytes) {
    constexpr std::size_t alignment = 64;
    const std::scoped_lock lock(mutex_);
    if (bytes > capacity - used_) return nullptr;
    const std::size_t rounded = (bytes + alignment - 1) / alignment * alignment;
    std::unique_ptr<void, Release> block(std::aligned_alloc(alignment, rounded));
    void* address = block.get();
    if (address == nullptr) return nullptr;
    blocks_.emplace(address, Block{std::move(block), rounded});
    used_ += rounded;
    return address;
  }

  void free(void* address) noexcept {
    const std::scoped_lock lock(mutex_);
    used_ -= blocks_.extract(address).mapped().bytes;
  }

  std::size_t available() const {
    const std::scoped_lock lock(mutex_);
    return capacity - used_;
  }

 private:
  struct Release {
    void operator()(void* address) const noexcept { std::free(address); }
  };
  struct Block {
    std::unique_ptr<void, Release> memory;
    std::size_t bytes;
  };

  mutable std::mutex mutex_;  ///< Several threads may use one device.
  std::unordered_map<void*, Block> blocks_;
  std::size_t used_ = 0;
};

/// One matrix of a batch. Strides count elements; they are 0 along an axis that is broadcast, and may be negative.
template <class T>
class Matrix {
 public:
  Matrix(const backend::Operand& operand, Word address, const tenon::Shape& shape, int64_t batch)
      : first_(address.pointer<T>()),
        row_stride_(operand.strides[shape.size() - 2]),
        column_stride_(operand.strides.back()) {
    for (std::size_t axis = shape.size() - 2; axis-- > 0; batch /= shape[axis]) {
      first_ += batch % shape[axis] * operand.strides[axis];
    }
  }

  T& operator()(int64_t row, int64_t column) const { return first_[row * row_stride_ + column * column_stride_]; }

 private:
  T* first_;
  int64_t row_stride_;
  int64_t column_stride_;
};

/// What `prepare` makes and `launch` gets back. It knows shapes and strides; addresses come with each launch.
struct ToyKernel : backend::Kernel {
  virtual void run(std::span<const Word> arguments, void* workspace) const = 0;
};

/// out = a b + addend, for a of [..., rows, depth] and b of [..., depth, columns].
/// It takes `width` columns of b at a time, copied side by side into the workspace so that the inner loop vectorises.
template <class T>
class Product final : public ToyKernel {
 public:
  static backend::Prepared prepare(const backend::Op& op) {
    const auto kernel = std::make_shared<Product>(op);
    return {.kernel = kernel, .workspace_bytes = kernel->depth_ * sizeof(Strip)};
  }

  explicit Product(const backend::Op& op)
      : shape_(op.shape),
        operands_(op.inputs),
        rows_(op.shape[op.shape.size() - 2]),
        columns_(op.shape.back()),
        depth_(op.inputs[0].shape.back()),
        has_addend_(op.inputs.size() == 3) {
    operands_.push_back(op.outputs[0]);
    for (std::size_t axis = 0; axis + 2 < shape_.size(); ++axis) batches_ *= shape_[axis];
  }

  void run(std::span<const Word> arguments, void* workspace) const override {
    const std::span<Strip> panel(static_cast<Strip*>(workspace), depth_);
    for (int64_t batch = 0; batch < batches_; ++batch) {
      const auto matrix = [&](std::size_t i) { return Matrix<T>(operands_[i], arguments[i], shape_, batch); };
      const Matrix<T> a = matrix(0);
      const Matrix<T> b = matrix(1);
      const Matrix<T> addend = matrix(2);
      const Matrix<T> out = matrix(operands_.size() - 1);
      for (int64_t first = 0; first < columns_; first += width) {
        const int64_t count = std::min(width, columns_ - first);
        pack(b, first, count, panel);
        for (int64_t row = 0; row < rows_; ++row) {
          const Strip sums = multiply(a, row, panel);
          // The addend may be the output itself, so each element is read just before it is written.
          for (int64_t i = 0; i < count; ++i)
            out(row, first + i) = sums[i] + (has_addend_ ? addend(row, first + i) : 0);
        }
      }
    }
  }

 private:
  static constexpr int64_t width = 32;
  using Strip = std::array<T, width>;

  void pack(const Matrix<T>& b, int64_t first, int64_t count, std::span<Strip> panel) const {
    for (int64_t k = 0; k < depth_; ++k) {
      for (int64_t i = 0; i < width; ++i) panel[k][i] = i < count ? b(k, first + i) : 0;
    }
  }

  Strip multiply(const Matrix<T>& a, int64_t row, std::span<const Strip> panel) const {
    Strip sums{};
    for (int64_t k = 0; k < depth_; ++k) {
      for (int64_t i = 0; i < width; ++i) sums[i] += a(row, k) * panel[k][i];
    }
    return sums;
  }

  tenon::Shape shape_;
  std::vector<backend::Operand> operands_;  ///< In the order of a launch's arguments: inputs, then the output.
  int64_t rows_;
  int64_t columns_;
  int64_t depth_;
  int64_t batches_ = 1;
  bool has_addend_;
};

/// It finishes each piece of work before it returns, so it needs no streams and has nothing to wait for.
class ToyDevice final : public tenon::BackendDevice {
 public:
  tenon::DeviceInfo info() const override {
    return {.id = "toy:0",
            .name = "Toy matrix multiplier",
            .total_memory = Memory::capacity,
            .free_memory = memory_.available(),
            .multiprocessors = 1};
  }

  void* allocate(std::size_t bytes) override { return memory_.allocate(bytes); }
  void free(void* memory) noexcept override { memory_.free(memory); }

  void copy(void* to, const void* from, std::size_t bytes, backend::Direction /*direction*/,
            backend::Stream* /*stream*/) override {
    std::memcpy(to, from, bytes);
  }

  void synchronize(backend::Stream* /*stream*/) override {}

  /// Refusing is always safe, and the reason shows in the session's report.
  backend::Prepared prepare(const backend::Op& op) override {
    if (op.kind != backend::OpKind::Matmul) return {.refusal = "it only multiplies matrices"};
    const tenon::DType dtype = op.outputs[0].dtype;
    if (dtype == tenon::float32) return Product<float>::prepare(op);
    if (dtype == tenon::float64) return Product<double>::prepare(op);
    return {.refusal = "it has no " + tenon::to_string(dtype) + " product"};
  }

  void launch(const backend::Kernel& kernel, std::span<const Word> arguments, void* workspace,
              backend::Stream* /*stream*/) override {
    static_cast<const ToyKernel&>(kernel).run(arguments, workspace);
  }

 private:
  Memory memory_;
};

int count_devices() { return 1; }
std::shared_ptr<tenon::BackendDevice> open_device(int /*ordinal*/) { return std::make_shared<ToyDevice>(); }
std::vector<tenon::LibraryInfo> list_libraries() { return {{"toy driver", "1.0"}}; }

}  // namespace

/// The one symbol that a plug-in exports. The structure's first field holds the ABI version of these headers.
extern "C" TENON_API const backend::Plugin* tenon_backend_plugin() {
  static constexpr backend::Plugin plugin{
      .device_count = count_devices, .open = open_device, .libraries = list_libraries};
  return &plugin;
}
