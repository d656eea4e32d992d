#pragma once

// GPT-2's byte-pair encoding, from vocab.json alone: tokens were numbered in the order in which they were merged.

#include "words.hpp"

#include <nlohmann/json.hpp>

#include <cstdint>
#include <queue>
#include <stdexcept>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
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
    constexpr std::string_view separator = "<|endoftext|>";
    const auto separator_id = ids_.find(std::string(separator));
    WordSplitter splitter;
    while (true) {
      const std::size_t end = separator_id != ids_.end() ? text.find(separator) : std::string_view::npos;
      splitter.split(text.substr(0, end), [&](std::string_view word) { append_merged(word, ids); });
      if (end == std::string_view::npos) return ids;
      ids.push_back(separator_id->second);
      text.remove_prefix(end + separator.size());
    }
  }

 private:
  /// Starting from bytes, joins the neighbours that make the earliest token, until no two make one.
  void append_merged(std::string_view word, std::vector<std::int32_t>& ids) const {
    // By the first byte of each piece: where it ends, or 0 once it has been joined to the one before; and that one.
    std::vector<std::size_t> ends(word.size());
    std::vector<std::size_t> befores(word.size());
    using Merge = std::tuple<std::int32_t, std::size_t, std::size_t>;  // The token, and its start and end.
    std::priority_queue<Merge, std::vector<Merge>, std::greater<>> merges;
    const auto offer = [&](std::size_t start) {
      if (ends[start] == word.size()) return;
      const std::size_t end = ends[ends[start]];
      const auto found = ids_.find(std::string(word.substr(start, end - start)));
      if (found != ids_.end()) merges.emplace(found->second, start, end);
    };
    for (std::size_t start = word.size(); start-- > 0;) {
      ends[start] = start + 1;
      befores[start] = start - 1;
      offer(start);
    }
    while (!merges.empty()) {
      const auto [id, start, end] = merges.top();
      merges.pop();
      const std::size_t second = ends[start];
      if (second == 0 || second == word.size() || ends[second] != end) continue;  // An earlier merge took a part.
      ends[start] = std::exchange(ends[second], 0);
      if (end < word.size()) befores[end] = start;
      offer(start);
      if (start > 0) offer(befores[start]);
    }
    for (std::size_t start = 0; start < word.size(); start = ends[start]) {
      ids.push_back(ids_.at(std::string(word.substr(start, ends[start] - start))));
    }
  }

  std::string vocabulary_;
  std::vector<std::string> texts_;
  std::unordered_map<std::string, std::int32_t> ids_;
};

}  // namespace gpt2
