boost_test_dep = dependency('boost', modules: ['unit_test_framework'], static: true, required: get_option('tests'))
if not boost_test_dep.found()
  subdir_done()
endif

if cuda_enabled
  subdir('cuda')
endif
