#include "tensor/strings.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "base/tokenizer.h"
#include "ir/builder.h"
#include "kerf/tensor/ops.h"
#include "tensor/checks.h"
#include "tensor/trace.h"

namespace kerf::tensor {
namespace {

Tensor Append(ir::Op op, const Values& operands, ir::Attributes attributes = {},
              const std::vector<ir::Type>& declared = {}) {
  return Wrap(
      operands[0].function().Append(op, operands, std::move(attributes), declared).result());
}

ir::Value VectorOf(const Ints& numbers, DType dtype) {
  return ValueOf(Array({std::ssize(numbers)}, std::vector<int64_t>(numbers)).AsType(dtype));
}

int64_t WordsFor(std::string_view token) {
  return text::TokenTable::kEntryHead + ir::CeilDivide(std::ssize(token), 4);
}

}  // namespace

Tensor Hash(const Tensor& x, const Ints& key) {
  Values operands = {ValueOf(x, x.dtype() == DType::kString ? x.dtype() : DType::kInt64)};
  if (!key.empty()) operands.push_back(VectorOf(key, DType::kUInt64));
  return Append(ir::Op::kHash, operands);
}

void Splitting::ForEachToken(std::string_view text,
                             const std::function<void(std::string_view)>& visit) const {
  const int64_t room = 2 * std::ssize(text);  // A space may follow each character.
  std::string bytes(room + text::TokenBuffer::kSlack, '\0');
  text::TokenBuffer token = {bytes.data(), room};
  for (const int64_t width : ngram_widths) {
    text::ForEachNgram({text.data(), text.size(), rules}, width, token, [&] {
      visit({token.bytes, static_cast<size_t>(token.size)});
      return true;
    });
  }
}

Vocabulary::Vocabulary(const std::vector<Entry>& entries) {
  const auto slots = static_cast<int64_t>(std::bit_ceil(2 * entries.size()));
  int64_t next = 1 + 2 * slots, size = next;
  for (const Entry& entry : entries) size += WordsFor(entry.token);
  if (size > INT32_MAX) throw Error("Its vocabulary takes more than the limit of 8 GiB.");
  Array table = Array::Zeros({size}, DType::kUInt32);
  uint32_t* const words = table.data<uint32_t>();
  words[0] = slots;
  for (const auto& [token, number] : entries) {
    const uint64_t hash = text::FarmHash::Of(token.data(), token.size());
    const int64_t slot = text::TokenTable{words, size}.SlotFor(
                             token.data(), static_cast<int64_t>(token.size()), hash) -
                         words;
    if (words[slot + 1] != 0) {
      throw Error(fmt::format(
          "The token {:?} is in its vocabulary twice, or is the mask_token too.", token));
    }
    words[slot] = hash >> 32;
    words[slot + 1] = next;
    words[next] = number;
    words[next + 1] = token.size();
    std::ranges::copy(token, reinterpret_cast<char*>(words + next + text::TokenTable::kEntryHead));
    next += WordsFor(token);
    longest_ = std::max(longest_, std::ssize(token));
  }
  table_ = table;
}

Tensor Vocabulary::Find(const Tensor& texts, int64_t rules) const {
  return Squeeze(Number(texts, {rules}, -1, 1), -1);
}

Tensor Vocabulary::Number(const Tensor& texts, const Splitting& how, int64_t unknown,
                          const Size& length) const {
  return Tokenize(texts, how, unknown, length, /*tallies=*/false);
}

Tensor Vocabulary::Tally(const Tensor& texts, const Splitting& how, int64_t unknown,
                         int64_t depth) const {
  return Tokenize(texts, how, unknown, depth, /*tallies=*/true);
}

Tensor Vocabulary::Tokenize(const Tensor& texts, const Splitting& how, int64_t unknown,
                            const Size& length, bool tallies) const {
  if (texts.dtype() != DType::kString) {
    throw Error(fmt::format("It takes strings, but got {}. Give its Input the dtype \"string\".",
                            DTypeName(texts.dtype())));
  }
  Sizes sizes = texts.sizes();
  sizes.push_back(length);
  return Append(ir::Op::kTokenize,
                {ValueOf(texts), ValueOf(table_), VectorOf(how.ngram_widths, DType::kInt32)},
                ir::Tokenizing{how.rules, tallies, unknown, longest_},
                {ir::Type::Of(DType::kInt32, DimsOf(sizes))});
}

StringList::StringList(const Array& strings) : shape_(strings.shape()) {
  std::vector<uint8_t> bytes;
  std::vector<int64_t> starts = {0};
  for (const StringRef& text : strings.values<StringRef>()) {
    bytes.insert(bytes.end(), text.data, text.data + text.size);
    starts.push_back(std::ssize(bytes));
  }
  bytes.push_back(0);  // An empty weight would have no address.
  bytes_ = Array({std::ssize(bytes)}, bytes);
  starts_ = Array({std::ssize(starts)}, starts);
}

Tensor StringList::All() const { return Reshape(At(Arange(ElementCount(shape_))), shape_); }

Tensor StringList::At(const Tensor& positions) const {
  const Tensor inside = Clip(positions, 0, ElementCount(shape_) - 1);
  return Append(ir::Op::kSubstring, {ValueOf(bytes_), ValueOf(TakeClamped(starts_, inside, 0)),
                                     ValueOf(TakeClamped(starts_, inside + 1, 0))});
}

}  // namespace kerf::tensor
