core_sources += files(
  'clipping.cpp',
  'layers.cpp',
  'module.cpp',
  'optimizer_state.cpp',
  'optimizers.cpp',
  'parameters.cpp',
  'schedules.cpp',
)
