// Must end with status 0, although Tenon is still in use after `main` has returned.

#include <tenon/tenon.hpp>

#include <cstdlib>
#include <future>
#include <semaphore>
#include <string_view>
#include <thread>

namespace tn = tenon;

namespace {

void require_working() {
  if (tn::sum(tn::ones({1 << 18}) * 2).item<int>() != 1 << 19) std::_Exit(1);
}

/// NVIDIA's driver shuts itself down before the destructors of older statics run. New work must then say so.
void require_working_at_exit() {
  try {
    require_working();
  } catch (const tn::DeviceError& error) {
    if (std::string_view(error.what()).find("driver has shut down") == std::string_view::npos) throw;
  }
}

/// Made before anything of Tenon's, and so destroyed after all of it.
struct Survivors {
  ~Survivors() {
    program_is_ending.set_value();
    late_thread.join();
    require_working_at_exit();
  }

  std::promise<void> program_is_ending;
  std::thread late_thread;
  tn::Tensor with_graph;
} survivors;

}  // namespace

int main() {
  survivors.with_graph = tn::tanh(tn::randn({4}, {.requires_grad = true}));
  static std::binary_semaphore has_started(0);
  survivors.late_thread = std::thread([] {
    const tn::DeviceSession session;
    require_working();
    has_started.release();
    survivors.program_is_ending.get_future().wait();
    require_working_at_exit();
  });
  require_working();
  has_started.acquire();
}
