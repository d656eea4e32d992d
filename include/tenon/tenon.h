#ifndef TENON_TENON_H
#define TENON_TENON_H

/* Tenon for C99, and for any language that calls C. See docs/hosts.md.
 *
 * A function that can fail returns a status, and then leaves its results unchanged; no exception ever leaves one.
 * Results come last. Give each handle that you receive to `tenon_free`. */

/* NOLINTBEGIN(modernize-*) */

#include <stddef.h>
#include <stdint.h>

#define TENON_C_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* Errors */

typedef int tenon_status;
enum {
  TENON_OK = 0,
  TENON_VALUE_ERROR = 1, /* Also a null pointer, or a handle that was freed or is of another kind. */
  TENON_SHAPE_ERROR = 2,
  TENON_DTYPE_ERROR = 3,
  TENON_INDEX_ERROR = 4,
  TENON_DEVICE_ERROR = 5,
  TENON_OUT_OF_MEMORY = 6,
  TENON_AUTOGRAD_ERROR = 7,
  TENON_COMPILE_ERROR = 8,
  TENON_FILE_ERROR = 9,
  TENON_OTHER_ERROR = 10
};

/* The message of this thread's latest failure, until its next one. Never null. */
TENON_C_API const char* tenon_last_error(void);
/* Sets that message and returns `status`, for a function that Tenon calls back. */
TENON_C_API tenon_status tenon_fail(tenon_status status, const char* message);
TENON_C_API const char* tenon_version(void);

/* Handles. They are not addresses, and none is given out twice, so the use of a freed one is an error like any other.
 */

typedef struct tenon_session tenon_session;
typedef struct tenon_tensor tenon_tensor;
typedef struct tenon_model tenon_model;
typedef struct tenon_optimizer tenon_optimizer;
typedef struct tenon_step tenon_step;

/* Takes a handle of any kind, or null. Handles may be freed in any order. */
TENON_C_API tenon_status tenon_free(const void* handle);
/* The handle then needs one more `tenon_free`. */
TENON_C_API tenon_status tenon_retain(const void* handle);

/* Sessions. A thread works in the newest one that it has made and not freed, or else in an automatic one. */

/* `device` is "cpu", "cuda", "cuda:1", or null for the GPU if there is one. */
TENON_C_API tenon_status tenon_session_create(const char* device, tenon_session** session);
/* The text lasts as long as the handle, as all that a handle gives does. */
TENON_C_API tenon_status tenon_session_device(const tenon_session* session, const char** device);
TENON_C_API tenon_status tenon_session_synchronize(const tenon_session* session);
TENON_C_API tenon_status tenon_manual_seed(uint64_t seed);
/* Of Tenon's loops and of OpenBLAS, for the whole process. */
TENON_C_API tenon_status tenon_set_num_threads(int count);
/* For this thread. Turn gradients off where you only infer. */
TENON_C_API tenon_status tenon_set_grad_enabled(int enabled);

/* Tensors. Sizes are listed outermost first, and strides count elements. */

typedef int tenon_dtype;
enum {
  TENON_BOOL = 1,
  TENON_UINT8 = 2,
  TENON_INT8 = 3,
  TENON_INT16 = 4,
  TENON_INT32 = 5,
  TENON_UINT32 = 6,
  TENON_INT64 = 7,
  TENON_FLOAT8_E4M3FN = 8,
  TENON_FLOAT8_E5M2 = 9,
  TENON_FLOAT16 = 10,
  TENON_BFLOAT16 = 11,
  TENON_FLOAT32 = 12,
  TENON_FLOAT64 = 13,
  TENON_COMPLEX64 = 14,
  TENON_COMPLEX128 = 15
};

enum { TENON_MAX_RANK = 32 };

typedef struct tenon_tensor_info {
  tenon_dtype dtype;
  int rank;
  int requires_grad;
  int64_t count; /* Of elements. */
  int64_t shape[TENON_MAX_RANK];
  int64_t strides[TENON_MAX_RANK];
  const char* device;
} tenon_tensor_info;

/* Your memory, without a copy. Null `strides` mean row-major order, and a null `device` the CPU. The memory must last
 * as long as this tensor, and any result whose gradient is still to be taken. */
TENON_C_API tenon_status tenon_tensor_wrap(void* data, tenon_dtype dtype, int rank, const int64_t* shape,
                                           const int64_t* strides, const char* device, tenon_tensor** tensor);
/* The tensor refuses writes. */
TENON_C_API tenon_status tenon_tensor_wrap_const(const void* data, tenon_dtype dtype, int rank, const int64_t* shape,
                                                 const int64_t* strides, const char* device, tenon_tensor** tensor);
/* On the session's device, with a copy of the row-major `values`, or with zeros if that is null. */
TENON_C_API tenon_status tenon_tensor_create(const void* values, tenon_dtype dtype, int rank, const int64_t* shape,
                                             tenon_tensor** tensor);
TENON_C_API tenon_status tenon_tensor_describe(const tenon_tensor* tensor, tenon_tensor_info* info);
/* The first element's address, on the tensor's device. */
TENON_C_API tenon_status tenon_tensor_data(const tenon_tensor* tensor, void** data);
/* Waits, and writes all `count` elements in row-major order, converted to `dtype`. */
TENON_C_API tenon_status tenon_tensor_read(const tenon_tensor* tensor, tenon_dtype dtype, int64_t count, void* values);
/* The only element. */
TENON_C_API tenon_status tenon_tensor_item(const tenon_tensor* tensor, double* value);
/* Converts and broadcasts `source` into `destination`, without a history. */
TENON_C_API tenon_status tenon_tensor_copy(tenon_tensor* destination, const tenon_tensor* source);

/* Enough differentiable ops to join models and to write a loss, as in PyTorch. */

TENON_C_API tenon_status tenon_to(const tenon_tensor* x, tenon_dtype dtype, tenon_tensor** result);
TENON_C_API tenon_status tenon_reshape(const tenon_tensor* x, int rank, const int64_t* shape, tenon_tensor** result);
TENON_C_API tenon_status tenon_permute(const tenon_tensor* x, int rank, const int64_t* axes, tenon_tensor** result);
TENON_C_API tenon_status tenon_detach(const tenon_tensor* x, tenon_tensor** result);
TENON_C_API tenon_status tenon_add(const tenon_tensor* a, const tenon_tensor* b, tenon_tensor** result);
TENON_C_API tenon_status tenon_sub(const tenon_tensor* a, const tenon_tensor* b, tenon_tensor** result);
TENON_C_API tenon_status tenon_mul(const tenon_tensor* a, const tenon_tensor* b, tenon_tensor** result);
TENON_C_API tenon_status tenon_div(const tenon_tensor* a, const tenon_tensor* b, tenon_tensor** result);
TENON_C_API tenon_status tenon_scale(const tenon_tensor* x, double factor, tenon_tensor** result);
TENON_C_API tenon_status tenon_sum(const tenon_tensor* x, tenon_tensor** result);
TENON_C_API tenon_status tenon_mean(const tenon_tensor* x, tenon_tensor** result);
TENON_C_API tenon_status tenon_mse_loss(const tenon_tensor* input, const tenon_tensor* target, tenon_tensor** result);
TENON_C_API tenon_status tenon_cross_entropy(const tenon_tensor* logits, const tenon_tensor* target,
                                             tenon_tensor** result);

/* Gradients. `seed` is the gradient of your own loss for `output`; it may be null if that has one element. */

TENON_C_API tenon_status tenon_tensor_set_requires_grad(tenon_tensor* tensor, int required);
/* What `tenon_backward` has accumulated. It is an error if there is none. */
TENON_C_API tenon_status tenon_tensor_grad(const tenon_tensor* tensor, tenon_tensor** gradient);
TENON_C_API tenon_status tenon_tensor_zero_grad(tenon_tensor* tensor);

enum {
  TENON_RETAIN_GRAPH = 1, /* Another gradient of the same output may follow. */
  TENON_CREATE_GRAPH = 2  /* For `tenon_grad`: the gradients can be differentiated in turn. */
};

/* Adds to the gradients of all parameters and other leaves that require one. */
TENON_C_API tenon_status tenon_backward(const tenon_tensor* output, const tenon_tensor* seed, int flags);
/* Gives the gradient for each of `count` inputs, and accumulates nothing. */
TENON_C_API tenon_status tenon_grad(const tenon_tensor* output, const tenon_tensor* seed, tenon_tensor* const* inputs,
                                    size_t count, int flags, tenon_tensor** gradients);

/* Models that `torch.export.save` wrote. */

typedef struct tenon_model_info {
  size_t inputs;
  size_t outputs;
  size_t parameters;
} tenon_model_info;

typedef struct tenon_value_info {
  const char* name;
  tenon_dtype dtype;
  int rank;
  int64_t shape[TENON_MAX_RANK]; /* With -1 for a size that may change. */
} tenon_value_info;

/* Onto the session's device. */
TENON_C_API tenon_status tenon_model_load(const char* path, tenon_model** model);
TENON_C_API tenon_status tenon_model_describe(const tenon_model* model, tenon_model_info* info);
TENON_C_API tenon_status tenon_model_input(const tenon_model* model, size_t index, tenon_value_info* info);
TENON_C_API tenon_status tenon_model_output(const tenon_model* model, size_t index, tenon_value_info* info);
TENON_C_API tenon_status tenon_model_parameter_name(const tenon_model* model, size_t index, const char** name);
/* The live parameter or buffer with that name in PyTorch. */
TENON_C_API tenon_status tenon_model_tensor(const tenon_model* model, const char* name, tenon_tensor** tensor);
/* Both counts must be the model's. Python's `None` is a null handle. */
TENON_C_API tenon_status tenon_model_forward(const tenon_model* model, tenon_tensor* const* inputs, size_t input_count,
                                             tenon_tensor** outputs, size_t output_count);
/* Writes safetensors, which `load_state_dict` takes in PyTorch. */
TENON_C_API tenon_status tenon_model_save_weights(const tenon_model* model, const char* path);
/* Reads any format of weights. `prefix`, if it is not null, picks a part of the file, such as "model". */
TENON_C_API tenon_status tenon_model_load_weights(tenon_model* model, const char* path, const char* prefix);

/* Optimizers. The kinds are "sgd", "adam", "adamw" and "rmsprop", with PyTorch's defaults. */

typedef struct tenon_setting {
  const char*
      name; /* "lr", "weight_decay", and where the kind has it "momentum", "beta1", "beta2", "alpha" or "eps". */
  double value;
} tenon_setting;

TENON_C_API tenon_status tenon_optimizer_create(const char* kind, const tenon_model* model,
                                                const tenon_setting* settings, size_t setting_count,
                                                tenon_optimizer** optimizer);
/* For some of a model's parameters, those of several, or tensors over your own memory. */
TENON_C_API tenon_status tenon_optimizer_create_for_tensors(const char* kind, tenon_tensor* const* parameters,
                                                            size_t parameter_count, const tenon_setting* settings,
                                                            size_t setting_count, tenon_optimizer** optimizer);
TENON_C_API tenon_status tenon_optimizer_zero_grad(tenon_optimizer* optimizer);
/* Scales the gradients so that their joint 2-norm is at most `max_norm`. */
TENON_C_API tenon_status tenon_optimizer_clip_grad_norm(tenon_optimizer* optimizer, double max_norm);
TENON_C_API tenon_status tenon_optimizer_step(tenon_optimizer* optimizer);
TENON_C_API tenon_status tenon_optimizer_set_lr(tenon_optimizer* optimizer, double lr);
TENON_C_API tenon_status tenon_optimizer_step_count(const tenon_optimizer* optimizer, int64_t* count);

/* Checkpoints, which C++ reads too. They include the session's random numbers. One of the two handles may be null. */

TENON_C_API tenon_status tenon_checkpoint_save(const char* path, const tenon_model* model,
                                               const tenon_optimizer* optimizer);
TENON_C_API tenon_status tenon_checkpoint_load(const char* path, tenon_model* model, tenon_optimizer* optimizer);

/* Compiled steps. A step holds the plans of one function. */

TENON_C_API tenon_status tenon_step_create(tenon_step** step);
/* Calls `function(context)`, and fuses the work that it launches. Returns the function's own status if that fails.
 * The function must return, not `longjmp`. */
TENON_C_API tenon_status tenon_step_run(tenon_step* step, tenon_status (*function)(void* context), void* context);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*) */

#endif
