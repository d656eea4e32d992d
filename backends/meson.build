core_sources += files(
  'buffer.cpp',
  'claims.cpp',
  'cpu/cpu_device.cpp',
  'device.cpp',
  'discovery.cpp',
  'external_memory.cpp',
  'plugin.cpp',
  'plugin_files.cpp',
  'pool.cpp',
  'queue.cpp',
  'storage.cpp',
  'system_info.cpp',
)

versions = configuration_data()
versions.set_quoted('TENON_VERSION', meson.project_version())
versions.set_quoted('TENON_COMPILER', cpp.get_id() + ' ' + cpp.version())
versions.set_quoted('TENON_FMT_VERSION', fmt_dep.version())
versions.set_quoted('TENON_JSON_VERSION', json_dep.version())
configure_file(output: 'version.hpp', configuration: versions)
