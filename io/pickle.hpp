#pragma once

// Python's pickle format, read as data.

#include "io/stored_tensor.hpp"

#include <deque>
#include <vector>

namespace tenon::detail {

inline constexpr std::size_t max_pickle_values = 5'000'000;

/// A value as the pickle describes it. A call that Python would make is only noted, as an `Object`.
struct PickleValue {
  enum class Kind : std::uint8_t {
    None,
    Bool,
    Integer,
    BigInteger,  ///< `text` has its bytes, little-endian and in two's complement.
    Real,
    Text,
    Bytes,
    Sequence,    ///< A list, tuple or set.
    Dict,        ///< `items` are keys and values in turn.
    Global,      ///< `text` is the name of a class, function or constant, with its module.
    Object,      ///< `callee(*arguments)`, which then gets `state`, and `items` as a dict or a list would.
    Persistent,  ///< Something outside the pickle, which `arguments` identify.
  };

  Kind kind = Kind::None;
  std::int64_t integer = 0;
  double real = 0;
  std::string text{};
  std::vector<const PickleValue*> items{};
  const PickleValue* callee = nullptr;
  const PickleValue* arguments = nullptr;
  const PickleValue* state = nullptr;

  bool is_text(std::string_view wanted) const noexcept { return kind == Kind::Text && text == wanted; }
};

/// Values may refer to each other in any way, cycles included.
struct Pickle {
  std::deque<PickleValue> values;
  const PickleValue* root = nullptr;
  std::uint64_t size = 0;  ///< The bytes that it took.
};

/// Reads the pickle that `bytes` start with, in protocol 2 to 5.
std::unique_ptr<const Pickle> read_pickle(const StoredBytes& bytes);

}  // namespace tenon::detail
