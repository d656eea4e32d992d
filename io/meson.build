core_sources += files(
  'elements.cpp',
  'formats.cpp',
  'idx.cpp',
  'input_file.cpp',
  'npy.cpp',
  'output_file.cpp',
  'safetensors.cpp',
  'safetensors_header.cpp',
)
