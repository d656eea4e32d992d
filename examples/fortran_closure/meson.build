if not fortran_enabled
  subdir_done()
endif

closure = executable('closure', 'closure.f90', dependencies: fortran_dep, override_options: ['unity=off'])

if not get_option('tests').disabled()
  test('fortran_closure', find_program('test.sh'), args: closure, suite: 'examples', timeout: 600)
endif
