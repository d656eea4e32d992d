core_sources += files('load_weights.cpp')

subdir('exported')
