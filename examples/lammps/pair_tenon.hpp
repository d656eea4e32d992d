#pragma once

// `pair_style tenon`, which runs a potential that was exported from PyTorch. README.md has its syntax.

#include "potential.hpp"

#include <fmt/format.h>

#include <memory>

// Debian's headers of LAMMPS name a function that its fmt no longer has, in overloads that are not used here.
#if FMT_VERSION >= 90000
namespace fmt {
template <class... Args>
format_args make_args_checked(...);
}
#endif

#include <lammps/pair.h>

class PairTenon : public LAMMPS_NS::Pair {
 public:
  explicit PairTenon(LAMMPS_NS::LAMMPS* lammps);
  ~PairTenon() override;

  void settings(int count, char** words) override;
  void coeff(int count, char** words) override;
  void init_style() override;
  double init_one(int /*i*/, int /*j*/) override { return cutoff_; }
  void compute(int energy_flags, int virial_flags) override;

 private:
  struct Site {
    LAMMPS_NS::tagint id;
    int species;
    std::array<double, 3> position;
  };
  struct Bond {
    LAMMPS_NS::tagint center;
    LAMMPS_NS::tagint neighbor;
    std::array<double, 3> vector;
  };

  std::vector<Site> own_sites() const;
  std::vector<Bond> own_bonds() const;
  AtomGraph graph_of(const std::vector<Site>& sites, const std::vector<Bond>& bonds) const;
  Prediction predict(const AtomGraph& graph);

  double cutoff_ = 0;
  std::string device_;
  std::vector<int> species_of_type_;
  std::unique_ptr<Potential> potential_;  ///< On the first rank alone.
};
