core_sources += files('c/boundary.cpp', 'c/sessions.cpp', 'c/tensors.cpp', 'c/training.cpp', 'load_weights.cpp')

subdir('exported')
