// Runs a map over the pixels of a box, as matrices that lie along memory.

#include "kernels/cpu/convolution/epilogue.hpp"

#include "kernels/cpu/simd/instruction_set.hpp"

namespace tenon::detail::cpu {

std::optional<Op> over_matrices(Op map, bool has_channels_last) {
  const Shape images = map.shape;
  const auto in_order = [&](std::int64_t sample, std::int64_t channel, std::int64_t pixel) {
    return has_channels_last ? Shape{sample, pixel, channel} : Shape{sample, channel, pixel};
  };
  map.shape = in_order(images[0], images[1], images[2] * images[3]);
  for (std::vector<Operand>* side : {&map.inputs, &map.outputs}) {
    for (Operand& operand : *side) {
      const Strides steps = operand.strides;
      const bool is_even = images[2] == 1 || images[3] == 1 || steps[2] == steps[3] * images[3];
      if (!is_even) return {};
      operand.shape = map.shape;
      operand.strides = in_order(steps[0], steps[1], steps[images[3] == 1 ? 2 : 3]);
    }
  }
  map.inputs[0].strides = contiguous_strides(map.shape);
  return map;
}

ConvolutionEpilogue::ConvolutionEpilogue(const Op& fused, const Op& matrices)
    : map_(prepare_block_map(matrices)),
      type_(matrices.inputs[0].dtype),
      has_channels_last_(fused.window.channels_last),
      width_(fused.shape[3]),
      loops_(matrix_loops(type_)) {}

Images ConvolutionEpilogue::images_of(const FinishedBox& box, void* scratch) const {
  DenseOperand layout({Source::Memory, type_, box.shape()}, has_channels_last_);
  layout.first_element = layout.position(box.samples.begin, box.channels.begin, box.rows.begin, box.columns.begin);
  return {std::move(layout), scratch, loops_};
}

template <class Visit>
void ConvolutionEpilogue::for_each_rectangle(const FinishedBox& box, const Visit& visit) const {
  const auto& [samples, channels, rows, columns] = box;
  const std::int64_t together = columns.size() == width_ ? rows.size() : 1;
  const std::int64_t count = together * columns.size();
  for (std::int64_t sample = samples.begin; sample < samples.end; ++sample) {
    for (std::int64_t row = rows.begin; row < rows.end; row += together) {
      const std::int64_t pixel = row * width_ + columns.begin;
      visit(sample, row,
            has_channels_last_ ? Rectangle{pixel, channels.begin, count, channels.size()}
                               : Rectangle{channels.begin, pixel, channels.size(), count});
    }
  }
}

void ConvolutionEpilogue::run(const Word* arguments, const FinishedBox& box, const Images& sums) const {
  for_each_rectangle(box, [&](std::int64_t sample, std::int64_t row, const Rectangle& block) {
    map_->run(arguments + 1, sample, block,
              sums.layout.at(sums.first, sample, box.channels.begin, row, box.columns.begin),
              has_channels_last_ ? box.channels.size() : box.rows.size() * box.columns.size());
  });
}

void ConvolutionEpilogue::list_memory(const Word* arguments, const FinishedBox& box, FetchList& list) const {
  for_each_rectangle(box, [&](std::int64_t sample, std::int64_t /*row*/, const Rectangle& block) {
    map_->list_memory(arguments + 1, sample, block, list);
  });
}

}  // namespace tenon::detail::cpu
