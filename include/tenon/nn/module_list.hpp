#pragma once

// A list of modules that registers its elements.

#include <tenon/error.hpp>
#include <tenon/nn/module.hpp>

#include <deque>
#include <initializer_list>

namespace tenon::nn {

/// Modules of one type, as children named `0`, `1` and so on. Unlike `Sequential`, it leaves the calling to you, so
/// they may take any arguments. Copies share the list.
template <std::derived_from<Module> M>
class ModuleList : public Module {
 public:
  ModuleList(std::initializer_list<M> modules = {}) : Module("ModuleList") {
    for (const M& module : modules) push_back(module);
  }

  void push_back(const M& module) {
    modules_->push_back(register_module(std::to_string(size()), module, {.is_shared = true}));
  }

  std::size_t size() const noexcept { return modules_->size(); }
  auto begin() const noexcept { return modules_->cbegin(); }
  auto end() const noexcept { return modules_->cend(); }

  /// A negative position counts from the back. Throws `IndexError` for one outside the list.
  const M& operator[](std::int64_t position) const {
    const std::int64_t count = end() - begin();
    if (position < -count || position >= count) {
      throw IndexError("ModuleList: index " + std::to_string(position) + " is outside its " + std::to_string(count) +
                       " modules");
    }
    return begin()[position < 0 ? position + count : position];
  }

 private:
  // A vector might copy its elements as it grows, and the copies would not be members.
  std::shared_ptr<std::deque<M>> modules_ = std::make_shared<std::deque<M>>();
};

}  // namespace tenon::nn
