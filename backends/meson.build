core_sources += files(
  'buffer.cpp',
  'cpu/cpu_device.cpp',
  'device.cpp',
  'discovery.cpp',
  'log.cpp',
  'plugin.cpp',
  'pool.cpp',
  'queue.cpp',
  'storage.cpp',
)
