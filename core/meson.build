core_sources += files('fork.cpp', 'log.cpp')
descriptor_sources = files('dtype.cpp', 'fail.cpp', 'layout.cpp')
