// Strings through compiled code, beside plain C++. The conformance cases have TensorFlow's answers.
#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include <map>
#include <random>

#include "kerf/graph/network.h"
#include "kerf/graph/registry.h"
#include "kerf/layers/layers.h"
#include "kerf/tensor/ops.h"
#include "tests/graph/expectations.h"

namespace kerf::test {
namespace {

namespace L = layers;

std::vector<std::string> RandomTexts(std::mt19937& random, int count, int longest) {
  constexpr std::string_view kBytes("abAB.'  \t\n\0\xc3\xa9\xff", 14);
  std::vector<std::string> texts(count);
  for (std::string& text : texts) {
    for (size_t left = random() % (longest + 1); left > 0; --left)
      text += kBytes[random() % kBytes.size()];
  }
  return texts;
}

std::vector<std::string> WordsOf(std::string text) {
  std::erase_if(text, absl::ascii_ispunct);
  return absl::StrSplit(absl::AsciiStrToLower(text), absl::ByAsciiWhitespace(), absl::SkipEmpty());
}

TEST(TextVectorization, NumbersRandomBytesAsAMapDoes) {
  for (uint32_t seed = 0; seed < 4; ++seed) {
    std::mt19937 random(seed);
    std::vector<std::string> vocabulary;
    std::map<std::string, int> numbers;
    for (const std::string& word : WordsOf(RandomTexts(random, 1, 900)[0] + " a")) {
      if (numbers.emplace(word, numbers.size() + 2).second) vocabulary.push_back(word);
    }
    const std::vector<std::string> texts = RandomTexts(random, 300, 40);
    const int64_t length = 1 + 3 * int64_t{seed};
    std::vector<double> want;
    for (const std::string& text : texts) {
      std::vector<double> row;
      for (const std::string& word : WordsOf(text))
        row.push_back(numbers.contains(word) ? numbers[word] : 1);
      row.resize(length);
      want.insert(want.end(), row.begin(), row.end());
    }
    const Ref<Layer> layer =
        L::TextVectorization({.output_sequence_length = length, .vocabulary = vocabulary});
    EXPECT_TRUE(Near(layer(Array::Strings(texts)), want)) << seed;
  }
}

TEST(TextVectorization, TellsLongWordsApartByAnyByte) {
  std::vector<std::string> vocabulary;
  std::string text;
  std::vector<double> want;
  for (size_t size = 1; size < 400; size += 1 + size / 20) {
    vocabulary.emplace_back(size, 'z');
    text += fmt::format("{0} {1}`{2} {1}a{2} ", vocabulary.back(), std::string(size / 2, 'z'),
                        std::string((size - 1) / 2, 'Z'));
    // Without its mark, the second word is one letter shorter than the first.
    const auto shorter = std::ranges::find(vocabulary, size - 1, &std::string::size);
    want.push_back(static_cast<double>(vocabulary.size() + 1));
    if (size > 1)
      want.push_back(shorter == vocabulary.end() ? 1 : static_cast<double>(vocabulary.size()));
    want.push_back(1);
  }
  EXPECT_TRUE(Near(L::TextVectorization({.vocabulary = vocabulary})(Array::Strings({text})), want));
}

TEST(StringLookup, GivesBackTheStringsThatItNumbered) {
  const std::vector<std::string> towns = {"Zürich", "two\nlines", " ", ""};
  const Ref<Layer> forwards =
      DeserializeLayer(SerializeLayer(*L::StringLookup({.vocabulary = towns})));
  const Tensor numbers = forwards(Array::Strings({"", "York", "two\nlines", "Zürich"}));
  EXPECT_TRUE(Near(numbers, {4, 0, 2, 1}));
  const Array back = L::StringLookup({.vocabulary = towns, .invert = true})(numbers).ToArray();
  for (int64_t i = 0; const char* want : {"", "[UNK]", "two\nlines", "Zürich"})
    EXPECT_EQ(back.StringAt(i++), want);
}

TEST(Strings, AreRefusedWhereNumbersAreNeeded) {
  const Tensor text = Input({1}, {.dtype = DType::kString});
  EXPECT_REFUSED(L::Dense(1, {.name = "head"})(text), "head");
  EXPECT_REFUSED(text + text, "StringLookup");
  EXPECT_REFUSED(L::StringLookup({.vocabulary = {"a", "b", "a"}})(text), "\"a\"");
  EXPECT_REFUSED(
      L::StringLookup({.num_oov_indices = 0, .vocabulary = {"a"}})(Array::Strings({"b"})),
      "vocabulary");
}

}  // namespace
}  // namespace kerf::test
