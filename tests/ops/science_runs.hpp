#pragma once

// The functions whose results from PyTorch are in pytorch_science.txt.

#include "tests/ops/op_table.hpp"

#include <map>

namespace tenon::test {

std::map<std::string, Run> science_runs();

}  // namespace tenon::test
