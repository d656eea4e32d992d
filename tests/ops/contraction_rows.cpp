// The op table's rows for further products, and distances.

#include "tests/ops/op_table.hpp"

#include <tenon/tenon.hpp>

namespace tenon::test {

void add_contraction_rows(OpTable& table) {
  table.add_anchored("mm", {real({batch, 4}), real({4, 2})}, [](Tensors x) { return mm(x[0], x[1]); },
                     {.takes = Takes::Numbers});
  table.add_anchored("bmm", {real({batch, 2, 4}), real({batch, 4, 1})}, [](Tensors x) { return bmm(x[0], x[1]); },
                     {.takes = Takes::Numbers});
  table.add_anchored("mv", {real({batch, 4}), real({4})}, [](Tensors x) { return mv(x[0], x[1]); },
                     {.takes = Takes::Numbers});
  table.add_anchored("addmm", {real({2}), real({batch, 4}), real({4, 2})},
                     [](Tensors x) { return addmm(x[0], x[1], x[2], {.beta = 2, .alpha = -1}); },
                     {.takes = Takes::Numbers});
  table.add_anchored("baddbmm", {real({2, 1}), real({batch, 2, 2}), real({batch, 2, 2})},
                     [](Tensors x) { return baddbmm(x[0], x[1], x[2]); }, {.takes = Takes::Numbers});
  table.add_anchored("tensordot", {real({batch, 2, 4}), real({2, 4, 2})},
                     [](Tensors x) { return tensordot(x[0], x[1]); }, {.takes = Takes::Numbers});
  table.add_anchored("tensordot:axes", {real({4, batch, 2}), real({2, 2, 4})},
                     [](Tensors x) { return tensordot(x[0], x[1], {0, -1}, {2, 0}); }, {.takes = Takes::Numbers});
  table.add_anchored("kron", {real({batch, 2}), real({2})}, [](Tensors x) { return kron(x[0], x[1]); });
  table.add_anchored("cross", {real({batch, 4}), real({1, 4})},
                     [](Tensors x) { return cross(x[0].slice(1, 1), x[1].slice(1, 1), 1); }, {.takes = Takes::Numbers});
  table.add_anchored("trace", {real({batch, 4})}, [](Tensors x) { return trace(x[0]); }, {.gives = Gives::Wide});
  table.add_anchored("cdist", {real({batch, 2, 4}), real({2, 4})}, [](Tensors x) { return cdist(x[0], x[1]); }, reals);
  table.add_anchored(
      "cdist:1", {real({batch, 4}), real({2, 4})}, [](Tensors x) { return cdist(x[0], x[1], 1); }, reals);
  table.add_anchored(
      "cdist:inf", {real({batch, 4}), real({2, 4})}, [](Tensors x) { return cdist(x[0], x[1], inf); }, reals);
  table.add_anchored("pdist", {real({4, 2})}, [](Tensors x) { return pdist(x[0], 1.5); }, reals);
  table.add_anchored("normalize", {real({batch, 4})}, [](Tensors x) { return normalize(x[0]); }, reals);
  table.add_anchored(
      "cosine_similarity", {real({batch, 4}), real({1, 4})}, [](Tensors x) { return cosine_similarity(x[0], x[1]); },
      reals);
  table.add_anchored(
      "pairwise_distance", {real({batch, 4}), real({4})},
      [](Tensors x) { return pairwise_distance(x[0], x[1], {.eps = 0.125}); }, reals);
}

}  // namespace tenon::test
