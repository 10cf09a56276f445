// Ops between strings and numbers, inside a trace.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "kerf/tensor/tensor.h"

namespace kerf::tensor {

// TensorFlow's hash of each string, or of each integer as it is written, as uint64. It is SipHash
// if there is a key, of two numbers, and otherwise FarmHash.
Tensor Hash(const Tensor& x, const Ints& key = {});

// How text is cut into tokens.
struct Splitting {
  int64_t rules = 0;  // A sum of text::Rule.
  Ints ngram_widths = 1;

  void ForEachToken(std::string_view text,
                    const std::function<void(std::string_view)>& visit) const;
};

// Tokens and their numbers, in the form that a program searches.
class Vocabulary {
 public:
  struct Entry {
    std::string_view token;
    int64_t number;
  };
  // Throws Error if a token comes twice.
  explicit Vocabulary(const std::vector<Entry>& entries = {});

  // The results are int32. The first has the shape of `texts`, and the others a further axis.

  // The number of each whole text, or -1.
  Tensor Find(const Tensor& texts, int64_t rules = 0) const;
  // The numbers of each text's first tokens, and zeros after its last.
  Tensor Number(const Tensor& texts, const Splitting& how, int64_t unknown,
                const Size& length) const;
  // How many of each text's tokens have each number below `depth`.
  Tensor Tally(const Tensor& texts, const Splitting& how, int64_t unknown, int64_t depth) const;

 private:
  Tensor Tokenize(const Tensor& texts, const Splitting& how, int64_t unknown, const Size& length,
                  bool tallies) const;

  Tensor table_;
  int64_t longest_ = 0;
};

// Strings as weights, which hold their bytes and no address.
class StringList {
 public:
  explicit StringList(const Array& strings);

  Tensor All() const;
  // A position outside the list is clamped into it.
  Tensor At(const Tensor& positions) const;

 private:
  Shape shape_;
  Tensor bytes_, starts_;
};

}  // namespace kerf::tensor
