! Trains closure.pt2 for a few steps, from Fortran.
program consumer
  use tenon
  implicit none
  real, target :: stencil(1, 4) = 1
  real :: losses(5)
  type(tenon_model) :: model
  type(tenon_optimizer) :: optimizer
  type(tenon_tensor) :: input, loss
  integer :: step

  call tenon_model_load("closure.pt2", model)
  call tenon_optimizer_create("sgd", model, optimizer)
  call tenon_tensor_wrap(tenon_array(stencil), input)
  do step = 1, 5
    call tenon_optimizer_zero_grad(optimizer)
    call tenon_model_forward(model, input, loss)
    call tenon_backward(loss)
    call tenon_optimizer_step(optimizer)
    call tenon_tensor_read(loss, losses(step))
  end do
  if (losses(5) < losses(1)) print "(a)", "the loss fell"
end program
