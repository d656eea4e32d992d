// Compiles each distinct kernel source once, and loads it onto the card.

#include "backends/cuda/function_table.hpp"

namespace tenon::detail::cuda {

Owned<CUfunction> FunctionTable::function(const KernelSource& source) {
  const auto entry = [&]() -> const Lazy<Owned<CUfunction>>& {
    {
      const std::shared_lock reading(mutex_);
      if (const auto found = functions_.find(source); found != functions_.end()) return found->second;
    }
    const std::scoped_lock writing(mutex_);
    return functions_[source];
  };
  return entry().get([&] { return load(source); });
}

Owned<CUfunction> FunctionTable::load(const KernelSource& source) const {
  const ContextScope scope(*card_);  // First: it throws at exit, when NVRTC may be gone too.
  const std::optional<Compiler>& compiler = compiler_.get([&] { return Compiler(card_->architecture()); });
  const std::string symbol(source.name);
  const std::string code = compiler->compile(source.definition(symbol), disk_);

  CUmodule module = nullptr;
  TENON_CUDA(cuModuleLoadData, &module, code.data());
  const Owned<CUmodule> owner = own(card_, module, TENON_DRIVER(cuModuleUnload));
  CUfunction function = nullptr;
  TENON_CUDA(cuModuleGetFunction, &function, module, symbol.c_str());
  int declared = 0;
  TENON_CUDA(cuFuncGetAttribute, &declared, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function);
  TENON_CUDA(cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
             card_->shared_bytes() - declared);
  return {owner, function};
}

}  // namespace tenon::detail::cuda
