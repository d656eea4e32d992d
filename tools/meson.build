# Programs name the rest of the prefix from their own place, so that it can be moved.
relative_path = ['realpath', '--canonicalize-missing', '--no-symlinks', '--relative-to']
program_folder = get_option('prefix') / get_option('bindir')
from_programs = {}
foreach name : ['libdir', 'libexecdir', 'datadir']
  path = run_command(relative_path, program_folder, get_option('prefix') / get_option(name), check: true)
  from_programs += {name: path.stdout().strip()}
endforeach
test_folder = get_option('prefix') / get_option('libexecdir') / 'tenon'
libraries_from_tests = run_command(relative_path, test_folder, library_folder, check: true).stdout().strip()

tenon_info = executable(
  'tenon-info',
  'info.cpp',
  dependencies: tenon_dep,
  build_rpath: '$ORIGIN',
  install_rpath: '$ORIGIN' / from_programs['libdir'],
  install: true,
)

# What a test must build before it installs.
installed_programs = [tenon_info]
