test_sources += files('exported_files_test.cpp', 'exported_models_test.cpp', 'exported_module_test.cpp')

test(
  'tenon-info',
  find_program('sh'),
  args: [
    '-c',
    '"$0" "$1" | grep -F "example.shifted.default (2 uses)"',
    tenon_info,
    files('../../fixtures/exported/2.13/unsupported.pt2'),
  ],
)
