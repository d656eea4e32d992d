foreach reader : ['exported', 'idx', 'npy', 'safetensors', 'weights']
  executable(
    'fuzz_' + reader,
    reader + '_fuzzer.cpp',
    include_directories: private_includes,
    dependencies: tenon_dep,
    link_args: '-fsanitize=fuzzer',
  )
endforeach
