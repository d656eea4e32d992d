#pragma once

// Remembers what depends on an op's form alone, so that the same op at other sizes is quick to prepare.

#include "kernels/ir/loop_nest.hpp"

#include <memory>
#include <mutex>
#include <shared_mutex>
#include <string>
#include <unordered_map>

namespace tenon::detail::cuda {

/// The bytes of all that a remembered value depends on.
class Form {
 public:
  /// The op's program, and what kind each operand is.
  explicit Form(const Op& op) {
    bytes_.reserve(2048);
    add(op.program->code.size(), op.program->outputs, op.inputs.size());
    for (const auto& [opcode, type, args, immediate] : op.program->code) {
      add(std::array{static_cast<int>(opcode) * 256 + static_cast<int>(type), args[0], args[1], args[2]}, immediate);
    }
    for (const std::vector<Operand>* side : {&op.inputs, &op.outputs}) {
      for (const Operand& operand : *side) add(operand.source, operand.dtype, operand.table.has_value());
    }
  }

  /// Takes plain values, and strings and vectors of them.
  template <class... Parts>
  Form& add(const Parts&... parts) {
    (add_one(parts), ...);
    return *this;
  }
  const std::string& bytes() const noexcept { return bytes_; }

 private:
  template <class Part>
  void add_one(const Part& part) {
    if constexpr (std::has_unique_object_representations_v<Part>) {
      bytes_.append(reinterpret_cast<const char*>(&part), sizeof part);
    } else {
      add_one(part.size());
      bytes_.append(reinterpret_cast<const char*>(part.data()), part.size() * sizeof part[0]);
    }
  }

  std::string bytes_;
};

/// What `make` has given for this form, or gives now. Each call site has a table of its own.
template <class Make>
auto remembered(const Form& form, const Make& make) {
  using Value = std::shared_ptr<const decltype(make())>;
  constexpr std::size_t most_forms = 4096;
  // Never destroyed: threads may outlive `main`.
  static auto* const table = new std::pair<std::shared_mutex, std::unordered_map<std::string, Value>>;
  auto& [mutex, known] = *table;
  {
    const std::shared_lock reading(mutex);
    if (const auto found = known.find(form.bytes()); found != known.end()) return found->second;
  }
  Value value = std::make_shared<decltype(make())>(make());
  const std::scoped_lock writing(mutex);
  if (known.size() == most_forms) known.clear();
  known.emplace(form.bytes(), value);
  return value;
}

}  // namespace tenon::detail::cuda
