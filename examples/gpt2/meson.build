gpt2 = executable('gpt2', 'main.cpp', dependencies: [tenon_dep, command_line_dep, json_dep], build_rpath: beside_program)

if not get_option('tests').disabled()
  test('gpt2', find_program('test.sh'), args: gpt2, suite: 'examples', timeout: 600)
endif
