pcre2_dep = dependency('libpcre2-8', version: '>=10.40', include_type: 'system', required: get_option('examples'))
if not pcre2_dep.found()
  subdir_done()
endif

gpt2 = executable(
  'gpt2',
  'main.cpp',
  dependencies: [tenon_dep, command_line_dep, json_dep, pcre2_dep],
  build_rpath: beside_program,
)

if not get_option('tests').disabled()
  test('gpt2', find_program('test.sh'), args: gpt2, suite: 'examples', timeout: 600)
endif
if boost_test_dep.found()
  tokenizer_test = executable(
    'tokenizer_test',
    'tokenizer_test.cpp',
    dependencies: [test_support_dep, json_dep, pcre2_dep],
    override_options: ['optimization=0'],
  )
  test('gpt2-tokenizer', tokenizer_test, suite: 'examples')
endif
