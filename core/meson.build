core_sources += files('default_dtype.cpp', 'fork.cpp', 'log.cpp')
descriptor_sources = files('dtype.cpp', 'fail.cpp', 'layout.cpp')
