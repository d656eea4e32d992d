if not cxxopts_dep.found()
  subdir_done()
endif

step_time = executable(
  'step_time',
  files('more_workloads.cpp', 'step_time.cpp', 'workloads.cpp'),
  dependencies: [tenon_dep, command_line_dep, json_dep],
  build_rpath: beside_program,
)

changing_steps = executable(
  'changing_steps',
  'changing_steps.cpp',
  dependencies: [tenon_dep, command_line_dep, json_dep],
  build_rpath: beside_program,
)

bandwidth = executable(
  'bandwidth',
  'bandwidth.cpp',
  dependencies: [tenon_dep, command_line_dep, fmt_dep],
  build_rpath: beside_program,
)

latency = executable(
  'latency',
  'latency.cpp',
  dependencies: [tenon_dep, command_line_dep, json_dep],
  build_rpath: beside_program,
)

science = executable(
  'science',
  'science.cpp',
  dependencies: [tenon_dep, command_line_dep, json_dep],
  build_rpath: beside_program,
)

subdir('exported')

onnxruntime = get_option('onnxruntime')
if onnxruntime != ''
  executable(
    'onnxruntime_peer',
    'onnxruntime_peer.cpp',
    cpp_args: '-isystem' + onnxruntime / 'include/onnxruntime/core/session',
    dependencies: [
      cpp.find_library('onnxruntime', dirs: onnxruntime / 'lib'),
      cpp.find_library('stdc++', dirs: onnxruntime / 'lib'),
      command_line_dep,
      json_dep,
      tenon_dep.partial_dependency(includes: true),
    ],
    build_rpath: onnxruntime / 'lib',
    build_by_default: false,
  )
endif

libtorch = get_option('libtorch')
if libtorch != ''
  libtorch_deps = []
  foreach name : ['torch', 'torch_cpu', 'c10', 'openblas', 'stdc++']
    libtorch_deps += cpp.find_library(name, dirs: libtorch / 'lib')
  endforeach
  executable(
    'libtorch_peer',
    'libtorch_peer.cpp',
    # Meson refuses an absolute include directory inside the source tree.
    cpp_args: ['-isystem' + libtorch / 'include', '-isystem' + libtorch / 'include/torch/csrc/api/include'],
    dependencies: [libtorch_deps, command_line_dep, json_dep, tenon_dep.partial_dependency(includes: true)],
    build_rpath: libtorch / 'lib',
    build_by_default: false,
  )
endif

if not get_option('tests').disabled()
  test('step_time', find_program('tests/step_time.sh'), args: step_time, suite: 'benchmarks', timeout: 600)
  test('changing_steps', find_program('tests/changing_steps.sh'), args: changing_steps, suite: 'benchmarks', timeout: 600)
  test('bandwidth', find_program('tests/bandwidth.sh'), args: bandwidth, suite: 'benchmarks', timeout: 120)
  test('latency', find_program('tests/latency.sh'), args: latency, suite: 'benchmarks')
  test('science', find_program('tests/science.sh'), args: science, suite: 'benchmarks', timeout: 120)
  test('compare', find_program('tests/compare_test.py'), suite: 'benchmarks', timeout: 120)
endif
