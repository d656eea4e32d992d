// `load_exported` and `inspect_exported`, and the printed description of a model.

#include "core/layout.hpp"
#include "interop/exported/archive.hpp"
#include "interop/exported/operator.hpp"
#include "interop/exported/program.hpp"

#include <tenon/session.hpp>

#include <ostream>

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace tenon {
namespace detail::exported {
namespace {

/// The readers take the schema for granted, so whatever else they throw means that the file breaks it.
template <class Read>
auto with_archive(const char* op, const std::string& path, const Read& read) {
  const auto damaged = [&](const std::exception& error) {
    return FileError(text("{}: {} is damaged: {}", op, path, excerpt(error.what())));
  };
  try {
    return read(Archive(op, path));
  } catch (const Json::exception& error) {
    throw damaged(error);
  } catch (const ValueError& error) {
    throw damaged(error);
  } catch (const ShapeError& error) {
    throw damaged(error);
  }
}

/// The parsed JSON was many small blocks, which `malloc` would keep while the weights are allocated beside them.
void return_free_memory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

std::string listed_ops(const ExportedInfo& info) {
  std::string lines;
  for (const auto& [name, count] : info.unsupported_ops) {
    lines += text("\n  {} ({} {})", name, count, count == 1 ? "use" : "uses");
  }
  return lines;
}

void print_tensors(std::ostream& out, const char* title, const std::vector<ExportedTensor>& tensors, bool with_total) {
  if (tensors.empty()) return;
  std::size_t width = 0;
  double elements = 0;
  double bytes = 0;
  for (const ExportedTensor& x : tensors) {
    width = std::max(width, x.name.size());
    const double count = with_total ? static_cast<double>(element_count(x.shape)) : 0;
    elements += count;
    bytes += count * static_cast<double>(element_size(x.dtype));
  }
  out << '\n' << title << ':';
  if (with_total) out << text(" {:.0f} elements, {}", elements, byte_text(std::min(bytes, 0x1p63)));
  for (const ExportedTensor& x : tensors) {
    out << text("\n  {:{}}  {} [{}]", x.name, width, x.dtype, listed(x.sizes));
  }
}

}  // namespace
}  // namespace detail::exported

ExportedInfo inspect_exported(const std::string& path) {
  return detail::exported::with_archive("inspect_exported", path, [](const detail::exported::Archive& archive) {
    return read_program(archive, {}).info;
  });
}

nn::Exported load_exported(const std::string& path, const LoadExportedOptions& options) {
  namespace exported = detail::exported;
  return exported::with_archive("load_exported", path, [&](const exported::Archive& archive) {
    exported::Program program = read_program(archive, options.ops);
    if (!program.info.unsupported_ops.empty()) {
      archive.file().refuse(
          "has ops that Tenon lacks:{}\nGive a function for each in LoadExportedOptions::ops, or call "
          "run_decompositions() on the program before saving it",
          exported::listed_ops(program.info));
    }
    exported::return_free_memory();
    return exported::Program::load(std::move(program), archive,
                                   options.device ? *options.device : DeviceSession::current().device());
  });
}

std::ostream& operator<<(std::ostream& out, const ExportedInfo& info) {
  namespace exported = detail::exported;
  out << "exported by PyTorch " << info.torch_version;
  if (info.training) out << (*info.training ? ", for training" : ", for evaluation");
  exported::print_tensors(out, "inputs", info.inputs, false);
  for (const std::string& constraint : info.constraints) out << "\n  where " << constraint;
  exported::print_tensors(out, "outputs", info.outputs, false);
  exported::print_tensors(out, "parameters", info.parameters, true);
  exported::print_tensors(out, "buffers and constants", info.buffers, true);
  return out << "\nunsupported ops:" << (info.unsupported_ops.empty() ? " none" : exported::listed_ops(info));
}

}  // namespace tenon
