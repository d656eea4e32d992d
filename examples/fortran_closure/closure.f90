! Learns a subgrid closure for Burgers' equation while a fine simulation runs, then uses it on a grid eight times coarser.
! usage: closure CLOSURE.pt2
module burgers
  use, intrinsic :: iso_fortran_env, only: wp => real32
  implicit none
  real(wp), parameter :: length = 8*atan(1.0_wp), viscosity = 0.02_wp, dt = 0.002_wp
  integer, parameter :: coarse_cells = 32, ratio = 8, fine_cells = coarse_cells*ratio

contains

  !> Through the right face of each cell of a periodic grid.
  function flux(u)
    real(wp), intent(in) :: u(:)
    real(wp) :: flux(size(u)), right(size(u))
    right = cshift(u, 1)
    flux = (u**2 + u*right + right**2)/6 - viscosity*(right - u)*size(u)/length
  end function

  !> One step, under a force that keeps making shocks and moving them.
  subroutine advance(u, fluxes, time)
    real(wp), intent(inout) :: u(:)
    real(wp), intent(in) :: fluxes(:), time
    real(wp) :: x(size(u))
    integer :: i
    x = [(i - 0.5_wp, i=1, size(u))]*length/size(u)
    u = u + dt*((cshift(fluxes, -1) - fluxes)*size(u)/length + sin(x - 0.7_wp*time)/2 + sin(2*x + 1.1_wp*time)/2)
  end subroutine

  function coarsened(fine)
    real(wp), intent(in) :: fine(fine_cells)
    real(wp) :: coarsened(coarse_cells)
    coarsened = sum(reshape(fine, [ratio, coarse_cells]), 1)/ratio
  end function
end module

module learned_closure
  use burgers
  use tenon
  implicit none
  ! The tensors are these arrays themselves, so filling an array is all that it takes to pass it.
  real(wp), target :: stencils(coarse_cells, 4), missing_flux(coarse_cells)
  type(tenon_tensor) :: input, wanted, loss
  type(tenon_model) :: model
  type(tenon_optimizer) :: optimizer

contains

  subroutine set_up(path)
    character(*), intent(in) :: path
    call tenon_model_load(path, model)
    call tenon_optimizer_create("adam", model, optimizer, lr=3e-3)
    call tenon_tensor_wrap(tenon_array(stencils), input)
    call tenon_tensor_wrap(tenon_array(missing_flux), wanted)
  end subroutine

  subroutine fill_stencils(u)
    real(wp), intent(in) :: u(coarse_cells)
    integer :: k
    do k = 1, 4
      stencils(:, k) = cshift(u, k - 2)
    end do
  end subroutine

  subroutine learn()
    type(tenon_tensor) :: predicted
    call tenon_optimizer_zero_grad(optimizer)
    call tenon_model_forward(model, input, predicted)
    call tenon_mse_loss(predicted, wanted, loss)
    call tenon_backward(loss)
    call tenon_optimizer_step(optimizer)
  end subroutine

  function closure_flux(u)
    real(wp), intent(in) :: u(coarse_cells)
    real(wp) :: closure_flux(coarse_cells)
    type(tenon_tensor) :: predicted
    call fill_stencils(u)
    call tenon_model_forward(model, input, predicted)
    call tenon_tensor_read(predicted, closure_flux)
  end function
end module

program closure
  use learned_closure
  implicit none
  integer, parameter :: training_steps = 20000, forecast_steps = 2500
  character(4096) :: path
  type(tenon_session) :: session
  type(tenon_step) :: step
  real(wp) :: fine(fine_cells), fluxes(fine_cells), plain(coarse_cells), closed(coarse_cells)
  real(wp) :: last_loss, plain_error, closed_error
  integer :: n

  if (command_argument_count() /= 1) error stop "usage: closure CLOSURE.pt2"
  call get_command_argument(1, path)
  call tenon_session_create(session)
  call set_up(path)

  fine = 0
  do n = 1, training_steps
    fluxes = flux(fine)
    call fill_stencils(coarsened(fine))
    missing_flux = fluxes(ratio::ratio) - flux(coarsened(fine))
    call tenon_optimizer_set_lr(optimizer, 3e-3*(1 - real(n)/training_steps))
    call tenon_step_run(step, learn)
    call advance(fine, fluxes, n*dt)
    if (mod(n, training_steps/5) == 0) then
      call tenon_tensor_read(loss, last_loss)
      print "(a, i0, a, es9.2)", "step ", n, " loss", last_loss
    end if
  end do

  ! From here on the coarse grid is on its own, with and without the closure.
  call tenon_set_grad_enabled(.false.)
  plain = coarsened(fine)
  closed = plain
  plain_error = 0
  closed_error = 0
  do n = training_steps + 1, training_steps + forecast_steps
    call advance(fine, flux(fine), n*dt)
    call advance(plain, flux(plain), n*dt)
    call advance(closed, flux(closed) + closure_flux(closed), n*dt)
    plain_error = plain_error + sum((plain - coarsened(fine))**2)/(coarse_cells*forecast_steps)
    closed_error = closed_error + sum((closed - coarsened(fine))**2)/(coarse_cells*forecast_steps)
  end do
  print "(a, f6.4)", "error without the closure ", sqrt(plain_error)
  print "(a, f6.4)", "error with the closure ", sqrt(closed_error)
end program
