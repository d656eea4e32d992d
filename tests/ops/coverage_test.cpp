// Every op that a public header declares must have a row in the op table and one in the op reference.

#include "tests/ops/op_table.hpp"
#include "tests/support/test.hpp"

#include <fstream>
#include <set>

namespace tenon::test {
namespace {

/// The function that an unindented line declares, or nothing.
std::string declared_function(const std::string& line) {
  const std::size_t open = line.find('(');
  if (open == std::string::npos || std::isalpha(line[0]) == 0) return "";
  const std::size_t start = line.rfind(' ', open) + 1;
  return line.substr(start, open - start);
}

std::set<std::string> declared_ops() {
  std::set<std::string> ops;
  for (const auto& header : std::filesystem::directory_iterator(source_folder() / "include/tenon/ops")) {
    std::ifstream in(header.path());
    bool in_detail = false;
    for (std::string line; std::getline(in, line);) {
      if (line.find("namespace detail") != std::string::npos) in_detail = line.ends_with('{');
      if (const std::string op = declared_function(line); !in_detail && !op.empty()) ops.insert(op);
    }
  }
  for (const char* known : {"tensor", "add", "operator+", "linear_forward", "matmul_out"}) {
    BOOST_CHECK_MESSAGE(ops.contains(known), "the scan of the headers missed " << known);
  }
  return ops;
}

TENON_TEST(coverage, every_op_has_a_row) {
  std::set<std::string> tested;
  for (const OpRow& row : op_rows()) tested.insert(row.op());
  for (const std::string& op : declared_ops()) BOOST_CHECK_MESSAGE(tested.contains(op), op << " has no row");
}

TENON_TEST(coverage, every_op_is_documented) {
  std::ifstream reference(source_folder() / "docs/ops.md");
  std::string tables;
  for (std::string line; std::getline(reference, line);) {
    if (line.starts_with('|')) tables += line;
  }
  std::erase(tables, '\\');
  for (const std::string& op : declared_ops()) {
    const std::string quoted = "`" + op.substr(op.starts_with("operator") ? std::size("operator") - 1 : 0);
    const bool found = tables.find(quoted + "(") != std::string::npos || tables.find(quoted + "`") != std::string::npos;
    BOOST_CHECK_MESSAGE(found, op << " has no row in docs/ops.md");
  }
}

}  // namespace
}  // namespace tenon::test
