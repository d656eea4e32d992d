// The C API. tests/packaging builds a program in C99 itself.

#include <tenon/tenon.h>

#include "tests/io/file_support.hpp"

#include <thread>

namespace tenon::test {
namespace {

/// Frees what the API has written to `&handle`.
template <class T>
struct Owned {
  Owned() = default;
  Owned(const Owned&) = delete;
  ~Owned() { tenon_free(handle); }
  operator T*() const { return handle; }

  T* handle = nullptr;
};
using CTensor = Owned<tenon_tensor>;

#define CHECK_OK(call) BOOST_REQUIRE_MESSAGE((call) == TENON_OK, tenon_last_error())
#define CHECK_STATUS(status, call, ...) \
  BOOST_CHECK_EQUAL(call, status);      \
  check_mentions(tenon_last_error(), {__VA_ARGS__})

Line c_values(const tenon_tensor* x) {
  tenon_tensor_info info;
  CHECK_OK(tenon_tensor_describe(x, &info));
  Line values(info.count);
  CHECK_OK(tenon_tensor_read(x, TENON_FLOAT64, info.count, values.data()));
  return values;
}

void c_floats(const std::vector<float>& values, const Shape& shape, CTensor& x) {
  CHECK_OK(tenon_tensor_create(values.data(), TENON_FLOAT32, static_cast<int>(shape.size()), shape.data(), &x.handle));
}

std::string closure_fixture() { return data_folder() / "hosts/closure.pt2"; }

TENON_BACKEND_TEST(c_api, tensors_share_the_callers_memory) {
  std::array<std::int32_t, 6> memory{1, 2, 3, 4, 5, 6};
  const std::array<std::int64_t, 2> shape{2, 2};
  const std::array<std::int64_t, 2> strides{1, 3};
  CTensor x;
  CTensor row;
  CHECK_OK(tenon_tensor_wrap(memory.data(), TENON_INT32, 2, shape.data(), strides.data(), nullptr, &x.handle));
  memory[0] = 9;
  BOOST_CHECK(c_values(x) == (Line{9, 4, 2, 5}));
  c_floats({7, 8}, {2}, row);
  CHECK_OK(tenon_tensor_copy(x, row));
  BOOST_CHECK((memory == std::array{7, 7, 3, 8, 8, 6}));

  tenon_tensor_info info;
  void* data = nullptr;
  CHECK_OK(tenon_tensor_describe(x, &info));
  CHECK_OK(tenon_tensor_data(x, &data));
  BOOST_CHECK(info.dtype == TENON_INT32 && info.rank == 2 && info.strides[1] == 3 && data == memory.data());
  BOOST_CHECK_EQUAL(info.device, "cpu");
  CHECK_OK(tenon_tensor_describe(row, &info));
  BOOST_CHECK_EQUAL(info.device, session.device().id());

  const float fixed = 1;
  CTensor read_only;
  CHECK_OK(tenon_tensor_wrap_const(&fixed, TENON_FLOAT32, 0, nullptr, nullptr, "cpu", &read_only.handle));
  CHECK_STATUS(TENON_VALUE_ERROR, tenon_tensor_copy(read_only, read_only), "read-only");
}

TENON_TEST(c_api, every_dtype_has_a_code) {
  for (tenon_dtype code = 1; code <= static_cast<int>(detail::dtype_table.size()); ++code) {
    CTensor x;
    tenon_tensor_info info;
    CHECK_OK(tenon_tensor_create(nullptr, code, 0, nullptr, &x.handle));
    CHECK_OK(tenon_tensor_describe(x, &info));
    BOOST_CHECK_EQUAL(info.dtype, code);
  }
}

TENON_BACKEND_TEST(c_api, ops) {
  CTensor a;
  CTensor b;
  c_floats({6, 8}, {1, 2}, a);
  c_floats({2, 4}, {1, 2}, b);
  const auto check = [&](const auto& op, const Line& expected, auto... arguments) {
    CTensor result;
    CHECK_OK(op(a, arguments..., &result.handle));
    check_close(Array{{expected.size()}, c_values(result)}, Array{{expected.size()}, expected}, within(1e-6));
  };
  check(tenon_add, {8, 12}, b.handle);
  check(tenon_sub, {4, 4}, b.handle);
  check(tenon_mul, {12, 32}, b.handle);
  check(tenon_div, {3, 2}, b.handle);
  check(tenon_mse_loss, {16}, b.handle);
  check(tenon_scale, {3, 4}, 0.5);
  check(tenon_sum, {14});
  check(tenon_mean, {7});
  check(tenon_to, {1, 1}, TENON_BOOL);
  CTensor label;
  CHECK_OK(tenon_tensor_create(nullptr, TENON_INT64, 1, Shape{1}.data(), &label.handle));
  check(tenon_cross_entropy, {std::log1p(std::exp(2))}, label.handle);
}

TENON_BACKEND_TEST(c_api, gradients_of_any_order) {
  CTensor x;
  CTensor seed;
  CTensor square;
  CTensor slope;
  CTensor curvature;
  c_floats({1, -2}, {2}, x);
  c_floats({1, 10}, {2}, seed);
  CHECK_OK(tenon_tensor_set_requires_grad(x, 1));
  CHECK_OK(tenon_mul(x, x, &square.handle));
  CHECK_OK(tenon_grad(square, seed, &x.handle, 1, TENON_CREATE_GRAPH, &slope.handle));
  BOOST_CHECK(c_values(slope) == (Line{2, -40}));
  CHECK_STATUS(TENON_AUTOGRAD_ERROR, tenon_tensor_grad(x, &curvature.handle), "no gradient");
  CHECK_OK(tenon_backward(slope, seed, 0));
  CHECK_OK(tenon_tensor_grad(x, &curvature.handle));
  BOOST_CHECK(c_values(curvature) == (Line{2, 200}));

  CTensor untracked;
  CHECK_OK(tenon_set_grad_enabled(0));
  const tenon_status status = tenon_sum(x, &untracked.handle);
  CHECK_OK(tenon_set_grad_enabled(1));
  CHECK_OK(status);
  CHECK_STATUS(TENON_AUTOGRAD_ERROR, tenon_backward(untracked, nullptr, 0), "tenon_backward");
}

struct CTraining {
  CTraining() {
    const std::array<tenon_setting, 2> settings{{{"lr", 0.01}, {"beta1", 0.5}}};
    CHECK_OK(tenon_model_load(closure_fixture().c_str(), &model.handle));
    CHECK_OK(tenon_optimizer_create("adam", model, settings.data(), settings.size(), &optimizer.handle));
    c_floats({1, 2, 3, 4, -1, 0, 1, 0}, {2, 4}, input);
    c_floats({1, -1}, {2}, target);
  }

  static tenon_status step(void* context) {
    CTraining& run = *static_cast<CTraining*>(context);
    CTensor output;
    CTensor loss;
    CHECK_OK(tenon_optimizer_zero_grad(run.optimizer));
    CHECK_OK(tenon_model_forward(run.model, &run.input.handle, 1, &output.handle, 1));
    CHECK_OK(tenon_mse_loss(output, run.target, &loss.handle));
    CHECK_OK(tenon_backward(loss, nullptr, 0));
    CHECK_OK(tenon_optimizer_clip_grad_norm(run.optimizer, 0.5));
    return tenon_optimizer_step(run.optimizer);
  }

  Line weight() const {
    CTensor x;
    CHECK_OK(tenon_model_tensor(model, "layers.0.weight", &x.handle));
    return c_values(x);
  }

  Owned<tenon_model> model;
  Owned<tenon_optimizer> optimizer;
  CTensor input;
  CTensor target;
};

TENON_BACKEND_TEST(c_api, training_matches_cpp_and_resumes) {
  const nn::Exported model = load_exported(closure_fixture());
  const optim::Adam optimizer(model.parameters(), {.lr = 0.01, .beta1 = 0.5});
  for (int step = 0; step < 6; ++step) {
    optimizer.zero_grad();
    mse_loss(model(tensor({1, 2, 3, 4, -1, 0, 1, 0}).to(float32).reshape({2, 4}))[0], tensor({1.0, -1.0})).backward();
    clip_grad_norm_(model.parameters(), 0.5);
    optimizer.step();
  }

  const ScratchFile scratch;
  CTraining first;
  CHECK_OK(CTraining::step(&first));
  CHECK_OK(tenon_checkpoint_save(scratch.path.c_str(), first.model, first.optimizer));
  CTraining resumed;
  Owned<tenon_step> compiled;
  CHECK_OK(tenon_checkpoint_load(scratch.path.c_str(), resumed.model, resumed.optimizer));
  CHECK_OK(tenon_step_create(&compiled.handle));
  for (int step = 1; step < 6; ++step) CHECK_OK(tenon_step_run(compiled, CTraining::step, &resumed));
  check_values(model.state_dict().at("layers.0.weight"), resumed.weight(), within(1e-4));
  std::int64_t steps = 0;
  CHECK_OK(tenon_optimizer_step_count(resumed.optimizer, &steps));
  BOOST_CHECK_EQUAL(steps, 6);

  CHECK_OK(tenon_model_save_weights(resumed.model, scratch.path.c_str()));
  CHECK_OK(tenon_model_load_weights(first.model, scratch.path.c_str(), nullptr));
  BOOST_CHECK(first.weight() == resumed.weight());
}

TENON_TEST(c_api, a_model_describes_itself) {
  CTraining run;
  tenon_model_info counts;
  tenon_value_info input;
  const char* name = nullptr;
  CHECK_OK(tenon_model_describe(run.model, &counts));
  BOOST_CHECK(counts.inputs == 1 && counts.outputs == 1 && counts.parameters == 6);
  CHECK_OK(tenon_model_input(run.model, 0, &input));
  BOOST_CHECK_EQUAL(input.name, "stencil");
  BOOST_CHECK(input.dtype == TENON_FLOAT32 && input.rank == 2 && input.shape[0] == -1 && input.shape[1] == 4);
  CHECK_OK(tenon_model_parameter_name(run.model, 5, &name));
  BOOST_CHECK_EQUAL(name, "layers.4.bias");
  CHECK_STATUS(TENON_INDEX_ERROR, tenon_model_output(run.model, 1, &input), "1 outputs");
}

TENON_TEST(c_api, wrong_arguments_give_errors_and_no_results) {
  CTraining run;
  tenon_tensor* x = nullptr;
  tenon_optimizer* optimizer = nullptr;
  tenon_session* session = nullptr;
  tenon_model* model = nullptr;
  const std::int64_t two = 2;
  const std::int64_t negative = -1;
  const std::int64_t huge = std::int64_t{1} << 50;
  const tenon_setting setting{"beta1", 0.5};
  float value = 0;
  CHECK_STATUS(TENON_VALUE_ERROR, tenon_sum(nullptr, &x), "tenon_sum: x is null");
  CHECK_STATUS(TENON_VALUE_ERROR, tenon_sum(run.input, nullptr), "null");
  CHECK_STATUS(TENON_VALUE_ERROR, tenon_sum(reinterpret_cast<tenon_tensor*>(run.model.handle), &x), "is a tenon_model");
  CHECK_STATUS(TENON_VALUE_ERROR, tenon_free(&value), "never a handle");
  CHECK_STATUS(TENON_VALUE_ERROR, tenon_tensor_wrap(nullptr, TENON_FLOAT32, 1, &two, nullptr, nullptr, &x), "null");
  CHECK_STATUS(TENON_VALUE_ERROR, tenon_tensor_create(nullptr, TENON_FLOAT32, 1, nullptr, &x), "shape is null");
  CHECK_STATUS(TENON_DTYPE_ERROR, tenon_tensor_create(nullptr, 0, 1, &two, &x), "0 is no dtype");
  CHECK_STATUS(TENON_SHAPE_ERROR, tenon_tensor_create(nullptr, TENON_FLOAT32, -1, &two, &x), "rank -1");
  CHECK_STATUS(TENON_SHAPE_ERROR, tenon_tensor_create(&value, TENON_FLOAT32, 1, &negative, &x), "negative");
  CHECK_STATUS(TENON_OUT_OF_MEMORY, tenon_tensor_create(nullptr, TENON_FLOAT32, 1, &huge, &x), "out of memory");
  CHECK_STATUS(TENON_SHAPE_ERROR, tenon_tensor_read(run.input, TENON_FLOAT32, 1, &value), "8 elements, not 1");
  CHECK_STATUS(TENON_VALUE_ERROR, tenon_backward(run.input, nullptr, 4), "flags 4");
  CHECK_STATUS(TENON_DEVICE_ERROR, tenon_session_create("abacus", &session), "abacus");
  CHECK_STATUS(TENON_FILE_ERROR, tenon_model_load("nowhere.pt2", &model), "nowhere.pt2");
  CHECK_STATUS(TENON_VALUE_ERROR, tenon_model_load(nullptr, &model), "path is null");
  CHECK_STATUS(TENON_VALUE_ERROR, tenon_model_forward(run.model, &run.input.handle, 1, &x, 0),
               "1 outputs, not 1 and 0");
  CHECK_STATUS(TENON_SHAPE_ERROR, tenon_model_forward(run.model, &run.target.handle, 1, &x, 1), "stencil");
  CHECK_STATUS(TENON_VALUE_ERROR, tenon_model_tensor(run.model, "weight", &x), "\"weight\"");
  CHECK_STATUS(TENON_VALUE_ERROR, tenon_optimizer_create("eve", run.model, nullptr, 0, &optimizer), "adamw");
  CHECK_STATUS(TENON_VALUE_ERROR, tenon_optimizer_create("sgd", run.model, &setting, 1, &optimizer), "no setting");
  CHECK_STATUS(TENON_VALUE_ERROR, tenon_optimizer_set_lr(run.optimizer, -1), "lr");
  CHECK_STATUS(TENON_VALUE_ERROR, tenon_checkpoint_save("never written", nullptr, nullptr), "both null");
  BOOST_CHECK(x == nullptr && optimizer == nullptr && session == nullptr && model == nullptr);
}

TENON_TEST(c_api, a_handle_lasts_until_its_last_free) {
  Owned<tenon_session> session;
  const char* device = nullptr;
  CHECK_OK(tenon_session_create("cpu", &session.handle));
  CHECK_OK(tenon_retain(session));
  CHECK_OK(tenon_free(session));
  CHECK_OK(tenon_session_device(session, &device));
  BOOST_CHECK_EQUAL(device, "cpu");
  CHECK_OK(tenon_free(session));
  CHECK_STATUS(TENON_VALUE_ERROR, tenon_session_synchronize(session), "freed");
  CHECK_STATUS(TENON_VALUE_ERROR, tenon_free(session), "freed");
  CHECK_OK(tenon_free(nullptr));
}

TENON_TEST(c_api, failures_stay_with_their_thread_and_their_callback) {
  Owned<tenon_step> step;
  CHECK_OK(tenon_step_create(&step.handle));
  const auto gives_up = [](void* /*context*/) { return tenon_fail(42, "no luck"); };
  const auto throws = [](void* /*context*/) -> tenon_status { throw 1; };
  CHECK_STATUS(TENON_OTHER_ERROR, tenon_step_run(step, throws, nullptr), "unknown exception");
  CHECK_STATUS(TENON_VALUE_ERROR, tenon_step_run(step, nullptr, nullptr), "function is null");
  CHECK_STATUS(42, tenon_step_run(step, gives_up, nullptr), "no luck");
  std::string elsewhere = "unread";
  std::thread([&] {
    elsewhere = tenon_last_error();
    tenon_fail(1, "another");
  }).join();
  BOOST_CHECK_EQUAL(elsewhere, "");
  BOOST_CHECK_EQUAL(tenon_last_error(), "no luck");
}

#undef CHECK_OK
#undef CHECK_STATUS

}  // namespace
}  // namespace tenon::test
