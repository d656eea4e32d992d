! Tensors over Fortran's arrays, their ops and their gradients. Programs use the module tenon instead.
module tenon_tensors
  use, intrinsic :: iso_c_binding
  use tenon_c
  use tenon_handles
  implicit none

  !> Where an array or section lies, for `tenon_tensor_wrap`.
  ! A compiler may pass a copy in an array's place, which would dangle. A pointer argument rules that out for expressions
  ! and for arrays without `target`, and an asynchronous one for vector subscripts. This is a function of its own, with
  ! bind(c), because only then does GNU Fortran pass the right address for a component, as in `atoms%charge`.
  interface tenon_array
    module procedure array_bool, array_int8, array_int16, array_int32, array_int64
    module procedure array_float32, array_float64, array_complex64, array_complex128
  end interface

  interface tenon_grad
    module procedure grad_of_one, grad_of_several
  end interface

contains

  type(c_array) function array_bool(array) bind(c, name="")
    logical(c_bool), pointer, asynchronous, intent(in) :: array(..)
    array_bool = c_no_array()
    if (associated(array)) array_bool = c_describe_array(array)
  end function

  type(c_array) function array_int8(array) bind(c, name="")
    integer(c_int8_t), pointer, asynchronous, intent(in) :: array(..)
    array_int8 = c_no_array()
    if (associated(array)) array_int8 = c_describe_array(array)
  end function

  type(c_array) function array_int16(array) bind(c, name="")
    integer(c_int16_t), pointer, asynchronous, intent(in) :: array(..)
    array_int16 = c_no_array()
    if (associated(array)) array_int16 = c_describe_array(array)
  end function

  type(c_array) function array_int32(array) bind(c, name="")
    integer(c_int32_t), pointer, asynchronous, intent(in) :: array(..)
    array_int32 = c_no_array()
    if (associated(array)) array_int32 = c_describe_array(array)
  end function

  type(c_array) function array_int64(array) bind(c, name="")
    integer(c_int64_t), pointer, asynchronous, intent(in) :: array(..)
    array_int64 = c_no_array()
    if (associated(array)) array_int64 = c_describe_array(array)
  end function

  type(c_array) function array_float32(array) bind(c, name="")
    real(c_float), pointer, asynchronous, intent(in) :: array(..)
    array_float32 = c_no_array()
    if (associated(array)) array_float32 = c_describe_array(array)
  end function

  type(c_array) function array_float64(array) bind(c, name="")
    real(c_double), pointer, asynchronous, intent(in) :: array(..)
    array_float64 = c_no_array()
    if (associated(array)) array_float64 = c_describe_array(array)
  end function

  type(c_array) function array_complex64(array) bind(c, name="")
    complex(c_float_complex), pointer, asynchronous, intent(in) :: array(..)
    array_complex64 = c_no_array()
    if (associated(array)) array_complex64 = c_describe_array(array)
  end function

  type(c_array) function array_complex128(array) bind(c, name="")
    complex(c_double_complex), pointer, asynchronous, intent(in) :: array(..)
    array_complex128 = c_no_array()
    if (associated(array)) array_complex128 = c_describe_array(array)
  end function

  !> A tensor over the array itself: a(i, j) is its element [i - 1, j - 1], or if `reversed`, [j - 1, i - 1].
  subroutine tenon_tensor_wrap(array, tensor, reversed, stat)
    type(c_array), intent(in) :: array
    type(tenon_tensor), intent(inout) :: tensor
    logical, optional, intent(in) :: reversed
    integer, optional, intent(out) :: stat
    type(c_ptr) :: handle
    integer(c_int) :: status
    status = c_wrap(array, is_set(reversed), handle)
    call receive(status, handle, tensor, stat)
  end subroutine

  !> A copy of any array, expression or scalar, on the session's device.
  subroutine tenon_tensor_create(array, tensor, reversed, stat)
    type(*), intent(in) :: array(..)
    type(tenon_tensor), intent(inout) :: tensor
    logical, optional, intent(in) :: reversed
    integer, optional, intent(out) :: stat
    type(c_ptr) :: handle
    integer(c_int) :: status
    status = c_create(array, is_set(reversed), handle)
    call receive(status, handle, tensor, stat)
  end subroutine

  !> Converts to the array's type. The shapes must match, but a scalar takes any tensor of one element.
  subroutine tenon_tensor_read(tensor, array, reversed, stat)
    type(tenon_tensor), intent(in) :: tensor
    type(*), intent(inout) :: array(..)
    logical, optional, intent(in) :: reversed
    integer, optional, intent(out) :: stat
    call check(c_read(tensor%handle, array, is_set(reversed)), stat)
  end subroutine

  subroutine tenon_tensor_shape(tensor, shape, stat)
    type(tenon_tensor), intent(in) :: tensor
    integer(c_int64_t), allocatable, intent(out) :: shape(:)
    integer, optional, intent(out) :: stat
    type(c_tensor_info) :: info
    integer(c_int) :: status
    status = c_tensor_describe(tensor%handle, info)
    if (status == 0) shape = info%shape(:info%rank)
    call check(status, stat)
  end subroutine

  subroutine tenon_tensor_copy(destination, source, stat)
    type(tenon_tensor), intent(in) :: destination, source
    integer, optional, intent(out) :: stat
    call check(c_tensor_copy(destination%handle, source%handle), stat)
  end subroutine

  subroutine tenon_to(x, dtype, result, stat)
    type(tenon_tensor), intent(in) :: x
    integer, intent(in) :: dtype
    type(tenon_tensor), intent(inout) :: result
    integer, optional, intent(out) :: stat
    type(c_ptr) :: handle
    integer(c_int) :: status
    status = c_to(x%handle, int(dtype, c_int), handle)
    call receive(status, handle, result, stat)
  end subroutine

  subroutine tenon_scale(x, factor, result, stat)
    type(tenon_tensor), intent(in) :: x
    class(*), intent(in) :: factor
    type(tenon_tensor), intent(inout) :: result
    integer, optional, intent(out) :: stat
    type(c_ptr) :: handle
    integer(c_int) :: status
    status = c_scale(x%handle, as_double(factor), handle)
    call receive(status, handle, result, stat)
  end subroutine

  !> In row-major order, as in PyTorch.
  subroutine tenon_reshape(x, shape, result, stat)
    type(tenon_tensor), intent(in) :: x
    integer, intent(in) :: shape(:)
    type(tenon_tensor), intent(inout) :: result
    integer, optional, intent(out) :: stat
    type(c_ptr) :: handle
    integer(c_int) :: status
    status = c_reshape(x%handle, size(shape, kind=c_int), int(shape, c_int64_t), handle)
    call receive(status, handle, result, stat)
  end subroutine

  !> Axes count from 1.
  subroutine tenon_permute(x, axes, result, stat)
    type(tenon_tensor), intent(in) :: x
    integer, intent(in) :: axes(:)
    type(tenon_tensor), intent(inout) :: result
    integer, optional, intent(out) :: stat
    type(c_ptr) :: handle
    integer(c_int) :: status
    integer(c_int64_t) :: from_zero(size(axes))
    from_zero = merge(axes - 1, max_rank, axes > 0)
    status = c_permute(x%handle, size(axes, kind=c_int), from_zero, handle)
    call receive(status, handle, result, stat)
  end subroutine

  subroutine tenon_detach(x, result, stat)
    type(tenon_tensor), intent(in) :: x
    type(tenon_tensor), intent(inout) :: result
    integer, optional, intent(out) :: stat
    type(c_ptr) :: handle
    integer(c_int) :: status
    status = c_detach(x%handle, handle)
    call receive(status, handle, result, stat)
  end subroutine

  subroutine tenon_sum(x, result, stat)
    type(tenon_tensor), intent(in) :: x
    type(tenon_tensor), intent(inout) :: result
    integer, optional, intent(out) :: stat
    type(c_ptr) :: handle
    integer(c_int) :: status
    status = c_sum(x%handle, handle)
    call receive(status, handle, result, stat)
  end subroutine

  subroutine tenon_mean(x, result, stat)
    type(tenon_tensor), intent(in) :: x
    type(tenon_tensor), intent(inout) :: result
    integer, optional, intent(out) :: stat
    type(c_ptr) :: handle
    integer(c_int) :: status
    status = c_mean(x%handle, handle)
    call receive(status, handle, result, stat)
  end subroutine

  subroutine tenon_tensor_grad(x, result, stat)
    type(tenon_tensor), intent(in) :: x
    type(tenon_tensor), intent(inout) :: result
    integer, optional, intent(out) :: stat
    type(c_ptr) :: handle
    integer(c_int) :: status
    status = c_tensor_grad(x%handle, handle)
    call receive(status, handle, result, stat)
  end subroutine

  subroutine tenon_add(a, b, result, stat)
    type(tenon_tensor), intent(in) :: a, b
    type(tenon_tensor), intent(inout) :: result
    integer, optional, intent(out) :: stat
    type(c_ptr) :: handle
    integer(c_int) :: status
    status = c_add(a%handle, b%handle, handle)
    call receive(status, handle, result, stat)
  end subroutine

  subroutine tenon_sub(a, b, result, stat)
    type(tenon_tensor), intent(in) :: a, b
    type(tenon_tensor), intent(inout) :: result
    integer, optional, intent(out) :: stat
    type(c_ptr) :: handle
    integer(c_int) :: status
    status = c_sub(a%handle, b%handle, handle)
    call receive(status, handle, result, stat)
  end subroutine

  subroutine tenon_mul(a, b, result, stat)
    type(tenon_tensor), intent(in) :: a, b
    type(tenon_tensor), intent(inout) :: result
    integer, optional, intent(out) :: stat
    type(c_ptr) :: handle
    integer(c_int) :: status
    status = c_mul(a%handle, b%handle, handle)
    call receive(status, handle, result, stat)
  end subroutine

  subroutine tenon_div(a, b, result, stat)
    type(tenon_tensor), intent(in) :: a, b
    type(tenon_tensor), intent(inout) :: result
    integer, optional, intent(out) :: stat
    type(c_ptr) :: handle
    integer(c_int) :: status
    status = c_div(a%handle, b%handle, handle)
    call receive(status, handle, result, stat)
  end subroutine

  subroutine tenon_mse_loss(input, target, result, stat)
    type(tenon_tensor), intent(in) :: input, target
    type(tenon_tensor), intent(inout) :: result
    integer, optional, intent(out) :: stat
    type(c_ptr) :: handle
    integer(c_int) :: status
    status = c_mse_loss(input%handle, target%handle, handle)
    call receive(status, handle, result, stat)
  end subroutine

  subroutine tenon_cross_entropy(logits, target, result, stat)
    type(tenon_tensor), intent(in) :: logits, target
    type(tenon_tensor), intent(inout) :: result
    integer, optional, intent(out) :: stat
    type(c_ptr) :: handle
    integer(c_int) :: status
    status = c_cross_entropy(logits%handle, target%handle, handle)
    call receive(status, handle, result, stat)
  end subroutine

  subroutine tenon_tensor_set_requires_grad(tensor, required, stat)
    type(tenon_tensor), intent(in) :: tensor
    logical, intent(in) :: required
    integer, optional, intent(out) :: stat
    call check(c_set_requires_grad(tensor%handle, merge(1_c_int, 0_c_int, required)), stat)
  end subroutine

  subroutine tenon_tensor_zero_grad(tensor, stat)
    type(tenon_tensor), intent(in) :: tensor
    integer, optional, intent(out) :: stat
    call check(c_tensor_zero_grad(tensor%handle), stat)
  end subroutine

  subroutine tenon_backward(output, seed, retain_graph, stat)
    type(tenon_tensor), intent(in) :: output
    type(tenon_tensor), optional, intent(in) :: seed
    logical, optional, intent(in) :: retain_graph
    integer, optional, intent(out) :: stat
    call check(c_backward(output%handle, optional_handle(seed), graph_flags(retain_graph)), stat)
  end subroutine

  subroutine grad_of_one(output, input, gradient, seed, retain_graph, create_graph, stat)
    type(tenon_tensor), intent(in) :: output, input
    type(tenon_tensor), intent(inout) :: gradient
    type(tenon_tensor), optional, intent(in) :: seed
    logical, optional, intent(in) :: retain_graph, create_graph
    integer, optional, intent(out) :: stat
    type(c_ptr) :: handles(1)
    integer(c_int) :: status
    status = c_grad(output%handle, optional_handle(seed), [input%handle], 1_c_size_t, &
                    graph_flags(retain_graph, create_graph), handles)
    call receive(status, handles(1), gradient, stat)
  end subroutine

  subroutine grad_of_several(output, inputs, gradients, seed, retain_graph, create_graph, stat)
    type(tenon_tensor), intent(in) :: output, inputs(:)
    type(tenon_tensor), intent(inout) :: gradients(:)
    type(tenon_tensor), optional, intent(in) :: seed
    logical, optional, intent(in) :: retain_graph, create_graph
    integer, optional, intent(out) :: stat
    type(c_ptr) :: handles(size(inputs))
    integer(c_int) :: status
    if (size(gradients) == size(inputs)) then
      status = c_grad(output%handle, optional_handle(seed), handles_of(inputs), size(inputs, kind=c_size_t), &
                      graph_flags(retain_graph, create_graph), handles)
    else
      status = c_fail(1_c_int, "tenon_grad: inputs and gradients differ in size"//c_null_char)
    end if
    call receive_tensors(status, handles, gradients, stat)
  end subroutine

  integer(c_int) function graph_flags(retain_graph, create_graph)
    logical, optional, intent(in) :: retain_graph, create_graph
    graph_flags = merge(1, 0, is_set(retain_graph)) + merge(2, 0, is_set(create_graph))
  end function

  function handles_of(tensors) result(handles)
    type(tenon_tensor), intent(in) :: tensors(:)
    type(c_ptr) :: handles(size(tensors))
    handles = tensors%handle
  end function

  subroutine receive_tensors(status, handles, tensors, stat)
    integer(c_int), intent(in) :: status
    type(c_ptr), intent(in) :: handles(:)
    type(tenon_tensor), intent(inout) :: tensors(:)
    integer, optional, intent(out) :: stat
    integer :: i
    do i = 1, merge(size(tensors), 0, status == 0)
      call adopt(tensors(i), handles(i))
    end do
    call check(status, stat)
  end subroutine
end module
