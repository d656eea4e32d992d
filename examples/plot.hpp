#pragma once

// Draws curves and points as an SVG file.

#include <tenon/tenon.hpp>

#include <fstream>
#include <stdexcept>
#include <string>
#include <vector>

struct Series {
  tenon::Tensor x;
  tenon::Tensor y;
  const char* colour;
  bool is_dotted = false;  ///< Shows the points, and no line between them.
};

/// `caption` goes into the file as it is.
inline void write_plot(const std::string& path, const char* caption, const std::vector<Series>& all) {
  tenon::TensorList points;
  for (const Series& series : all)
    points.push_back(tenon::stack({series.x, series.y}, 1).detach().to(tenon::float64).cpu());
  const tenon::Tensor low = tenon::cat(points).amin(0);
  const tenon::Tensor span = (tenon::cat(points).amax(0) - low).clamp_min(1e-30);
  std::ofstream file(path);
  file << R"(<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 400" font-family="sans-serif" font-size="13">)"
       << R"(<rect width="640" height="400" fill="white"/><text x="20" y="20">)" << caption << "</text>\n";
  for (std::size_t i = 0; i < all.size(); ++i) {
    const std::vector<double> at = ((points[i] - low) / span).to_vector<double>();
    file << R"(<path fill="none" stroke-linecap="round" stroke=")" << all[i].colour << R"(" stroke-width=")"
         << (all[i].is_dotted ? 4 : 1.5) << R"(" d=")";
    for (std::size_t k = 0; k < at.size(); k += 2) {
      file << (k == 0 || all[i].is_dotted ? 'M' : 'L') << 20 + 600 * at[k] << ' ' << 380 - 340 * at[k + 1] << "h0";
    }
    file << "\"/>\n";
  }
  if (!(file << "</svg>\n").flush()) throw std::runtime_error("cannot write " + path);
}
