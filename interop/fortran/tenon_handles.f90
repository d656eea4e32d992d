! Who owns a handle of the C API, and what becomes of a status. Programs use the module tenon instead.
module tenon_handles
  use, intrinsic :: iso_c_binding
  use tenon_c
  implicit none

  !> Frees its handle when it goes out of scope or gets another. Assignment shares the handle.
  type :: tenon_object
    type(c_ptr) :: handle = c_null_ptr  !< For a call to the C API.
    ! The address of `handle` in the variable that owns it. Compilers copy objects without an assignment, as in [a, b],
    ! and differ in which copies they finalize; those have another address.
    type(c_ptr), private :: owner = c_null_ptr
  contains
    procedure, private :: share
    generic :: assignment(=) => share
    final :: finalize
  end type

  type, extends(tenon_object) :: tenon_session
  end type

  type, extends(tenon_object) :: tenon_step
  end type

  type, extends(tenon_object) :: tenon_tensor
  end type

  type, extends(tenon_object) :: tenon_model
  end type

  type, extends(tenon_object) :: tenon_optimizer
  end type

contains

  impure elemental subroutine tenon_free(object)
    class(tenon_object), target, intent(inout) :: object
    integer :: ignored
    if (c_associated(object%owner, c_loc(object%handle))) ignored = c_free(object%handle)
    object%handle = c_null_ptr
    object%owner = c_null_ptr
  end subroutine

  impure elemental subroutine finalize(object)
    type(tenon_object), target, intent(inout) :: object
    call tenon_free(object)
  end subroutine

  impure elemental subroutine adopt(object, handle)
    class(tenon_object), target, intent(inout) :: object
    type(c_ptr), intent(in) :: handle
    call tenon_free(object)
    object%handle = handle
    object%owner = c_loc(object%handle)
  end subroutine

  impure elemental subroutine share(to, from)
    class(tenon_object), target, intent(inout) :: to
    class(tenon_object), intent(in) :: from
    type(c_ptr) :: handle
    integer :: ignored
    handle = from%handle
    if (c_associated(handle)) ignored = c_retain(handle)
    call adopt(to, handle)
  end subroutine

  !> The message of this thread's latest failure.
  function tenon_last_error() result(message)
    ! Not allocatable, since GNU Fortran keeps the length of such a result in a variable that all threads share.
    character(c_strlen(c_last_error())) :: message
    character(kind=c_char), pointer :: letters(:)
    call c_f_pointer(c_last_error(), letters, [len(message)])
    message = transfer(letters, message)
  end function

  !> As with `allocate`, a failure stops the program unless the caller has asked for its status.
  subroutine check(status, stat)
    integer(c_int), intent(in) :: status
    integer, optional, intent(out) :: stat
    character(:), allocatable :: message
    if (present(stat)) then
      stat = status
    else if (status /= 0) then
      message = tenon_last_error()
      error stop message
    end if
  end subroutine

  !> `handle` is what the call with this status has made.
  subroutine receive(status, handle, object, stat)
    integer(c_int), intent(in) :: status
    type(c_ptr), intent(in) :: handle
    class(tenon_object), target, intent(inout) :: object
    integer, optional, intent(out) :: stat
    if (status == 0) call adopt(object, handle)
    call check(status, stat)
  end subroutine

  !> An absent object gives null. One that was never set gives no valid handle, so that it is not taken for absent.
  type(c_ptr) function optional_handle(object)
    class(tenon_object), optional, target, intent(in) :: object
    optional_handle = c_null_ptr
    if (.not. present(object)) return
    optional_handle = object%handle
    if (.not. c_associated(object%handle)) optional_handle = c_loc(object%handle)
  end function

  logical(c_bool) function is_set(flag)
    logical, optional, intent(in) :: flag
    is_set = .false.
    if (present(flag)) is_set = flag
  end function

  !> Takes a real or an integer of any usual kind. Anything else is NaN, which every setting refuses.
  real(c_double) function as_double(number)
    use, intrinsic :: ieee_arithmetic, only: ieee_value, ieee_quiet_nan
    class(*), intent(in) :: number
    select type (number)
    type is (real(c_float)); as_double = real(number, c_double)
    type is (real(c_double)); as_double = number
    type is (integer(c_int32_t)); as_double = real(number, c_double)
    type is (integer(c_int64_t)); as_double = real(number, c_double)
    class default; as_double = ieee_value(0.0_c_double, ieee_quiet_nan)
    end select
  end function
end module
