core_sources += files('log.cpp', 'process_mutex.cpp')
descriptor_sources = files('dtype.cpp', 'fail.cpp', 'layout.cpp')
