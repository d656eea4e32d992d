// Puts operands into the layouts that the primitives need, and launches them.

#include "runtime/primitives.hpp"

#include "runtime/complex_launches.hpp"
#include "runtime/decompositions.hpp"
#include "runtime/recorder.hpp"

#include <cstring>

namespace tenon::detail {
namespace {

/// Loads in the register type of `dtype`, which every other converts to as the dtype itself would.
const Program& copy_program(DType dtype) {
  static const auto* const programs = [] {
    auto* made = new std::array<std::shared_ptr<const Program>, dtype_table.size()>;
    for (const DType type : {bool_, int64, float32, float64}) {
      ProgramBuilder builder;
      (*made)[static_cast<std::size_t>(type)] = intern(builder.finish(std::array{builder.input(0, type)}));
    }
    return made;
  }();
  return *(*programs)[static_cast<std::size_t>(backend::register_type(real_dtype(dtype)))];
}

DType wide_type(DType dtype) { return dtype == bool_ ? int64 : backend::register_type(dtype); }

/// As from a transposed table, where each element would cost a cache line every time.
bool takes_strided_rows_often(const View& table, std::size_t axis, const View& index) {
  return axis + 1 < index.shape.size() && index.strides.back() == 0 && index.shape.back() >= 8 &&
         table.strides.back() > 1 && index.numel() >= 2 * table.numel();
}

/// Contiguous, in a type that scans and sorts take, with the given shape.
View wide_rows(const View& x, const Shape& shape) {
  View rows = x.is_contiguous() && x.dtype == wide_type(x.dtype) ? x : copied(x, wide_type(x.dtype));
  rows.shape = shape;
  rows.strides = contiguous_strides(shape);
  return rows;
}

/// `other`, if there is one, is the second input.
View run_on_rows(LaunchHeader header, const View& x, DType dtype, const View* other = nullptr) {
  const View rows = wide_rows(x, header.shape);
  const View other_rows = other != nullptr ? wide_rows(*other, header.shape) : rows;
  const Route route({&rows, &other_rows});
  View out = route.allocate(header.shape, dtype);
  Launch launch{std::move(header), {&rows}, {&out}};
  if (other != nullptr) launch.inputs.push_back(&other_rows);
  route.run(launch);
  out.shape = x.shape;
  out.strides = contiguous_strides(x.shape);
  return out;
}

Shape lines_along(const Shape& shape, std::size_t axis) {
  return {reduced_count(shape, axis_bit(axis) - 1), reduced_count(shape, axis_bit(axis)),
          reduced_count(shape, ~(axis_bit(axis + 1) - 1))};
}

/// The matrices of `x` as BLAS can read them, repeated over the batch axes of `out`: `x` itself, or else `spare`.
const View& blas_factor(const View& x, const Shape& out, View& spare) {
  const bool is_readable = matrix_layout(x.shape, x.strides).has_value();
  const auto is_as_expanded = [&](std::size_t axis) { return x.shape[axis] > 1 || x.strides[axis] == 0; };
  if (is_readable && out.size() == 2 && x.shape.size() == 2 && is_as_expanded(0) && is_as_expanded(1)) return x;
  Shape shape = out;
  shape[shape.size() - 2] = x.shape[x.shape.size() - 2];
  shape.back() = x.shape.back();
  return spare = is_readable ? x.expanded(shape) : copied(x, x.dtype).expanded(shape);
}

}  // namespace

LaunchHeader program_header(const char* name, const Program& program, const Shape& shape, AxisMask reduced_axes,
                            OpKind kind) {
  return {kind,
          name,
          shape,
          &program,
          backend::ProgramAttributes{reduced_axes},
          kind == OpKind::Rows ? split_rows : nullptr};
}

Launch copy_launch(const View& to, const View& from, const char* name) {
  Launch launch(OpKind::Map, name, to.shape, &copy_program(to.dtype));
  launch.inputs.push_back(&from);
  launch.outputs.push_back(&to);
  return launch;
}

void copy_elements(const View& to, const View& from, const char* name) {
  Session& session = current_session();
  if (from.storage && from.device() != to.device()) {
    const bool same_bytes = from.dtype == to.dtype && from.shape == to.shape &&
                            same_steps(to.shape, from.strides, to.strides) && is_dense(to.shape, to.strides);
    if (same_bytes) return session.transfer(to.span(to.extent()), from.span(from.extent()));
    if (is_sparse(from)) return copy_elements(to, packed(from), name);
  }
  if (may_overlap(to, from) && !same_elements(from, to)) return copy_elements(to, packed(from), name);
  run_with_transfers(session, *to.device(), copy_launch(to, from, name));
}

View copied(const View& x, DType dtype) {
  Session& session = current_session();
  View copy = session.allocate(x.storage ? *x.device() : session.device(), x.shape, dtype);
  copy_elements(copy, x);
  return copy;
}

View packed(const View& x) { return copied(x.without_repeats(), x.dtype).expanded(x.shape); }

bool is_sparse(const View& x) {
  constexpr std::int64_t negligible = 1 << 14;
  const std::int64_t elements = x.without_repeats().numel();
  const bool has_foreign_gaps = x.storage->may_be_borrowed() && x.device()->is_host();
  return x.extent().size() > (has_foreign_gaps ? elements : 2 * elements + negligible);
}

View filled(DeviceState& device, const Shape& shape, Scalar value, DType dtype) {
  return filled(device, shape, contiguous_strides(shape), value, dtype);
}

View filled(DeviceState& device, const Shape& shape, const Strides& strides, Scalar value, DType dtype) {
  View out = current_session().allocate(device, shape, strides, dtype);
  copy_elements(out, View::scalar(value), "fill");
  return out;
}

void read_values(const View& x, void* to, DType dtype) {
  if (x.numel() == 0) return;
  if (modes.recorder != nullptr) modes.recorder->before_host_access(current_session(), x.storage);
  x.storage->data();  // Runs what is pending for it, so that the rest can run at once.
  const Unrecorded at_once;
  View host = x;
  if (!x.device()->is_host() || !x.is_contiguous() || x.dtype != dtype) {
    host = current_session().allocate(host_device(), x.shape, dtype);
    copy_elements(host, x);
  }
  std::memcpy(to, host.word().pointer(), x.numel() * element_size(dtype));
}

void multiply(const Route& route, const char* name, const View& out, const View& a, const View& b, const View* addend) {
  if (out.numel() == 0) return;
  if (a.shape.back() == 0) return copy_elements(out, addend != nullptr ? *addend : View::scalar(0), name);
  if (is_complex(out.dtype)) return multiply_complex(route, name, out, a, b, addend);
  if (!matrix_layout(out.shape, out.strides)) {
    const View dense = route.allocate(out.shape, out.dtype);
    multiply(route, name, dense, a, b, addend);
    return copy_elements(out, dense, name);
  }
  std::array<View, 2> spares;
  const View& left = blas_factor(a, out.shape, spares[0]);
  const View& right = blas_factor(b, out.shape, spares[1]);
  const View added = addend != nullptr ? addend->expanded(out.shape) : View();
  Launch launch(OpKind::Matmul, name, out.shape);
  launch.inputs.append(std::array{&left, &right});
  launch.outputs.push_back(&out);
  launch.options = route.session().kernel_options();
  if (addend != nullptr) launch.inputs.push_back(&added);
  if (!is_floating_point(out.dtype)) launch.decomposition = multiply_by_reduction;
  if (is_half(out.dtype)) launch.decomposition = multiply_in_float32;
  route.run(launch);
}

View gather_elements(const char* name, const View& source, std::size_t axis, const View& index) {
  std::optional<View> copy;
  if (takes_strided_rows_often(source, axis, index)) copy = packed(source);
  const Route route({&source, &index});
  View out = route.allocate(index.shape, source.dtype);
  route.run({{OpKind::Gather, name, index.shape, nullptr, backend::IndexingAttributes{static_cast<int>(axis)}},
             {copy ? &*copy : &source, &index},
             {&out}});
  return out;
}

void scatter_elements(const char* name, const View& out, std::size_t axis, const View& index, const View& source,
                      bool accumulate) {
  const Route route = Route::for_destination(*out.device());
  const View own_source = may_overlap(source, out) ? packed(source) : source;
  const View own_index = may_overlap(index, out) ? packed(index) : index;
  Launch launch{{OpKind::Scatter, name, index.shape}, {&own_source, &own_index}, {&out}};
  launch.attributes = backend::IndexingAttributes{static_cast<int>(axis), accumulate};
  launch.options = route.session().kernel_options();
  if (accumulate && out.dtype != wide_type(out.dtype)) launch.decomposition = scatter_add_in_wide_type;
  route.run(launch);
}

View running_sums(const char* name, const View& x, std::size_t axis) {
  return run_on_rows({OpKind::Scan, name, lines_along(x.shape, axis)}, x, wide_type(x.dtype));
}

View running_folds(const char* name, backend::ScanFold fold, const View& x, std::size_t axis, const View* terms) {
  const bool gives_positions = fold == backend::ScanFold::ArgMax || fold == backend::ScanFold::ArgMin;
  return run_on_rows({OpKind::FoldingScan, name, lines_along(x.shape, axis), nullptr, backend::ScanAttributes{fold}}, x,
                     gives_positions ? int64 : wide_type(x.dtype), terms);
}

View sorting_order(const char* name, const View& x, const backend::SortAttributes& attributes) {
  const AxisMask last = x.shape.empty() ? 0 : axis_bit(x.shape.size() - 1);
  const Shape rows{reduced_count(x.shape, ~last), reduced_count(x.shape, last)};
  return run_on_rows({OpKind::Sort, name, rows, nullptr, attributes}, x, int64);
}

}  // namespace tenon::detail
