// The op table's rows for ops that rearrange elements.

#include "tests/ops/op_table.hpp"

#include <tenon/tenon.hpp>

namespace tenon::test {

void add_shape_rows(OpTable& table) {
  table.add_anchored("unflatten", {real({batch, 4})}, [](Tensors x) { return unflatten(x[0], -1, {2, 2}); });
  table.add_anchored("movedim", {real({batch, 2, 4})}, [](Tensors x) { return movedim(x[0], {0, -1}, {1, 0}); });
  table.add_anchored("broadcast_to", {real({batch, 1})},
                     [](Tensors x) { return broadcast_to(x[0], {2, x[0].size(0), 2}); });
  table.add_anchored("broadcast_tensors", {real({batch, 1}), real({2})},
                     [](Tensors x) { return stack(broadcast_tensors({x[0], x[1]})); });
  table.add_anchored("tensor_split", {real({batch, 7})}, [](Tensors x) { return tensor_split(x[0], 5, 1)[1]; });
  table.add_anchored("tensor_split:positions", {real({batch, 5})},
                     [](Tensors x) { return cat(tensor_split(x[0], {-1, 2, 9}, 1), 1); });
  table.add_anchored("unbind", {real({batch, 4})}, [](Tensors x) { return unbind(x[0], -1)[2]; });
  table.add_anchored("meshgrid", {real({batch}), real({4})},
                     [](Tensors x) { return stack(meshgrid({x[0], x[1]}, {MeshIndexing::XY})); });
  table.add_anchored("unfold:axis", {real({7, batch})}, [](Tensors x) { return unfold(x[0], 0, 4, 2); });
  table.add_anchored("as_strided", {real({2, 4})},
                     [](Tensors x) { return as_strided(x[0].contiguous().clone(), {2, 2, 2}, {1, 2, 1}, 1); });
  table.add_anchored("tile", {real({batch, 2})}, [](Tensors x) { return tile(x[0], {2}); });
  table.add_anchored("repeat_interleave", {real({batch, 2})}, [](Tensors x) { return repeat_interleave(x[0], 2); });
  table.add_anchored("repeat_interleave:counts", {real({batch, 4}), fixed({2, 0, 1, 2})},
                     [](Tensors x) { return repeat_interleave(x[0], x[1], 1); });
  table.add_anchored("hstack", {real({batch, 2}), real({batch, 1})}, [](Tensors x) { return hstack({x[0], x[1]}); });
  table.add_anchored("vstack", {real({batch, 2}), real({2})}, [](Tensors x) { return vstack({x[0], x[1]}); });
  table.add_anchored("diag", {real({2})}, [](Tensors x) { return diag(x[0], -1); });
  table.add_anchored("diag:matrix", {real({batch, 4})}, [](Tensors x) { return diag(x[0], 1); });
  table.add_anchored("diag_embed", {real({batch, 2})}, [](Tensors x) { return diag_embed(x[0], 1, 2, 0); });
  table.add_anchored("pixel_shuffle", {real({batch, 4, 1, 2})}, [](Tensors x) { return pixel_shuffle(x[0], 2); });
  table.add_anchored("pixel_unshuffle", {real({batch, 1, 2, 4})}, [](Tensors x) { return pixel_unshuffle(x[0], 2); });
  table.add_anchored("pad_sequence", {real({batch, 2}), real({1, 2})},
                     [](Tensors x) { return pad_sequence({x[0], x[1]}); });
  table.add_anchored("pad_sequence:left", {real({1}), real({batch})},
                     [](Tensors x) { return pad_sequence({x[0], x[1]}, {true, 1, PaddingSide::Left}); });
  table.add_anchored("concat", {real({batch, 2}), real({batch, 1})}, [](Tensors x) { return concat({x[0], x[1]}, 1); });
}

}  // namespace tenon::test
