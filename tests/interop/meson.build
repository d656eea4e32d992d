test_sources += files('c/c_api_test.cpp')

subdir('exported')

if fortran_enabled
  test(
    'fortran',
    executable('fortran_tests', 'fortran/fortran_test.f90', dependencies: fortran_dep, override_options: ['optimization=0', 'unity=off']),
    args: files('../fixtures/hosts/closure.pt2'),
  )
  test('fortran-temporaries', find_program('fortran/temporaries.sh'), args: [fortran_modules[0], fortran.cmd_array()])
endif
