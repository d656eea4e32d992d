#pragma once

// Energies, forces and the virial of an exported interatomic potential. It knows nothing of LAMMPS.

#include <tenon/tenon.hpp>

#include <array>
#include <string>
#include <vector>

namespace tn = tenon;

/// Edge e leads from atom `centers[e]` to the image of `neighbors[e]` that lies `shifts[e]` cell vectors away.
struct AtomGraph {
  std::vector<double> positions;  ///< [atoms, 3]
  std::vector<std::int64_t> species;
  std::vector<std::int64_t> centers;
  std::vector<std::int64_t> neighbors;
  std::vector<double> shifts;    ///< [edges, 3]
  std::array<double, 9> cell{};  ///< A vector in each row.
};

struct Prediction {
  std::vector<double> energies;  ///< One for each atom, or only the total.
  std::vector<double> forces;    ///< [atoms, 3]
  std::vector<double> virial;    ///< [3, 3]
};

class Potential {
 public:
  Potential(const std::string& path, const std::string& device) : session_(device), model_(tn::load_exported(path)) {
    const tn::ExportedInfo& info = model_.info();
    if (info.inputs.size() != 5 || (info.outputs.size() != 1 && info.outputs.size() != 3)) {
      throw tn::ValueError(path +
                           " must take positions, edges, species, cell and shifts, and give either energies alone, or "
                           "energies, forces and the virial");
    }
    model_.requires_grad_(false);
  }
  Potential(const Potential&) = delete;
  Potential& operator=(const Potential&) = delete;

  Prediction operator()(const AtomGraph& graph) const {
    const auto active = session_.activate();
    std::vector<std::int64_t> edges = graph.centers;
    edges.insert(edges.end(), graph.neighbors.begin(), graph.neighbors.end());
    const std::size_t cell_rank = model_.info().inputs[3].shape.size();
    const std::vector<tn::Tensor> results = compiled_(tn::TensorList{
        input(0, graph.positions.data(), {graph.species.size(), 3}),
        input(1, edges.data(), {2, graph.centers.size()}),
        input(2, graph.species.data(), {graph.species.size()}),
        input(3, graph.cell.data(), cell_rank == 3 ? tn::Shape{1, 3, 3} : tn::Shape{3, 3}),
        input(4, graph.shifts.data(), {graph.centers.size(), 3}),
    });
    Prediction found{results[0].to_vector<double>(), results[1].to_vector<double>(), results[2].to_vector<double>()};
    if ((found.energies.size() != 1 && found.energies.size() != graph.species.size()) ||
        found.forces.size() != graph.positions.size() || found.virial.size() != graph.cell.size()) {
      throw tn::ShapeError(
          "the model must give an energy for each atom or in all, forces [atoms, 3] and a virial [3, 3]");
    }
    return found;
  }

 private:
  /// A copy, in the dtype that the model was exported for.
  template <class T>
  tn::Tensor input(std::size_t index, const T* values, const tn::Shape& shape) const {
    return tn::from_blob(values, shape).to(session_.device(), model_.info().inputs[index].dtype).clone();
  }

  std::vector<tn::Tensor> evaluate(const tn::TensorList& inputs) const {
    if (model_.info().outputs.size() == 3) return model_(inputs);
    const tn::Tensor positions = inputs[0].requires_grad_();
    const tn::Tensor cell = inputs[3].requires_grad_();
    const tn::Tensor energies = model_(inputs)[0];
    const std::vector<tn::Tensor> pulls = tn::grad(-energies.sum(), {positions, cell}, {.allow_unused = true});
    if (!pulls[0].defined()) throw tn::ValueError("the model's energy does not depend on the positions");
    // A strain moves the atoms and the cell vectors alike.
    const tn::NoGrad no_grad;
    tn::Tensor virial = tn::matmul(positions.t(), pulls[0]);
    if (pulls[1].defined()) virial = virial + tn::matmul(cell.reshape({3, 3}).t(), pulls[1].reshape({3, 3}));
    return {energies.detach(), pulls[0], virial};
  }

  using Evaluate = std::function<std::vector<tn::Tensor>(const tn::TensorList&)>;

  tn::DeviceSession session_;
  tn::nn::Exported model_;
  tn::Compiled<Evaluate> compiled_ = tn::compile<Evaluate>([this](const tn::TensorList& x) { return evaluate(x); });
};
