test_sources += files('exported_files_test.cpp', 'exported_models_test.cpp', 'exported_module_test.cpp')
