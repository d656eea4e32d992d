core_sources += files(
  'decompositions.cpp',
  'launch.cpp',
  'primitives.cpp',
  'profile_log.cpp',
  'profiler.cpp',
  'provenance.cpp',
  'routing.cpp',
  'session.cpp',
  'stream_context.cpp',
  'transaction.cpp',
  'view.cpp',
)
