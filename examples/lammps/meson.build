# LAMMPS is under the GPL, so nothing that is installed links it. Its library is not built for a sanitizer.
lammps_option = get_option('lammps').disable_auto_if(get_option('b_sanitize') not in ['none', []])
lammps_option = lammps_option.require(mpi_enabled, error_message: 'LAMMPS needs MPI')
# Later releases request neighbor lists in another way.
lammps_dep = dependency('liblammps', version: '<20220300', include_type: 'system', required: lammps_option)
if not lammps_dep.found()
  subdir_done()
endif

lmp_tenon = executable('lmp_tenon', 'main.cpp', 'pair_tenon.cpp', dependencies: [tenon_dep, lammps_dep, mpi_dep], override_options: ['optimization=1'])

if not get_option('tests').disabled()
  test('lammps', find_program('test.sh'), args: [mpi_launcher, lmp_tenon], suite: 'examples', timeout: 600)
endif
