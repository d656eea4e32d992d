/* Trains closure.pt2 for a few steps, from C99. */
#include <stdio.h>
#include <tenon/tenon.h>

int main(void) {
  const float stencil[4] = {1, 2, 3, 4};
  const int64_t shape[2] = {1, 4};
  tenon_model* model = NULL;
  tenon_optimizer* optimizer = NULL;
  tenon_tensor* input = NULL;
  double losses[5] = {0};
  int failed = tenon_model_load("closure.pt2", &model) || tenon_optimizer_create("sgd", model, NULL, 0, &optimizer) ||
               tenon_tensor_wrap_const(stencil, TENON_FLOAT32, 2, shape, NULL, NULL, &input);
  for (int step = 0; step < 5 && !failed; ++step) {
    tenon_tensor* loss = NULL;
    failed = tenon_optimizer_zero_grad(optimizer) || tenon_model_forward(model, &input, 1, &loss, 1) ||
             tenon_backward(loss, NULL, 0) || tenon_optimizer_step(optimizer) ||
             tenon_tensor_item(loss, &losses[step]) || tenon_free(loss);
  }
  puts(failed ? tenon_last_error() : losses[4] < losses[0] ? "the loss fell" : "the loss did not fall");
  return failed;
}
