#pragma once

// What to train on: one long run of token ids, cut into windows.

#include "pretrained.hpp"

namespace gpt2 {

inline Tensor tokens_of_text(const fs::path& path, const Tokenizer& tokenizer) {
  return tn::tensor(tokenizer.encode(read_file(path)), {-1}, {.device = tn::Device::cpu()});
}

inline Tensor tokens_of_npy(const fs::path& path, std::int64_t vocab_size) {
  const Tensor ids = tn::io::load_npy(path);
  if (ids.dim() != 1 || tn::is_floating_point(ids.dtype()) || ids.dtype() == tn::bool_) {
    throw std::runtime_error(path.string() + " must hold integers along one axis, not " + tn::to_string(ids.dtype()) +
                             " " + tn::to_string(ids.shape()));
  }
  const Tensor outside = (ids < 0) | (ids >= vocab_size);
  if (tn::any(outside).item<bool>()) {
    const auto at = tn::nonzero(outside)[0].item<std::int64_t>();
    throw std::runtime_error(path.string() + ": token " + tn::to_string(ids[at]) + " at position " +
                             std::to_string(at) + " is outside the model's vocabulary of " +
                             std::to_string(vocab_size));
  }
  return ids;
}

struct Windows {
  Tensor inputs;   ///< [count, context].
  Tensor targets;  ///< The token after each.
};

/// The results are views of `tokens`.
inline Windows cut_into_windows(const Tensor& tokens, std::int64_t context) {
  const std::int64_t count = (tokens.numel() - 1) / context;
  if (count < 1) {
    throw std::runtime_error("the data has " + std::to_string(tokens.numel()) + " tokens, but --context " +
                             std::to_string(context) + " needs at least " + std::to_string(context + 1));
  }
  const auto from = [&](int start) { return tokens.narrow(0, start, count * context).view({count, context}); };
  return {from(0), from(1)};
}

}  // namespace gpt2
