#include "passes/split_carries.h"

#include <algorithm>

#include "ir/builder.h"
#include "ir/control_flow.h"
#include "ir/rewriter.h"
#include "passes/simplify.h"

namespace kerf::passes {
namespace {

using ir::Instruction;
using ir::Op;
using ir::Value;
using Values = std::vector<Value>;

// How a value is put together by concatenations and reshapes.
class Assembly {
 public:
  Assembly(Value whole, bool is_split) : whole_(whole) {
    if (!is_split || !(whole.ProducedBy(Op::kConcatenate) || whole.ProducedBy(Op::kReshape)))
      return;
    for (const Value part : whole.producer()->operands) inner_.emplace_back(part, is_split);
  }

  Values parts() const {
    Values all;
    for (const Assembly& inner : inner_) all = ir::Join(std::move(all), inner.parts());
    return inner_.empty() ? Values{whole_} : all;
  }

  // The same parts of another value of that type.
  Values TakeApart(Value x) const {
    if (inner_.empty()) return {x};
    if (whole_.ProducedBy(Op::kReshape))
      return inner_[0].TakeApart(Reshape(x, inner_[0].whole_.sizes()));
    const int64_t axis = whole_.producer()->axes()[0];
    Values all;
    for (ir::Dim start = 0; const Assembly& inner : inner_) {
      const ir::Dim limit = start + inner.whole_.size(axis);
      all = ir::Join(std::move(all), inner.TakeApart(SliceAxis(x, axis, start, limit)));
      start = limit;
    }
    return all;
  }

  // From the next of some parts.
  Value PutTogether(Values::const_iterator& next) const {
    if (inner_.empty()) return *next++;
    Values operands;
    for (const Assembly& inner : inner_) operands.push_back(inner.PutTogether(next));
    return Clone(*whole_.producer(), operands[0].function(), operands)[0];
  }

 private:
  Value whole_;
  std::vector<Assembly> inner_;
};

bool UpdatesPartOf(Value carry, Value part) {
  if (part.producer() == nullptr || !Has(part.producer()->op, ir::kUpdatesFirstOperand))
    return false;
  Value old = part.producer()->operands[0];
  while (old.ProducedBy(Op::kSlice) || old.ProducedBy(Op::kReshape))
    old = old.producer()->operands[0];
  return old == carry;
}

class Splitter {
 public:
  explicit Splitter(const Instruction& loop) : loop_(loop) {
    for (size_t i = 0; IsCarry(loop, i); ++i) {
      const Value carry = loop.body().parameters()[i].value, next = loop.body().results()[i];
      const Values parts = Assembly(next, /*is_split=*/true).parts();
      const bool is_split = parts != Values{next} &&
                            std::ranges::any_of(parts, std::bind_front(UpdatesPartOf, carry));
      carries_.emplace_back(next, is_split);
      has_split_ |= is_split;
      count_ += is_split ? std::ssize(parts) : 1;
    }
  }

  bool has_split() const { return has_split_; }

  Values Append(const Values& operands, ir::Function& function) const {
    ir::Attributes attributes = loop_.attributes;
    (loop_.op == Op::kWhile ? std::get<ir::Repetition>(attributes).carries
                            : std::get<ir::Recurrence>(attributes).carries) = count_;
    return Joined(function.Append(loop_.op, Parted(operands), attributes, {}, {Body()}).results);
  }

 private:
  // Each takes a list that begins with the carries.
  Values Parted(const Values& values) const {
    Values parts;
    for (size_t i = 0; i < values.size(); ++i)
      parts = ir::Join(std::move(parts),
                       i < carries_.size() ? carries_[i].TakeApart(values[i]) : Values{values[i]});
    return parts;
  }
  Values Joined(const Values& parts) const {
    Values values;
    auto next = parts.begin();
    for (const Assembly& carry : carries_) values.push_back(carry.PutTogether(next));
    values.insert(values.end(), next, parts.end());
    return values;
  }

  std::shared_ptr<const ir::Function> Body() const {
    ir::Function body;
    Values parameters;
    for (const Assembly& carry : carries_) {
      for (const Value part : carry.parts()) parameters.push_back(body.AddInput(part.type()));
    }
    for (const ir::Parameter& other :
         std::span(loop_.body().parameters()).subspan(carries_.size())) {
      const ir::Type& type = other.value.type();
      parameters.push_back(other.is_variable ? body.AddVariable(type, other.name)
                                             : body.AddInput(type, other.name));
    }
    for (const Value result : Parted(Inline(loop_.body(), body, Joined(parameters))))
      body.AddResult(result);
    return Simplify(body);
  }

  const Instruction& loop_;
  std::vector<Assembly> carries_;
  int64_t count_ = 0;
  bool has_split_ = false;
};

}  // namespace

std::unique_ptr<ir::Function> SplitCarries(const ir::Function& function) {
  bool has_split = false;
  auto split =
      ir::Rewrite(function, [&](const Instruction& op, const Values& in, ir::Function& target) {
        const Splitter splitter(op);
        has_split |= splitter.has_split();
        return splitter.has_split() ? splitter.Append(in, target) : Values();
      });
  return has_split ? Simplify(*split) : std::move(split);
}

}  // namespace kerf::passes
