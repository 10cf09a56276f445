// Sequences, as lists that exist only while a graph is traced.
#include "base/limits.h"
#include "onnx/node.h"

namespace kerf::onnx {
namespace {

Tensors AsOutput(const TensorList& sequence) { return std::vector<Tensors>{sequence}; }

// `most` is the last position that is allowed, and the one that is meant by default.
ptrdiff_t Position(const Node& x, size_t input, int64_t length, int64_t most) {
  const int64_t given = x.optional(input) ? x.size(input).number() : most,
                position = given < 0 ? given + length : given;
  Require(position >= 0 && position <= most, "Its position is outside the sequence.");
  return position;
}

Tensors At(Node& x) {
  const TensorList items = x.sequence(0);
  return items[Position(x, 1, std::ssize(items), std::ssize(items) - 1)];
}

Tensors Insert(Node& x) {
  TensorList items = x.sequence(0);
  items.insert(items.begin() + Position(x, 2, std::ssize(items), std::ssize(items)), x[1]);
  return AsOutput(items);
}

Tensors Erase(Node& x) {
  TensorList items = x.sequence(0);
  items.erase(items.begin() + Position(x, 1, std::ssize(items), std::ssize(items) - 1));
  return AsOutput(items);
}

// Into parts of the lengths in a list, or all of one length but the last.
Tensors Divide(Node& x) {
  const int64_t axis = x.axis(0);
  const bool keeps_axis = x.flag("keepdims", true) || x.optional(1);
  Sizes lengths = x.optional(1) ? x.sizes(1) : Sizes{1};
  if (!x.optional(1) || x[1].rank() == 0) {
    const int64_t length = lengths[0].number();
    Require(length > 0, "Its parts need a positive length.");
    const int64_t count = x[0].shape(axis) / length + (x[0].shape(axis) % length > 0 ? 1 : 0);
    limits::CheckCount("parts", count);
    lengths.assign(count, length);
  }
  TensorList parts;
  for (Size start = 0; const Size& length : lengths) {
    const Tensor part = Along(x[0], axis, Range{start, start + length});
    parts.push_back(keeps_axis ? part : Squeeze(part, axis));
    start = start + length;
  }
  return AsOutput(parts);
}

Tensors Join(Node& x) {
  return (x.flag("new_axis") ? Stack : Concatenate)(x.sequence(0), x.integer("axis"));
}

// clang-format off
constexpr OperatorRow kRows[] = {
  {"SequenceEmpty",      KERF_FORMULA(x.Ignore("dtype"), AsOutput({}))},
  {"SequenceConstruct",  KERF_FORMULA(AsOutput(x.from(0)))},
  {"SequenceLength",     KERF_FORMULA(Tensor(Array({}, {std::ssize(x.sequence(0))})))},
  {"SequenceAt",         At},
  {"SequenceInsert",     Insert},
  {"SequenceErase",      Erase},
  {"SplitToSequence",    Divide},
  {"ConcatFromSequence", Join},
};
// clang-format on

}  // namespace

std::span<const OperatorRow> SequenceRows() { return kRows; }

}  // namespace kerf::onnx
