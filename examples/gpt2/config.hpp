#pragma once

// The sizes of a model, as transformers keeps them in config.json.

#include <nlohmann/json.hpp>

#include <cstdint>
#include <limits>
#include <stdexcept>
#include <string>

namespace gpt2 {

struct Config {
  std::int64_t vocab_size = 0;
  std::int64_t n_positions = 0;  ///< The most tokens that the model sees at once.
  std::int64_t n_embd = 0;
  std::int64_t n_layer = 0;
  std::int64_t n_head = 0;
  std::int64_t n_inner = 4 * n_embd;
  double layer_norm_epsilon = 1e-5;
  /// The rest of the file, which is saved again as it was.
  nlohmann::json others = {{"bos_token_id", nullptr}, {"eos_token_id", nullptr}};

  /// Settings that transformers can vary, and that this model has built in.
  static nlohmann::json fixed_settings() {
    return {{"model_type", "gpt2"},        {"activation_function", "gelu_new"},
            {"scale_attn_weights", true},  {"scale_attn_by_inverse_layer_idx", false},
            {"tie_word_embeddings", true}, {"add_cross_attention", false}};
  }

  static Config from_json(const nlohmann::json& json) {
    const nlohmann::json fixed = fixed_settings();
    for (const auto& [key, value] : fixed.items()) {
      if (json.contains(key) && json[key] != value) {
        throw std::runtime_error(key + " is " + json[key].dump() + ", but only " + value.dump() + " is supported");
      }
    }
    const auto size = [&](const std::string& key) {
      const nlohmann::json& value = json.at(key);
      if (!value.is_number_integer() || value < 1 || value > std::numeric_limits<std::int32_t>::max()) {
        throw std::runtime_error(key + " must be a positive 32-bit integer, not " + value.dump());
      }
      return value.get<std::int64_t>();
    };
    Config config{size("vocab_size"), size("n_positions"), size("n_embd"), size("n_layer"), size("n_head")};
    if (json.contains("n_inner") && !json["n_inner"].is_null()) config.n_inner = size("n_inner");
    config.layer_norm_epsilon = json.value("layer_norm_epsilon", config.layer_norm_epsilon);
    config.others = json;
    return config;
  }

  nlohmann::json to_json() const {
    nlohmann::json json = others;
    json.update(fixed_settings());
    json.update({{"architectures", {"GPT2LMHeadModel"}},
                 {"vocab_size", vocab_size},
                 {"n_positions", n_positions},
                 {"n_embd", n_embd},
                 {"n_layer", n_layer},
                 {"n_head", n_head},
                 {"n_inner", n_inner},
                 {"layer_norm_epsilon", layer_norm_epsilon}});
    // These would make transformers round the float32 weights to the precision of the original ones.
    json.erase("dtype");
    json.erase("torch_dtype");
    return json;
  }
};

}  // namespace gpt2
