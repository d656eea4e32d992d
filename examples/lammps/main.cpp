// LAMMPS with `pair_style tenon` added. It takes the options of `lmp`.

#include "pair_tenon.hpp"

#include <lammps/force.h>
#include <lammps/input.h>
#include <lammps/lammps.h>

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): LAMMPS reports an error and exits.
  MPI_Init(&argc, &argv);
  {
    LAMMPS_NS::LAMMPS lammps(argc, argv, MPI_COMM_WORLD);
    (*lammps.force->pair_map)["tenon"] = [](LAMMPS_NS::LAMMPS* owner) -> LAMMPS_NS::Pair* {
      return new PairTenon(owner);
    };
    lammps.input->file();
  }
  MPI_Finalize();
}
