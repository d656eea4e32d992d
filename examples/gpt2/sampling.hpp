#pragma once

// Continues a prompt, one token at a time.

#include "pretrained.hpp"

#include <ostream>

namespace gpt2 {

struct SamplingOptions {
  std::string prompt;
  int count;
  int top_k;           ///< Only this many of the likeliest tokens can be drawn.
  double temperature;  ///< 0 always takes the likeliest.
};

inline std::int32_t draw_token(const Tensor& logits, const SamplingOptions& options) {
  if (options.temperature == 0) return logits.argmax().item<std::int32_t>();
  const auto [best, ids] = tn::topk(logits, std::min<std::int64_t>(options.top_k, logits.numel()));
  return ids[tn::multinomial((best / options.temperature).softmax(0), 1)].item<std::int32_t>();
}

inline void sample(const LanguageModel& speaker, const SamplingOptions& options, std::ostream& out) {
  const auto& [model, tokenizer] = speaker;
  const tn::NoGrad no_grad;
  model.eval();

  std::vector<std::int32_t> tokens = tokenizer.encode(options.prompt);
  std::vector<Past> past;
  std::int64_t seen = 0;
  out << options.prompt;
  for (int i = 0; i < options.count; ++i) {
    std::int64_t unseen = 1;
    if (seen == 0 || seen == model.config.n_positions) {
      // Positions cannot shift. So when they run out, start again from the later half of the text.
      unseen = std::min(std::ssize(tokens), seen == 0 ? model.config.n_positions : (seen + 1) / 2);
      past.assign(model.config.n_layer, {});
      seen = 0;
    }
    const Tensor features = model.features(tn::tensor(std::span(tokens).last(unseen), {1, -1}), past);
    seen += unseen;

    // A model's table may have spare rows, which stand for no text.
    const Tensor logits = model.lm_head(features[0][-1]).narrow(0, 0, tokenizer.size());
    tokens.push_back(draw_token(logits.to(tn::float32), options));
    out << tokenizer.decode(tokens.back()) << std::flush;
  }
  out << '\n';
}

}  // namespace gpt2
