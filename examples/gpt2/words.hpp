#pragma once

// Splits text as GPT-2 does before it merges bytes: into contractions, and runs of letters, digits, marks or white
// space, each with the space before it.

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>

namespace gpt2 {

class WordSplitter {
 public:
  WordSplitter() {
    // PCRE2's \s also takes U+180E, which Unicode no longer counts as white space.
    constexpr std::string_view pattern =
        R"('(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\p{WSpace}\p{L}\p{N}]+|\p{WSpace}+(?!\P{WSpace})|\p{WSpace}+)";
    int error = 0;
    PCRE2_SIZE at = 0;
    code_.reset(pcre2_compile(units(pattern), pattern.size(), PCRE2_UTF | PCRE2_ANCHORED, &error, &at, nullptr));
    if (!code_) throw std::runtime_error("PCRE2 cannot compile GPT-2's pattern: error " + std::to_string(error));
    match_.reset(pcre2_match_data_create_from_pattern(code_.get(), nullptr));
  }

  /// Calls `take` with each word. A byte that is not UTF-8 is a word of its own.
  template <class Take>
  void split(std::string_view text, const Take& take) {
    while (!text.empty()) {
      // This match checks the encoding of all the rest, so that the others need not.
      const int status = match(text, 0);
      const bool is_utf8 = status > PCRE2_ERROR_UTF8_ERR1 || status < PCRE2_ERROR_UTF8_ERR21;
      std::string_view valid = text.substr(0, is_utf8 ? text.size() : pcre2_get_startchar(match_.get()));
      text.remove_prefix(valid.size());
      while (!valid.empty()) {
        if (const int found = match(valid, PCRE2_NO_UTF_CHECK); found < 0) {
          throw std::runtime_error("PCRE2 cannot split the text: error " + std::to_string(found));
        }
        const std::size_t length = pcre2_get_ovector_pointer(match_.get())[1];
        take(valid.substr(0, length));
        valid.remove_prefix(length);
      }
      if (text.empty()) return;
      take(text.substr(0, 1));
      text.remove_prefix(1);
    }
  }

 private:
  static PCRE2_SPTR units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

  int match(std::string_view text, std::uint32_t options) {
    return pcre2_match(code_.get(), units(text), text.size(), 0, options, match_.get(), nullptr);
  }

  std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code_{nullptr, pcre2_code_free};
  std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match_{nullptr, pcre2_match_data_free};
};

}  // namespace gpt2
