cpp.has_header('boost/crc.hpp', required: true)

core_sources += files('dlpack.cpp', 'elements.cpp', 'idx.cpp', 'stored_tensor.cpp')
format_sources += files(
  'chrome_trace.cpp',
  'formats.cpp',
  'input_file.cpp',
  'npy.cpp',
  'output_file.cpp',
  'pickle.cpp',
  'safetensors.cpp',
  'safetensors_header.cpp',
  'shard_index.cpp',
  'summary_writer.cpp',
  'torch_containers.cpp',
  'torch_file.cpp',
  'torch_tensors.cpp',
  'weights.cpp',
  'zip.cpp',
)
