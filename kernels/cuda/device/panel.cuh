#pragma once

// The slices of a factor that a product's block holds in shared memory. They are copied there asynchronously, four
// elements by each thread, and keep the direction of their lines.

#include "pack.cuh"

namespace tenon::detail::cuda {

/// `Tile` rows of the left factor or columns of the right one, to some depth.
template <class T, int Tile, Lines lines>
class Panel {
  static constexpr bool along_depth = lines == Lines::AlongDepth;
  static constexpr int length = along_depth ? panel_elements / Tile : Tile;
  static constexpr int pitch = along_depth ? length + 16 / sizeof(T) : length;

 public:
  static constexpr int elements = panel_elements / length * pitch;

  Panel(const T* matrix, const Side& side, u32 tile, i64 first_depth)
      : step_(panel_elements / Tile * (along_depth ? 1 : side.depth_stride)) {
    const i64 position = i64{tile} * Tile + (along_depth ? line() : place());
    positions_ = min(side.size - position, i64{4});
    from_ = matrix + (along_depth ? position * side.stride + first_depth + place()
                                  : position + (first_depth + line()) * side.depth_stride);
  }

  /// Starts to copy the next panel, with zeros past `depth` and past the factor's edge.
  void fetch(T* panel, int depth) {
    const bool inside = along_depth ? positions_ > 0 : line() < depth;
    const int count = inside ? (along_depth ? depth - place() : positions_) : 0;
    T* const to = panel + slot(line()) * pitch + place();
    if (reinterpret_cast<u64>(from_) % 16 == 0 && (count <= 0 || count >= 4)) {
      copy_in_units<16>(to, count);
    } else {
      copy_in_units<sizeof(T)>(to, count);
    }
    from_ += step_;
  }

  /// Four depths of four positions, as `values[depth][position]`.
  static void read(const T* panel, int position, int depth, T (&values)[4][4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      Pack<T, 4> four;
      four.load(panel + (along_depth ? (position / 4 + slot(i)) * pitch + depth : (depth + i) * pitch + position));
#pragma unroll
      for (int j = 0; j < 4; ++j) (along_depth ? values[j][i] : values[i][j]) = four.at[j];
    }
  }

 private:
  static int line() { return threadIdx.x / (length / 4); }
  static int place() { return threadIdx.x % (length / 4) * 4; }
  /// Lines that neighbouring threads read at the same time become neighbours, so that they lie in different banks.
  static int slot(int line) { return along_depth ? line / 4 + line % 4 * (Tile / 4) : line; }

  template <int Bytes>
  void copy_in_units(T* to, int count) const {
#pragma unroll
    for (int i = 0; i < 4; i += Bytes / sizeof(T)) start_cached_copy<Bytes>(to + i, from_ + i, i < count);
  }

  const T* from_;
  i64 step_;
  int positions_;
};

}  // namespace tenon::detail::cuda
