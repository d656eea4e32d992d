core_sources += files(
  'clipping.cpp',
  'ema.cpp',
  'layers.cpp',
  'loss_scaler.cpp',
  'module.cpp',
  'optimizer_state.cpp',
  'optimizers.cpp',
  'parameters.cpp',
  'schedules.cpp',
)
