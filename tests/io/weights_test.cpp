// Weights as PyTorch, NumPy and Hugging Face's libraries save them.

#include "tests/io/weights_support.hpp"

#include <numeric>

namespace tenon::test {
namespace {

constexpr std::array torch_suffixes{".pt", "_legacy.pt", "_protocol5.pt"};

TENON_BACKEND_TEST(weights, load_from_every_format) {
  for (const char* name : {"cuda.pt", "no_checksums.pt", "stored.npz", "compressed.npz", "sharded_safetensors",
                           "sharded_safetensors/model.safetensors.index.json", "sharded_bin",
                           "sharded_bin/pytorch_model.bin.index.json"}) {
    BOOST_TEST_INFO_SCOPE(name);
    const nn::Sequential whole = fixture_model();
    whole.load_state_dict(io::load(weights_fixture(name)));
    check_identical(whole.state_dict(), counting_weights());
    const nn::Sequential streamed = fixture_model();
    load_weights(streamed, weights_fixture(name));
    check_identical(streamed.state_dict(), counting_weights());
  }
  check_identical(io::load(weights_fixture("bare.pt")), {{"", arange(3)}});
  check_identical(io::load(fixture_file("vector.npy")), {{"", arange(3)}});
  BOOST_CHECK(io::load(weights_fixture("nothing.npz")).empty());
}

TENON_TEST(weights, of_every_dtype) {
  for (const std::string suffix : torch_suffixes) {
    const StateDict tensors = io::load(weights_fixture("dtypes" + suffix));
    BOOST_CHECK_EQUAL(tensors.size(), detail::dtype_table.size() + 2);
    for (const auto& [name, x] : tensors) {
      BOOST_TEST_INFO_SCOPE(name + suffix);
      BOOST_CHECK_EQUAL(to_string(x.dtype()), name == "uint16" ? "int32" : name == "uint64" ? "int64" : name);
      check_values(is_complex(x.dtype()) ? real(x) : x, {0, 1, name == "bool" ? 1.0 : 3.0}, exact);
    }
  }
}

TENON_BACKEND_TEST(weights, complex_numbers) {
  const auto check_parts = [](const Tensor& z, DType dtype, const Line& parts) {
    BOOST_CHECK_EQUAL(z.dtype(), dtype);
    check_values(view_as_real(z), parts, exact);
  };
  const ScratchFile scratch;
  for (const std::string suffix : torch_suffixes) {
    const StateDict tensors = io::load(weights_fixture("complex" + suffix));
    check_parts(tensors.at("z"), complex64, {1, 2, 3, -4});
    check_parts(tensors.at("conjugate"), complex64, {1, -2, 3, 4});
    check_parts(tensors.at("number"), complex128, {1, 2});
    check_parts(tensors.at("array"), complex128, {1, 2, 3, -4});
    io::save_safetensors(scratch.path, tensors);
  }
  const BufferHolder model({{"array", zeros({2}, complex64)}});
  load_weights(model, scratch.path, {.strict = false});
  check_parts(model.buffers()[0], complex64, {1, 2, 3, -4});
  TENON_CHECK_THROWS(ValueError, load_weights(BufferHolder({{"z", zeros({2})}}), scratch.path, {.strict = false}),
                     "z is complex64");
  check_parts(io::load(weights_fixture("complex.safetensors")).at("z"), complex64, {1, 2, 3, -4});
  const Tensor unit = io::load_npy(fixture_file("complex.npy"));
  check_parts(unit, complex128, {0, 1});
  io::save_npy(scratch.path, unit.to(session.device()));
  BOOST_CHECK(file_bytes(scratch.path) == file_bytes(fixture_file("complex.npy")));
}

TENON_BACKEND_TEST(weights, views_keep_their_values_and_share_memory) {
  const Tensor base = arange(24, float32).reshape({4, 6});
  const StateDict expected{{"base", base},           {"tied", base},
                           {"transposed", base.t()}, {"window", base.slice(0, 1, 3).slice(1, 1, {}, 2)},
                           {"element", base[2][2]},  {"expanded", base[0].expand({2, 6})},
                           {"negated", -base[1]},    {"empty", base.slice(0, 4)},
                           {"parameter", ones({2})}, {"annotated", ones({2})}};
  for (const std::string suffix : torch_suffixes) {
    const std::string path = weights_fixture("views" + suffix);
    const StateDict tensors = io::load(path);
    check_identical(tensors, expected);
    tensors.at("element").fill_(-1);
    BOOST_CHECK_EQUAL(tensors.at("tied")[2][2].item<float>(), -1);

    const io::WeightsFile file(path);
    for (const std::string& name : file.keys()) {
      check_identical(file.get_tensor(name), expected.at(name));
      BOOST_CHECK(file.get_tensor(name).is_contiguous());
    }
  }
}

TENON_TEST(weights, a_training_checkpoint_is_flattened) {
  const StateDict expected{{"epoch", tensor(7)},
                           {"offset", tensor(-(std::int64_t{1} << 40))},
                           {"done", tensor(false)},
                           {"losses", tensor({2.0, 0.5}, {.dtype = float64})},
                           {"best", tensor(0.75)},
                           {"mean", arange(6, int16).reshape({2, 3}) + 200},
                           {"size", tensor({2, 3})},
                           {"layers.0", ones({1})},
                           {"counts.(1, 2)", tensor(3)},
                           {"classes", tensor({4})},
                           {"schedule.milestones.30", tensor(1)},
                           {"optimizer.state.3.exp_avg", tensor({0.1})},
                           {"optimizer.state.3.step", tensor(1.0)},
                           {"optimizer.param_groups.0.betas", tensor({0.9, 0.999}, {.dtype = float64})},
                           {"optimizer.param_groups.0.params", arange(4)}};
  for (const std::string suffix : torch_suffixes) {
    const std::string path = weights_fixture("checkpoint" + suffix);
    const StateDict tensors = io::load(path);
    for (const auto& [name, value] : expected) {
      BOOST_TEST_INFO_SCOPE(name + suffix);
      check_identical(tensors.at(name), value);
    }
    BOOST_CHECK(!tensors.contains("nothing"));
    const io::Metadata texts{
        {"layers.1.name", "größe"}, {"dtype", "torch.float16"}, {"device", "cuda:1"}, {"seed", "0xffffffffffffffff"}};
    BOOST_CHECK(io::WeightsFile(path).metadata() == texts);
    check_identical(io::load(path, {.prefix = "model"}), counting_weights());
    TENON_CHECK_THROWS(FileError, io::load(path, {.prefix = "mode"}), "nothing below \"mode.\"", "\"model\"");
  }
}

TENON_BACKEND_TEST(weights, a_prefix_is_kept_and_suggested) {
  const std::string path = weights_fixture("data_parallel.pth");
  BOOST_CHECK(io::load(path).contains("module.0.weight"));
  const nn::Sequential model = fixture_model();
  TENON_CHECK_THROWS(ValueError, load_weights(model, path), path, "missing: 0.weight", "{.prefix = \"module.\"}");
  BOOST_CHECK_EQUAL(load_weights(model, path, {.strict = false}).unexpected_keys.size(), 4);
  load_weights(model, path, {.prefix = "module."});
  check_identical(model.state_dict(), counting_weights());
  TENON_CHECK_THROWS(ValueError, load_weights(nn::Linear(2, 2), path, {.prefix = "module.0"}),
                     "weight has shape [3, 2]");
}

TENON_TEST(weights, objects_are_refused_and_never_run) {
  for (const std::string suffix : torch_suffixes) {
    const std::string path = weights_fixture("objects" + suffix);
    TENON_CHECK_THROWS(FileError, io::load(path), path, "\"args\"", "argparse.Namespace", "prefix", "\"model\"");
    TENON_CHECK_THROWS(FileError, io::load(path, {.prefix = "args.lr"}), "argparse.Namespace");
    check_identical(io::load(path, {.prefix = "model"}), counting_weights());
    const io::WeightsFile file(path);
    TENON_CHECK_THROWS(FileError, file.get_tensor("command"), "posix.system", "never run");
    TENON_CHECK_THROWS(FileError, file.get_tensor("sparse"), "to_dense");
    TENON_CHECK_THROWS(FileError, file.get_tensor("meta"), "no values");
    TENON_CHECK_THROWS(FileError, file.get_tensor("words"), "NumPy");
    TENON_CHECK_THROWS(FileError, file.get_tensor("absent"), "no tensor \"absent\"");
  }
  BOOST_CHECK(!std::filesystem::exists("pickle_was_run"));
  TENON_CHECK_THROWS(FileError, io::load(weights_fixture("words.npz")), "\"objects\"", "pickled");
  check_identical(io::WeightsFile(weights_fixture("words.npz")).get_tensor("arr_0"), arange(3));
}

TENON_TEST(weights, other_files_are_named) {
  TENON_CHECK_THROWS(FileError, io::load(weights_fixture("whole_model.pt")), "whole pickled model", "Sequential",
                     "state_dict()");
  TENON_CHECK_THROWS(FileError, io::load(weights_fixture("script.pt")), "TorchScript", "torch.export.save");
  TENON_CHECK_THROWS(FileError, io::load(weights_fixture("plain.pkl")), "torch.save did not write");
  const ScratchFile scratch;
  TENON_CHECK_THROWS(FileError, io::load(scratch.folder.path), "folder", "model.safetensors");
  TENON_CHECK_THROWS(FileError, io::load(scratch.holding("version https://git-lfs.github.com/spec/v1\n")), "git lfs");
  TENON_CHECK_THROWS(FileError, io::load(scratch.holding("weights")), "none of the formats");
}

/// Each view crosses the chunks in which a storage is read.
TENON_BACKEND_TEST(weights, large_views_stream_into_any_layout) {
  constexpr std::int64_t count = 600'000;
  std::vector<float> elements(count);
  std::iota(elements.begin(), elements.end(), 0.0F);
  const std::vector<std::tuple<std::int64_t, Shape, Strides>> layouts{{7, {599, 1000}, {1000, 1}},
                                                                      {0, {10, 30, 7}, {3, 20'000, 1000}},
                                                                      {262'143, {2, 3}, {0, 1}},
                                                                      {5, {3, 3}, {100'000, 150'000}},
                                                                      {count - 1, {}, {}}};
  std::string opcodes = "}(";
  StateDict expected;
  StateDict targets;
  for (const auto& [offset, shape, strides] : layouts) {
    const std::string name = std::to_string(offset);
    opcodes += pickled(name) + pickled_tensor(count, offset, shape, strides);
    expected[name] = arange(count, float64).as_strided(shape, strides, offset);
    targets[name] = shape.size() == 2 ? zeros({shape[1], shape[0]}, float64).t() : zeros(shape, float64);
  }
  const ScratchFile scratch;
  load_weights(BufferHolder(targets), scratch.holding(legacy_torch_file(opcodes + 'u', elements)));
  check_identical(targets, expected);
}

TENON_BACKEND_TEST(weights, tied_tensors_need_one_value) {
  const ScratchFile scratch;
  const Tensor shared = zeros({300'000});
  const BufferHolder model({{"a", shared}, {"b", shared}});
  const Tensor values = arange(300'000, float32);
  const Tensor changed = values.clone();
  changed[-1] = 0;
  io::save_safetensors(scratch.path, {{"a", values}, {"b", changed}});
  TENON_CHECK_THROWS(ValueError, load_weights(model, scratch.path), "a and b are tied");
  BOOST_CHECK_EQUAL(shared.abs().sum().item<double>(), 0);
  for (const StateDict& saved : {StateDict{{"b", changed}}, StateDict{{"a", values}, {"b", values.to(float64)}}}) {
    io::save_safetensors(scratch.path, saved);
    load_weights(model, scratch.path);
    check_identical(shared, saved.begin()->second);
  }
}

TENON_TEST(weights, streaming_makes_no_second_copy) {
  const DeviceSession cpu("cpu");
  const ScratchFile scratch;
  const BufferHolder model({{"a", zeros({4096, 2048})}});
  io::save_safetensors(scratch.path, {{"a", ones({4096, 2048}, bfloat16)}});
  cpu.device().reset_peak_stats();
  load_weights(model, scratch.path);
  const PoolStats stats = cpu.device().pool_stats();
  BOOST_CHECK_LE(stats.peak_allocated_bytes, stats.allocated_bytes + (2 << 20));
  BOOST_CHECK_EQUAL(model.buffers()[0].amin().item<float>(), 1);

  save_checkpoint(scratch.path, {.model = model});
  model.buffers()[0].zero_();
  cpu.device().reset_peak_stats();
  load_checkpoint(scratch.path, {.model = model});
  BOOST_CHECK_LE(cpu.device().pool_stats().peak_allocated_bytes, stats.allocated_bytes + (2 << 20));
  BOOST_CHECK_EQUAL(model.buffers()[0].amin().item<float>(), 1);
}

}  // namespace
}  // namespace tenon::test
