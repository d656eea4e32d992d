// Compiled once for each instruction set; TENON_CONVOLUTIONS names this copy's table.

#include "kernels/cpu/convolution/convolution_loops.hpp"

#include "kernels/cpu/simd/simd.hpp"

namespace tenon::detail::cpu {
namespace {

using std::int64_t;

template <class T, int vectors>
[[gnu::noinline]] void multiply_strip(const ImplicitGemm<T>& product, const OffsetPair* rows, int64_t column) {
  constexpr int count = strip_rows * vectors;
  Vector<T> totals[count];
#pragma GCC unroll 24
  for (int i = 0; i < count; ++i) totals[i] = Vector<T>{};
  const T* a[strip_rows];
#pragma GCC unroll 6
  for (int row = 0; row < strip_rows; ++row) a[row] = product.a + rows[row].first;
  const auto place = [&](int i) { return product.out + rows[i / vectors].second + column + i % vectors * lanes<T>; };
#pragma GCC unroll 24
  for (int i = 0; i < count; ++i) prefetch_to_write(place(i));

  const int64_t a_step = product.a_depth_step;
  const int64_t b_step = product.columns;
  for (const OffsetPair *segment = product.segments, *last = segment + product.segment_count; segment != last;
       ++segment) {
    const T* b = product.b + segment->second + column;
    const auto add_terms = [&](int64_t k) __attribute__((always_inline)) {
      Vector<T> right[vectors];
#pragma GCC unroll 4
      for (int v = 0; v < vectors; ++v) right[v] = load_vector(b + v * lanes<T>);
#pragma GCC unroll 24
      for (int i = 0; i < count; ++i) totals[i] += a[i / vectors][k] * right[i % vectors];
      b += b_step;
    };
    int64_t k = segment->first;
    const int64_t end = k + product.segment_length * a_step;
    // Every other step fetches a line.
    for (int64_t left = product.segment_length / 2; left > 0 && product.upcoming->next != product.upcoming->end;) {
      auto [line, step, lines] = take_lines(*product.upcoming, left);
      for (left -= lines; lines > 0; --lines, line += step, k += 2 * a_step) {
        add_terms(k);
        prefetch(line);
        add_terms(k + a_step);
      }
    }
#pragma GCC unroll 2
    for (; k != end; k += a_step) add_terms(k);
  }

  // All loads come before any store, since a row may be given twice.
  if (product.adds) {
#pragma GCC unroll 24
    for (int i = 0; i < count; ++i) totals[i] += load_vector(place(i));
  }
#pragma GCC unroll 24
  for (int i = 0; i < count; ++i) store_vector(place(i), totals[i]);
}

template <class T, int vectors = panel_vectors>
void multiply_from(const ImplicitGemm<T>& product, int64_t column) {
  for (; column + vectors * lanes<T> <= product.columns; column += vectors * lanes<T>) {
    for (int64_t row = 0; row < product.row_count; row += strip_rows) {
      multiply_strip<T, vectors>(product, product.rows + row, column);
    }
  }
  constexpr int in_cell = cell_lanes<T> / lanes<T>;
  if constexpr (vectors > in_cell) multiply_from<T, vectors - in_cell>(product, column);
}

template <class T>
void multiply_implicitly(const ImplicitGemm<T>& product) {
  multiply_from(product, 0);
}

/// For so many users. GCC would load it again in each of their instructions.
template <int users, class T>
[[gnu::always_inline]] inline Vector<T> load_shared(const T* from) {
  const Vector<T> values = load_vector(from);
  return users > 1 ? in_register(values) : values;
}

template <class T>
[[gnu::noinline]] void spread(T* out, int64_t step, const T* sums, bool adds) {
  for (int lane = 0; lane < lanes<T>; ++lane, out += step) *out = sums[lane] + (adds ? *out : 0);
}

/// One vector, from `lane` on, at each of some places of each target.
template <class T, int targets, int cells>
void apply_to_strip(const Stencil<T>& stencil, const OffsetPair* places, int64_t lane) {
  constexpr int count = targets * cells;
  Vector<T> totals[count];
  const T* in[cells];
  const int64_t step = stencil.out_lane_step;
  const int64_t out_step = stencil.out_target_step;
  T* const out = stencil.out + lane * step;
#pragma GCC unroll 24
  for (int i = 0; i < count; ++i) totals[i] = Vector<T>{};
#pragma GCC unroll 8
  for (int i = 0; i < cells; ++i) {
    in[i] = stencil.in + places[i].first + lane;
    if (targets == 1) prefetch_to_write(out + places[i].second + 4 * cell_lanes<T>);
  }
  const T* const weights = stencil.weights + lane;
  const int64_t weight_step = stencil.weight_target_step;
  for (const OffsetPair *tap = stencil.taps, *end = tap + stencil.tap_count; tap != end; ++tap) {
    Vector<T> factors[targets];
#pragma GCC unroll 3
    for (int t = 0; t < targets; ++t) factors[t] = load_vector(weights + tap->second + t * weight_step);
#pragma GCC unroll 8
    for (int i = 0; i < cells; ++i) {
      const Vector<T> pixels = load_shared<targets>(in[i] + tap->first);
#pragma GCC unroll 3
      for (int t = 0; t < targets; ++t) totals[t * cells + i] += factors[t] * pixels;
    }
  }

  // A place that is given twice must be added to once.
  const auto place = [&](int i) { return out + i / cells * out_step + places[i % cells].second; };
  if (step == 1) {
    if (stencil.adds) {
#pragma GCC unroll 24
      for (int i = 0; i < count; ++i) totals[i] += load_vector(place(i));
    }
#pragma GCC unroll 24
    for (int i = 0; i < count; ++i) store_vector(place(i), totals[i]);
    return;
  }
  T sums[count][lanes<T>];
#pragma GCC unroll 24
  for (int i = 0; i < count; ++i) store_vector(sums[i], totals[i]);
#pragma GCC unroll 1
  for (int i = 0; i < count; ++i) {
    if (i % cells == 0 || place(i) != place(i - 1)) spread(place(i), step, sums[i], stencil.adds);
  }
}

template <class T, int targets>
void apply_stencil(const Stencil<T>& stencil) {
  constexpr int cells = targets == 1 ? strip_cells : vector_registers / 4;
  for (int64_t place = 0; place < stencil.place_count; place += cells) {
    if (place > 0 && stencil.places[place].second == stencil.places[place - 1].second) break;
    for (int64_t lane = 0; lane < stencil.lanes; lane += lanes<T>) {
      apply_to_strip<T, targets, cells>(stencil, stencil.places + place, lane);
    }
  }
}

template <class T, int targets, int taps, bool is_whole>
void add_gradient_of_taps(const Stencil<T>& stencil, const OffsetPair* chosen, int64_t lane) {
  constexpr int count = targets * taps;
  const int width = lanes_within<T>(stencil.lanes - lane);
  const auto load = [=](const T* from) { return is_whole ? load_shared<targets>(from) : load_first(from, width); };
  Vector<T> totals[count];
  const T* in[taps];
#pragma GCC unroll 27
  for (int i = 0; i < count; ++i) totals[i] = Vector<T>{};
#pragma GCC unroll 9
  for (int i = 0; i < taps; ++i) in[i] = stencil.in + chosen[i].first + lane;
  const T* const out = stencil.out + lane;
  const int64_t out_step = stencil.out_target_step;
  for (const OffsetPair *place = stencil.places, *end = place + stencil.place_count; place != end; ++place) {
    Vector<T> gradients[targets];
#pragma GCC unroll 3
    for (int t = 0; t < targets; ++t) gradients[t] = load(out + place->second + t * out_step);
#pragma GCC unroll 9
    for (int i = 0; i < taps; ++i) {
      const Vector<T> pixels = load(in[i] + place->first);
#pragma GCC unroll 3
      for (int t = 0; t < targets; ++t) totals[t * taps + i] += gradients[t] * pixels;
    }
  }
#pragma GCC unroll 27
  for (int i = 0; i < count; ++i) {
    T* const weights = stencil.weights + i / taps * stencil.weight_target_step + chosen[i % taps].second + lane;
    store_vector(weights, load_vector(weights) + totals[i]);
  }
}

template <class T, int targets, bool is_whole>
void add_gradient_at_lane(const Stencil<T>& stencil, int64_t lane) {
  const OffsetPair* tap = stencil.taps;
  const OffsetPair* const end = tap + stencil.tap_count;
  if constexpr (10 * targets < vector_registers) {
    for (; end - tap >= 9; tap += 9) add_gradient_of_taps<T, targets, 9, is_whole>(stencil, tap, lane);
  }
  for (; end - tap >= 3; tap += 3) add_gradient_of_taps<T, targets, 3, is_whole>(stencil, tap, lane);
  for (; tap != end; ++tap) add_gradient_of_taps<T, targets, 1, is_whole>(stencil, tap, lane);
}

template <class T, int targets>
void add_stencil_gradient(const Stencil<T>& stencil) {
  int64_t lane = 0;
  for (; lane + lanes<T> <= stencil.lanes; lane += lanes<T>) add_gradient_at_lane<T, targets, true>(stencil, lane);
  if (lane < stencil.lanes) add_gradient_at_lane<T, targets, false>(stencil, lane);
}

template <class T>
constexpr ConvolutionLoops<T> convolution_loops_of{
    multiply_implicitly<T>,
    {apply_stencil<T, 1>, apply_stencil<T, 2>, apply_stencil<T, 3>},
    {add_stencil_gradient<T, 1>, add_stencil_gradient<T, 2>, add_stencil_gradient<T, 3>}};

}  // namespace

const ConvolutionLoopSet TENON_CONVOLUTIONS{convolution_loops_of<float>, convolution_loops_of<double>};

}  // namespace tenon::detail::cpu
