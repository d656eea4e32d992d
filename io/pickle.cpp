// Follows a pickle's opcodes to build its values, and calls nothing.

#include "io/pickle.hpp"

#include "io/formats.hpp"

#include <algorithm>
#include <bit>
#include <charconv>
#include <unordered_map>

namespace tenon::detail {
namespace {

/// With the names of Python's pickletools.
enum class PickleOp : std::uint8_t {
  Mark = '(',
  EmptyTuple = ')',
  Stop = '.',
  Pop = '0',
  PopMark = '1',
  Dup = '2',
  BinBytes = 'B',
  ShortBinBytes = 'C',
  BinFloat = 'G',
  Int = 'I',
  BinInt = 'J',
  BinInt1 = 'K',
  BinInt2 = 'M',
  None = 'N',
  BinPersId = 'Q',
  Reduce = 'R',
  BinString = 'T',
  ShortBinString = 'U',
  BinUnicode = 'X',
  EmptyList = ']',
  Append = 'a',
  Build = 'b',
  Global = 'c',
  Appends = 'e',
  BinGet = 'h',
  LongBinGet = 'j',
  BinPut = 'q',
  LongBinPut = 'r',
  SetItem = 's',
  Tuple = 't',
  SetItems = 'u',
  EmptyDict = '}',
  Proto = 0x80,
  NewObj = 0x81,
  Tuple1 = 0x85,
  Tuple2 = 0x86,
  Tuple3 = 0x87,
  NewTrue = 0x88,
  NewFalse = 0x89,
  Long1 = 0x8a,
  Long4 = 0x8b,
  ShortBinUnicode = 0x8c,
  BinUnicode8 = 0x8d,
  BinBytes8 = 0x8e,
  EmptySet = 0x8f,
  AddItems = 0x90,
  FrozenSet = 0x91,
  NewObjEx = 0x92,
  StackGlobal = 0x93,
  Memoize = 0x94,
  Frame = 0x95,
  ByteArray8 = 0x96,
};

/// Buffered, since most requests are for one byte, and a pickle does not say how long it is.
class PickleInput {
 public:
  explicit PickleInput(const StoredBytes& bytes) : bytes_(bytes), read_(bytes.open()) {}

  std::uint64_t position() const noexcept { return buffered_ - (buffer_.size() - at_); }

  /// Valid until the next call.
  std::string_view take(std::uint64_t count) {
    if (count > buffer_.size() - at_) refill(count);
    at_ += count;
    return {buffer_.data() + at_ - count, count};
  }
  std::uint64_t number(std::size_t bytes) { return from_little_endian(take(bytes)); }
  std::string counted(std::size_t length_bytes) { return std::string(take(number(length_bytes))); }
  std::string line() {
    std::string text;
    for (char next = take(1)[0]; next != '\n'; next = take(1)[0]) text += next;
    return text;
  }

 private:
  void refill(std::uint64_t count) {
    if (count > bytes_.size - position()) bytes_.file->refuse("is cut short or damaged: its pickle does not end");
    if (count > max_header_bytes - position()) bytes_.file->refuse("has a pickle past the limit of 100 MB");
    buffer_.erase(0, std::exchange(at_, 0));
    const std::uint64_t kept = buffer_.size();
    const std::uint64_t left = std::min(bytes_.size, max_header_bytes) - buffered_;
    const std::uint64_t more = std::min(left, std::max<std::uint64_t>(count - kept, 64 << 10));
    buffer_.resize(kept + more);
    read_(buffer_.data() + kept, more);
    buffered_ += more;
  }

  const StoredBytes& bytes_;
  ByteReader read_;
  std::string buffer_;
  std::size_t at_ = 0;
  std::uint64_t buffered_ = 0;
};

class Unpickler {
 public:
  Unpickler(const StoredBytes& bytes, Pickle& pickle) : file_(*bytes.file), input_(bytes), pickle_(pickle) {}

  void run() {
    // A value takes an opcode or two to make, and at most two more to remember and to place.
    for (std::size_t count = 0; count < 4 * max_pickle_values; ++count) {
      const auto op = static_cast<PickleOp>(input_.number(1));
      if (op == PickleOp::Stop) {
        pickle_.root = pop();
        pickle_.size = input_.position();
        return;
      }
      step(op);
    }
    too_many_values();
  }

 private:
  using Kind = PickleValue::Kind;

  void step(PickleOp op) {
    switch (op) {
      case PickleOp::Proto: return protocol(input_.number(1));
      case PickleOp::Frame: input_.take(8); return;
      case PickleOp::Mark: return marks_.push_back(stack_.size());
      case PickleOp::Pop: pop(); return;
      case PickleOp::PopMark: pop_items(marked()); return;
      case PickleOp::Dup: return stack_.push_back(top());

      case PickleOp::None: return push({});
      case PickleOp::NewTrue: return push({.kind = Kind::Bool, .integer = 1});
      case PickleOp::NewFalse: return push({.kind = Kind::Bool});
      case PickleOp::Int: return decimal(input_.line());
      case PickleOp::BinInt1: return integer(static_cast<std::int64_t>(input_.number(1)));
      case PickleOp::BinInt2: return integer(static_cast<std::int64_t>(input_.number(2)));
      case PickleOp::BinInt: return integer(static_cast<std::int32_t>(input_.number(4)));
      case PickleOp::Long1: return long_integer(input_.counted(1));
      case PickleOp::Long4: return long_integer(input_.counted(4));
      case PickleOp::BinFloat:
        return push({.kind = Kind::Real, .real = std::bit_cast<double>(__builtin_bswap64(input_.number(8)))});

      // The strings of Python 2 are taken for text, as PyTorch does.
      case PickleOp::ShortBinString:
      case PickleOp::ShortBinUnicode: return push({.kind = Kind::Text, .text = input_.counted(1)});
      case PickleOp::BinString:
      case PickleOp::BinUnicode: return push({.kind = Kind::Text, .text = input_.counted(4)});
      case PickleOp::BinUnicode8: return push({.kind = Kind::Text, .text = input_.counted(8)});
      case PickleOp::ShortBinBytes: return push({.kind = Kind::Bytes, .text = input_.counted(1)});
      case PickleOp::BinBytes: return push({.kind = Kind::Bytes, .text = input_.counted(4)});
      case PickleOp::BinBytes8:
      case PickleOp::ByteArray8: return push({.kind = Kind::Bytes, .text = input_.counted(8)});

      case PickleOp::EmptyDict: return push({.kind = Kind::Dict});
      case PickleOp::EmptyList:
      case PickleOp::EmptySet:
      case PickleOp::EmptyTuple: return sequence(0);
      case PickleOp::Tuple1: return sequence(1);
      case PickleOp::Tuple2: return sequence(2);
      case PickleOp::Tuple3: return sequence(3);
      case PickleOp::Tuple:
      case PickleOp::FrozenSet: return sequence(marked());
      case PickleOp::Append: return add_items(1, Kind::Sequence);
      case PickleOp::Appends:
      case PickleOp::AddItems: return add_items(marked(), Kind::Sequence);
      case PickleOp::SetItem: return add_items(2, Kind::Dict);
      case PickleOp::SetItems: return add_items(marked(), Kind::Dict);

      case PickleOp::BinPut: return remember(input_.number(1));
      case PickleOp::LongBinPut: return remember(input_.number(4));
      case PickleOp::Memoize: return remember(memo_.size());
      case PickleOp::BinGet: return recall(input_.number(1));
      case PickleOp::LongBinGet: return recall(input_.number(4));

      case PickleOp::Global: {
        const std::string module = input_.line();
        return global(module, input_.line());
      }
      case PickleOp::StackGlobal: {
        const PickleValue* name = pop();
        return global(pop()->text, name->text);
      }
      case PickleOp::NewObjEx: pop(); [[fallthrough]];
      case PickleOp::NewObj:
      case PickleOp::Reduce: {
        const PickleValue* arguments = pop();
        return push({.kind = Kind::Object, .callee = pop(), .arguments = arguments});
      }
      case PickleOp::Build: {
        const PickleValue* state = pop();
        top()->state = state;
        return;
      }
      case PickleOp::BinPersId: return push({.kind = Kind::Persistent, .arguments = pop()});
      default: damaged(text("0x{:02x} is no opcode that protocols 2 to 5 write", static_cast<int>(op)));
    }
  }

  void protocol(std::uint64_t version) const {
    if (version > 5) file_.refuse("has pickle protocol {}; save it with pickle_protocol=5 or less", version);
  }

  void push(PickleValue value) {
    if (pickle_.values.size() == max_pickle_values) too_many_values();
    stack_.push_back(&pickle_.values.emplace_back(std::move(value)));
  }

  void require_on_stack(std::size_t count) const {
    if (count > stack_.size() - (marks_.empty() ? 0 : marks_.back())) damaged("an opcode lacks its operands");
  }

  PickleValue* top() const {
    require_on_stack(1);
    return stack_.back();
  }

  PickleValue* pop() {
    PickleValue* value = top();
    stack_.pop_back();
    return value;
  }

  std::vector<const PickleValue*> pop_items(std::size_t count) {
    require_on_stack(count);
    std::vector<const PickleValue*> items(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  /// Drops the last mark, and says how many values follow it.
  std::size_t marked() {
    if (marks_.empty()) damaged("an opcode lacks its mark");
    const std::size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }

  void integer(std::int64_t value) { push({.kind = Kind::Integer, .integer = value}); }

  /// Python 2 writes an int of more than 32 bits so.
  void decimal(const std::string& digits) {
    std::int64_t value = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
    if (error != std::errc() || end != digits.data() + digits.size()) damaged("an integer is not one");
    integer(value);
  }

  void long_integer(std::string bytes) {
    if (bytes.size() > sizeof(std::int64_t)) return push({.kind = Kind::BigInteger, .text = std::move(bytes)});
    const bool is_negative = !bytes.empty() && static_cast<unsigned char>(bytes.back()) >= 0x80;
    bytes.resize(sizeof(std::int64_t), is_negative ? '\xff' : '\0');
    integer(static_cast<std::int64_t>(from_little_endian(bytes)));
  }

  void sequence(std::size_t count) { push({.kind = Kind::Sequence, .items = pop_items(count)}); }

  void add_items(std::size_t count, Kind container) {
    const std::vector<const PickleValue*> items = pop_items(count);
    PickleValue& to = *top();
    if (to.kind != container && to.kind != Kind::Object) damaged("items go into something that has none");
    if (container == Kind::Dict && count % 2 != 0) damaged("a key has no value");
    to.items.insert(to.items.end(), items.begin(), items.end());
  }

  void remember(std::uint64_t key) {
    if (memo_.size() == max_pickle_values) too_many_values();
    memo_[key] = top();
  }

  void recall(std::uint64_t key) {
    const auto found = memo_.find(key);
    if (found == memo_.end()) damaged("it refers to a value that it has not made");
    stack_.push_back(found->second);
  }

  /// Names are cut short, since one remembered string could go into any number of them.
  void global(std::string_view module, std::string_view name) {
    constexpr std::size_t longest = 60;
    if (module == "__builtin__") module = "builtins";
    push({.kind = Kind::Global, .text = excerpt(module, longest) + '.' + excerpt(name, longest)});
  }

  [[noreturn]] void too_many_values() const {
    file_.refuse("has a pickle past the limit of {} values", max_pickle_values);
  }
  [[noreturn]] void damaged(std::string_view problem) const {
    file_.refuse("has a damaged pickle at byte {}: {}", input_.position(), problem);
  }

  const InputFile& file_;
  PickleInput input_;
  Pickle& pickle_;
  std::vector<PickleValue*> stack_;
  std::vector<std::size_t> marks_;
  std::unordered_map<std::uint64_t, PickleValue*> memo_;
};

}  // namespace

std::unique_ptr<const Pickle> read_pickle(const StoredBytes& bytes) {
  auto pickle = std::make_unique<Pickle>();
  Unpickler(bytes, *pickle).run();
  return pickle;
}

}  // namespace tenon::detail
