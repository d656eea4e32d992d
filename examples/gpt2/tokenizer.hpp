#pragma once

// GPT-2's byte-pair encoding, from vocab.json alone: tokens were numbered in the order in which they were merged.

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <limits>
#include <stdexcept>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace gpt2 {

/// How vocab.json spells each byte: a visible Latin-1 one as itself, and the others as U+0100 and up.
inline std::vector<std::string> byte_spellings() {
  std::vector<std::string> spellings;
  int spare = 0x100;
  for (int byte = 0; byte < 256; ++byte) {
    const bool is_visible = (byte > ' ' && byte <= '~') || (byte > 0xA0 && byte != 0xAD);
    const int code = is_visible ? byte : spare++;
    spellings.push_back(
        code < 0x80 ? std::string{static_cast<char>(code)}
                    : std::string{static_cast<char>(0xC0 | code >> 6), static_cast<char>(0x80 | (code & 0x3F))});
  }
  return spellings;
}

/// The length of the first word, within which merges stay: a contraction, or a run of letters, digits, marks or white
/// space, with the space before it. Unlike GPT-2, this takes all that is not ASCII for letters.
inline std::size_t first_word_length(std::string_view text) {
  for (const std::string_view contraction : {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"}) {
    if (text.starts_with(contraction)) return contraction.size();
  }
  enum Kind : std::uint8_t { Letter, Digit, Space, Mark };
  const auto kind = [&](std::size_t at) {
    const auto byte = static_cast<unsigned char>(text[at]);
    if (byte >= 0x80 || std::isalpha(byte) != 0) return Letter;
    if (std::isdigit(byte) != 0) return Digit;
    return std::isspace(byte) != 0 ? Space : Mark;
  };
  constexpr std::size_t longest = 256;  // Merging takes quadratic time.
  const std::size_t start = text.size() > 1 && text[0] == ' ' && kind(1) != Space ? 1 : 0;
  std::size_t end = start + 1;
  while (end < std::min(text.size(), longest) && kind(end) == kind(start)) ++end;
  const bool leaves_a_space = kind(start) == Space && end > 1 && end < text.size();
  return leaves_a_space ? end - 1 : end;
}

class Tokenizer {
 public:
  /// One token for each byte, and no merges.
  static Tokenizer of_bytes() {
    nlohmann::json vocabulary;
    for (const std::string& spelling : byte_spellings()) vocabulary.emplace(spelling, vocabulary.size());
    return from_json(vocabulary);
  }

  static Tokenizer from_json(const nlohmann::json& vocabulary) {
    std::unordered_map<std::string, char> bytes;
    for (const std::string& spelling : byte_spellings()) {
      if (!vocabulary.contains(spelling)) throw std::runtime_error("there is no token for the byte " + spelling);
      bytes.emplace(spelling, static_cast<char>(bytes.size()));
    }
    Tokenizer tokenizer;
    tokenizer.vocabulary_ = vocabulary.dump();
    tokenizer.texts_.resize(vocabulary.size());
    for (const auto& [spelling, id] : vocabulary.items()) {
      if (!id.is_number_unsigned() || id >= vocabulary.size() || !tokenizer.texts_[id].empty()) {
        throw std::runtime_error("the id of \"" + spelling + "\" is " + id.dump() + ", but ids must count up from 0");
      }
      std::string& text = tokenizer.texts_[id];
      for (std::size_t at = 0; at < spelling.size();) {
        const std::string letter = spelling.substr(at, static_cast<unsigned char>(spelling[at]) < 0x80 ? 1 : 2);
        // A token that was added by hand is plain text.
        text += bytes.contains(letter) ? std::string{bytes[letter]} : letter;
        at += letter.size();
      }
      tokenizer.ids_.emplace(text, id);
    }
    return tokenizer;
  }

  const std::string& vocabulary_json() const { return vocabulary_; }
  std::int64_t size() const { return std::ssize(texts_); }
  const std::string& decode(std::int64_t id) const { return texts_.at(id); }

  std::vector<std::int32_t> encode(std::string_view text) const {
    std::vector<std::int32_t> ids;
    while (!text.empty()) {
      const std::string_view word = text.substr(0, first_word_length(text));
      for (const std::string& piece : merged(word)) ids.push_back(ids_.at(piece));
      text.remove_prefix(word.size());
    }
    return ids;
  }

 private:
  /// Starting from bytes, joins the neighbours that make the earliest token, until no two make one.
  std::vector<std::string> merged(std::string_view word) const {
    std::vector<std::string> pieces;
    for (const char byte : word) pieces.emplace_back(1, byte);
    while (true) {
      std::int64_t best = 0;
      std::int64_t best_id = size();
      for (std::int64_t i = 1; i < std::ssize(pieces); ++i) {
        const auto found = ids_.find(pieces[i - 1] + pieces[i]);
        if (found != ids_.end() && found->second < best_id) std::tie(best, best_id) = std::pair(i, found->second);
      }
      if (best == 0) return pieces;
      pieces[best - 1] += pieces[best];
      pieces.erase(pieces.begin() + best);
    }
  }

  std::string vocabulary_;
  std::vector<std::string> texts_;
  std::unordered_map<std::string, std::int32_t> ids_;
};

}  // namespace gpt2
