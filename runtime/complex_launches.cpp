// Rewrites copies, indexing and products of complex views as launches over reals.

#include "runtime/complex_launches.hpp"

#include "core/fail.hpp"
#include "runtime/primitives.hpp"

namespace tenon::detail {
namespace {

/// The program whose outputs `write` makes of its first two inputs. It is made once for each precision.
template <class Write>
const Program& program_of_parts(DType dtype, const Write& write) {
  const auto make = [&](DType type) {
    ProgramBuilder builder;
    const std::array inputs{builder.input(0, type), builder.input(1, type)};
    return intern(builder.finish(write(builder, type, inputs[0], inputs[1])));
  };
  static const auto* const programs = new std::array{make(float32), make(float64)};
  return *(*programs)[real_dtype(dtype) == float64 ? 1 : 0];
}

void copy_parts(Session& session, DeviceState& device, const char* name, const View& to, const View& from) {
  const auto run = [&](const Program& program, const ViewList& inputs, const ViewList& outputs) {
    run_with_transfers(session, device, {{OpKind::Map, name, to.shape, &program}, inputs, outputs});
  };
  const bool is_zero = from.source == Source::Scalar && from.offset == 0;
  if (is_complex(to.dtype) && (is_complex(from.dtype) || is_zero)) {
    return run_with_transfers(session, device, copy_launch(to.as_reals(), from.as_reals(), name));
  }
  const View& whole = is_complex(to.dtype) ? to : from;
  const View real = whole.part(0);
  const View imaginary = whole.part(1);
  if (is_complex(to.dtype)) {
    const auto with_zero = [](ProgramBuilder& builder, DType type, int value, int /*unread*/) {
      return std::array{value, builder.constant(0, type)};
    };
    return run(program_of_parts(to.dtype, with_zero), {&from}, {&real, &imaginary});
  }
  if (to.dtype != bool_) {
    fail<DTypeError>("{}: {} as {} would lose its imaginary part; take real(), imag() or abs() first", name, from.dtype,
                     to.dtype);
  }
  const auto is_nonzero = [](ProgramBuilder& builder, DType /*type*/, int re, int im) {
    return std::array{builder.add({Opcode::Or, bool_, {builder.convert(re, bool_), builder.convert(im, bool_)}})};
  };
  run(program_of_parts(from.dtype, is_nonzero), {&real, &imaginary}, {&to});
}

bool has_contiguous_rows(const View& x) { return x.shape.back() == 1 || x.strides.back() == 1; }

/// The parts of each row side by side, as a real row of twice the length.
View with_interleaved_rows(const View& x) {
  View reals = (has_contiguous_rows(x) ? x : copied(x, x.dtype)).part(0);
  reals.shape.back() *= 2;
  reals.strides.back() = 1;
  return reals;
}

/// [..., 2K, 2N]: each element a + bi as the block [[a, b], [-b, a]], by which an interleaved row can be multiplied.
View as_real_blocks(const Route& route, const char* name, const View& matrices) {
  const std::size_t rows = matrices.shape.size() - 2;
  Shape shape = matrices.without_repeats().shape;
  shape[rows] = 2 * matrices.shape[rows];
  shape.back() = 2 * matrices.shape.back();
  View blocks = route.allocate(shape, real_dtype(matrices.dtype));
  std::array<View, 4> corners;
  for (std::int64_t i = 0; i < 4; ++i) {
    corners[i] = blocks.sliced(rows, i / 2, shape[rows] / 2, 2).sliced(rows + 1, i % 2, shape.back() / 2, 2);
  }
  const auto block = [](ProgramBuilder& builder, DType type, int re, int im) {
    return std::array{re, im, builder.add({Opcode::Neg, type, {im}}), re};
  };
  const View real = matrices.without_repeats().part(0);
  const View imaginary = matrices.without_repeats().part(1);
  route.run({{OpKind::Map, name, corners[0].shape, &program_of_parts(matrices.dtype, block)},
             {&real, &imaginary},
             {corners.data(), &corners[1], &corners[2], &corners[3]}});
  return blocks;
}

}  // namespace

void fail_complex(const char* op) {
  fail<DTypeError>("{}: it takes no complex tensors; take real(), imag() or abs() first", op);
}

void run_on_parts(Session& session, DeviceState& device, const Launch& launch) {
  const View& out = *launch.outputs[0];
  if (launch.inputs.size() == 1 && launch.program == copy_launch(out, out).program) {
    return copy_parts(session, device, launch.name, out, *launch.inputs[0]);
  }
  if (traits_of(launch.kind).family != backend::OpFamily::Indexing) fail_complex(launch.name);
  Launch of_parts = launch;
  of_parts.shape.push_back(2);
  const View source = launch.inputs[0]->as_reals();
  const View index = launch.inputs[1]->unsqueezed(launch.shape.size()).expanded(of_parts.shape);
  const View target = out.as_reals();
  of_parts.inputs = {&source, &index};
  of_parts.outputs = {&target};
  run_with_transfers(session, device, of_parts);
}

void multiply_complex(const Route& route, const char* name, const View& out, const View& a, const View& b,
                      const View* addend) {
  if (!has_contiguous_rows(out)) {
    const View dense = route.allocate(out.shape, out.dtype);
    multiply_complex(route, name, dense, a, b, addend);
    return copy_elements(out, dense, name);
  }
  const View added = addend != nullptr ? with_interleaved_rows(addend->expanded(out.shape)) : View();
  multiply(route, name, with_interleaved_rows(out), with_interleaved_rows(a), as_real_blocks(route, name, b),
           addend != nullptr ? &added : nullptr);
}

}  // namespace tenon::detail
