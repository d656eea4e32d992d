#include "backends/cuda/cudnn_link.hpp"

#include "backends/cuda/cudnn/entry.hpp"

#include <tenon/error.hpp>

#include <dlfcn.h>

#include <filesystem>

namespace tenon::detail::cuda {
namespace {

struct CudnnModule {
  CudnnModule() {
    Dl_info plugin{};
    dladdr(reinterpret_cast<void*>(&plan_with_cudnn), &plugin);
    try {
      const SharedLibrary module(std::filesystem::path(plugin.dli_fname).replace_filename("libtenon_cudnn.so"),
                                 "cuDNN is not available");
      plan = reinterpret_cast<decltype(plan)>(module.find("tenon_cudnn_plan"));
    } catch (const DeviceError& error) {
      absence = error.what();
    }
  }

  decltype(&tenon_cudnn_plan) plan = nullptr;
  std::string absence;
};

}  // namespace

PlannedCall plan_with_cudnn(const SharedCard& card, const backend::Op& op) {
  static const auto* const module = new CudnnModule;
  if (module->plan == nullptr) return {.refusal = module->absence};
  const ContextScope scope(*card);
  PlannedCall planned;
  module->plan(op, card->context(), planned);
  return planned;
}

}  // namespace tenon::detail::cuda
