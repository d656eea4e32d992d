test_sources += files(
  'atomic_saving_test.cpp',
  'damaged_weights_test.cpp',
  'idx_test.cpp',
  'npy_test.cpp',
  'python_files_test.cpp',
  'safetensors_test.cpp',
  'summary_writer_test.cpp',
  'weights_test.cpp',
)
