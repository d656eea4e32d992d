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

void BoxAxis::cut(int64_t longest, int64_t points_together, bool lies_along_memory) {
  together = points_together;
  extent = ceil_div(even_piece(points, std::max<int64_t>(longest, 1)), together) * together;
  for (const std::vector<Tap>& of_phase : taps) {
    for (const Tap& tap : of_phase) run_starts.push_back(tap.offset);
  }
  std::ranges::sort(run_starts);
  run_starts.erase(std::ranges::unique(run_starts).begin(), run_starts.end());
  if (run_starts.empty()) run_starts = {0};

  const int64_t joint_length = (extent - 1) * step + run_starts.back() - run_starts[0] + 1;
  // Every other pixel would move one at a time, and all of them move by vectors.
  const int64_t allowed_waste = lies_along_memory && step == 2 ? 2 : 1;
  const bool is_joint = (step == 1 || together == 1) && joint_length <= allowed_waste * extent * std::ssize(run_starts);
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
  struct Loop {
    int64_t size;
    int64_t step;
  };
  const Loop lanes{channels.lanes, strides[1]};
  const Loop down{rows.size(), strides[2]};
  const Loop along{columns.size(), strides[3]};
  auto [outer, runs, run] = strides[1] == 1 ? std::array{down, along, lanes} : std::array{lanes, down, along};
  if (runs.step == run.size) {
    run.size *= runs.size;
    runs = std::exchange(outer, {1, 0});
  }
  for (int64_t sample = samples.begin; sample < samples.end; ++sample) {
    const int64_t corner = backend::Word::of(at(first, sample, channels.first, rows.begin, columns.begin)).integer;
    for (int64_t i = 0; i < outer.size; ++i)
      list.add(corner + i * outer.step * element_bytes, run.size * element_bytes, runs.size, runs.step * element_bytes);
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
  along.cut(std::min(points, std::max(longest_row, points / down.points)), points_together, source.strides[3] == 1);
  down.cut(points / along.extent, 1, false);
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
  int64_t staged_step;
  int64_t home_step;
};

/// Over planes, rows, columns and lanes, as matrices that hold the innermost axis of each side where they can.
template <class T>
void copy_four_axes(const MatrixLoops& loops, T* staged, void* home, int64_t home_bytes, std::array<CopiedAxis, 4> axes,
                    bool writes) {
  if (auto &down = axes[1], &along = axes[2];
      down.staged_step == along.size * along.staged_step && down.home_step == along.size * along.home_step) {
    along.size *= std::exchange(down.size, 1);
  }
  const bool are_planes_innermost = axes[0].home_step == 1 && axes[0].size > 1;
  if (axes[3].size == 1) {
    std::rotate(axes.begin(), axes.begin() + 3, axes.end());
    if (are_planes_innermost) std::swap(axes[1], axes[2]);
  } else if (are_planes_innermost && transposes_pixels<T>(axes[0].size, axes[3].size)) {
    std::rotate(axes.begin(), axes.begin() + 1, axes.begin() + 3);
  }
  const auto& [outer, inner, rows, columns] = axes;
  for (int64_t i = 0; i < outer.size; ++i) {
    const StackSteps copy{{staged + i * outer.staged_step, rows.staged_step, columns.staged_step}, inner.staged_step};
    const StackSteps original{
        {static_cast<std::byte*>(home) + i * outer.home_step * home_bytes, rows.home_step, columns.home_step},
        inner.home_step};
    writes ? loops.narrow_stack(original, copy, inner.size, rows.size, columns.size)
           : loops.widen_stack(copy, original, inner.size, rows.size, columns.size);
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
          loops, corner + rows.inside.begin * row_step + columns.inside.begin * width,
          source.at(images, box.samples.begin + sample, channels.first, rows.first_inside(), columns.first_inside()),
          source.element_bytes,
          {{{channels.planes, plane_step, steps[1]},
            {rows.inside.size(), row_step, rows.step * steps[2]},
            {columns.inside.size(), width, columns.step * steps[3]},
            {channels.lanes, 1, channels.lane_step * steps[1]}}},
          false);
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
  const Strides& steps = layout.strides;
  for (int64_t sample = 0; sample < box.samples.size(); ++sample) {
    copy_four_axes(moves, staged + sample * pixels.sample_step,
                   layout.at(first, box.samples.begin + sample, channels.first, rows.begin, columns.begin),
                   layout.element_bytes,
                   {{{channels.planes, pixels.plane_step, steps[1]},
                     {rows.size(), pixels.row_step, steps[2]},
                     {columns.size(), channels.width, steps[3]},
                     {channels.lanes, 1, channels.lane_step * steps[1]}}},
                   writes);
  }
}

template void Boxes::stage_source(float*, void*, const Box&, const ChannelBlock&) const;
template void Boxes::stage_source(double*, void*, const Box&, const ChannelBlock&) const;
template void Boxes::move_target(float*, const Images&, const Box&, const ChannelBlock&, bool) const;
template void Boxes::move_target(double*, const Images&, const Box&, const ChannelBlock&, bool) const;

}  // namespace tenon::detail::cpu
