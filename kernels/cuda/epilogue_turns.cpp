// Loads the operands of several turns together, since one at a time would wait for memory in each.

#include "kernels/cuda/epilogue_turns.hpp"

#include "core/fail.hpp"

#include <algorithm>

namespace tenon::detail::cuda {
namespace {

bool takes_one_load(const Operand& input, const Place& place) {
  return input.source == Source::Memory && !input.table && (place.step == "0" || place.step == "1");
}

int held_width(const Place& place) { return place.step == "0" ? 1 : 4; }

}  // namespace

void write_in_turns(Call& call, const Op& epilogue, std::vector<Place> places, const EpilogueTurns& frame) {
  constexpr std::size_t most_lasting = 2;
  constexpr std::int64_t most_elements_in_l1 = 1024;
  std::vector<std::size_t> lasting;  // The same in every turn, as a bias is.
  std::vector<std::size_t> ahead;
  int registers = 0;
  for (std::size_t i = 1; i < epilogue.inputs.size(); ++i) {
    const Operand& input = epilogue.inputs[i];
    if (!takes_one_load(input, places[i])) continue;
    if (places[i].offset.find("product.row") == std::string::npos) {
      if (lasting.size() < most_lasting) lasting.push_back(i);
    } else if (reach(input.shape, input.strides).size() > most_elements_in_l1) {
      ahead.push_back(i);
      registers += held_width(places[i]) * (element_size(input.dtype) == 8 ? 2 : 1);
    }
  }
  if (2 * registers > frame.spare_registers) ahead.clear();
  int together = frame.turns;
  while (!ahead.empty() && together * registers > frame.spare_registers) together /= 2;

  const auto cache = [&](const std::vector<std::size_t>& inputs, int turns) {
    std::string declarations;
    for (const std::size_t i : inputs) {
      places[i].is_cached = true;
      declarations +=
          text("PacksAhead<{}, {}, {}> s{};\n", stored_type(epilogue.inputs[i].dtype), held_width(places[i]), turns, i);
    }
    return declarations;
  };
  const std::string lasting_packs = cache(lasting, 1);
  const std::string packs_ahead = cache(ahead, together);
  const auto elements = ElementSchedule::of(epilogue);
  ProgramWriter writer(call, epilogue, elements->schedule, std::move(places), 4, 1);
  const auto write = [&] {
    std::string& body = call.body;
    body += lasting_packs + "if (product.count > 0) {\nconstexpr int slot = 0;\n";
    writer.fetch(lasting, "product.count");
    body += "}\n";
    body += text(
        "{}const int count = product.count;\n#pragma unroll 1\nfor (int first = 0; first < product.turns; first += {}) "
        "{{\n{}",
        frame.opening, together, packs_ahead);
    if (!ahead.empty()) {
      body += text("#pragma unroll\nfor (int slot = 0; slot < {}; ++slot) {{\n", together);
      body += "if (!product.take_turn(first + slot)) continue;\n";
      writer.fetch(ahead, "product.count");
      body += "}\n";
    }
    body += text("#pragma unroll 1\nfor (int turn = first; turn < first + {} && product.take_turn(turn); ++turn) {{\n",
                 together);
    body += "constexpr int slot = 0;\nconst auto m0 = product.values(turn);\n";
    writer.load(elements->stretch());
    writer.compute_and_store(elements->stretch());
    for (const std::size_t i : ahead) body += text("s{}.advance();\n", i);
    body += "}\n}\n" + frame.closing;
  };
  writer.write_once(write, frame.opening, together);
}

}  // namespace tenon::detail::cuda
