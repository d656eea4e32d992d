// TensorBoard's event files.

#include "tests/io/file_support.hpp"

#include <sys/resource.h>

#include <boost/crc.hpp>
#include <csignal>
#include <cstring>
#include <gsl/util>
#include <set>
#include <thread>

namespace tenon::test {
namespace {

std::string event_checksum(const std::string& bytes) {
  boost::crc_optimal<32, 0x1EDC6F41, 0xFFFFFFFF, 0xFFFFFFFF, true, true> crc;
  crc.process_bytes(bytes.data(), bytes.size());
  const std::uint32_t sum = crc.checksum();
  return length_field((sum >> 15 | sum << 17) + 0xA282EAD8U, 4);
}

/// Checks each record's frame and its first field, the time, and returns the rest of it.
std::vector<std::string> events_of(const SummaryWriter& writer) {
  std::vector<std::string> events;
  for (std::string rest = file_bytes(writer.path()); !rest.empty();) {
    std::uint64_t length = 0;
    BOOST_REQUIRE_GE(rest.size(), 16);
    std::memcpy(&length, rest.data(), sizeof length);
    const std::string event = rest.substr(12, length);
    BOOST_REQUIRE(rest.starts_with(
        length_field(length, 8).append(event_checksum(rest.substr(0, 8))).append(event).append(event_checksum(event))));
    double seconds = 0;
    std::memcpy(&seconds, &event.at(1), sizeof seconds);
    BOOST_CHECK(event[0] == '\x09' && seconds > 1.7e9 && seconds < 1e11);
    events.push_back(event.substr(9));
    rest.erase(0, length + 16);
  }
  return events;
}

std::string hex_of(const std::string& bytes) {
  std::string hex;
  for (const unsigned char byte : bytes) hex += {"0123456789abcdef"[byte / 16], "0123456789abcdef"[byte % 16]};
  return hex;
}

TENON_BACKEND_TEST(summary_writer, writes_what_tensorboard_would) {
  const ScratchFile scratch;
  const SummaryWriter writer(scratch.path + "/run");
  writer.add_scalar("loss", 0.25, 300);
  writer.add_scalar("größe", tensor({-3}), -1);
  writer.add_scalar(std::string(200, 'a'), 1e300, std::int64_t{1} << 40);
  check_mentions(writer.path(), {scratch.path + "/run/events.out.tfevents."});

  // From TensorBoard's `RecordWriter`, and `SerializeToString` of its `Event`.
  BOOST_CHECK_EQUAL(hex_of(file_bytes(writer.path()).substr(0, 12)), "1800000000000000a37f4b22");
  const std::vector<std::string> events = events_of(writer);
  BOOST_REQUIRE_EQUAL(events.size(), 4);
  BOOST_CHECK_EQUAL(hex_of(events[0]), "1a0d" + hex_of("brain.Event:2"));
  BOOST_CHECK_EQUAL(hex_of(events[1]), "10ac022a0d0a0b0a046c6f7373150000803e");
  BOOST_CHECK_EQUAL(hex_of(events[2]), "10ffffffffffffffffff012a100a0e0a076772c3b6c39f6515000040c0");
  BOOST_CHECK_EQUAL(hex_of(events[3]),
                    "108080808080202ad3010ad0010ac801" + hex_of(std::string(200, 'a')) + "150000807f");
}

TENON_TEST(summary_writer, writers_and_threads_keep_out_of_each_others_way) {
  const TemporaryFolder folder;
  const SummaryWriter first(folder.path);
  const SummaryWriter second(folder.path);
  const auto write = [second](const char* tag) {
    for (int step = 0; step < 100; ++step) second.add_scalar(tag, 1, step);
  };
  std::thread other(write, "a");
  write("b");
  other.join();
  BOOST_CHECK_NE(first.path(), second.path());
  BOOST_CHECK_EQUAL(events_of(first).size(), 1);
  const std::vector<std::string> events = events_of(second);
  BOOST_CHECK_EQUAL(std::set(events.begin(), events.end()).size(), 201);
}

TENON_TEST(summary_writer, a_full_disk_leaves_no_part_of_a_record) {
  const TemporaryFolder folder;
  const SummaryWriter writer(folder.path);
  std::string message;
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  try {
    const auto handler = std::signal(SIGXFSZ, SIG_IGN);
    const auto restore = gsl::finally([&] {
      setrlimit(RLIMIT_FSIZE, &limit);
      std::signal(SIGXFSZ, handler);
    });
    const rlimit small{std::filesystem::file_size(writer.path()) + 20, limit.rlim_max};
    setrlimit(RLIMIT_FSIZE, &small);
    writer.add_scalar("loss", 1, 1);
  } catch (const FileError& error) {
    message = error.what();
  }
  check_mentions(message, {"add_scalar", writer.path()});
  writer.add_scalar("loss", 2, 2);
  BOOST_CHECK_EQUAL(events_of(writer).size(), 2);
}

TENON_TEST(summary_writer, refusals) {
  const ScratchFile scratch;
  TENON_CHECK_THROWS(FileError, SummaryWriter(scratch.holding("text")), "cannot make the folder", scratch.path);
  TENON_CHECK_THROWS(FileError, SummaryWriter(""), "empty");
  const SummaryWriter writer(scratch.folder.path);
  TENON_CHECK_THROWS(ValueError, writer.add_scalar("", 1, 0), "tag is empty");
  TENON_CHECK_THROWS(ValueError, writer.add_scalar("caf\xe9", 1, 0), "UTF-8");
  TENON_CHECK_THROWS(ValueError, writer.add_scalar("loss", Tensor(), 0), "'loss'", "undefined");
  TENON_CHECK_THROWS(ShapeError, writer.add_scalar("loss", ones({2}), 0), "'loss'", "[2]");
  TENON_CHECK_THROWS(CompileError, frozen([&] { writer.add_scalar("loss", 1, 0); })(), "add_scalar", "outside");
  TENON_CHECK_THROWS(CompileError, frozen([&] { writer.add_scalar("loss", ones({}), 0); })(), "add_scalar", "outside");
  BOOST_CHECK_EQUAL(events_of(writer).size(), 1);
}

}  // namespace
}  // namespace tenon::test
