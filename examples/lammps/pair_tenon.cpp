// Turns LAMMPS's atoms and neighbor lists into one periodic graph, and hands the potential's results back.
//
// Each round of message passing reaches one cutoff further than LAMMPS's ghost atoms do. So a ghost stands for its
// owner and a shift, and the first rank evaluates the whole system.

#include "pair_tenon.hpp"

#include <lammps/atom.h>
#include <lammps/comm.h>
#include <lammps/domain.h>
#include <lammps/error.h>
#include <lammps/force.h>
#include <lammps/memory.h>
#include <lammps/neigh_list.h>
#include <lammps/neighbor.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_map>

using namespace LAMMPS_NS;
using namespace std::string_literals;  // A plain literal would pick an overload of `error` that needs LAMMPS's own fmt.

namespace {

/// Moves records between all ranks and the first, in the order of the ranks.
class Gathering {
 public:
  Gathering(std::size_t own_count, MPI_Comm world) : own_count_(static_cast<int>(own_count)), world_(world) {
    int ranks = 0;
    MPI_Comm_size(world, &ranks);
    counts_.resize(ranks);
    starts_.resize(ranks + 1);
    MPI_Gather(&own_count_, 1, MPI_INT, counts_.data(), 1, MPI_INT, 0, world);
    std::partial_sum(counts_.begin(), counts_.end(), starts_.begin() + 1);
  }

  template <class T>
  std::vector<T> gather(const std::vector<T>& own) const {
    std::vector<T> all(starts_.back());
    const Record record(sizeof(T));
    MPI_Gatherv(own.data(), own_count_, record.type, all.data(), counts_.data(), starts_.data(), record.type, 0,
                world_);
    return all;
  }

  /// `all` has `width` numbers for each record.
  std::vector<double> scatter(const std::vector<double>& all, std::size_t width) const {
    std::vector<double> own(own_count_ * width);
    const Record record(width * sizeof(double));
    MPI_Scatterv(all.data(), counts_.data(), starts_.data(), record.type, own.data(), own_count_, record.type, 0,
                 world_);
    return own;
  }

 private:
  struct Record {
    explicit Record(std::size_t bytes) {
      MPI_Type_contiguous(static_cast<int>(bytes), MPI_BYTE, &type);
      MPI_Type_commit(&type);
    }
    Record(const Record&) = delete;
    ~Record() { MPI_Type_free(&type); }

    MPI_Datatype type{};
  };

  int own_count_;
  MPI_Comm world_;
  std::vector<int> counts_;
  std::vector<int> starts_;
};

}  // namespace

PairTenon::PairTenon(LAMMPS* lammps) : Pair(lammps) {
  single_enable = 0;
  restartinfo = 0;
  one_coeff = 1;
  manybody_flag = 1;
  no_virial_fdotr_compute = 1;  // That sum needs forces on the ghosts, and here their owners get them.
  centroidstressflag = CENTROID_NOTAVAIL;
}

PairTenon::~PairTenon() {
  if (allocated == 0) return;
  memory->destroy(setflag);
  memory->destroy(cutsq);
}

void PairTenon::settings(int count, char** words) {
  if (count < 1 || count > 2) error->all(FLERR, "Usage: pair_style tenon CUTOFF [DEVICE]"s);
  cutoff_ = utils::numeric(FLERR, words[0], false, lmp);
  if (cutoff_ <= 0) error->all(FLERR, "The cutoff of pair_style tenon must be positive"s);
  device_ = count > 1 ? words[1] : "auto";
}

void PairTenon::coeff(int count, char** words) {
  const int types = atom->ntypes;
  if (count != 3 + types || std::string(words[0]) != "*" || std::string(words[1]) != "*") {
    error->all(FLERR, "Usage: pair_coeff * * MODEL.pt2 SPECIES..., with the model's number for each atom type"s);
  }
  if (allocated == 0) {
    memory->create(setflag, types + 1, types + 1, "pair:setflag");
    memory->create(cutsq, types + 1, types + 1, "pair:cutsq");
    allocated = 1;
  }
  species_of_type_.assign(types + 1, 0);
  for (int type = 1; type <= types; ++type) {
    species_of_type_[type] = utils::inumeric(FLERR, words[2 + type], false, lmp);
    if (species_of_type_[type] < 0) error->all(FLERR, "The species of pair_style tenon count from 0"s);
    std::fill_n(setflag[type], types + 1, 1);
  }
  try {
    if (comm->me == 0) potential_ = std::make_unique<Potential>(words[2], device_);
  } catch (const std::exception& failure) {
    error->one(FLERR, std::string(failure.what()));
  }
}

void PairTenon::init_style() {
  if (atom->tag_enable == 0) error->all(FLERR, "Pair style tenon needs atom IDs"s);
  neighbor->request(this, instance_me);
}

std::vector<PairTenon::Site> PairTenon::own_sites() const {
  std::vector<Site> sites;
  for (int i = 0; i < atom->nlocal; ++i) {
    sites.push_back({atom->tag[i], species_of_type_[atom->type[i]], {atom->x[i][0], atom->x[i][1], atom->x[i][2]}});
  }
  return sites;
}

/// In both directions, from a list that has each pair once.
std::vector<PairTenon::Bond> PairTenon::own_bonds() const {
  std::vector<Bond> bonds;
  for (const int i : std::span(list->ilist, list->inum)) {
    for (const int entry : std::span(list->firstneigh[i], list->numneigh[i])) {
      const int j = entry & NEIGHMASK;
      const double x = atom->x[j][0] - atom->x[i][0];
      const double y = atom->x[j][1] - atom->x[i][1];
      const double z = atom->x[j][2] - atom->x[i][2];
      if (x * x + y * y + z * z >= cutoff_ * cutoff_) continue;
      bonds.push_back({atom->tag[i], atom->tag[j], {x, y, z}});
      // With `newton off`, the owner of a ghost lists the pair too.
      if (force->newton_pair != 0 || j < atom->nlocal) bonds.push_back({atom->tag[j], atom->tag[i], {-x, -y, -z}});
    }
  }
  return bonds;
}

AtomGraph PairTenon::graph_of(const std::vector<Site>& sites, const std::vector<Bond>& bonds) const {
  const double* h = domain->h;  // xx yy zz yz xz xy
  AtomGraph graph{.cell = {h[0], 0, 0, h[5], h[1], 0, h[4], h[3], h[2]}};
  std::unordered_map<tagint, std::int64_t> index_of;
  for (const Site& site : sites) {
    index_of.emplace(site.id, graph.species.size());
    graph.species.push_back(site.species);
    graph.positions.insert(graph.positions.end(), site.position.begin(), site.position.end());
  }
  for (const Bond& bond : bonds) {
    const std::int64_t center = graph.centers.emplace_back(index_of.at(bond.center));
    const std::int64_t other = graph.neighbors.emplace_back(index_of.at(bond.neighbor));
    const auto gap = [&](int k) { return bond.vector[k] - (sites[other].position[k] - sites[center].position[k]); };
    const double c = std::round(gap(2) / h[2]);
    const double b = std::round((gap(1) - c * h[3]) / h[1]);
    const double a = std::round((gap(0) - b * h[5] - c * h[4]) / h[0]);
    graph.shifts.insert(graph.shifts.end(), {a, b, c});
  }
  return graph;
}

/// Also books the totals, which LAMMPS sums over the ranks.
Prediction PairTenon::predict(const AtomGraph& graph) {
  Prediction found;
  try {
    found = (*potential_)(graph);
  } catch (const std::exception& failure) {
    error->one(FLERR, std::string(failure.what()));
  }
  if (eflag_atom != 0 && found.energies.size() != graph.species.size()) {
    error->one(FLERR, "The model gives only the total energy, not that of each atom"s);
  }
  if (eflag_global != 0) eng_vdwl = std::accumulate(found.energies.begin(), found.energies.end(), 0.0);
  if (vflag_global != 0) {
    constexpr std::array xx_yy_zz_xy_xz_yz{0, 4, 8, 1, 2, 5};
    std::ranges::transform(xx_yy_zz_xy_xz_yz, virial, [&](int at) { return found.virial[at]; });
  }
  return found;
}

void PairTenon::compute(int energy_flags, int virial_flags) {
  ev_init(energy_flags, virial_flags);
  if (vflag_atom != 0) error->all(FLERR, "Pair style tenon has no per-atom virial"s);
  const std::vector<Bond> bonds = own_bonds();
  const Gathering of_atoms(atom->nlocal, world);
  const std::vector<Site> sites = of_atoms.gather(own_sites());
  const std::vector<Bond> all_bonds = Gathering(bonds.size(), world).gather(bonds);
  const Prediction found = sites.empty() ? Prediction{} : predict(graph_of(sites, all_bonds));

  const std::vector<double> forces = of_atoms.scatter(found.forces, 3);
  for (std::size_t i = 0; i < forces.size(); ++i) atom->f[i / 3][i % 3] += forces[i];
  if (eflag_atom != 0) std::ranges::copy(of_atoms.scatter(found.energies, 1), eatom);
}
