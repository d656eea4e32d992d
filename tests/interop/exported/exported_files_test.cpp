// Describing .pt2 files, supplying the ops that they need, and refusing those that cannot be used.

#include "tests/interop/exported/exported_support.hpp"

namespace tenon::test {
namespace {

TENON_TEST(exported_files, are_described) {
  const ExportedInfo info = inspect_exported(exported_file("2.9/language.pt2"));
  BOOST_REQUIRE_EQUAL(info.inputs.size(), 1);
  BOOST_CHECK_EQUAL(info.inputs[0].shape, Shape({-1, -1}));
  BOOST_CHECK_EQUAL(info.parameters.size(), 6);
  check_mentions(printed(info), {"PyTorch 2.9", "for evaluation", "ids  int64 [s0, s1]", "float32 [s0, s1, 11]",
                                 "parameters: 328 elements", "unsupported ops: none"});
}

TENON_TEST(exported_files, list_all_unsupported_ops) {
  const DeviceSession session("cpu");
  const std::string path = exported_file("2.13/unsupported.pt2");
  const Words ops{"example.shifted.default (2 uses)", "aten.special_airy_ai.default (1 use)"};
  check_mentions(printed(inspect_exported(path)), ops);
  TENON_CHECK_THROWS(FileError, load_exported(path), ops[0], ops[1], "LoadExportedOptions::ops");
}

TENON_BACKEND_TEST(exported_files, take_functions_for_ops) {
  const std::string path = exported_file("2.13/unsupported.pt2");
  const StateDict saved = io::load_safetensors(exported_file("2.13/unsupported.safetensors"));
  LoadExportedOptions options;
  options.ops["example.shifted"] = [](const ExportedArguments& a) {
    return TensorList{flip(a.tensor("x"), Axes(a.integers("axes").vec())) + a.number("by")};
  };
  TENON_CHECK_THROWS(FileError, load_exported(path, options), "airy_ai");
  options.ops["aten.special_airy_ai.default"] = [](const ExportedArguments& a) {
    return TensorList{a.tensor("x") * 2};
  };

  const Tensor x = saved.at("input.0").to(session.device()).requires_grad_();
  const std::vector<Tensor> results = load_exported(path, options)(x);
  check_like_pytorch(results[0], saved.at("output.0"));
  check_close(grad(results[0].sum() + results[1].sum(), x)[0], full_like(x, 3));

  options.ops["example.shifted"] = [](const ExportedArguments& a) { return TensorList{a.tensor("self")}; };
  TENON_CHECK_THROWS(ValueError, load_exported(path, options)(x), "no argument \"self\"", "x, by, axes");
  options.ops["example.shifted"] = [](const ExportedArguments& /*unused*/) { return TensorList{}; };
  TENON_CHECK_THROWS(ValueError, load_exported(path, options)(x), "example.shifted", "0 results");
}

TENON_TEST(exported_files, of_other_kinds_say_what_they_are) {
  const DeviceSession session("cpu");
  const auto load = [](const std::string& name) { return load_exported(data_folder() / name); };
  const std::string remedy = "torch.export.save";
  TENON_CHECK_THROWS(FileError, load("exported/refused/aotinductor.pt2"), "AOTInductor package", remedy);
  TENON_CHECK_THROWS(FileError, load("weights/script.pt"), "TorchScript", remedy);
  TENON_CHECK_THROWS(FileError, load("weights/bare.pt"), "no graph", remedy);
  TENON_CHECK_THROWS(FileError, load("exported/refused/newer.pt2"), "newer schema 9", "upgrade Tenon");
  TENON_CHECK_THROWS(FileError, load("exported/refused/no_config.pt2"), "2.9 or later");
  TENON_CHECK_THROWS(FileError, load("exported/refused/pickled.pt2"), "\"bias\" as a pickle");
  TENON_CHECK_THROWS(FileError, load("exported/2.9/nested.safetensors"), "safetensors file");
  TENON_CHECK_THROWS(FileError, load("exported/absent.pt2"), "absent.pt2", "No such file");
  TENON_CHECK_THROWS(FileError, load_exported(ScratchFile().holding("\x08\x08\x12\x07pytorch")), "ONNX", remedy);
}

TENON_TEST(exported_files, that_are_damaged_are_refused) {
  const DeviceSession session("cpu");
  const auto load = [](const std::string& name) { return load_exported(exported_file("refused/" + name)); };
  TENON_CHECK_THROWS(FileError, load("deep.pt2"), "nested more than 256 deep");
  TENON_CHECK_THROWS(FileError, load("huge.pt2"), "only 12 bytes for \"bias\"");
  TENON_CHECK_THROWS(FileError, load("undefined.pt2"), "is damaged", "\"linear\" is used before");

  const ScratchFile file;
  const std::string whole = file_bytes(exported_file("2.13/nested.pt2"));
  for (std::size_t length = 0; length < whole.size(); length += 997) {
    TENON_CHECK_THROWS(FileError, load_exported(file.holding(whole.substr(0, length))), "load_exported");
  }
  std::string changed = whole;
  changed[whole.find("aten.sum") + 5] = 'x';
  TENON_CHECK_THROWS(FileError, load_exported(file.holding(changed)), "damaged");
}

}  // namespace
}  // namespace tenon::test
