executable(
  'exported_potential',
  'potential.cpp',
  dependencies: [tenon_dep, command_line_dep, fmt_dep],
  build_rpath: beside_program,
)
