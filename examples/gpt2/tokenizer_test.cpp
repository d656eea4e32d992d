// The tokenizer's words and merges. The expected words are those of GPT-2's own tokenizer.

#include "tokenizer.hpp"

#include "tests/support/test.hpp"

namespace tenon::test {
namespace {

Words words_of(std::string_view text) {
  Words words;
  gpt2::WordSplitter().split(text, [&](std::string_view word) { words.emplace_back(word); });
  return words;
}

TENON_TEST(tokenizer, splits_by_unicode_classes) {
  BOOST_CHECK((words_of("Wait….") == Words{"Wait", "…."}));
  BOOST_CHECK((words_of("“naïve”—x² ٣٤ 🙂!") == Words{"“", "naïve", "”—", "x", "²", " ٣٤", " 🙂!"}));
  BOOST_CHECK((words_of("I'll  go\u00a0on\n\n") == Words{"I", "'ll", " ", " go", "\u00a0", "on", "\n\n"}));
  BOOST_CHECK((words_of("caf\xe9 au\xc3") == Words{"caf", "\xe9", " au", "\xc3"}));
}

TENON_TEST(tokenizer, merges_the_earliest_token_first_in_words_of_any_length) {
  nlohmann::json vocabulary = nlohmann::json::parse(gpt2::Tokenizer::of_bytes().vocabulary_json());
  for (const char* token : {"bc", "ab", "abc", "<|endoftext|>"}) vocabulary.emplace(token, vocabulary.size());
  const gpt2::Tokenizer tokenizer = gpt2::Tokenizer::from_json(vocabulary);
  BOOST_CHECK((tokenizer.encode("ababcbc") == std::vector{257, 258, 256}));
  BOOST_CHECK((tokenizer.encode("ab<|endoftext|>bc") == std::vector{257, 259, 256}));
  std::string long_word;
  for (int i = 0; i < 1000; ++i) long_word += "abc";
  BOOST_CHECK(tokenizer.encode(long_word) == std::vector(1000, 258));
}

}  // namespace
}  // namespace tenon::test
