! Tenon for Fortran 2018, with the names of tenon.h. See docs/hosts.md.
module tenon
  use, intrinsic :: iso_c_binding
  use tenon_c
  use tenon_handles
  use tenon_tensors
  implicit none
  private

  public :: tenon_session, tenon_tensor, tenon_model, tenon_optimizer, tenon_step, tenon_free, tenon_last_error
  public :: tenon_session_create, tenon_session_synchronize, tenon_manual_seed, tenon_set_num_threads
  public :: tenon_set_grad_enabled, tenon_step_run
  public :: tenon_array, tenon_tensor_wrap, tenon_tensor_create, tenon_tensor_read, tenon_tensor_shape, tenon_tensor_copy
  public :: tenon_to, tenon_reshape, tenon_permute, tenon_detach, tenon_add, tenon_sub, tenon_mul, tenon_div
  public :: tenon_scale, tenon_sum, tenon_mean, tenon_mse_loss, tenon_cross_entropy
  public :: tenon_tensor_set_requires_grad, tenon_tensor_grad, tenon_tensor_zero_grad, tenon_backward, tenon_grad
  public :: tenon_model_load, tenon_model_forward, tenon_model_tensor, tenon_model_save_weights
  public :: tenon_model_load_weights, tenon_checkpoint_save, tenon_checkpoint_load
  public :: tenon_optimizer_create, tenon_optimizer_zero_grad, tenon_optimizer_clip_grad_norm, tenon_optimizer_step
  public :: tenon_optimizer_set_lr, tenon_optimizer_step_count

  integer, parameter, public :: tenon_ok = 0, tenon_value_error = 1, tenon_shape_error = 2, tenon_dtype_error = 3, &
    tenon_index_error = 4, tenon_device_error = 5, tenon_out_of_memory = 6, tenon_autograd_error = 7, &
    tenon_compile_error = 8, tenon_file_error = 9, tenon_other_error = 10
  integer, parameter, public :: tenon_bool = 1, tenon_uint8 = 2, tenon_int8 = 3, tenon_int16 = 4, tenon_int32 = 5, &
    tenon_uint32 = 6, tenon_int64 = 7, tenon_float8_e4m3fn = 8, tenon_float8_e5m2 = 9, tenon_float16 = 10, &
    tenon_bfloat16 = 11, tenon_float32 = 12, tenon_float64 = 13, tenon_complex64 = 14, tenon_complex128 = 15

  !> Inputs and outputs are each a tensor or an array of them.
  interface tenon_model_forward
    module procedure forward_one_to_one, forward_one_to_several, forward_several_to_one, forward_several_to_several
  end interface

  !> Of a model, or of an array of tensors.
  interface tenon_optimizer_create
    module procedure optimizer_for_model, optimizer_for_tensors
  end interface

  abstract interface
    subroutine step_body()
    end subroutine
  end interface

  type :: step_context
    procedure(step_body), pointer, nopass :: body
  end type

contains

  !> `device` is "cpu", "cuda" or "cuda:1". By default, the GPU if there is one.
  subroutine tenon_session_create(session, device, stat)
    type(tenon_session), intent(inout) :: session
    character(*), optional, intent(in) :: device
    integer, optional, intent(out) :: stat
    type(c_ptr) :: handle
    integer(c_int) :: status
    character(:), allocatable :: name
    name = "auto"
    if (present(device)) name = trim(device)
    status = c_session_create(name//c_null_char, handle)
    call receive(status, handle, session, stat)
  end subroutine

  subroutine tenon_session_synchronize(session, stat)
    type(tenon_session), intent(in) :: session
    integer, optional, intent(out) :: stat
    call check(c_session_synchronize(session%handle), stat)
  end subroutine

  subroutine tenon_manual_seed(seed, stat)
    integer, intent(in) :: seed
    integer, optional, intent(out) :: stat
    call check(c_manual_seed(int(seed, c_int64_t)), stat)
  end subroutine

  subroutine tenon_set_num_threads(count, stat)
    integer, intent(in) :: count
    integer, optional, intent(out) :: stat
    call check(c_set_num_threads(int(count, c_int)), stat)
  end subroutine

  subroutine tenon_set_grad_enabled(enabled)
    logical, intent(in) :: enabled
    call check(c_set_grad_enabled(merge(1_c_int, 0_c_int, enabled)))
  end subroutine

  !> Calls `body`, and fuses the work that it launches. `step` keeps the plans, and needs no setting up.
  recursive subroutine tenon_step_run(step, body, stat)
    type(tenon_step), intent(inout) :: step
    procedure(step_body) :: body
    integer, optional, intent(out) :: stat
    type(step_context), target :: context
    type(c_ptr) :: handle
    if (.not. c_associated(step%handle)) then
      if (c_step_create(handle) == tenon_ok) call adopt(step, handle)
    end if
    context%body => body
    call check(c_step_run(step%handle, c_funloc(run_body), c_loc(context)), stat)
  end subroutine

  recursive integer(c_int) function run_body(address) bind(c, name="")
    type(c_ptr), value :: address
    type(step_context), pointer :: context
    call c_f_pointer(address, context)
    call context%body()
    run_body = tenon_ok
  end function

  subroutine tenon_model_load(path, model, stat)
    character(*), intent(in) :: path
    type(tenon_model), intent(inout) :: model
    integer, optional, intent(out) :: stat
    type(c_ptr) :: handle
    integer(c_int) :: status
    status = c_model_load(trim(path)//c_null_char, handle)
    call receive(status, handle, model, stat)
  end subroutine

  subroutine forward_one_to_one(model, input, output, stat)
    type(tenon_model), intent(in) :: model
    type(tenon_tensor), intent(in) :: input
    type(tenon_tensor), intent(inout) :: output
    integer, optional, intent(out) :: stat
    call forward_several_to_one(model, [input], output, stat)
  end subroutine

  subroutine forward_one_to_several(model, input, outputs, stat)
    type(tenon_model), intent(in) :: model
    type(tenon_tensor), intent(in) :: input
    type(tenon_tensor), intent(inout) :: outputs(:)
    integer, optional, intent(out) :: stat
    call forward_several_to_several(model, [input], outputs, stat)
  end subroutine

  subroutine forward_several_to_one(model, inputs, output, stat)
    type(tenon_model), intent(in) :: model
    type(tenon_tensor), intent(in) :: inputs(:)
    type(tenon_tensor), intent(inout) :: output
    integer, optional, intent(out) :: stat
    type(c_ptr) :: handles(1)
    integer(c_int) :: status
    status = c_model_forward(model%handle, handles_of(inputs), size(inputs, kind=c_size_t), handles, 1_c_size_t)
    call receive(status, handles(1), output, stat)
  end subroutine

  subroutine forward_several_to_several(model, inputs, outputs, stat)
    type(tenon_model), intent(in) :: model
    type(tenon_tensor), intent(in) :: inputs(:)
    type(tenon_tensor), intent(inout) :: outputs(:)
    integer, optional, intent(out) :: stat
    type(c_ptr) :: handles(size(outputs))
    integer(c_int) :: status
    status = c_model_forward(model%handle, handles_of(inputs), size(inputs, kind=c_size_t), handles, &
                             size(outputs, kind=c_size_t))
    call receive_tensors(status, handles, outputs, stat)
  end subroutine

  subroutine tenon_model_tensor(model, name, tensor, stat)
    type(tenon_model), intent(in) :: model
    character(*), intent(in) :: name
    type(tenon_tensor), intent(inout) :: tensor
    integer, optional, intent(out) :: stat
    type(c_ptr) :: handle
    integer(c_int) :: status
    status = c_model_tensor(model%handle, trim(name)//c_null_char, handle)
    call receive(status, handle, tensor, stat)
  end subroutine

  subroutine tenon_model_save_weights(model, path, stat)
    type(tenon_model), intent(in) :: model
    character(*), intent(in) :: path
    integer, optional, intent(out) :: stat
    call check(c_model_save_weights(model%handle, trim(path)//c_null_char), stat)
  end subroutine

  subroutine tenon_model_load_weights(model, path, prefix, stat)
    type(tenon_model), intent(in) :: model
    character(*), intent(in) :: path
    character(*), optional, intent(in) :: prefix
    integer, optional, intent(out) :: stat
    character(:), allocatable :: part
    part = ""
    if (present(prefix)) part = trim(prefix)
    call check(c_model_load_weights(model%handle, trim(path)//c_null_char, part//c_null_char), stat)
  end subroutine

  subroutine optimizer_for_model(kind, model, optimizer, lr, weight_decay, momentum, beta1, beta2, alpha, eps, stat)
    character(*), intent(in) :: kind
    type(tenon_model), intent(in) :: model
    type(tenon_optimizer), intent(inout) :: optimizer
    class(*), optional, intent(in) :: lr, weight_decay, momentum, beta1, beta2, alpha, eps
    integer, optional, intent(out) :: stat
    type(c_ptr) :: handle
    integer(c_int) :: status
    associate (given => settings(lr, weight_decay, momentum, beta1, beta2, alpha, eps))
      status = c_optimizer_create(trim(kind)//c_null_char, model%handle, given, size(given, kind=c_size_t), handle)
      call receive(status, handle, optimizer, stat)
    end associate
  end subroutine

  subroutine optimizer_for_tensors(kind, tensors, optimizer, lr, weight_decay, momentum, beta1, beta2, alpha, eps, stat)
    character(*), intent(in) :: kind
    type(tenon_tensor), intent(in) :: tensors(:)
    type(tenon_optimizer), intent(inout) :: optimizer
    class(*), optional, intent(in) :: lr, weight_decay, momentum, beta1, beta2, alpha, eps
    integer, optional, intent(out) :: stat
    type(c_ptr) :: handle
    integer(c_int) :: status
    associate (given => settings(lr, weight_decay, momentum, beta1, beta2, alpha, eps))
      status = c_optimizer_for_tensors(trim(kind)//c_null_char, handles_of(tensors), size(tensors, kind=c_size_t), &
                                       given, size(given, kind=c_size_t), handle)
      call receive(status, handle, optimizer, stat)
    end associate
  end subroutine

  !> Those that are present.
  function settings(lr, weight_decay, momentum, beta1, beta2, alpha, eps) result(given)
    class(*), optional, intent(in) :: lr, weight_decay, momentum, beta1, beta2, alpha, eps
    type(c_setting), allocatable :: given(:)
    character(13, c_char), target, save :: names(7) = [character(13, c_char) :: "lr"//c_null_char, &
      "weight_decay"//c_null_char, "momentum"//c_null_char, "beta1"//c_null_char, "beta2"//c_null_char, &
      "alpha"//c_null_char, "eps"//c_null_char]
    allocate (given(0))
    if (present(lr)) given = [given, c_setting(c_loc(names(1)), as_double(lr))]
    if (present(weight_decay)) given = [given, c_setting(c_loc(names(2)), as_double(weight_decay))]
    if (present(momentum)) given = [given, c_setting(c_loc(names(3)), as_double(momentum))]
    if (present(beta1)) given = [given, c_setting(c_loc(names(4)), as_double(beta1))]
    if (present(beta2)) given = [given, c_setting(c_loc(names(5)), as_double(beta2))]
    if (present(alpha)) given = [given, c_setting(c_loc(names(6)), as_double(alpha))]
    if (present(eps)) given = [given, c_setting(c_loc(names(7)), as_double(eps))]
  end function

  subroutine tenon_optimizer_zero_grad(optimizer, stat)
    type(tenon_optimizer), intent(in) :: optimizer
    integer, optional, intent(out) :: stat
    call check(c_optimizer_zero_grad(optimizer%handle), stat)
  end subroutine

  subroutine tenon_optimizer_clip_grad_norm(optimizer, max_norm, stat)
    type(tenon_optimizer), intent(in) :: optimizer
    class(*), intent(in) :: max_norm
    integer, optional, intent(out) :: stat
    call check(c_optimizer_clip_grad_norm(optimizer%handle, as_double(max_norm)), stat)
  end subroutine

  subroutine tenon_optimizer_step(optimizer, stat)
    type(tenon_optimizer), intent(in) :: optimizer
    integer, optional, intent(out) :: stat
    call check(c_optimizer_step(optimizer%handle), stat)
  end subroutine

  subroutine tenon_optimizer_set_lr(optimizer, lr, stat)
    type(tenon_optimizer), intent(in) :: optimizer
    class(*), intent(in) :: lr
    integer, optional, intent(out) :: stat
    call check(c_optimizer_set_lr(optimizer%handle, as_double(lr)), stat)
  end subroutine

  subroutine tenon_optimizer_step_count(optimizer, count, stat)
    type(tenon_optimizer), intent(in) :: optimizer
    integer(c_int64_t), intent(inout) :: count
    integer, optional, intent(out) :: stat
    call check(c_optimizer_step_count(optimizer%handle, count), stat)
  end subroutine

  subroutine tenon_checkpoint_save(path, model, optimizer, stat)
    character(*), intent(in) :: path
    type(tenon_model), optional, intent(in) :: model
    type(tenon_optimizer), optional, intent(in) :: optimizer
    integer, optional, intent(out) :: stat
    call check(c_checkpoint_save(trim(path)//c_null_char, optional_handle(model), optional_handle(optimizer)), stat)
  end subroutine

  subroutine tenon_checkpoint_load(path, model, optimizer, stat)
    character(*), intent(in) :: path
    type(tenon_model), optional, intent(in) :: model
    type(tenon_optimizer), optional, intent(in) :: optimizer
    integer, optional, intent(out) :: stat
    call check(c_checkpoint_load(trim(path)//c_null_char, optional_handle(model), optional_handle(optimizer)), stat)
  end subroutine
end module
