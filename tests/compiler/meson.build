test_sources += files(
  'arguments_test.cpp',
  'equivalence_test.cpp',
  'fused_steps.cpp',
  'growth_test.cpp',
  'hoisting_test.cpp',
  'host_state_test.cpp',
  'joint_products_test.cpp',
  'lanes_test.cpp',
  'large_steps_test.cpp',
  'layouts_test.cpp',
  'passes_test.cpp',
  'pieces_test.cpp',
  'pooled_gates_test.cpp',
  'random_programs_test.cpp',
  'random_steps_test.cpp',
  'refusals_test.cpp',
  'replay_test.cpp',
  'scatters_test.cpp',
  'scenario.cpp',
  'sizes_test.cpp',
  'training_test.cpp',
  'waves_test.cpp',
)

test(
  'allocations',
  executable('allocation_tests', 'allocation_test.cpp', dependencies: test_support_dep, override_options: ['optimization=0']),
)

# Sanitizers bring an allocator of their own, and an emulator makes system calls for its guest.
if get_option('b_sanitize') == 'none' and not meson.is_cross_build()
  test(
    'real-time',
    executable('real_time_tests', 'real_time_test.cpp', dependencies: [test_support_dep, dl_dep], override_options: ['optimization=0']),
  )
endif
