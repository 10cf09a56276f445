// Ops between strings and numbers. A string refers to bytes that an input or a weight holds.
#include <algorithm>

#include "base/limits.h"
#include "base/tokenizer.h"
#include "ir/ops/definition.h"

namespace kerf::ir {
namespace {

void RequireVector(Value x, DType dtype, std::string_view role) {
  Require(x.dtype() == dtype && x.rank() == 1 && x.size(0).constant(),
          "{} must be a vector of {}, of a fixed size", role, DTypeName(dtype));
}

// The result has the axes of the operands from `first` to before `end`, and perhaps one more.
IndexMap MapEachElement(const Instruction& op, size_t first, size_t end) {
  IndexMap map;
  for (int64_t axis = 0; axis < op.operands[first].rank(); ++axis) {
    Accesses accesses(op.operands.size());
    for (size_t i = first; i < end; ++i) accesses[i] = Access{axis};
    map.axes.emplace_back(std::move(accesses));
  }
  map.axes.resize(op.result().rank());
  return map;
}

IndexMap MapFirstOperand(const Instruction& op, size_t /*result*/) {
  return MapEachElement(op, 0, 1);
}
IndexMap MapSubstring(const Instruction& op, size_t /*result*/) { return MapEachElement(op, 1, 3); }

Types InferHash(const Instruction& hash, const Types& /*declared*/) {
  const Value x = hash.operands[0];
  Require(x.dtype() == DType::kString || x.dtype() == DType::kInt64, "takes strings or int64");
  Require(hash.operands.size() == 1 || hash.operands[1].type() == Type{DType::kUInt64, {2}},
          "the key must be u64[2]");
  return {Type::Of(DType::kUInt64, x.sizes())};
}

Arrays EvaluateHash(const Instruction& /*hash*/, const Arrays& operands) {
  const Array& x = operands[0];
  const uint64_t* const key = operands.size() > 1 ? operands[1].data<uint64_t>() : nullptr;
  Array hashes = Array::Uninitialized(x.shape(), DType::kUInt64);
  for (int64_t i = 0; i < x.size(); ++i) {
    hashes.data<uint64_t>()[i] = x.dtype() == DType::kString
                                     ? text::Hash(x.StringAt(i).data(), x.StringAt(i).size(), key)
                                     : text::Hash(x.data<int64_t>()[i], key);
  }
  return {hashes};
}

Types InferTokenize(const Instruction& tokenize, const Types& declared) {
  const Value texts = tokenize.operands[0];
  const auto& how = tokenize.as<Tokenizing>();
  const Sizes stated = OnlyDeclared(declared).sizes();
  Require(texts.dtype() == DType::kString, "takes strings, not {}", DTypeName(texts.dtype()));
  RequireVector(tokenize.operands[1], DType::kUInt32, "the table");
  RequireVector(tokenize.operands[2], DType::kInt32, "the widths");
  RequireWithin("unknown", {how.unknown}, INT32_MAX);
  Require(how.longest >= 0 && how.longest <= limits::kWindowSize, "longest is out of range");
  Require(std::ssize(stated) == texts.rank() + 1, "its result has one more axis than the texts");
  return {Type::Of(DType::kInt32, Join(texts.sizes(), {stated.back()}))};
}

Arrays EvaluateTokenize(const Instruction& tokenize, const Arrays& operands) {
  const auto& how = tokenize.as<Tokenizing>();
  std::string buffer(text::Tokenizer::ScratchBytes(how.longest), '\0');
  const text::Tokenizer tokenizer = {{operands[1].data<uint32_t>(), operands[1].size()},
                                     buffer.data(),
                                     how.longest,
                                     operands[2].data<int32_t>(),
                                     operands[2].size(),
                                     how.rules,
                                     static_cast<int32_t>(how.unknown),
                                     how.tallies};
  Array numbers = Array::Uninitialized(tokenize.result().shape(), DType::kInt32);
  const int64_t length = numbers.shape().back();
  for (int64_t i = 0; const StringRef& each : operands[0].values<StringRef>())
    tokenizer(each.data, each.size, numbers.data<int32_t>() + length * i++, length);
  return {numbers};
}

Types InferSubstring(const Instruction& substring, const Types& /*declared*/) {
  const Value starts = substring.operands[1], ends = substring.operands[2];
  RequireVector(substring.operands[0], DType::kUInt8, "the bytes");
  Require(substring.operands[0].producer() == nullptr ||
              substring.operands[0].ProducedBy(Op::kConstant),
          "the bytes must be a parameter or a constant, which outlives the call");
  Require(starts.dtype() == DType::kInt64 && ends.dtype() == DType::kInt64,
          "the starts and the ends must be int64");
  return {Type::Of(DType::kString, Unify(starts.sizes(), ends.sizes()))};
}

Arrays EvaluateSubstring(const Instruction& /*substring*/, const Arrays& operands) {
  const auto* const bytes = reinterpret_cast<const char*>(operands[0].bytes());
  Array strings = Array::Uninitialized(operands[1].shape(), DType::kString);
  for (int64_t i = 0; i < strings.size(); ++i) {
    const int64_t start =
        std::clamp<int64_t>(operands[1].data<int64_t>()[i], 0, operands[0].size());
    const int64_t end = std::clamp(operands[2].data<int64_t>()[i], start, operands[0].size());
    strings.data<StringRef>()[i] = {bytes + start, static_cast<size_t>(end - start)};
  }
  return {strings};
}

}  // namespace

Definitions StringOps() {
  return {
      {.op = Op::kHash,
       .name = "hash",
       .operands = {1, 2},
       .traits = kRoutine,
       .infer = InferHash,
       .evaluate = EvaluateHash,
       .index_map = MapFirstOperand},
      {.op = Op::kTokenize,
       .name = "tokenize",
       .operands = {3},
       .traits = kRoutine,
       .attributes = Tokenizing(),
       .infer = InferTokenize,
       .evaluate = EvaluateTokenize,
       .index_map = MapFirstOperand},
      {.op = Op::kSubstring,
       .name = "substring",
       .operands = {3},
       .traits = kRoutine,
       .infer = InferSubstring,
       .evaluate = EvaluateSubstring,
       .index_map = MapSubstring},
  };
}

}  // namespace kerf::ir
