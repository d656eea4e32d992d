// Compiles each distinct kernel source once, and loads it onto the card.

#include "backends/cuda/function_table.hpp"

namespace tenon::detail::cuda {

const Owned<CUfunction>& Function::form(bool is_aligned) const {
  return forms_[is_aligned ? 0 : 1].get([&] { return table_->load(*source_, is_aligned); });
}

const Function& FunctionTable::function(const KernelSource& source) {
  const Function& function = [&]() -> const Function& {
    {
      const std::shared_lock reading(mutex_);
      if (const auto found = functions_.find(source); found != functions_.end()) return found->second;
    }
    const std::scoped_lock writing(mutex_);
    const auto [entry, is_new] = functions_.try_emplace(source);
    if (is_new) {
      entry->second.table_ = this;
      entry->second.source_ = &entry->first;
    }
    return entry->second;
  }();
  function.form(true);
  return function;
}

Owned<CUfunction> FunctionTable::load(const KernelSource& source, bool is_aligned) const {
  const ContextScope scope(*card_);  // First: it throws at exit, when NVRTC may be gone too.
  const std::optional<Compiler>& compiler = compiler_.get([&] { return Compiler(card_->architecture()); });
  const std::string symbol(source.name);
  const std::string code = compiler->compile(source.definition(symbol, is_aligned), disk_);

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
