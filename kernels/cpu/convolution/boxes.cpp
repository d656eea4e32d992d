// Cuts a convolution into boxes, and moves their pixels to and from scratch memory.

#include "kernels/cpu/convolution/boxes.hpp"

#include "kernels/cpu/simd/instruction_set.hpp"

#include <algorithm>
#include <array>

namespace tenon::detail::cpu {

using std::int64_t;

BoxAxis::BoxAxis(const WindowAxis& window, bool is_transposed, int64_t source_pixels, int64_t target_pixels)
    : source_size(source_pixels),
      target_size(target_pixels),
      phases(is_transposed ? std::min<int64_t>(window.stride, target_pixels) : 1),
      step(is_transposed ? 1 : window.stride),
      points(is_transposed ? ceil_div(target_pixels, window.stride) : target_pixels),
      taps(phases) {
  for (int64_t number = 0; number < window.size; ++number) {
    const int64_t position = tap_position(window, 0, is_transposed ? window.size - 1 - number : number);
    const int64_t phase = is_transposed ? (position % window.stride + window.stride) % window.stride : 0;
    if (phase < phases) taps[phase].push_back({number, is_transposed ? (phase - position) / window.stride : position});
  }
}

void BoxAxis::cut(int64_t longest, int64_t points_together) {
  together = points_together;
  extent = ceil_div(even_piece(points, std::max<int64_t>(longest, 1)), together) * together;
  for (const std::vector<Tap>& of_phase : taps) {
    for (const Tap& tap : of_phase) run_starts.push_back(tap.offset);
  }
  std::ranges::sort(run_starts);
  run_starts.erase(std::ranges::unique(run_starts).begin(), run_starts.end());
  if (run_starts.empty()) run_starts = {0};

  const int64_t joint_length = (extent - 1) * step + run_starts.back() - run_starts[0] + 1;
  const bool is_joint = (step == 1 || together == 1) && joint_length <= extent * std::ssize(run_starts);
  for (std::vector<Tap>& of_phase : taps) {
    for (Tap& tap : of_phase) {
      tap.offset = is_joint ? tap.offset - run_starts[0]
                            : (std::ranges::lower_bound(run_starts, tap.offset) - run_starts.begin()) * extent;
    }
  }
  if (is_joint) run_starts.resize(1);
  run_length = is_joint ? joint_length : extent;
  staged_step = is_joint ? step : 1;
  staged_size = run_length * std::ssize(run_starts);
}

std::span<const BoxAxis::Tap> BoxAxis::useful_taps(int64_t phase, const Extent& some) const {
  std::span<const Tap> useful = taps[phase];
  while (!useful.empty() && useful.front().position + (some.end - 1) * step < 0) useful = useful.subspan(1);
  while (!useful.empty() && useful.back().position + some.begin * step >= source_size)
    useful = useful.first(useful.size() - 1);
  return useful;
}

double BoxAxis::useful_share() const {
  int64_t useful = 0;
  int64_t all = 0;
  for (const std::vector<Tap>& of_phase : taps) {
    for (const Tap& tap : of_phase) useful += steps_inside(tap.position, step, points, source_size).size();
    all += points * std::ssize(of_phase);
  }
  return static_cast<double>(useful) / static_cast<double>(std::max<int64_t>(all, 1));
}

DenseOperand::DenseOperand(const Operand& operand, bool has_channels_last)
    : shape(operand.shape),
      strides(format_strides(shape, has_channels_last ? channels_last : contiguous_format)),
      element_bytes(static_cast<int64_t>(element_size(operand.dtype))) {}

void DenseOperand::list_memory(void* first, const Box& pixels, const ChannelBlock& channels, FetchList& list) const {
  const auto& [samples, rows, columns] = pixels;
  if (shape[0] * strides[0] * element_bytes < FetchList::least_operand_bytes || rows.size() <= 0 || columns.size() <= 0)
    return;
  const bool has_channels_last = strides[1] == 1;
  for (int64_t sample = samples.begin; sample < samples.end; ++sample) {
    for (int64_t i = 0; i < (has_channels_last ? rows.size() : channels.lanes); ++i) {
      const auto address = [&](int64_t channel, int64_t row) {
        return backend::Word::of(at(first, sample, channels.first + channel, rows.begin + row, columns.begin)).integer;
      };
      has_channels_last
          ? list.add(address(0, i), channels.lanes * element_bytes, columns.size(), strides[3] * element_bytes)
          : list.add(address(i, 0), columns.size() * element_bytes, rows.size(), strides[2] * element_bytes);
    }
  }
}

Boxes::Boxes(const Op& op)
    : is_transposed(op.kind == OpKind::ConvolutionImageGradient),
      source(op.inputs[is_transposed ? 1 : 0], op.window.channels_last),
      target(op.kind == OpKind::ConvolutionWeightGradient ? op.inputs[1] : op.outputs[0], op.window.channels_last),
      down(op.window.down, is_transposed, source.shape[2], target.shape[2]),
      along(op.window.along, is_transposed, source.shape[3], target.shape[3]),
      loops(matrix_loops(op.inputs[0].dtype)) {}

void Boxes::cut(int64_t points, int64_t longest_row, int64_t points_together) {
  along.cut(std::min(points, std::max(longest_row, points / down.points)), points_together);
  down.cut(points / along.extent, 1);
  const int64_t most_samples = std::max<int64_t>(points / (down.points * std::max(along.points, along.extent)), 1);
  samples = even_piece(target.shape[0], most_samples);
}

Box Boxes::operator[](int64_t number) const {
  const int64_t first = number / (down.boxes() * along.boxes()) * samples;
  return {{first, std::min(first + samples, target.shape[0])},
          down.box(number / along.boxes() % down.boxes()),
          along.box(number % along.boxes())};
}

namespace {

/// The pixels of the source that one run of a box holds.
struct StagedRun {
  StagedRun(const BoxAxis& axis, const Extent& box, std::size_t run)
      : first(box.begin * axis.step + axis.run_starts[run]),
        step(axis.step / axis.staged_step),
        length(axis.run_length - (axis.extent - box.size()) / axis.together * axis.together * axis.staged_step),
        inside(steps_inside(first, step, length, axis.source_size)) {}

  int64_t first_inside() const { return first + inside.begin * step; }

  int64_t first;
  int64_t step;
  int64_t length;
  Extent inside;
};

template <class T>
void clear_padding(T* line, int64_t row_step, int64_t width, const StagedRun& rows, const StagedRun& columns) {
  if (rows.inside.size() == rows.length && columns.inside.size() == columns.length) return;
  for (int64_t row = 0; row < rows.length; ++row, line += row_step) {
    const Extent inside = row >= rows.inside.begin && row < rows.inside.end ? columns.inside : Extent{};
    std::fill(line, line + inside.begin * width, 0);
    std::fill(line + inside.end * width, line + columns.length * width, 0);
  }
}

struct CopiedAxis {
  int64_t size;
  int64_t to_step;
  int64_t from_step;
};

/// Over planes, rows, columns and lanes, as matrices that hold the innermost axis of each side where they can.
template <class T>
void copy_four_axes(MatrixCopy copy, T* to, void* from, int64_t from_bytes, std::array<CopiedAxis, 4> axes) {
  if (axes[3].size == 1) {
    std::rotate(axes.begin(), axes.begin() + 3, axes.end());
    if (axes[1].from_step == 1 && axes[1].size > 1) std::swap(axes[1], axes[2]);
  }
  const auto& [outer, inner, rows, columns] = axes;
  for (int64_t i = 0; i < outer.size; ++i) {
    for (int64_t j = 0; j < inner.size; ++j) {
      void* const first = static_cast<std::byte*>(from) + (i * outer.from_step + j * inner.from_step) * from_bytes;
      copy({to + i * outer.to_step + j * inner.to_step, rows.to_step, columns.to_step},
           {first, rows.from_step, columns.from_step}, rows.size, columns.size);
    }
  }
}

}  // namespace

void Boxes::list_source(void* images, const Box& box, const ChannelBlock& channels, FetchList& list) const {
  const auto pixels = [](const BoxAxis& axis, const Extent& points, std::size_t number) {
    const StagedRun run(axis, points, number);
    return Extent{run.first_inside(), run.first_inside() + (run.inside.size() - 1) * run.step + 1};
  };
  for (std::size_t row_run = 0; row_run < down.run_starts.size(); ++row_run) {
    for (std::size_t column_run = 0; column_run < along.run_starts.size(); ++column_run) {
      source.list_memory(images, {box.samples, pixels(down, box.rows, row_run), pixels(along, box.columns, column_run)},
                         channels, list);
    }
  }
}

template <class T>
void Boxes::stage_source(T* staged, void* images, const Box& box, const ChannelBlock& channels) const {
  const int64_t width = channels.width;
  const int64_t row_step = along.staged_size * width;
  const int64_t plane_step = source_pixels() * width;
  // Unused lanes are computed on too, and must not hold slow or signalling leftovers.
  if (channels.has_unused_lanes) std::fill_n(staged, channels.planes * plane_step, 0);
  for (std::size_t pair = 0; pair < down.run_starts.size() * along.run_starts.size(); ++pair) {
    const std::size_t row_run = pair / along.run_starts.size();
    const std::size_t column_run = pair % along.run_starts.size();
    const StagedRun rows(down, box.rows, row_run);
    const StagedRun columns(along, box.columns, column_run);
    for (int64_t sample = 0; sample < box.samples.size(); ++sample) {
      T* const corner = staged + (source_pixel(sample, 0) + column_run * along.run_length) * width +
                        row_run * down.run_length * row_step;
      for (int64_t plane = 0; plane < channels.planes && !channels.has_unused_lanes; ++plane) {
        clear_padding(corner + plane * plane_step, row_step, width, rows, columns);
      }
      if (rows.inside.size() == 0 || columns.inside.size() == 0) continue;
      const Strides& steps = source.strides;
      copy_four_axes(
          loops.widen, corner + rows.inside.begin * row_step + columns.inside.begin * width,
          source.at(images, box.samples.begin + sample, channels.first, rows.first_inside(), columns.first_inside()),
          source.element_bytes,
          {{{channels.planes, plane_step, steps[1]},
            {rows.inside.size(), row_step, rows.step * steps[2]},
            {columns.inside.size(), width, columns.step * steps[3]},
            {channels.lanes, 1, channels.lane_step * steps[1]}}});
    }
  }
}

template <class T>
void Boxes::move_target(T* staged, const Images& images, const Box& box, const ChannelBlock& channels,
                        bool writes) const {
  if (!writes && channels.has_unused_lanes) {
    std::fill_n(staged, channels.planes * target_pixels() * channels.width, 0);
  }
  const auto& [layout, first, moves] = images;
  const TargetPixels<T> pixels = staged_target(staged, channels);
  const Extent rows = down.target_of(box.rows);
  const Extent columns = along.target_of(box.columns);
  const bool has_whole_rows = columns.size() == along.target_size && columns.size() == along.extent * along.phases;
  const int64_t together = has_whole_rows ? rows.size() : 1;
  for (int64_t plane = 0; plane < channels.planes; ++plane) {
    for (int64_t sample = 0; sample < box.samples.size(); ++sample) {
      for (int64_t row = 0; row < rows.size(); row += together) {
        const MatrixSteps copy{pixels.at(plane, row, 0) + sample * pixels.sample_step, channels.width, 1};
        const MatrixSteps home{
            layout.at(first, box.samples.begin + sample, channels.first + plane, rows.begin + row, columns.begin),
            layout.strides[3], channels.lane_step * layout.strides[1]};
        const int64_t count = together * columns.size();
        writes ? moves.narrow(home, copy, count, channels.lanes) : moves.widen(copy, home, count, channels.lanes);
      }
    }
  }
}

template void Boxes::stage_source(float*, void*, const Box&, const ChannelBlock&) const;
template void Boxes::stage_source(double*, void*, const Box&, const ChannelBlock&) const;
template void Boxes::move_target(float*, const Images&, const Box&, const ChannelBlock&, bool) const;
template void Boxes::move_target(double*, const Images&, const Box&, const ChannelBlock&, bool) const;

}  // namespace tenon::detail::cpu
