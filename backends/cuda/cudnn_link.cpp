// Loads libtenon_cudnn.so on first use.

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
      version = reinterpret_cast<decltype(version)>(module.find("cudnnGetVersion"));  // In the library that it links.
      plan = reinterpret_cast<decltype(plan)>(module.find("tenon_cudnn_plan"));
    } catch (const DeviceError& error) {
      absence = error.what();
    }
  }

  decltype(&tenon_cudnn_plan) plan = nullptr;
  std::size_t (*version)() = nullptr;
  std::string absence;
};

const CudnnModule& cudnn_module() {
  static const auto* const loaded = new CudnnModule;
  return *loaded;
}

}  // namespace

PlannedCall plan_with_cudnn(const SharedCard& card, const backend::Op& op) {
  const CudnnModule& cudnn = cudnn_module();
  if (cudnn.plan == nullptr) return {.refusal = cudnn.absence};
  const ContextScope scope(*card);
  PlannedCall planned;
  cudnn.plan(op, card->context(), planned);
  if (!planned.call) return planned;
  // cuDNN unloads kernels with its plans, which must not happen once the context is lost.
  auto* const held = new std::shared_ptr(planned.call);
  planned.call = own(card, held->get(), [held](TunableCall* /*call*/) { delete held; });
  return planned;
}

std::string cudnn_version() {
  const CudnnModule& cudnn = cudnn_module();
  return cudnn.plan != nullptr ? library_version_text(cudnn.version()) : cudnn.absence;
}

}  // namespace tenon::detail::cuda
