#pragma once

// From the command line to checked settings, before any work starts.

#include "command_line.hpp"
#include "sampling.hpp"
#include "training.hpp"

#include <charconv>

namespace gpt2 {

using Flags = cxxopts::ParseResult;

/// Empty if it is not given.
inline std::string text_flag(const Flags& flags, const std::string& name) {
  if (flags.count(name) == 0) return "";
  auto text = flags[name].as<std::string>();
  if (text.empty()) throw std::invalid_argument("--" + name + " is empty");
  return text;
}

/// Read from text, because cxxopts would take `0,001` for 0.
template <class Number>
Number non_negative_flag(const Flags& flags, const std::string& name) {
  const auto text = flags[name].as<std::string>();
  Number value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || value < 0 || !std::isfinite(value)) {
    const std::string kind = std::is_integral_v<Number> ? "a whole number" : "a number";
    throw std::invalid_argument("--" + name + " must be " + kind + " from 0 up, not " + text);
  }
  return value;
}

inline void check_combination(const Flags& flags) {
  const auto has = [&](const char* name) { return flags.count(name) > 0; };
  const bool has_data = has("text") || has("tokens");
  if (has("text") && has("tokens")) throw std::invalid_argument("give either --text or --tokens, not both");
  if (!has_data && !has("model")) throw std::invalid_argument("give --text to train on, or a --model; see --help");
  if (flags["resume"].as<bool>() && !has("out")) throw std::invalid_argument("--resume needs the run's --out folder");
  for (const char* name : {"out", "steps", "logits", "log", "lora"}) {
    if (has(name) && !has_data) throw std::invalid_argument("--" + std::string(name) + " needs --text or --tokens");
  }
  for (const char* name : {"layers", "width", "heads"}) {
    if (has(name) && has("model")) throw std::invalid_argument("--" + std::string(name) + " cannot change a --model");
  }
}

inline std::optional<tn::DType> autocast_flag(const Flags& flags, const tn::Device& device) {
  const auto name = flags["precision"].as<std::string>();
  if (name == "float32" || (name == "auto" && device.is_cpu())) return std::nullopt;
  if (name == "bfloat16" || name == "auto") return tn::bfloat16;
  throw std::invalid_argument("--precision must be auto, float32 or bfloat16, not " + name);
}

inline TrainingOptions training_flags(const Flags& flags, const tn::Device& device) {
  const int steps = non_negative_flag<int>(flags, "steps");
  // Larger steps than this would wreck what a trained model knows.
  const double usual_lr = flags.count("model") > 0 ? 1e-4 : 1e-3;
  const TrainingOptions options{
      .steps = steps,
      .stop_at = flags.count("stop-at") > 0 ? std::min(steps, positive_flag(flags, "stop-at")) : steps,
      .warmup = flags.count("warmup") > 0 ? positive_flag(flags, "warmup") : steps / 20 + 1,
      .lr = flags.count("lr") > 0 ? non_negative_flag<double>(flags, "lr") : usual_lr,
      .weight_decay = non_negative_flag<double>(flags, "weight-decay"),
      .lora_rank = flags.count("lora") > 0 ? positive_flag(flags, "lora") : 0,
      .batch = positive_flag(flags, "batch"),
      .shuffle = !flags["in-order"].as<bool>(),
      .autocast = autocast_flag(flags, device),
      .log_every = positive_flag(flags, "log-every"),
      .save_every = positive_flag(flags, "save-every"),
      .folder = text_flag(flags, "out"),
      .resume = flags["resume"].as<bool>()};
  if (options.folder.empty()) return options;

  const std::string folder = options.folder;
  if (steps == 0) throw std::invalid_argument("with --steps 0 there is nothing to save in " + folder);
  if (options.resume && !fs::exists(options.folder / "checkpoint.safetensors")) {
    throw std::invalid_argument(folder + " holds no checkpoint.safetensors to resume from");
  }
  if (!options.resume && fs::exists(options.folder / "model.safetensors")) {
    throw std::invalid_argument(folder + " already holds a model; add --resume, or choose another --out");
  }
  return options;
}

inline SamplingOptions sampling_flags(const Flags& flags) {
  return {.prompt = flags.count("prompt") > 0 ? text_flag(flags, "prompt") : "\n",
          .count = non_negative_flag<int>(flags, "sample"),
          .top_k = positive_flag(flags, "top-k"),
          .temperature = non_negative_flag<double>(flags, "temperature")};
}

}  // namespace gpt2
