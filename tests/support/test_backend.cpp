// The test backend's streams, memory and kernels.

#include "tests/support/test_backend.hpp"

#include "tests/support/lazy_stream.hpp"
#include "tests/support/run_on_cpu.hpp"

#include <algorithm>
#include <cstring>

namespace tenon::test {
namespace {

using backend::Direction;
using backend::OpKind;
using backend::Word;

/// The bytes, from its first element, that a launch argument reaches; none for a value or an empty operand.
struct Reach {
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

Reach reach_of(const backend::Operand& operand) {
  if (operand.source != backend::Source::Memory) return {};
  const auto element = static_cast<std::int64_t>(element_size(operand.dtype));
  Reach reach{0, element};
  for (std::size_t axis = 0; axis < operand.shape.size(); ++axis) {
    if (operand.strides[axis] == 0) continue;  // The sum of an empty row still has an element.
    if (operand.shape[axis] == 0) return {};
    const std::int64_t distance = (operand.shape[axis] - 1) * operand.strides[axis] * element;
    (distance < 0 ? reach.begin : reach.end) += distance;
  }
  if (operand.table) {
    const std::int64_t distance = (operand.table->size - 1) * operand.table->stride * element;
    (distance < 0 ? reach.begin : reach.end) += distance;
  }
  return reach;
}

struct CheckedKernel final : backend::Kernel, std::enable_shared_from_this<CheckedKernel> {
  void describe_arguments(const backend::Op& op) {
    for (const backend::Op& member : op.members) describe_arguments(member);
    for (const backend::Operand& input : op.inputs) arguments.push_back(reach_of(input));
    for (const backend::Operand& output : op.outputs) arguments.push_back(reach_of(output));
  }

  std::string name;
  backend::Prepared on_cpu;
  std::optional<backend::Op> in_parts;  ///< What the CPU has no one kernel for.
  std::vector<Reach> arguments;
};

struct CapturedSegment final : backend::Segment {
  void launch(backend::Stream* stream) override { replay(*stream); }
  bool update(std::size_t position, const backend::SegmentStep& step) override { return rebind(position, step); }

  std::function<void(backend::Stream&)> replay;
  std::function<bool(std::size_t, const backend::SegmentStep&)> rebind;
};

/// Always takes the latest step that is free to run, so that a missing dependency shows.
std::vector<std::size_t> most_reordered(std::span<const backend::SegmentStep> steps) {
  std::vector<std::size_t> order;
  std::vector<bool> done(steps.size());
  while (order.size() < steps.size()) {
    std::size_t step = steps.size() - 1;
    while (done[step] || !std::ranges::all_of(steps[step].after, [&](int earlier) { return done[earlier]; })) --step;
    done[step] = true;
    order.push_back(step);
  }
  return order;
}

}  // namespace

OpKinds composite_kinds() {
  using enum OpKind;
  return {Rows,
          FusedMatmul,
          Batch,
          Convolution,
          ConvolutionImageGradient,
          ConvolutionWeightGradient,
          MaxPool,
          SumPool,
          SumPoolGradient,
          RowsAndColumnSums,
          Chain,
          Recurrence};
}

OpKinds all_kinds() {
  OpKinds kinds = composite_kinds();
  for (int kind = 0; kind <= static_cast<int>(OpKind::Sort); ++kind) kinds.push_back(static_cast<OpKind>(kind));
  return kinds;
}

TestBackendCounters TestBackend::counters() const {
  const std::scoped_lock lock(mutex_);
  return counters_;
}

void TestBackend::forbid_writes(const void* address) {
  const std::scoped_lock lock(mutex_);
  forbidden_ = address;
}

void TestBackend::fail_allocations(int count) {
  const std::scoped_lock lock(mutex_);
  failing_allocations_ = count;
}

void TestBackend::fail_launch_after(int successes) {
  const std::scoped_lock lock(mutex_);
  launches_before_failure_ = successes;
}

DeviceInfo TestBackend::info() const {
  const std::scoped_lock lock(mutex_);
  return {.id = options_.id,
          .name = "Test backend",
          .total_memory = options_.capacity,
          .free_memory = options_.capacity - memory_.used_bytes(),
          .multiprocessors = 1};
}

void* TestBackend::allocate(std::size_t bytes) {
  const std::scoped_lock lock(mutex_);
  if (failing_allocations_ > 0) {
    --failing_allocations_;
    return nullptr;
  }
  if (bytes > options_.capacity - memory_.used_bytes()) return nullptr;
  ++counters_.allocations;
  return memory_.allocate(bytes);
}

void TestBackend::free(void* memory) noexcept {
  const std::scoped_lock lock(mutex_);
  ++(memory_.free(memory) ? counters_.frees : counters_.bad_accesses);
}

std::byte* TestBackend::translate(const void* address, std::int64_t begin, std::int64_t end, const std::string& user) {
  std::byte* found = memory_.translate(address, begin, end);
  if (found != nullptr) return found;
  ++counters_.bad_accesses;
  throw DeviceError(user + " reaches memory that the test backend does not hold");
}

void TestBackend::copy(void* to, const void* from, std::size_t bytes, Direction direction, backend::Stream* stream) {
  const std::scoped_lock lock(mutex_);
  counters_.uploads += direction == Direction::HostToDevice ? 1 : 0;
  counters_.downloads += direction == Direction::DeviceToHost ? 1 : 0;
  const auto distance = static_cast<std::size_t>(Word::of(forbidden_).integer - Word::of(to).integer);
  if (direction != Direction::DeviceToHost && distance < bytes) ++counters_.bad_accesses;
  LazyStream::queue_of(*stream).push([=, this] {
    const auto end = static_cast<std::int64_t>(bytes);
    std::memcpy(direction == Direction::DeviceToHost ? to : translate(to, 0, end, "a copy"),
                direction == Direction::HostToDevice ? from : translate(from, 0, end, "a copy"), bytes);
  });
}

void TestBackend::synchronize(backend::Stream* stream) {
  const std::scoped_lock lock(mutex_);
  ++counters_.synchronizations;
  LazyStream::queue_of(*stream).synchronize();
}

bool TestBackend::surely_refuses(const backend::Op& op) const {
  return std::ranges::count(options_.refused, op.kind) > 0;
}

backend::Prepared TestBackend::prepare(const backend::Op& op) {
  const std::scoped_lock lock(mutex_);
  ++counters_.prepares;
  if (options_.on_prepare) options_.on_prepare(op);
  if (surely_refuses(op)) return {.refusal = "the test backend refuses this kind"};
  const auto kernel = std::make_shared<CheckedKernel>();
  kernel->on_cpu = cpu_.prepare(op);
  if (runs_in_parts(op)) kernel->in_parts = op;
  if (!kernel->on_cpu.kernel && !kernel->in_parts) return kernel->on_cpu;
  kernel->name = op.name;
  kernel->describe_arguments(op);
  return {kernel, kernel->on_cpu.workspace_bytes};
}

TestBackend::Task TestBackend::bind(const backend::Kernel& kernel, std::span<const Word> arguments, void* workspace) {
  const auto checked = dynamic_cast<const CheckedKernel&>(kernel).shared_from_this();
  if (arguments.size() != checked->arguments.size()) throw DeviceError(checked->name + " has the wrong argument count");
  const auto translated = [this, checked, words = std::vector<Word>(arguments.begin(), arguments.end())] {
    std::vector<Word> host_words = words;
    for (std::size_t i = 0; i < words.size(); ++i) {
      const auto [begin, end] = checked->arguments[i];
      if (begin != end) host_words[i] = Word::of(translate(words[i].pointer(), begin, end, checked->name));
    }
    return host_words;
  };
  translated();  // Checked now, to blame the right call, and again when it runs, in case the memory has gone.
  return [this, checked, translated, workspace] {
    const std::size_t bytes = checked->on_cpu.workspace_bytes;
    std::byte* scratch = nullptr;
    if (bytes > 0) {
      scratch = translate(workspace, 0, static_cast<std::int64_t>(bytes), checked->name);
      std::memset(scratch, AddressSpace::poison, bytes);
    }
    ++counters_.executed;
    if (checked->in_parts) return run_on_cpu(*checked->in_parts, translated());
    cpu_.launch(*checked->on_cpu.kernel, translated(), scratch, nullptr);
  };
}

void TestBackend::launch(const backend::Kernel& kernel, std::span<const Word> arguments, void* workspace,
                         backend::Stream* stream) {
  const std::scoped_lock lock(mutex_);
  if (launches_before_failure_ >= 0 && launches_before_failure_-- == 0) throw DeviceError("injected launch failure");
  ++counters_.launches;
  LazyStream::queue_of(*stream).push(bind(kernel, arguments, workspace));
}

std::unique_ptr<backend::Stream> TestBackend::create_stream() {
  const std::scoped_lock lock(mutex_);
  ++counters_.streams;
  return std::make_unique<LazyStream>();
}

std::unique_ptr<backend::Event> TestBackend::create_event() { return std::make_unique<LazyEvent>(mutex_); }

std::shared_ptr<void> TestBackend::allocate_pinned(std::size_t bytes) {
  const std::scoped_lock lock(mutex_);
  ++counters_.pinned_allocations;
  return BackendDevice::allocate_pinned(bytes);
}

std::unique_ptr<backend::Segment> TestBackend::capture(std::span<const backend::SegmentStep> steps,
                                                       backend::Stream* /*stream*/) {
  if (!options_.captures) return nullptr;
  const std::scoped_lock lock(mutex_);
  ++counters_.captures;
  const auto tasks = std::make_shared<std::vector<Task>>();
  for (const backend::SegmentStep& step : steps) tasks->push_back(bind(*step.kernel, step.arguments, step.workspace));
  auto segment = std::make_unique<CapturedSegment>();
  segment->replay = [this, tasks, order = most_reordered(steps)](backend::Stream& stream) {
    const std::scoped_lock replay_lock(mutex_);
    ++counters_.segment_launches;
    for (const std::size_t step : order) LazyStream::queue_of(stream).push((*tasks)[step]);
  };
  segment->rebind = [this, tasks](std::size_t position, const backend::SegmentStep& step) {
    const std::scoped_lock rebind_lock(mutex_);
    (*tasks)[position] = bind(*step.kernel, step.arguments, step.workspace);
    return true;
  };
  return segment;
}

void* TestBackend::native_handle(std::string_view name, backend::Stream* stream) {
  if (name == "context") return static_cast<BackendDevice*>(this);
  return name == "stream" ? &LazyStream::queue_of(*stream) : nullptr;
}

bool TestBackend::redirect(backend::Stream& stream, std::optional<void*> native) {
  auto& lazy = dynamic_cast<LazyStream&>(stream);
  lazy.queue = native ? static_cast<LazyQueue*>(*native) : &lazy.own;
  return true;
}

bool TestBackend::can_address(const void* address) const {
  const std::scoped_lock lock(mutex_);
  return memory_.translate(address, 0, 1) != nullptr;
}

}  // namespace tenon::test
