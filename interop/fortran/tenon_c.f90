! The functions of tenon.h and arrays.cpp, as Fortran declares them. Programs use the module tenon instead.
module tenon_c
  use, intrinsic :: iso_c_binding
  implicit none

  integer, parameter :: max_rank = 32, max_array_rank = 15

  type, bind(c) :: c_array
    type(c_ptr) :: first
    integer(c_int) :: status, dtype, rank
    integer(c_int64_t) :: element_bytes, count, shape(max_array_rank), byte_strides(max_array_rank)
  end type

  type, bind(c) :: c_tensor_info
    integer(c_int) :: dtype, rank, requires_grad
    integer(c_int64_t) :: count, shape(max_rank), strides(max_rank)
    type(c_ptr) :: device
  end type

  type, bind(c) :: c_setting
    type(c_ptr) :: name
    real(c_double) :: value
  end type

  abstract interface
    integer(c_int) function on_int(number) bind(c)
      import
      integer(c_int), value :: number
    end function
    integer(c_int) function on_handle(handle) bind(c)
      import
      type(c_ptr), value :: handle
    end function
    integer(c_int) function on_real(handle, number) bind(c)
      import
      type(c_ptr), value :: handle
      real(c_double), value :: number
    end function
    integer(c_int) function from_text(text, result) bind(c)
      import
      character(kind=c_char), intent(in) :: text(*)
      type(c_ptr), intent(out) :: result
    end function
    integer(c_int) function from_one(x, result) bind(c)
      import
      type(c_ptr), value :: x
      type(c_ptr), intent(out) :: result
    end function
    integer(c_int) function from_two(a, b, result) bind(c)
      import
      type(c_ptr), value :: a, b
      type(c_ptr), intent(out) :: result
    end function
    integer(c_int) function from_list(x, rank, list, result) bind(c)
      import
      type(c_ptr), value :: x
      integer(c_int), value :: rank
      integer(c_int64_t), intent(in) :: list(*)
      type(c_ptr), intent(out) :: result
    end function
    integer(c_int) function on_checkpoint(path, model, optimizer) bind(c)
      import
      character(kind=c_char), intent(in) :: path(*)
      type(c_ptr), value :: model, optimizer
    end function
  end interface

  procedure(on_int), bind(c, name="tenon_set_num_threads") :: c_set_num_threads
  procedure(on_int), bind(c, name="tenon_set_grad_enabled") :: c_set_grad_enabled
  procedure(on_handle), bind(c, name="tenon_free") :: c_free
  procedure(on_handle), bind(c, name="tenon_retain") :: c_retain
  procedure(on_handle), bind(c, name="tenon_session_synchronize") :: c_session_synchronize
  procedure(on_handle), bind(c, name="tenon_tensor_zero_grad") :: c_tensor_zero_grad
  procedure(on_handle), bind(c, name="tenon_optimizer_zero_grad") :: c_optimizer_zero_grad
  procedure(on_handle), bind(c, name="tenon_optimizer_step") :: c_optimizer_step
  procedure(on_real), bind(c, name="tenon_optimizer_set_lr") :: c_optimizer_set_lr
  procedure(on_real), bind(c, name="tenon_optimizer_clip_grad_norm") :: c_optimizer_clip_grad_norm
  procedure(from_text), bind(c, name="tenon_session_create") :: c_session_create
  procedure(from_text), bind(c, name="tenon_model_load") :: c_model_load
  procedure(from_one), bind(c, name="tenon_tensor_grad") :: c_tensor_grad
  procedure(from_one), bind(c, name="tenon_detach") :: c_detach
  procedure(from_one), bind(c, name="tenon_sum") :: c_sum
  procedure(from_one), bind(c, name="tenon_mean") :: c_mean
  procedure(from_two), bind(c, name="tenon_add") :: c_add
  procedure(from_two), bind(c, name="tenon_sub") :: c_sub
  procedure(from_two), bind(c, name="tenon_mul") :: c_mul
  procedure(from_two), bind(c, name="tenon_div") :: c_div
  procedure(from_two), bind(c, name="tenon_mse_loss") :: c_mse_loss
  procedure(from_two), bind(c, name="tenon_cross_entropy") :: c_cross_entropy
  procedure(from_list), bind(c, name="tenon_reshape") :: c_reshape
  procedure(from_list), bind(c, name="tenon_permute") :: c_permute
  procedure(on_checkpoint), bind(c, name="tenon_checkpoint_save") :: c_checkpoint_save
  procedure(on_checkpoint), bind(c, name="tenon_checkpoint_load") :: c_checkpoint_load

  interface
    pure integer(c_size_t) function c_strlen(text) bind(c, name="strlen")
      import
      type(c_ptr), value, intent(in) :: text
    end function
    pure type(c_ptr) function c_last_error() bind(c, name="tenon_last_error")
      import
    end function
    integer(c_int) function c_fail(status, message) bind(c, name="tenon_fail")
      import
      integer(c_int), value :: status
      character(kind=c_char), intent(in) :: message(*)
    end function
    integer(c_int) function c_manual_seed(seed) bind(c, name="tenon_manual_seed")
      import
      integer(c_int64_t), value :: seed
    end function

    type(c_array) function c_describe_array(array) bind(c, name="tenon_fortran_array")
      import
      type(*), target, asynchronous :: array(..)
    end function
    type(c_array) function c_no_array() bind(c, name="tenon_fortran_no_array")
      import
    end function
    integer(c_int) function c_wrap(array, reversed, tensor) bind(c, name="tenon_fortran_wrap")
      import
      type(c_array), intent(in) :: array
      logical(c_bool), value :: reversed
      type(c_ptr), intent(out) :: tensor
    end function
    integer(c_int) function c_create(array, reversed, tensor) bind(c, name="tenon_fortran_create")
      import
      type(*), intent(in) :: array(..)
      logical(c_bool), value :: reversed
      type(c_ptr), intent(out) :: tensor
    end function
    integer(c_int) function c_read(tensor, array, reversed) bind(c, name="tenon_fortran_read")
      import
      type(c_ptr), value :: tensor
      type(*), intent(inout) :: array(..)
      logical(c_bool), value :: reversed
    end function

    integer(c_int) function c_tensor_describe(tensor, info) bind(c, name="tenon_tensor_describe")
      import
      type(c_ptr), value :: tensor
      type(c_tensor_info), intent(out) :: info
    end function
    integer(c_int) function c_tensor_copy(destination, source) bind(c, name="tenon_tensor_copy")
      import
      type(c_ptr), value :: destination, source
    end function
    integer(c_int) function c_set_requires_grad(tensor, required) bind(c, name="tenon_tensor_set_requires_grad")
      import
      type(c_ptr), value :: tensor
      integer(c_int), value :: required
    end function
    integer(c_int) function c_to(x, dtype, result) bind(c, name="tenon_to")
      import
      type(c_ptr), value :: x
      integer(c_int), value :: dtype
      type(c_ptr), intent(out) :: result
    end function
    integer(c_int) function c_scale(x, factor, result) bind(c, name="tenon_scale")
      import
      type(c_ptr), value :: x
      real(c_double), value :: factor
      type(c_ptr), intent(out) :: result
    end function
    integer(c_int) function c_backward(output, seed, flags) bind(c, name="tenon_backward")
      import
      type(c_ptr), value :: output, seed
      integer(c_int), value :: flags
    end function
    integer(c_int) function c_grad(output, seed, inputs, count, flags, gradients) bind(c, name="tenon_grad")
      import
      type(c_ptr), value :: output, seed
      type(c_ptr), intent(in) :: inputs(*)
      integer(c_size_t), value :: count
      integer(c_int), value :: flags
      type(c_ptr), intent(out) :: gradients(*)
    end function

    integer(c_int) function c_model_forward(model, inputs, input_count, outputs, output_count) &
        bind(c, name="tenon_model_forward")
      import
      type(c_ptr), value :: model
      type(c_ptr), intent(in) :: inputs(*)
      integer(c_size_t), value :: input_count, output_count
      type(c_ptr), intent(out) :: outputs(*)
    end function
    integer(c_int) function c_model_tensor(model, name, tensor) bind(c, name="tenon_model_tensor")
      import
      type(c_ptr), value :: model
      character(kind=c_char), intent(in) :: name(*)
      type(c_ptr), intent(out) :: tensor
    end function
    integer(c_int) function c_model_save_weights(model, path) bind(c, name="tenon_model_save_weights")
      import
      type(c_ptr), value :: model
      character(kind=c_char), intent(in) :: path(*)
    end function
    integer(c_int) function c_model_load_weights(model, path, prefix) bind(c, name="tenon_model_load_weights")
      import
      type(c_ptr), value :: model
      character(kind=c_char), intent(in) :: path(*), prefix(*)
    end function

    integer(c_int) function c_optimizer_create(kind, model, settings, setting_count, optimizer) &
        bind(c, name="tenon_optimizer_create")
      import
      character(kind=c_char), intent(in) :: kind(*)
      type(c_ptr), value :: model
      type(c_setting), intent(in) :: settings(*)
      integer(c_size_t), value :: setting_count
      type(c_ptr), intent(out) :: optimizer
    end function
    integer(c_int) function c_optimizer_for_tensors(kind, parameters, count, settings, setting_count, optimizer) &
        bind(c, name="tenon_optimizer_create_for_tensors")
      import
      character(kind=c_char), intent(in) :: kind(*)
      type(c_ptr), intent(in) :: parameters(*)
      type(c_setting), intent(in) :: settings(*)
      integer(c_size_t), value :: count, setting_count
      type(c_ptr), intent(out) :: optimizer
    end function
    integer(c_int) function c_optimizer_step_count(optimizer, count) bind(c, name="tenon_optimizer_step_count")
      import
      type(c_ptr), value :: optimizer
      integer(c_int64_t), intent(inout) :: count
    end function

    integer(c_int) function c_step_create(step) bind(c, name="tenon_step_create")
      import
      type(c_ptr), intent(out) :: step
    end function
    integer(c_int) function c_step_run(step, function, context) bind(c, name="tenon_step_run")
      import
      type(c_ptr), value :: step, context
      type(c_funptr), value :: function
    end function
  end interface
end module
