cpp.has_header('boost/crc.hpp', required: true)

core_sources += files(
  'chrome_trace.cpp',
  'dlpack.cpp',
  'elements.cpp',
  'formats.cpp',
  'idx.cpp',
  'input_file.cpp',
  'npy.cpp',
  'output_file.cpp',
  'safetensors.cpp',
  'safetensors_header.cpp',
  'summary_writer.cpp',
  'zip.cpp',
)
