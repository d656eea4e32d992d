# A project of its own: copy this folder anywhere, and build it against an installed Tenon.
project('toy', 'cpp', default_options: ['cpp_std=c++20', 'buildtype=release', 'warning_level=2'])

# The file's name, libtenon_toy.so, makes the devices' name.
shared_module('tenon_toy', 'toy_backend.cpp', dependencies: dependency('tenon'), gnu_symbol_visibility: 'hidden')
