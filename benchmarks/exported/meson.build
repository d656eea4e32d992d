foreach name : ['by_hand', 'potential']
  executable(
    'exported_' + name,
    name + '.cpp',
    include_directories: '..',
    dependencies: [tenon_dep, command_line_dep, fmt_dep],
    build_rpath: beside_program,
  )
endforeach
