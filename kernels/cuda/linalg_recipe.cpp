// Linear algebra: small matrices and large batches in kernels of Tenon's own, and the rest around cuSOLVER.

#include "core/fail.hpp"
#include "kernels/cuda/recipe.hpp"

#include <algorithm>

namespace tenon::detail::cuda {
namespace {

using backend::LinalgRoutine;
using std::int64_t;

class LinalgPlanner {
 public:
  LinalgPlanner(Recipe& recipe, const Op& op, Slots slots)
      : recipe_(recipe),
        op_(op),
        slots_(slots),
        dtype_(op.inputs[0].dtype),
        type_(stored_type(dtype_)),
        batch_(op.shape[0]),
        rows_(op.inputs[0].shape[1]),
        columns_(op.inputs[0].shape.back()) {}

  void add() {
    if (op_.routine == LinalgRoutine::RowOrder) return add_row_order(slots_[0], slots_[1]);
    if (op_.routine == LinalgRoutine::TriangularSolve || op_.routine == LinalgRoutine::LuSolve) {
      // A thread's positions in its column have 32 bits.
      const bool is_addressable = rows_ * op_.outputs[0].shape.back() <= INT32_MAX;
      return beats_library() && is_addressable ? add_substitution() : add_library_solver();
    }
    const bool fits = team_elements() * static_cast<int64_t>(element_size(dtype_)) <= recipe_.card.shared_bytes;
    fits&& beats_library() ? add_teams() : add_library_factorisation();
  }

 private:
  static constexpr int64_t warp = 32;

  int64_t side() const { return std::max(rows_, columns_); }
  /// Registers then hold a whole matrix.
  bool is_tiny() const { return side() <= 8; }
  /// The library takes one matrix after another, and gains on a warp with the square of the side.
  bool beats_library() const { return side() * side() <= warp * warp * batch_; }

  /// Only constants let a matrix live in registers. Other sizes are passed, so that they share one kernel.
  std::string size(Call& call, int64_t value) const { return is_tiny() ? std::to_string(value) : call.pass(value); }

  /// The matrix `item` of an operand; a vector is a row, and an output that is left out has no rows.
  std::string matrix(Call& call, std::size_t position) const {
    if (position >= slots_.size()) return text("Matrix<{}>{{}}", type_);
    const Shape& shape = operand_at(op_, position).shape;
    const std::array arguments{call.pass_pointer(type_, slots_[position]), std::string("item"),
                               size(call, shape.size() == 2 ? 1 : shape[1]), size(call, shape.back())};
    return text("matrix_of<{}{}>({})", position < op_.inputs.size() ? "const " : "", type_, argument_list(arguments));
  }

  /// A copy of the matrix, each further result, and two vectors, all with an odd pitch.
  int64_t team_elements() const {
    int64_t total = (rows_ + 1) * (columns_ + 1) + 2 * (side() + 1);
    if (op_.routine == LinalgRoutine::Cholesky || op_.routine == LinalgRoutine::Lu) return total;
    for (const Operand& out : op_.outputs) total += out.shape.size() == 3 ? (out.shape[1] + 1) * (out.shape[2] + 1) : 0;
    return total;
  }

  std::string factorisation(Call& call) const {
    std::array<std::string, 4> x{matrix(call, 0), matrix(call, 1)};
    switch (op_.routine) {
      case LinalgRoutine::Cholesky:
        return text("cholesky({}, {}, {} + item)", x[0], x[1], call.pass_pointer("int", slots_[2]));
      case LinalgRoutine::Lu:
        x[2] = call.pass_pointer("int", slots_[2]);
        x[3] = size(call, rows_);
        return text("lu({}, {}, {} + item * {}, {} + item)", x[0], x[1], x[2], x[3],
                    call.pass_pointer("int", slots_[3]));
      case LinalgRoutine::Qr: return text("qr({}, {}, {})", x[0], x[1], matrix(call, 2));
      case LinalgRoutine::Eigh: return text("eigh({}, {}, {})", x[0], x[1], matrix(call, 2));
      default: break;
    }
    x[2] = matrix(call, 2);
    x[3] = matrix(call, 3) + ".transposed()";
    return rows_ >= columns_ ? text("svd({}, {}, {}, {})", x[0], x[1], x[2], x[3])
                             : text("svd({}.transposed(), {}, {}, {})", x[0], x[1], x[3], x[2]);
  }

  void add_teams() {
    if (is_tiny()) {
      return add_each("tenon_factorise", batch_, [&](Call& call) {
        return text("const i64 item = at;\n{0} memory[{1}];\nTeam<{0}, 1>(memory).{2}", type_, team_elements(),
                    factorisation(call));
      });
    }
    Call call{.name = "tenon_factorise", .header = "linalg.cuh", .blocks = batch_, .threads = warp};
    call.shared_bytes = team_elements() * static_cast<int64_t>(element_size(dtype_));
    call.body =
        text("const i64 item = block;\nTeam<{0}, {1}>(shared_at<{0}>(0)).{2};\n", type_, warp, factorisation(call));
    recipe_.calls.push_back(std::move(call));
  }

  void add_substitution() {
    const int64_t sides = op_.outputs[0].shape.back();
    const Slot spare = is_tiny() ? Slot() : reserve(batch_ * rows_ * sides);
    add_each("tenon_substitute", batch_ * sides, [&](Call& call) {
      const std::string n = size(call, rows_);
      const std::string k = call.pass(sides);
      const auto column = [&](std::string_view qualifier, Slot slot) {
        return text("column_of<{}{}>({}, at, {}, {})", qualifier, type_, call.pass_pointer(type_, slot), n, k);
      };
      const std::array arguments{matrix(call, 0),
                                 op_.routine == LinalgRoutine::LuSolve
                                     ? text("{} + item * {}", call.pass_pointer("int", slots_[1]), n)
                                     : "nullptr",
                                 column("const ", slots_[slots_.size() - 2]), column("", slots_.back()),
                                 is_tiny() ? text("Matrix<{}>{{memory, {}, 1, 1, 0}}", type_, n) : column("", spare)};
      return text("const i64 item = at / {};\n{} memory[8];\nsolve_column({}, {}, {}, {})", k, type_,
                  argument_list(arguments), op_.upper, op_.transposed, op_.unit_diagonal);
    });
  }

  void add_library_solver() {
    const Operand& sides = op_.outputs[0];
    const Slot given = slots_[slots_.size() - 2];
    const bool has_pivots = op_.routine == LinalgRoutine::LuSolve;
    const Slot order = recipe_.reserve(has_pivots ? 8 * batch_ * rows_ : 0);
    const auto reorder = [&](Slot from) {
      add_row_order(slots_[1], order);
      add_step("reorder_rows", element_count(sides.shape), {{type_, from}, {type_, slots_.back()}, {"i64", order}},
               {rows_, sides.shape.back(), op_.transposed});
    };
    const bool reorders_last = has_pivots && op_.transposed;
    const Slot solved = reorders_last ? reserve(element_count(sides.shape)) : slots_.back();
    has_pivots && !reorders_last ? reorder(given) : add_copy(recipe_, sides, sides, given, solved);
    call_library({slots_[0], solved});
    if (reorders_last) reorder(solved);
  }

  void add_library_factorisation() {
    const int64_t count = batch_ * rows_ * columns_;
    const Slot work = reserve(count);
    if (op_.routine == LinalgRoutine::Eigh || op_.routine == LinalgRoutine::Svd) return add_library_spectrum(work);
    add_copy(recipe_, op_.inputs[0], by_columns(op_.inputs[0]), slots_[0], work);
    if (op_.routine == LinalgRoutine::Qr) {
      const Operand& r = op_.outputs[1];
      const Slot basis = reserve(element_count(op_.outputs[0].shape));
      call_library({work, basis, reserve(side()), recipe_.reserve(4)});
      copy_by_columns(basis, 1);
      add_copy(recipe_, {Source::Memory, dtype_, r.shape, by_columns(op_.inputs[0]).strides}, r, work, slots_[2]);
      return add_step("zero_below_diagonal", element_count(r.shape), {{type_, slots_[2]}}, {r.shape[1], columns_});
    }
    call_library({work, slots_[2], slots_.back()});
    copy_by_columns(work, 1);
    if (op_.routine == LinalgRoutine::Cholesky)
      add_step("finish_cholesky", count, {{type_, slots_[1]}, {"int", slots_[2]}}, {rows_});
  }

  void add_library_spectrum(Slot work) {
    const bool is_symmetric = op_.routine == LinalgRoutine::Eigh;
    const bool has_vectors = op_.outputs.size() > 1;
    const Slot marks = add_zeros(recipe_, int32, batch_);
    const Slot statuses = recipe_.reserve(4 * batch_);
    add_step("copy_finite", batch_ * rows_ * columns_, {{type_, slots_[0]}, {type_, work}, {"int", marks}},
             {rows_ * columns_, is_symmetric ? rows_ : 0});
    Slot vectors = work;
    if (is_symmetric) {
      call_library({work, slots_[1], statuses, reserve(has_vectors ? rows_ * rows_ : 0)});
    } else {
      // The library needs room for the vectors even if it is not to give them.
      const int64_t least = batch_ * std::min(rows_, columns_);
      vectors = reserve(has_vectors ? element_count(op_.outputs[1].shape) : least * rows_);
      call_library({work, slots_[1], statuses, has_vectors ? slots_[3] : reserve(least * columns_), vectors});
    }
    if (has_vectors) copy_by_columns(vectors, 2);
    for (std::size_t i = 1; i < slots_.size(); ++i) {
      const int64_t count = element_count(operand_at(op_, i).shape);
      add_step("spoil_if_failed", count, {{type_, slots_[i]}, {"int", marks}, {"int", statuses}}, {count / batch_});
    }
  }

  void add_row_order(Slot pivots, Slot order) {
    add_step("write_row_order", batch_ * rows_, {{"int", pivots}, {"i64", order}}, {rows_});
  }

  template <class Write>
  void add_each(std::string_view name, int64_t count, const Write& write) {
    add_for_each(recipe_, name, "linalg.cuh", count, write);
  }

  void add_step(std::string_view function, int64_t count,
                std::initializer_list<std::pair<std::string_view, Slot>> pointers, const Shape& numbers) {
    add_each("tenon_linalg_step", count, [&](Call& call) {
      std::string arguments;
      for (const auto& [type, slot] : pointers) arguments += call.pass_pointer(type, slot) + ", ";
      for (const int64_t number : numbers) arguments += call.pass(number) + ", ";
      return text("{}({}at)", function, arguments);
    });
  }

  static Operand by_columns(Operand matrices) {
    matrices.strides = {matrices.shape[1] * matrices.shape[2], 1, matrices.shape[1]};
    return matrices;
  }
  void copy_by_columns(Slot from, std::size_t output) {
    add_copy(recipe_, by_columns(operand_at(op_, output)), operand_at(op_, output), from, slots_[output]);
  }
  Slot reserve(int64_t elements) { return recipe_.reserve(elements * static_cast<int64_t>(element_size(dtype_))); }
  void call_library(std::vector<Slot> slots) { recipe_.library_step = {recipe_.calls.size(), std::move(slots)}; }

  Recipe& recipe_;
  const Op& op_;
  Slots slots_;
  DType dtype_;
  std::string_view type_;
  int64_t batch_;
  int64_t rows_;
  int64_t columns_;
};

}  // namespace

void add_linalg(Recipe& recipe, const Op& op, Slots slots) { LinalgPlanner(recipe, op, slots).add(); }

}  // namespace tenon::detail::cuda
