#include "tests/runtime/random_program.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <random>

#include "base/element.h"
#include "ir/attention.h"
#include "ir/builder.h"
#include "ir/control_flow.h"
#include "tests/runtime/facts.h"

namespace kerf::runtime {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace): programs are formulas in its words.

constexpr double kLargestValue = 64;
constexpr int64_t kMostElements = 1 << 17;
constexpr int64_t kMostInSmallShape = 6000;

// The program is evaluated as it grows, so that it stays well-conditioned: values are bounded, and
// an op that jumps (a comparison, a rounding) is given only values that no rounding has touched.
// Arguments are multiples of 1/4, so sums and products are exact for a while, and ties are common.
class Generator {
 public:
  explicit Generator(uint32_t seed) : random_(seed) {}

  RandomProgram Generate() && {
    Keep(Parameter({DType::kFloat32, AnyShape()}));
    for (int64_t steps = Between(2, 12); steps > 0; --steps) Keep(Step());
    function_->AddResult(pool_.back());
    for (int64_t more = Between(0, 2); more > 0; --more) function_->AddResult(Any());
    if (Chance(2)) AddGradients();
    AddUpdates();
    // In a mean of so many, one wrong term would pass for rounding. This sum is exact.
    const Value first = function_->parameters()[0].value;
    if (first.type().size() > kMostInSmallShape) {
      function_->AddResult(Sum(first, {Between(0, std::min<int64_t>(first.rank() - 1, 1))}));
    }
    return {std::move(function_), std::move(arguments_)};
  }

 private:
  // Chance.

  int64_t Between(int64_t low, int64_t high) { return low + random_() % (high - low + 1); }
  bool Chance(int one_in) { return Between(1, one_in) == 1; }
  template <typename T>
  T OneOf(std::initializer_list<T> choices) {
    return choices.begin()[Between(0, std::ssize(choices) - 1)];
  }
  int64_t Size() { return Chance(60) ? 0 : OneOf({1, 2, 3, 4, 5, 7, 8, 15, 16, 17, 33, 64, 70}); }

  Shape AnyShape() {
    if (Chance(12))
      return OneOf<Shape>({{70001}, {2048, 48}, {1009, 70}, {3, 40000}, {32, 24, 24, 5}});
    Shape shape(Between(0, 4));
    do {
      for (int64_t& size : shape) size = Size();
    } while (ElementCount(shape) > kMostInSmallShape);
    return shape;
  }

  Dims SomeAxes(int64_t rank) {
    Dims axes = AxesBesides(rank);
    std::erase_if(axes, [&](int64_t) { return Chance(2); });
    return axes;
  }

  Dims Shuffled(Dims dims) {
    for (int64_t i = std::ssize(dims) - 1; i > 0; --i) std::swap(dims[i], dims[Between(0, i)]);
    return dims;
  }

  // Values.

  Array Numbers(const Type& type) {
    std::vector<double> numbers(type.size());
    for (double& number : numbers) {
      number = IsFloat(type.dtype) ? Between(-6, 6) / 4.0 : Between(-3, 9) * Between(0, 1);
    }
    return Array(type.shape, numbers).AsType(type.dtype);
  }

  Value Parameter(const Type& type, bool variable = false) {
    const Value value =
        variable || Chance(3) ? function_->AddVariable(type) : function_->AddInput(type);
    arguments_.push_back(Numbers(type));
    facts_.Give(value, arguments_.back());
    return value;
  }

  Value Weight(const Shape& shape, DType dtype) { return Parameter({dtype, shape}, !Chance(4)); }

  Fact& About(Value value) { return facts_.About(value); }
  bool IsBounded(Value value) {
    return value.type().size() <= kMostElements && facts_.IsWithin(value, kLargestValue);
  }
  void Keep(Value value) {
    if (value && IsBounded(value)) pool_.push_back(value);
  }

  // Mostly the latest, so that programs are deep.
  Value Any() { return Chance(3) ? pool_[Between(0, std::ssize(pool_) - 1)] : pool_.back(); }
  Value Exact() {
    const Value x = Any();
    return About(x).exact ? x : Parameter(x.type());
  }
  // An error in float32's last place could round a narrow float the other way.
  static Value Wide(Value x) { return Convert(x, ComputedAs(x.dtype())); }
  DType AnyType(bool (*is_wanted)(DType)) {
    for (;;) {
      const DType dtype = kDTypes[Between(0, kDTypes.size() - 1)].dtype;
      if (is_wanted(dtype)) return dtype;
    }
  }
  Value Real(Value x) {
    if (IsFloat(x.dtype())) return Wide(x);
    const Value real = Convert(x, DType::kFloat32);
    return Apply(Op::kMin, {Apply(Op::kMax, {real, ScalarLike(real, -8)}), ScalarLike(real, 8)});
  }
  Value Float() { return Real(Any()); }

  // A second operand for `x`: an earlier value, or something that broadcasts to it.
  Value Partner(Value x, bool exact) {
    for (const int64_t i : Shuffled(AxesBesides(std::ssize(pool_)))) {
      if (pool_[i].type() == x.type() && (!exact || About(pool_[i]).exact) && Chance(2))
        return pool_[i];
    }
    if (Chance(4)) return ScalarLike(x, OneOf({0, 1, 2, 3, -1}));
    if (Chance(8)) return Constant(*function_, Numbers(x.type()));
    if (Chance(2) && x.rank() > 0) return Weight({x.shape().back()}, x.dtype());
    const Dims axes = Chance(2) ? AxesBesides(x.rank()) : SomeAxes(x.rank());
    return Broadcast(Parameter({x.dtype(), Pick(x.shape(), axes)}), x.shape(), axes);
  }

  Value Binary(Op op, Value x, bool exact) {
    const Value y = Partner(x, exact);
    return Chance(3) ? Apply(op, {y, x}) : Apply(op, {x, y});
  }

  // Steps, each of which returns a new value, or null.

  Value Smooth() {
    const Value x = Float();
    if (Chance(4))
      return Apply(OneOf({Op::kSqrt, Op::kRsqrt, Op::kLog, Op::kLog1p}), {x * x + 0.5});
    if (Chance(8)) return Apply(Op::kPow, {Sigmoid(x) + 0.5, Tanh(Partner(x, false))});
    if (Chance(8)) return Apply(Op::kPow, {x, ScalarLike(x, Between(1, 3))});
    if (Chance(10)) return Apply(Op::kAtan2, {x, Sigmoid(Partner(x, false)) + 0.5});
    if (Chance(8)) return Check(x, Less(Tanh(x), ScalarLike(x, 2)), "{} is no number.");
    if (Chance(6)) return x / (Sigmoid(Partner(x, false)) + 0.5);
    if (Chance(3)) return Apply(OneOf({Op::kExp, Op::kExpm1, Op::kSin, Op::kCos}), {x * 0.25});
    if (Chance(6)) return Apply(Op::kAcosh, {x * x + 1.5});
    if (Chance(2)) {
      return Apply(OneOf({Op::kTan, Op::kSinh, Op::kCosh, Op::kAsin, Op::kAcos, Op::kAtan,
                          Op::kAsinh, Op::kAtanh}),
                   {Tanh(x) * 0.75});
    }
    return Apply(OneOf({Op::kNeg, Op::kAbs, Op::kTanh, Op::kSigmoid, Op::kErf, Op::kRelu, Op::kSilu,
                        Op::kGelu, Op::kGeluTanh, Op::kErfc}),
                 {x});
  }

  Value Arithmetic() {
    return Binary(OneOf({Op::kAdd, Op::kAdd, Op::kSub, Op::kMul, Op::kMul, Op::kMax, Op::kMin}),
                  Float(), false);
  }

  Value Jump() {
    const Value x = Exact();
    if (Chance(4)) return Convert(x, AnyType([](DType) { return true; }));
    if (Chance(2) || x.dtype() == DType::kBool) {
      const Value test =
          Binary(OneOf({Op::kEqual, Op::kNotEqual, Op::kLess, Op::kLessEqual}), x, true);
      if (Chance(3)) return Binary(OneOf({Op::kAnd, Op::kOr, Op::kXor, Op::kMax}), test, true);
      return Select(test, Partner(x, false), x);
    }
    if (IsFloat(x.dtype()) && Chance(2)) {
      if (Chance(4)) return Apply(Op::kRem, {x, ScalarLike(x, 0.75)});
      return Apply(OneOf({Op::kSign, Op::kFloor, Op::kCeil, Op::kRound}), {x});
    }
    const Value n = Convert(x, AnyType(IsInteger));
    if (Chance(4)) return Apply(OneOf({Op::kNeg, Op::kAbs, Op::kSign}), {n});
    if (Chance(3)) return Binary(OneOf({Op::kShiftLeft, Op::kShiftRight}), n, true);
    return Binary(OneOf({Op::kAdd, Op::kSub, Op::kMul, Op::kDiv, Op::kRem, Op::kMin, Op::kXor}), n,
                  true);
  }

  // What float32 computes exactly, or rounds correctly, is then rounded the same way everywhere.
  Value NarrowArithmetic() {
    const Value x = Convert(Real(Exact()), AnyType(IsNarrowFloat));
    if (!About(x).exact) return {};
    if (Chance(8)) return RandomUniform(Parameter({DType::kInt64, {2}}), x.type());
    if (x.rank() > 0 && x.shape().back() < 100 && Chance(2)) {
      if (Chance(3))
        return Chance(2) ? Sum(x, {x.rank() - 1}) : Cumulative(Op::kCumsum, x, x.rank() - 1);
      return Dot(x, Weight({x.shape().back(), Size()}, x.dtype()), {{x.rank() - 1}, {0}},
                 Chance(2) ? x.dtype() : DType::kFloat32);
    }
    if (Chance(4)) return x / 3;
    return Binary(OneOf({Op::kAdd, Op::kSub, Op::kMul, Op::kMax}), x, true);
  }

  // Changes the last bit of the significand, or of the integer.
  Value Bits() {
    const Value x =
        Parameter({AnyType([](DType dtype) { return dtype != DType::kBool; }), Any().shape()}) + 2;
    const Value bits = Bitcast(x, *FindDType(DTypeInfo::kSigned, ByteSize(x.dtype())));
    return Bitcast(Apply(Op::kXor, {bits, ScalarLike(bits, 1)}), x.dtype());
  }

  Value Rearrange() {
    const Value x = Any();
    Shape shape = x.shape();
    if (Chance(3)) return Transpose(x, Shuffled(AxesBesides(x.rank())));
    if (Chance(4)) return Reverse(x, SomeAxes(x.rank()));
    if (Chance(2) && x.rank() < 5) {
      const int64_t axis = Between(0, x.rank());
      shape.insert(shape.begin() + axis, Between(1, 3));
      return Unreduce(x, shape, {axis});
    }
    return Reshape(x, Chance(2) ? Shuffled(shape) : Shape{x.type().size()});
  }

  Value Resize() {
    const Value x = Any();
    Dims low, high, limit, strides;
    for (const int64_t size : x.shape()) {
      low.push_back(Between(0, 2) * Between(0, 1));
      high.push_back(Between(0, 2) * Between(0, 1));
      limit.push_back(std::max<int64_t>(size - high.back(), std::min<int64_t>(size, 1)));
      strides.push_back(OneOf({1, 1, 1, 2, 3}));
    }
    if (Chance(2))
      return Pad(x, low, high, Chance(2) ? ScalarLike(x, 0) : Parameter({x.dtype(), {}}));
    for (size_t i = 0; i < low.size(); ++i) low[i] = std::clamp<int64_t>(limit[i] - 1, 0, low[i]);
    return Slice(x, low, limit, strides);
  }

  Value Assemble() {
    const Value x = Any();
    if (x.rank() == 0) return {};
    const int64_t axis = Between(0, x.rank() - 1);
    if (const int64_t last = x.rank() - 1, half = x.shape()[last] / 2;
        IsFloat(x.dtype()) && Chance(3))
      return Concatenate({-SliceAxis(x, last, half, 2 * half), SliceAxis(x, last, 0, half)}, axis);
    Type other = x.type();
    other.shape[axis] = Between(0, 3);
    return Concatenate({x, Parameter(other), Chance(2) ? x : Iota(*function_, other, {axis})},
                       axis);
  }

  Value Index(const Shape& shape) {
    return Parameter({OneOf({DType::kInt32, DType::kInt64}), shape});
  }

  Value GatherOrScatter() {
    const Value x = Wide(Any());
    if (x.rank() == 0 || IsEmpty(x)) return {};
    const int64_t axis = Between(0, x.rank() - 1);
    const Indexing at = {axis, Between(0, axis) * Between(0, 1)};
    const Shape picks(Between(0, x.rank() < 4 ? 2 : 1), Between(1, 5));
    std::vector<Value> indices(Between(1, std::min<int64_t>(x.rank() - axis, 2)));
    for (Value& index : indices)
      index = Index(Join({x.shape().begin(), x.shape().begin() + at.batch}, picks));
    const Value picked = Gather(x, indices, at);
    if (Chance(3) || picked.type().size() > kMostElements) return picked;
    const Op op = x.dtype() == DType::kBool
                      ? OneOf({Op::kScatterSet, Op::kScatterMax})
                      : OneOf({Op::kScatterSet, Op::kScatterAdd, Op::kScatterMul, Op::kScatterMax,
                               Op::kScatterMin});
    return Scatter(op, Chance(4) ? ZerosLike(x) : x, Chance(4) ? picked : Parameter(picked.type()),
                   indices, at);
  }

  Value AtAnOffset() {
    const Value x = Any();
    const Dims axes = SomeAxes(x.rank());
    Shape shape = x.shape();
    std::vector<Value> starts;
    for (const int64_t axis : axes) {
      shape[axis] = Between(std::min<int64_t>(shape[axis], 1), shape[axis]);
      starts.push_back(Index({}));
    }
    if (Chance(2)) return DynamicSlice(x, starts, axes, shape);
    const Value part = Chance(2) ? Parameter({x.dtype(), shape}) : Slice(x, Dims(x.rank()), shape);
    return UpdateSlice(x, part, starts, axes);
  }

  Value AlongAnAxis() {
    const Value x = Exact();
    if (x.rank() == 0) return {};
    const int64_t last = x.shape().back(), axis = Between(0, x.rank() - 1);
    if (Chance(3)) {
      const Ranked ranked =
          Chance(2) ? Sort(x, Chance(2)) : TopK(x, Between(0, std::min<int64_t>(last, 9)));
      return Chance(3) ? ranked.positions : ranked.values;
    }
    if (Chance(2) && last > 0 && last < 100) {
      const auto [real, imaginary] = Rfft(Real(x) * 0.125);
      if (Chance(2)) return Irfft({real, Tanh(real) + imaginary}, last);
      return real + imaginary;
    }
    Op op = OneOf({Op::kCumsum, Op::kCumprod});
    // A long product of floats near 1 adds up all their rounding errors.
    if (!IsInteger(x.dtype()) && x.shape()[axis] > 1000) op = Op::kCumsum;
    return Cumulative(op, IsInteger(x.dtype()) ? x : Tanh(Real(x)), axis, Chance(2));
  }

  // Which way they go depends on an integer, which neither rounding nor a nudge can change.
  Value BranchOrLoop() {
    using State = const std::vector<Value>&;
    const Value x = Float(), count = Parameter({DType::kInt32, {}});
    if (x.type().size() > 3000) return {};
    const Value y = Partner(x, false);
    const Value kernel =
        x.rank() > 0 ? Weight({x.shape().back(), x.shape().back()}, x.dtype()) : Value();
    const auto mix = [&](Value h) {
      return Tanh((kernel ? Dot(h, kernel * 0.03125, {{x.rank() - 1}, {0}}) : h) + Tanh(y));
    };
    const auto branch = [&](Value n, Value h) {
      return If(
          Less(n, ScalarLike(n, 2)), [&] { return std::vector{mix(h), h}; },
          [&] { return std::vector{h * 0.5, x}; });
    };
    if (Chance(2)) return branch(count, x)[Between(0, 1)];
    if (x.rank() > 0 && !ir::IsEmpty(x) && Chance(3)) {  // Two caches, which are updated in place.
      const auto append = [&](State state) {
        const Value row = Tanh(SliceAxis(state[2], 0, 0, 1));
        return std::vector{state[0] + 1, UpdateSlice(state[1], row, {state[0]}, {0}),
                           UpdateSlice(state[2], row * 0.5, {state[0]}, {0})};
      };
      const std::vector<Value> caches = While(
          {ScalarLike(count, 0), x, Chance(2) ? x : x + y},
          [&](State state) { return Less(state[0], count); }, append, Between(1, 6));
      return caches[1] - caches[2];
    }
    if (x.rank() > 0 && !ir::IsEmpty(x) &&
        Chance(4)) {  // Two in one stack, which split-carries takes apart.
      const int64_t rows = x.shape()[0];
      const auto append = [&](State state) {
        const Value keys = SliceAxis(state[1], 0, 0, rows),
                    values = SliceAxis(state[1], 0, rows, 2 * rows);
        const Value row = Tanh(SliceAxis(values, 0, 0, 1));
        return std::vector{state[0] + 1,
                           Concatenate({UpdateSlice(keys, row, {state[0]}, {0}),
                                        UpdateSlice(values, row * 0.5, {state[0]}, {0})},
                                       0)};
      };
      return While(
          {ScalarLike(count, 0), Concatenate({x, x + y}, 0)},
          [&](State state) { return Less(state[0], count); }, append, Between(1, 6))[1];
    }
    const bool branches = Chance(2);
    const std::vector<Value> last = While(
        {ScalarLike(count, 0), x, x}, [&](State state) { return Less(state[0], count); },
        [&](State state) {
          return std::vector{state[0] + 1, branches ? branch(state[0], state[1])[0] : mix(state[1]),
                             state[1]};
        },
        Between(1, 6));
    return last[Between(1, 2)];
  }

  Value Reduction() {
    const Value x = Wide(Any());
    const Dims axes = SomeAxes(x.rank());
    if (axes.empty() || (x.type().size() == 0 && Chance(2))) return {};
    if (Chance(6) && About(x).exact)
      return ArgReduce(OneOf({Op::kReduceMax, Op::kReduceMin}), x, axes[0]);
    if (Chance(3) || x.dtype() == DType::kBool)
      return Reduce(OneOf({Op::kReduceMax, Op::kReduceMin}), x, axes);
    if (!IsFloat(x.dtype())) return Reduce(OneOf({Op::kReduceSum, Op::kReduceProd}), x, axes);
    const int64_t count = ElementCount(Pick(x.shape(), axes));
    if (Chance(5) && count < 20) return Reduce(Op::kReduceProd, Tanh(x), axes);
    if (Chance(5) && count > 0) {
      Shape kept = x.shape();
      for (const int64_t axis : axes) kept[axis] = 1;
      return x * Rsqrt(Reshape(Mean(x * x, axes), kept) + 0.25);
    }
    if (Chance(3) && count > 0) return x - Unreduce(Mean(x, axes), x.shape(), axes);
    return count > 20 ? Mean(x, axes) : Sum(x, axes);
  }

  Value Composite() {
    const Value x = Float();
    const Dims axes = SomeAxes(x.rank());
    if (Chance(4)) return x * RandomUniform(Parameter({DType::kInt64, {2}}), x.type());
    if (Chance(2)) return Chance(2) ? Softmax(x, axes) : LogSoftmax(x, axes);
    const auto [y, mean, variance] = Normalize(x, axes, 0.25);
    Keep(Chance(2) ? mean : variance);
    return y;
  }

  Value Attend() {
    const int64_t batch = Between(1, 2), groups = Between(1, 2), heads = groups * Between(1, 3);
    const int64_t queries = OneOf({1, 5, 7, 17, 33, 70}),
                  keys = Chance(2) ? queries : OneOf({1, 5, 16, 64, 150});
    const int64_t depth = OneOf({1, 4, 8, 20, 32});
    const DType dtype = Chance(8) ? DType::kFloat64 : DType::kFloat32;
    const auto operand = [&](int64_t steps, int64_t count, int64_t width) {
      if (Chance(4))
        return Transpose(Parameter({dtype, {batch, count, steps, width}}), {0, 2, 1, 3});
      return Parameter({dtype, {batch, steps, count, width}});
    };
    AttentionInputs in = {
        operand(queries, heads, depth), operand(keys, groups, depth),
        operand(keys, groups, Chance(2) ? depth : Between(1, 18)),
        Chance(2) ? Parameter({DType::kInt32, {}}) : Scalar(*function_, 0, DType::kInt32)};
    const Shape scores = {batch, heads, queries, keys};
    for (int64_t more = Between(0, 2); more > 0; --more) {
      Shape shape = scores;
      for (const int64_t axis : SomeAxes(4)) shape[axis] = 1;
      in.modifiers.push_back(Parameter({Chance(3) ? dtype : DType::kBool, shape}));
    }
    if (Chance(3)) return SpelledAttention(in);
    Attending how = {0.25, Chance(2), Chance(4) ? Between(1, 40) : 0, Chance(2)};
    if (!how.averages && Chance(3)) {
      how.dropout = 0.25;
      in.modifiers.push_back(Parameter({DType::kInt32, {batch, heads, queries, 1}}));
    }
    return Attention(in, how);
  }

  // As KerasHub writes it.
  Value SpelledAttention(const AttentionInputs& in) {
    const auto repeated = [&](Value x) {
      const int64_t heads = in.query.shape()[2];
      const Shape& own = x.shape();
      return Reshape(Unreduce(x, {own[0], own[1], own[2], heads / own[2], own[3]}, {3}),
                     {own[0], own[1], heads, own[3]});
    };
    Value scores = Dot(in.query, repeated(in.key), {{3}, {3}, {0, 2}, {0, 2}}) * 0.25, mask;
    for (const Value x : in.modifiers) {
      if (IsFloat(x.dtype())) scores = (scores + x) / 2;
      if (x.dtype() == DType::kBool) mask = x;
    }
    Value weights = Softmax(mask ? Select(mask, scores, ScalarLike(scores, -1e9)) : scores, {3});
    if (mask && Chance(2)) weights = Select(mask, weights, ScalarLike(weights, 0));
    const Value value = repeated(in.value);
    return Chance(2) ? Dot(weights, value, {{3}, {1}, {0, 1}, {0, 2}})
                     : Dot(value, weights, {{1}, {3}, {0, 2}, {0, 1}});
  }

  // What follows a contraction in a network, and what folding and epilogues look for.
  Value WithEpilogue(Value y) {
    for (int64_t ops = Between(0, 4); ops > 0 && IsFloat(y.dtype()) && y.rank() > 0; --ops) {
      if (Chance(3)) {
        y = Apply(OneOf({Op::kRelu, Op::kRelu6, Op::kTanh, Op::kSigmoid, Op::kSilu, Op::kGelu,
                         Op::kGeluTanh}),
                  {y});
        if (Chance(3)) y = Apply(Op::kMin, {y, ScalarLike(y, 1.5)});
      } else {
        y = Binary(OneOf({Op::kAdd, Op::kAdd, Op::kMul, Op::kSub, Op::kMax}), y, false);
      }
    }
    return y;
  }

  Value Product() {
    Value x = Wide(Any());
    if (x.dtype() == DType::kBool || x.type().size() > kMostInSmallShape) return {};
    if (x.rank() > 0 && Chance(2)) {
      if (Chance(4) && IsFloat(x.dtype()) && !IsEmpty(x))
        x = x * Unreduce(Rsqrt(Mean(x * x, {x.rank() - 1}) + 0.25), x.shape(), {x.rank() - 1});
      if (Chance(3)) x = x * Partner(x, false);
      if (Chance(6))
        Keep(Dot(x, Weight({x.shape().back(), Size()}, x.dtype()), {{x.rank() - 1}, {0}}));
      return WithEpilogue(
          Dot(x, Weight({x.shape().back(), Chance(4) ? Between(120, 300) : Size()}, x.dtype()),
              {{x.rank() - 1}, {0}}));
    }
    const Dims paired = Shuffled(SomeAxes(x.rank()));
    const auto split = Between(0, std::ssize(paired));
    Shape shape = Pick(x.shape(), paired);
    for (int64_t more = Between(0, x.rank() < 4 ? 2 : 1); more > 0; --more)
      shape.push_back(Between(1, 5));
    const Dims order = Shuffled(AxesBesides(std::ssize(shape)));
    const Dims moved = InversePermutation(order);
    return WithEpilogue(Dot(x, Weight(Pick(shape, order), x.dtype()),
                            {{paired.begin() + split, paired.end()},
                             {moved.begin() + split, moved.begin() + std::ssize(paired)},
                             {paired.begin(), paired.begin() + split},
                             {moved.begin(), moved.begin() + split}}));
  }

  Value Image() {
    const Value x = Float();
    if (x.rank() >= 3 && x.rank() <= 5 && x.type().size() > 0 && x.type().size() < 3000) return x;
    Shape shape = {Between(1, 3)};
    for (int64_t axes = OneOf({1, 2, 2, 2, 3}), i = 0; i < axes; ++i)
      shape.push_back(Between(1, 14 / axes));
    shape.push_back(OneOf({1, 3, 4, 16, 18, 32}));
    return Parameter({DType::kFloat32, shape});
  }

  Value WindowOver(Value x) {
    const bool pools = Chance(3);
    Window window;
    Dims size, low = {0}, high = {0};
    for (int64_t axis = 1; axis < x.rank() - 1; ++axis) {
      const int64_t dilation = pools || !Chance(4) ? 1 : 2;
      size.push_back(Between(1, std::min<int64_t>(3, (x.shape()[axis] - 1) / dilation + 1)));
      window.strides.push_back(OneOf({1, 1, 2, 3}));
      if (!pools) window.dilations.push_back(dilation);
      window.low.push_back(Between(0, size.back() - 1) * Between(0, 1));
      window.high.push_back(Between(0, size.back() - 1) * Between(0, 1));
      low.push_back(Between(0, 1));
      high.push_back(Between(0, 1));
    }
    if (Chance(3)) x = Chance(2) ? Apply(Op::kRelu, {x}) : x * Partner(x, false);
    if (Chance(3)) x = Pad(x, Join(low, {0}), Join(high, {0}), ScalarLike(x, 0));
    if (pools) {
      if (Chance(2)) return AvgPool(x, size, window);
      if (Chance(3)) x = Apply(Op::kRelu, {x + Weight({x.shape().back()}, x.dtype())});
      const Value y = MaxPool(x, size, window);
      if (About(x).exact && Chance(3)) Keep(y.producer()->results[1]);
      return y;
    }
    const int64_t channels = x.shape().back();
    const int64_t groups = Chance(3) ? (channels % 2 == 0 && Chance(2) ? 2 : channels) : 1;
    const Shape kernel = groups == 1 ? Join(size, {channels, OneOf({1, 5, 16, 20})})
                                     : Join(size, {channels / groups, groups, OneOf({1, 1, 2})});
    const Value y = Conv(x, Weight(kernel, x.dtype()) * 0.25, window);
    if (Chance(8)) return ConvKernelGrad(x, Parameter(y.type()), window, kernel);
    if (Chance(5))
      return WithEpilogue(ConvInputGrad(y, Weight(kernel, x.dtype()), window, x.shape()));
    return WithEpilogue(y);
  }

  Value Windowed() { return WindowOver(Image()); }

  // Windows upon windows over one tall image, which are cut into tiles that overlap.
  Value StackedWindows() {
    const Shape rows = {1, Between(16, 60)};
    const Shape columns(Between(0, 1), Between(3, 8));
    Value x = Parameter({DType::kFloat32, Join(Join(rows, columns), {OneOf({1, 2, 4})})});
    for (int64_t layers = Between(2, 4); layers > 0; --layers) {
      const Value y = WindowOver(x);
      if (y.rank() == x.rank() && y.shape()[0] == 1 && IsBounded(y)) x = y;
    }
    return x;
  }

  // With pixels and channels enough for Winograd's kernels, which round where a plain sum is exact.
  Value BroadConvolution() {
    const Shape image =
        Chance(2) ? Shape{Between(1, 2), Between(25, 29), Between(25, 29), Between(24, 35)}
                  : Shape{Between(20, 24), 6, 6, Between(47, 50)};
    const Shape kernel = {3, 3, image[3], image[3] + Between(0, 3)};
    const int64_t padding = Between(0, 1);
    const Window window = {{1, 1}, {1, 1}, {padding, 1}, {1, padding}};
    const Value x = Parameter({DType::kFloat32, image});
    Value y = Conv(x, Weight(kernel, x.dtype()) * 0.0625, window);
    if (!Chance(3)) y = ConvKernelGrad(x, Parameter(y.type()) * 0.0625, window, kernel);
    About(y).exact = false;
    return WithEpilogue(y);
  }

  Value Escape() {
    const Value x = Float();
    if (Chance(2)) return StopGradient(x);
    const auto first = [](std::span<const Array> arrays) { return std::vector{arrays[0].Clone()}; };
    const Value y = HostCall(*function_, "first", first, {x, Any()}, {x.type()})[0];
    auto backward = std::make_shared<Function>();
    const Value dy = backward->AddInput(x.type());
    backward->AddInput(x.type());
    backward->AddResult(dy * Tanh(backward->AddInput(x.type())));
    const Value z = CustomGradient({y}, {x}, backward)[0];
    const bool is_smooth = About(x).smooth;
    About(z).smooth = is_smooth;
    return z;
  }

  // A masked recurrent cell with a second carry that lags the first, and perhaps a scan within.
  Value Recurrence() {
    Value x = Float();
    if (x.rank() < 2 || x.type().size() > 3000)
      x = Parameter({DType::kFloat32, {Size(), 2, Size()}});
    const Type state = {x.dtype(), {x.shape().begin() + 1, x.shape().end()}};
    const Value kernel = Weight({x.shape().back(), x.shape().back()}, x.dtype());
    const Value bias = Weight({x.shape().back()}, x.dtype());
    const auto cell = [&](const ScanValues& given) {
      const Value h = given.carries[0];
      const Value mixed = Dot(h, kernel * 0.03125, {{state.rank() - 1}, {0}}) + bias;
      Value next = Tanh(mixed + given.sequences[0] + given.carries[1] * 0.25);
      if (Chance(4)) {
        const auto decay = [](const ScanValues& inner) {
          const Value sum = (inner.carries[0] + inner.sequences[0]) * 0.5;
          return ScanValues{{sum}, {sum}};
        };
        const Type row = {state.dtype, {state.shape.begin() + 1, state.shape.end()}};
        next = Scan({{Full(*function_, row, 1)}, {next}}, decay, Chance(2)).sequences[0];
      }
      next = Select(given.sequences[1], next, h);
      return ScanValues{{next, h}, {next, given.sequences[0]}};
    };
    const ScanValues ends = Scan({{Parameter(state), Full(*function_, state, 0)},
                                  {x, Parameter({DType::kBool, {x.shape()[0]}})}},
                                 cell, Chance(2));
    Keep(Chance(2) ? ends.carries[1] : ends.sequences[1]);
    return Chance(2) ? ends.carries[0] : ends.sequences[0];
  }

  Value Step() {
    if (Chance(20)) return Recurrence();
    if (Chance(25)) return BranchOrLoop();
    if (Chance(25)) return Attend();
    if (Chance(50)) return Bits();
    if (Chance(20)) return NarrowArithmetic();
    if (Chance(20)) return AtAnOffset();
    if (Chance(14)) return AlongAnAxis();
    if (Chance(30)) return Escape();
    if (Chance(20)) return StackedWindows();
    if (Chance(300)) return BroadConvolution();
    using G = Generator;
    return (this->*OneOf({&G::Smooth, &G::Arithmetic, &G::Arithmetic, &G::Jump, &G::Rearrange,
                          &G::Resize, &G::Assemble, &G::GatherOrScatter, &G::Reduction,
                          &G::Composite, &G::Product, &G::Windowed}))();
  }

  void AddGradients() {
    const Value y = Any();
    if (!IsFloat(y.dtype()) || !About(y).smooth) return;
    std::vector<Value> xs;
    for (const ir::Parameter& parameter : function_->parameters()) {
      const DType dtype = parameter.value.dtype();
      if (IsFloat(dtype) && !IsNarrowFloat(dtype) && !Chance(4)) xs.push_back(parameter.value);
    }
    // Scaled so that the gradient of a broadcast, which sums over it, stays near 1.
    const Value loss =
        Sum(y * Parameter(y.type()), AxesBesides(y.rank())) / std::sqrt(y.type().size() + 1.0);
    const std::vector<Value> gradients = Gradient(loss, xs);
    for (size_t i = 0; i < xs.size(); ++i) {
      function_->AddResult(gradients[i]);
      pool_.push_back(xs[i] - gradients[i] * 0.5);
    }
  }

  // Any value of a variable's type will do, so updates swap variables and alias results too.
  void AddUpdates() {
    if (Chance(2)) return;
    for (const ir::Parameter& parameter : function_->parameters()) pool_.push_back(parameter.value);
    for (const ir::Parameter& parameter : function_->parameters()) {
      for (const int64_t i : Shuffled(AxesBesides(std::ssize(pool_)))) {
        if (!parameter.is_variable || pool_[i].type() != parameter.value.type()) continue;
        if (!Chance(4)) function_->AddUpdate(parameter.value, pool_[i]);
        break;
      }
    }
  }

  std::mt19937 random_;
  std::unique_ptr<Function> function_ = std::make_unique<Function>();
  std::vector<Array> arguments_;
  Facts facts_{*function_};
  std::vector<Value> pool_;  // What later steps may use.
};

}  // namespace

RandomProgram GenerateProgram(uint32_t seed) { return Generator(seed).Generate(); }

}  // namespace kerf::runtime
