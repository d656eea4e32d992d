#pragma once

// Remembers what depends on an op's form alone, so that the same op at other sizes is quick to prepare.

#include "kernels/ir/loop_nest.hpp"

#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

namespace tenon::detail {

/// The bytes of all that a remembered value depends on.
class Form {
 public:
  Form() { bytes_.reserve(2048); }
  explicit Form(const Op& op) : Form() { add_op(op); }

  /// The op's program, if it has one, and what kind each operand is.
  Form& add_op(const Op& op) {
    add(op.inputs.size(), op.outputs.size());
    for (const std::vector<Operand>* side : {&op.inputs, &op.outputs}) {
      for (const Operand& x : *side)
        add(std::array{static_cast<std::uint8_t>(x.source), static_cast<std::uint8_t>(x.dtype),
                       static_cast<std::uint8_t>(x.table.has_value())});
    }
    if (!op.program) return *this;
    add(op.program->code.size(), op.program->outputs);
    for (const auto& [opcode, type, args, immediate] : op.program->code) {
      add(std::array{static_cast<int>(opcode) * 256 + static_cast<int>(type), args[0], args[1], args[2]}, immediate);
    }
    return *this;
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

/// Up to `most` values by their forms; then it starts afresh. Make one with `new`, since threads may outlive `main`.
template <class Value>
class Memo {
 public:
  Memo(std::mutex& mutex, std::size_t most) : mutex_(mutex), most_(most) {}

  /// What `make` has given for this form, or gives now.
  template <class Make>
  std::shared_ptr<const Value> operator()(const Form& form, const Make& make) {
    {
      const std::scoped_lock lock(mutex_);
      if (const auto found = known_.find(form.bytes()); found != known_.end()) return found->second;
    }
    auto value = std::make_shared<const Value>(make());
    const std::scoped_lock lock(mutex_);
    if (known_.size() == most_) known_.clear();
    return known_.try_emplace(form.bytes(), std::move(value)).first->second;
  }

 private:
  std::mutex& mutex_;
  std::size_t most_;
  std::unordered_map<std::string, std::shared_ptr<const Value>> known_;
};

/// From a table for each call site. It is not for use in a forked child, which a GPU is not either.
template <class Make>
auto remembered(const Form& form, const Make& make) {
  static auto& known = *new Memo<decltype(make())>(*new std::mutex, 4096);
  return known(form, make);
}

}  // namespace tenon::detail
