#pragma once

// Containers that register their elements. Copies of one share them.

#include <tenon/nn/module.hpp>

#include <deque>
#include <initializer_list>

namespace tenon::detail {

/// Wraps a negative position, or throws `IndexError`.
TENON_API std::size_t list_position(const char* list, std::int64_t position, std::size_t size);
[[noreturn]] TENON_API void fail_missing_key(std::string_view key);

}  // namespace tenon::detail

namespace tenon::nn {

/// Modules of one type, as children named `0`, `1` and so on. Unlike `Sequential`, it leaves the calling to you, so
/// they may take any arguments.
template <std::derived_from<Module> M = AnyModule>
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
    return (*modules_)[detail::list_position("ModuleList", position, size())];
  }

 private:
  // A vector might copy its elements as it grows, and the copies would not be members.
  detail::SharedPart<std::deque<M>> modules_;
};

/// Modules of one type under names of your own, in the order of insertion. Iterating gives pairs of name and module.
template <std::derived_from<Module> M = AnyModule>
class ModuleDict : public Module {
 public:
  using Item = std::pair<std::string, M>;

  ModuleDict(std::initializer_list<Item> items = {}) : Module("ModuleDict") {
    for (const auto& [name, module] : items) insert(name, module);
  }

  /// Throws `ValueError` for a name that is taken, is empty or has a dot.
  void insert(const std::string& name, const M& module) {
    items_->emplace_back(name, register_module(name, module, {.is_shared = true}));
  }
  std::size_t size() const noexcept { return items_->size(); }
  auto begin() const noexcept { return items_->cbegin(); }
  auto end() const noexcept { return items_->cend(); }
  bool contains(std::string_view name) const noexcept { return find(name) != nullptr; }

  /// Throws `IndexError` for a name that is not there.
  const M& operator[](std::string_view name) const {
    const M* const module = find(name);
    if (module == nullptr) detail::fail_missing_key(name);
    return *module;
  }

 private:
  const M* find(std::string_view name) const noexcept {
    for (const Item& item : *items_) {
      if (item.first == name) return &item.second;
    }
    return nullptr;
  }

  detail::SharedPart<std::deque<Item>> items_;
};

/// Parameters named `0`, `1` and so on.
class TENON_API ParameterList : public Module {
 public:
  ParameterList(std::initializer_list<Tensor> parameters = {});

  void push_back(const Tensor& parameter);
  std::size_t size() const noexcept { return parameters_->size(); }
  auto begin() const noexcept { return parameters_->cbegin(); }
  auto end() const noexcept { return parameters_->cend(); }
  /// A negative position counts from the back. Throws `IndexError` for one outside the list.
  const Tensor& operator[](std::int64_t position) const;

 private:
  detail::SharedPart<std::deque<Tensor>> parameters_;
};

}  // namespace tenon::nn
