core_sources += files(
  'idx.cpp',
)
