// TensorBoard's event files: `Event` messages of Protocol Buffers, each framed by its length and two checksums.

#include <tenon/io/summary_writer.hpp>

#include "core/fail.hpp"
#include "io/descriptor.hpp"
#include "runtime/recorder.hpp"

#include <fcntl.h>

#include <bit>
#include <boost/crc.hpp>
#include <chrono>
#include <filesystem>
#include <nlohmann/json.hpp>

namespace tenon {
namespace detail {
namespace {

template <class Number>
std::string little_endian_bytes(Number value) {
  static_assert(std::endian::native == std::endian::little);
  const auto bytes = std::bit_cast<std::array<char, sizeof(Number)>>(value);
  return {bytes.begin(), bytes.end()};
}

/// CRC-32C, which is not zlib's CRC-32, with TensorFlow's mask.
std::string masked_checksum(std::string_view bytes) {
  const std::uint32_t crc = boost::crc<32, 0x1EDC6F41, 0xFFFFFFFF, 0xFFFFFFFF, true, true>(bytes.data(), bytes.size());
  return little_endian_bytes(std::rotr(crc, 15) + 0xA282EAD8U);
}

namespace proto {

std::string varint(std::uint64_t value) {
  std::string bytes;
  for (; value >= 128; value >>= 7) bytes += static_cast<char>(value | 128);
  return bytes + static_cast<char>(value);
}

// A field starts with its number and, in the low three bits, its encoding.
std::string field(unsigned number, std::int64_t value) { return varint(number << 3) + varint(value); }
std::string field(unsigned number, double value) { return varint(number << 3 | 1) + little_endian_bytes(value); }
std::string field(unsigned number, float value) { return varint(number << 3 | 5) + little_endian_bytes(value); }
std::string field(unsigned number, std::string_view bytes) {
  return (varint(number << 3 | 2) + varint(bytes.size())).append(bytes);
}

enum EventField : unsigned { WallTime = 1, StepNumber = 2, FileVersion = 3, Summary = 5 };
enum SummaryField : unsigned { SummaryValue = 1 };
enum ValueField : unsigned { Tag = 1, SimpleValue = 2 };

}  // namespace proto

double unix_seconds() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

/// TensorBoard cannot parse an event whose tag is not UTF-8.
void check_scalar_tag(std::string_view tag) {
  if (tag.empty()) fail<ValueError>("add_scalar: the tag is empty; name the series, as in \"train/loss\"");
  try {
    static_cast<void>(nlohmann::json(tag).dump());
  } catch (const nlohmann::json::type_error&) {
    fail<ValueError>("add_scalar: the tag '{}' is not UTF-8, which TensorBoard needs", tag);
  }
}

}  // namespace

class EventFile {
 public:
  explicit EventFile(const std::string& folder) {
    if (folder.empty()) fail<FileError>("SummaryWriter: the name of the folder is empty");
    std::error_code error;
    std::filesystem::create_directories(folder, error);
    if (error) fail<FileError>("SummaryWriter: cannot make the folder {}: {}", folder, error.message());
    // TensorBoard reads a folder's files in the order of their names, so a later one must sort later.
    do {
      path_ = std::filesystem::path(folder) / text("events.out.tfevents.{:.6f}.{}", unix_seconds(), ::getpid());
      descriptor_.reset(::open(path_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_APPEND | O_CLOEXEC, 0666));
    } while (!descriptor_.is_open() && errno == EEXIST);
    if (!descriptor_.is_open()) fail<FileError>("SummaryWriter: cannot write {}: {}", path_, errno_text());
    append("SummaryWriter", proto::field(proto::FileVersion, "brain.Event:2"));
  }

  const std::string& path() const noexcept { return path_; }

  void append(const char* op, const std::string& fields) {
    const std::string event = proto::field(proto::WallTime, unix_seconds()) + fields;
    const std::string length = little_endian_bytes<std::uint64_t>(event.size());
    const std::string record = length + masked_checksum(length) + event + masked_checksum(event);
    const std::scoped_lock lock(mutex_);
    for (std::size_t done = 0; done < record.size();) {
      const ssize_t written = ::write(descriptor_.get(), record.data() + done, record.size() - done);
      if (written < 0 && errno != EINTR) give_up(op, done);
      done += std::max<ssize_t>(written, 0);
    }
  }

 private:
  /// Takes back the part of a record, which would hide all later ones from a reader.
  [[noreturn]] void give_up(const char* op, std::size_t written) const {
    const std::string reason = errno_text();
    const off_t whole = ::lseek(descriptor_.get(), 0, SEEK_END) - static_cast<off_t>(written);
    const bool is_sound = ::ftruncate(descriptor_.get(), whole) == 0;
    fail<FileError>("{}: cannot write {}: {}{}", op, path_, reason, is_sound ? "" : "; go on with a new SummaryWriter");
  }

  std::string path_;
  Descriptor descriptor_;
  std::mutex mutex_;
};

}  // namespace detail

SummaryWriter::SummaryWriter(const std::string& log_dir) : file_(std::make_shared<detail::EventFile>(log_dir)) {}

const std::string& SummaryWriter::path() const noexcept { return file_->path(); }

void SummaryWriter::add_scalar(std::string_view tag, double value, std::int64_t step) const {
  namespace proto = detail::proto;
  detail::refuse_in_frozen_step("add_scalar");
  detail::check_scalar_tag(tag);
  const std::string scalar =
      proto::field(proto::Tag, tag) + proto::field(proto::SimpleValue, static_cast<float>(value));
  file_->append("add_scalar", proto::field(proto::StepNumber, step) +
                                  proto::field(proto::Summary, proto::field(proto::SummaryValue, scalar)));
}

void SummaryWriter::add_scalar(std::string_view tag, const Tensor& value, std::int64_t step) const {
  if (!value.defined()) detail::fail<ValueError>("add_scalar: the tensor for '{}' is undefined", tag);
  if (value.numel() != 1) {
    detail::fail<ShapeError>("add_scalar: '{}' has shape {}, not one element; reduce it, as with mean()", tag,
                             value.shape());
  }
  const detail::HostRead reading("add_scalar");
  add_scalar(tag, value.item<double>(), step);
}

}  // namespace tenon
