cudnn_modules = []
cudnn_dep = dependency('cuda', version: same_toolkit, modules: ['cudart', 'cudnn', 'nvrtc'], required: get_option('cudnn'))
frontend_folder = meson.project_source_root() / get_option('cudnn_frontend')
has_frontend = import('fs').is_file(frontend_folder / 'cudnn_frontend.h')
wanted = get_option('cudnn').require(has_frontend, error_message: 'no cudnn_frontend.h in ' + frontend_folder)
if not cudnn_dep.found() or wanted.disabled()
  subdir_done()
endif

cudnn_modules += shared_module(
  'tenon_cudnn',
  'graphs.cpp',
  include_directories: private_includes,
  link_with: descriptors_library,
  dependencies: [cudnn_dep.as_system(), fmt_dep, threads_dep, plugin_exports_dep],
  cpp_args: ['-isystem' + frontend_folder, '-DCUDNN_FRONTEND_SKIP_JSON_LIB'],
  override_options: ['optimization=1'],  # It only describes work, and takes twice as long to optimise fully.
  gnu_symbol_visibility: 'inlineshidden',
  install: true,
)
