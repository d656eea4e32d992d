#pragma once

// A model's folder as transformers reads and writes it: config.json, vocab.json and model.safetensors.

#include "files.hpp"
#include "lora.hpp"
#include "model.hpp"
#include "tokenizer.hpp"

namespace gpt2 {

struct LanguageModel {
  Model model;
  Tokenizer tokenizer;
};

/// transformers keeps the matrices of a block as [in, out], and `nn::Linear` as [out, in]. This goes either way.
inline Tensor in_other_layout(const std::string& name, const Tensor& x) {
  return name.starts_with("h.") && x.dim() == 2 ? x.t() : x;
}

inline tn::StateDict read_weights(const fs::path& path) {
  constexpr std::string_view prefix = "transformer.";
  const tn::io::SafetensorsFile file(path);
  tn::StateDict weights;
  for (const std::string& key : file.keys()) {
    // Older files hold the causal mask too.
    if (key.ends_with(".attn.bias") || key.ends_with(".attn.masked_bias")) continue;
    const std::string name = key.starts_with(prefix) ? key.substr(prefix.size()) : key;
    weights[name] = in_other_layout(name, file.get_tensor(key));
  }
  return weights;
}

/// Catches a config.json that belongs to another model, before all the memory that it asks for is taken.
inline void check_sizes(const Config& config, const tn::StateDict& weights, const fs::path& folder) {
  const std::map<std::string, tn::Shape> shapes{
      {"wte.weight", {config.vocab_size, config.n_embd}},
      {"wpe.weight", {config.n_positions, config.n_embd}},
      {"h." + std::to_string(config.n_layer - 1) + ".mlp.c_fc.bias", {config.n_inner}}};
  for (const auto& [name, shape] : shapes) {
    if (weights.contains(name) && weights.at(name).shape() == shape) continue;
    throw std::runtime_error(folder.string() + ": config.json calls for " + name + " " + tn::to_string(shape) +
                             ", but model.safetensors has " +
                             (weights.contains(name) ? tn::to_string(weights.at(name).shape()) : "none"));
  }
}

inline LanguageModel load_pretrained(const fs::path& folder, double dropout) {
  const auto config = read_json_as<Config>(folder / "config.json");
  const auto tokenizer = read_json_as<Tokenizer>(folder / "vocab.json");
  if (tokenizer.size() > config.vocab_size) {
    throw std::runtime_error(folder.string() + ": vocab.json has " + std::to_string(tokenizer.size()) +
                             " tokens, but config.json allows for " + std::to_string(config.vocab_size));
  }
  const tn::StateDict weights = read_weights(folder / "model.safetensors");
  check_sizes(config, weights, folder);
  const Model model(config, dropout);
  model.load_state_dict(weights);
  return {model, tokenizer};
}

/// Writes all but the weights. `source` is the folder that the model came from, or empty for a new byte-level one.
inline void start_folder(const fs::path& folder, const LanguageModel& saved, const fs::path& source) {
  fs::create_directories(folder);
  write_file(folder / "config.json", saved.model.config.to_json().dump(2));
  write_file(folder / "vocab.json", saved.tokenizer.vocabulary_json());
  // Only transformers' tokenizer reads these.
  if (source.empty()) return write_file(folder / "merges.txt", "#version: 0.2\n");
  for (const char* name : {"merges.txt", "tokenizer.json", "tokenizer_config.json"}) {
    if (fs::exists(source / name)) write_file(folder / name, read_file(source / name));
  }
}

inline void save_weights(const fs::path& folder, const Model& model, const std::optional<Lora>& lora) {
  tn::StateDict own;
  // This list has the tied matrix once, as transformers expects.
  for (const auto& [name, parameter] : model.named_parameters()) own[name] = parameter.detach();
  if (lora) lora->merge_into(own);
  tn::StateDict weights;
  for (const auto& [name, weight] : own) weights["transformer." + name] = in_other_layout(name, weight);
  tn::io::save_safetensors(folder / "model.safetensors", weights, {.metadata = {{"format", "pt"}}});
}

}  // namespace gpt2
