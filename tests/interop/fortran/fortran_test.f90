! The Fortran module: arrays of every kind, the ownership of handles, errors, and training.
! usage: fortran_test CLOSURE.pt2
module fortran_cases
  use, intrinsic :: iso_c_binding, only: c_bool
  use, intrinsic :: iso_fortran_env
  use tenon
  implicit none

  type(tenon_model) :: model
  type(tenon_optimizer) :: optimizer
  type(tenon_tensor) :: inputs, targets, loss

contains

  subroutine expect(holds, what)
    logical, intent(in) :: holds
    character(*), intent(in) :: what
    if (.not. holds) error stop "failed: "//what
  end subroutine

  subroutine expect_error(stat, wanted, words)
    integer, intent(in) :: stat, wanted
    character(*), intent(in) :: words
    call expect(stat == wanted, "the status of: "//words)
    call expect(index(tenon_last_error(), words) > 0, words//" in: "//tenon_last_error())
  end subroutine

  logical function near(a, b)
    real, intent(in) :: a(:), b(:)
    near = all(abs(a - b) <= 1e-6*(1 + abs(b)))
  end function

  subroutine arrays_are_shared_in_either_order()
    integer, target :: a(2, 3)
    integer :: flat(6), back(3, 2)
    integer(int64), allocatable :: sizes(:)
    type(tenon_tensor) :: x, rows
    call tenon_tensor_wrap(tenon_array(a), x)
    a = reshape([1, 2, 3, 4, 5, 6], [2, 3])
    call tenon_reshape(x, [6], rows)
    call tenon_tensor_read(rows, flat)
    call expect(all(flat == [1, 3, 5, 2, 4, 6]), "a(i, j) is [i, j]")
    call tenon_tensor_read(x, back, reversed=.true.)
    call expect(all(back == transpose(a)), "reading reversed")
    call tenon_permute(x, [2, 1], rows)
    call tenon_tensor_read(rows, back)
    call expect(all(back == transpose(a)), "permute")
    call tenon_tensor_wrap(tenon_array(a), x, reversed=.true.)
    call tenon_tensor_shape(x, sizes)
    call expect(all(sizes == [3, 2]), "wrapping reversed")
  end subroutine

  subroutine sections_are_written_in_place()
    type :: particle
      real(real64) :: mass, charge
    end type
    integer(int64), target :: a(0:4, 4, -1:1)
    integer(int64) :: wanted(0:4, 4, -1:1)
    type(particle), target :: particles(3)
    type(tenon_tensor) :: x, seven
    call tenon_tensor_create(7, seven)
    a = 0
    wanted = 0
    wanted(0:4:2, 2:3, 1) = 7
    call tenon_tensor_wrap(tenon_array(a(0:4:2, 2:3, 1)), x)
    call tenon_tensor_copy(x, seven)
    call expect(all(a == wanted), "a strided section")
    particles = particle(1, 2)
    call tenon_tensor_wrap(tenon_array(particles%charge), x)
    call tenon_tensor_copy(x, seven)
    call expect(near(real(particles%charge), [7., 7., 7.]) .and. near(real(particles%mass), [1., 1., 1.]), "a component")
    particles%charge = [1, 2, 3]
    call tenon_tensor_create(particles(3:1:-1)%charge, x)
    call tenon_tensor_read(x, particles%charge)
    call expect(near(real(particles%charge), [3., 2., 1.]) .and. near(real(particles%mass), [1., 1., 1.]), "its copy")
  end subroutine

  subroutine any_rank_and_type()
    integer(int16), target :: deep(2, 1, 1, 1, 1, 1, 1, 2, 1, 1, 1, 1, 1, 1, 2)
    logical(c_bool), target :: flags(3)
    real(real64), target :: scalar
    real, target :: empty(2, 0)
    complex(real64), target :: waves(2)
    complex :: squares(2)
    integer :: total, values(4)
    type(tenon_tensor) :: x, y
    deep = 3
    flags = [.true., .false., .true.]
    scalar = 5
    call tenon_tensor_wrap(tenon_array(deep), x)
    call expect_sum(24)
    call tenon_tensor_wrap(tenon_array(flags), x)
    call expect_sum(2)
    call tenon_tensor_wrap(tenon_array(scalar), x)
    call expect_sum(5)
    call tenon_tensor_wrap(tenon_array(empty), x)
    call expect_sum(0)
    waves = [(1, 2), (3, -4)]
    call tenon_tensor_wrap(tenon_array(waves), x)
    call tenon_mul(x, x, y)
    call tenon_tensor_read(y, squares)
    call expect(near(real(squares), [-3., -7.]) .and. near(aimag(squares), [4., -24.]), "complex numbers")
    values = [1, 2, 3, 4]
    call tenon_tensor_create(2*values(4:1:-2), x)
    call tenon_tensor_read(x, values(3:1:-2))
    call expect(all(values == [4, 2, 8, 4]), "copies take expressions and backward sections")
  contains
    subroutine expect_sum(wanted)
      integer, intent(in) :: wanted
      call tenon_sum(x, y)
      call tenon_tensor_read(y, total)
      call expect(total == wanted, "a sum")
    end subroutine
  end subroutine

  subroutine mistakes_are_reported()
    real, target :: a(4)
    real, allocatable, target :: unallocated(:)
    logical :: wide(4)
    type(tenon_tensor) :: x, unset
    type(tenon_model) :: missing
    integer :: stat
    a = 0
    call tenon_tensor_wrap(tenon_array(a(4:1:-1)), x, stat=stat)
    call expect_error(stat, tenon_value_error, "backwards")
    call tenon_tensor_wrap(tenon_array(unallocated), x, stat=stat)
    call expect_error(stat, tenon_value_error, "not allocated")
    call tenon_tensor_wrap(tenon_array(a), x, stat=stat)
    call expect(stat == tenon_ok, "a status of success")
    call tenon_tensor_read(x, a(:3), stat=stat)
    call expect_error(stat, tenon_shape_error, "shape (4), but the array has (3)")
    call tenon_tensor_read(x, wide, stat=stat)
    call expect_error(stat, tenon_dtype_error, "logical(c_bool)")
    call tenon_tensor_read(unset, a, stat=stat)
    call expect_error(stat, tenon_value_error, "null")
    call tenon_model_load("no such file   ", missing, stat)
    call expect_error(stat, tenon_file_error, "no such file cannot")
    call tenon_checkpoint_save("never written", missing, optimizer, stat)
    call expect_error(stat, tenon_value_error, "never a handle")
    call tenon_model_forward(model, x, unset, stat)
    call expect_error(stat, tenon_shape_error, "stencil")
  end subroutine

  subroutine handles_last_as_long_as_their_variables()
    type(tenon_tensor) :: kept, watcher, watchers(2)
    integer :: value, stat
    block
      type(tenon_tensor) :: local, other, several(2)
      call tenon_tensor_create(3, local)
      call tenon_tensor_create(4, other)
      call tenon_tensor_create(5, several(2))
      kept = local
      watcher%handle = other%handle
      watchers(1)%handle = several(2)%handle
      watchers(2)%handle = other%handle
      call tenon_tensor_create(6, other)
      call tenon_tensor_read(watchers(2), value, stat=stat)
      call expect_error(stat, tenon_value_error, "freed")
      watcher%handle = other%handle
    end block
    call tenon_tensor_read(kept, value)
    call expect(value == 3, "assignment shares")
    call tenon_tensor_read(watcher, value, stat=stat)
    call expect_error(stat, tenon_value_error, "freed")
    call tenon_tensor_read(watchers(1), value, stat=stat)
    call expect_error(stat, tenon_value_error, "freed")
  end subroutine

  subroutine gradients_and_an_optimizer_over_an_array()
    real, target :: a(2)
    real :: values(2)
    type(tenon_tensor) :: x, seed, square, slope, curvature(1), total
    type(tenon_optimizer) :: descent
    a = [1, -2]
    call tenon_tensor_wrap(tenon_array(a), x)
    call tenon_tensor_set_requires_grad(x, .true.)
    call tenon_tensor_create([1., 10.], seed)
    call tenon_mul(x, x, square)
    call tenon_grad(square, x, slope, seed=seed, create_graph=.true.)
    call tenon_tensor_read(slope, values)
    call expect(near(values, [2., -40.]), "a seeded gradient")
    call tenon_sum(slope, total)
    call tenon_grad(total, [x], curvature, retain_graph=.true.)
    call tenon_tensor_read(curvature(1), values)
    call expect(near(values, [2., 20.]), "a second derivative")
    call tenon_optimizer_create("sgd", [x], descent, lr=0.25, weight_decay=1)
    call tenon_backward(square, seed)
    call tenon_optimizer_step(descent)
    call expect(near(a, [0.25, 8.5]), "a step on the array")
  end subroutine

  subroutine train()
    type(tenon_tensor) :: outputs
    call tenon_optimizer_zero_grad(optimizer)
    call tenon_model_forward(model, inputs, outputs)
    call tenon_mse_loss(outputs, targets, loss)
    call tenon_backward(loss)
    call tenon_optimizer_step(optimizer)
  end subroutine

  subroutine compiled_training_resumes_from_a_checkpoint()
    character(*), parameter :: path = "fortran_test_checkpoint.safetensors"
    type(tenon_step) :: step
    real :: eager(5), compiled(5)
    integer(int64) :: steps
    integer :: i, unit
    call tenon_tensor_create(reshape([(sin(real(i)), i=1, 12)], [3, 4]), inputs)
    call tenon_tensor_create([1., 2., 3.], targets)
    call train()
    call tenon_checkpoint_save(path, model, optimizer)
    do i = 1, size(eager)
      call train()
      call tenon_tensor_read(loss, eager(i))
    end do
    call tenon_checkpoint_load(path, model, optimizer)
    open (newunit=unit, file=path)
    close (unit, status="delete")
    do i = 1, size(compiled)
      call tenon_step_run(step, train)
      call tenon_tensor_read(loss, compiled(i))
    end do
    call tenon_optimizer_step_count(optimizer, steps)
    call expect(steps == 6 .and. eager(5) < eager(1) .and. near(compiled, eager), "the same losses after resuming")
  end subroutine
end module

program fortran_test
  use fortran_cases
  implicit none
  character(4096) :: path
  type(tenon_session) :: session

  call get_command_argument(1, path)
  call tenon_session_create(session)
  call tenon_model_load(path, model)
  call tenon_optimizer_create("adam", model, optimizer, lr=1d-2)
  call arrays_are_shared_in_either_order()
  call sections_are_written_in_place()
  call any_rank_and_type()
  call handles_last_as_long_as_their_variables()
  call gradients_and_an_optimizer_over_an_array()
  call mistakes_are_reported()
  call compiled_training_resumes_from_a_checkpoint()
end program
