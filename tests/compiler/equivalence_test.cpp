// Every op, every edge case and random programs give compiled what they give eagerly.

#include "tests/compiler/scenario.hpp"
#include "tests/edge_cases/edge_cases.hpp"
#include "tests/ops/op_table.hpp"
#include "tests/support/random_program.hpp"
#include "tests/support/scopes.hpp"
#include "tests/support/test_backend.hpp"

#include <map>

namespace tenon::test {
namespace {

/// The values, then the gradients of a weighted sum of them.
List with_gradients(List values, const List& inputs) {
  TensorList wanted;
  for (const Tensor& input : inputs) {
    if (input.requires_grad()) wanted.push_back(input);
  }
  Tensor loss = zeros({}, {float64});
  for (Tensor& value : values) {
    if (value.requires_grad()) loss = loss + sum(value * cos(arange(value.numel()).reshape(value.shape())));
    value = value.detach();
  }
  if (!loss.requires_grad()) return values;
  for (const Tensor& gradient : grad(loss, wanted, {.allow_unused = true})) values.push_back(gradient);
  return values;
}

void check_row(const OpRow& row, DType dtype, Layout layout, int64_t free_size) {
  if (!row.takes(dtype) || (free_size == 0 && row.traits.refuses_empty)) return;
  BOOST_TEST_INFO_SCOPE(row.name << ", " << dtype << ", " << name_of(layout) << ", batch " << free_size);
  const Sample sample(row, dtype, layout, free_size);
  const StepFunction function = [&](const List& x) { return with_gradients({sample.run(x)}, x); };
  try {
    check_as_eager(
        [&](Trial& trial) {
          const StepFunction step = trial.step(function);
          for (int call = 0; call < 3; ++call) trial.see(step(sample.tensors(is_floating_point(dtype))));
        },
        tolerance_of(is_floating_point(dtype) ? dtype : float32));
  } catch (const CompileError& error) {
    check_mentions(error.what(), {row.op(), "values on the host"});
  }
}

void check_random_programs(unsigned first_seed, unsigned count) {
  for (unsigned seed = first_seed; seed < first_seed + count; ++seed) {
    const RandomProgram program(seed, 8 + static_cast<int>(seed % 24));
    BOOST_TEST_INFO_SCOPE("seed " << seed << program.listing());
    const bool is_differentiated = seed % 2 == 0;
    // Values that are not returned are the ones that get fused away.
    const StepFunction function = [&](const List& x) {
      const List all = program.run(x);
      List some;
      for (std::size_t i = all.size(); i-- > 0;) {
        if (some.empty() || (std::size_t{seed} * 7 + i * 13) % 5 == 0) some.push_back(all[i]);
      }
      if (!is_differentiated) x[1].copy_(tanh(all[1]));
      return with_gradients(some, x);
    };
    check_as_eager(
        [&](Trial& trial) {
          const StepFunction step = trial.step(function);
          for (int call = 0; call < 3; ++call) {
            List inputs;
            for (const Array& x : program.inputs())
              inputs.push_back((to_tensor(x) + call).requires_grad_(is_differentiated));
            trial.see(step(inputs));
            trial.see(inputs);
          }
        },
        within(1e-10));
  }
}

TENON_BACKEND_TEST(compiled_equivalence, random_programs) {
  // A GPU compiles some ten kernels for each.
  check_random_programs(0, session.device().id().starts_with("cuda") ? 60 : 400);
}

TENON_TEST(compiled_equivalence, random_programs_on_backends_that_refuse) {
  using backend::OpKind;
  const CapturedLog warnings;
  unsigned seed = 1000;
  for (const OpKinds& refused : {composite_kinds(), all_kinds(), {OpKind::Reduce, OpKind::Rows}, {OpKind::Map}}) {
    run_in_session(TestDevice({.refused = refused}).device, {},
                   [&](DeviceSession&) { check_random_programs(seed, 25); });
    seed += 25;
  }
}

void add_equivalence_tests() {
  std::map<std::string, std::vector<const OpRow*>> families;
  for (const OpRow& row : op_rows()) families[row.family].push_back(&row);
  for (const auto& [family, rows] : families) {
    add_backend_test("compiled_equivalence/" + family, [rows = rows](DeviceSession& /*session*/) {
      for (const OpRow* row : rows) {
        check_row(*row, row->takes(float64) ? float64 : bool_, Layout::Transposed, batch);
        check_row(*row, bfloat16, Layout::Contiguous, batch);
        check_row(*row, float64, Layout::Contiguous, 0);
      }
    });
  }
  for (const EdgeCase& edge_case : edge_cases()) {
    add_backend_test("compiled_edge_cases/" + edge_case.name, [&edge_case](DeviceSession& /*session*/) {
      const auto step = compile(edge_case.compute);
      for (int call = 0; call < 3; ++call) edge_case.check(step());
      BOOST_CHECK_EQUAL(step.stats().replays, 2);
    });
  }
}

const bool equivalence_tests_added = add_tests_from(add_equivalence_tests);

}  // namespace
}  // namespace tenon::test
