#include "passes/vectorize.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "ir/builder.h"
#include "ir/control_flow.h"
#include "ir/index_map.h"
#include "ir/rewriter.h"
#include "ir/symbols.h"
#include "passes/dead_code.h"
#include "passes/invariance.h"

namespace kerf::passes {
namespace {

using ir::Dims;
using ir::Function;
using ir::Instruction;
using ir::Join;
using ir::Op;
using ir::Value;
using Values = std::vector<Value>;

// A value for all the elements of the map: either one for each, along axis 0, or one that they
// share.
struct Batched {
  Value value;
  bool is_mapped = true;
};
using Operands = std::vector<Batched>;

Operands Tagged(const Values& values, bool is_mapped = true) {
  Operands tagged;
  for (const Value value : values) tagged.push_back({value, is_mapped});
  return tagged;
}

Values ValuesOf(const Operands& operands) {
  Values values;
  for (const Batched& x : operands) values.push_back(x.value);
  return values;
}

Dims Shifted(Dims axes) {
  for (int64_t& axis : axes) ++axis;
  return axes;
}

Value MoveAxis(Value x, int64_t from, int64_t to) {
  Dims order = ir::AxesBesides(x.rank(), {from});
  order.insert(order.begin() + to, from);
  return ir::Transpose(x, order);
}

// Makes one axis of `axis` and the next.
Value MergeAxes(Value x, int64_t axis) {
  ir::Sizes sizes = x.sizes();
  sizes[axis + 1] = sizes[axis + 1] * sizes[axis];
  sizes.erase(sizes.begin() + axis);
  return ir::Reshape(x, sizes);
}

// Each element's `x` if its flag is set, and otherwise its `y`.
Value Choose(Value flags, Value x, Value y) {
  return ir::Select(ir::Broadcast(flags, x.sizes(), {0}), x, y);
}

Value Any(Value flags) { return ir::Reduce(Op::kReduceMax, flags, {0}); }

// The attributes of the same op on operands that all have one more leading axis.
std::optional<ir::Attributes> WithLeadingAxis(const Instruction& op) {
  ir::Attributes attributes = op.attributes;
  if (auto* along = std::get_if<ir::Along>(&attributes)) {
    const bool names_every_axis = op.op == Op::kTranspose || op.op == Op::kBroadcast;
    along->axes = Join(names_every_axis ? Dims{0} : Dims(), Shifted(along->axes));
  } else if (auto* normalization = std::get_if<ir::Normalization>(&attributes)) {
    normalization->axes = Shifted(normalization->axes);
  } else if (auto* slice = std::get_if<ir::Strided>(&attributes)) {
    *slice = {Join<ir::Dim>({0}, slice->start), Join({1}, slice->strides)};
  } else if (auto* padding = std::get_if<ir::Padding>(&attributes)) {
    *padding = {Join<ir::Dim>({0}, padding->low), Join<ir::Dim>({0}, padding->high)};
  } else if (auto* indexing = std::get_if<ir::Indexing>(&attributes)) {
    *indexing = {indexing->axis + 1, indexing->batch + 1};
  } else if (auto* running = std::get_if<ir::Running>(&attributes)) {
    ++running->axis;
  } else if (std::holds_alternative<ir::Window>(attributes) || op.op == Op::kHostCall ||
             op.op == Op::kReorder || !op.regions.empty()) {
    return std::nullopt;
  }
  return attributes;
}

// Whether the op takes that operand as one number, whatever the rank of the others.
bool IsScalarSetting(const Instruction& op, size_t operand) {
  if (op.op == Op::kPad || op.op == Op::kDynamicSlice) return operand >= 1;
  return op.op == Op::kUpdateSlice && operand >= 2;
}

// By the position of each result: whether it may differ between elements.
std::vector<bool> MappedResults(const Function& function, const std::vector<bool>& parameters) {
  std::vector<bool> mapped(function.value_count());
  for (size_t i = 0; i < parameters.size(); ++i)
    mapped[function.parameters()[i].value.id()] = parameters[i];
  for (const Instruction& op : function.instructions()) {
    const bool any = std::ranges::any_of(op.operands, [&](Value x) { return mapped[x.id()]; });
    for (const Value y : op.results) mapped[y.id()] = any;
  }
  std::vector<bool> results;
  for (const Value y : function.results()) results.push_back(mapped[y.id()]);
  return results;
}

class Vectorizer {
 public:
  Vectorizer(Function& target, ir::Dim count) : target_(target), count_(std::move(count)) {}

  Operands Inline(const Function& body, const Operands& arguments) {
    Operands known(body.value_count());
    const auto look_up = [&](const Values& values) {
      Operands found;
      for (const Value x : values) found.push_back(known[x.id()]);
      return found;
    };
    for (size_t i = 0; i < arguments.size(); ++i)
      known[body.parameters()[i].value.id()] = arguments[i];
    for (const Instruction& op : body.instructions()) {
      target_.set_scope(op.scope);
      const Operands results = Apply(op, look_up(op.operands));
      for (size_t i = 0; i < op.results.size(); ++i) known[op.results[i].id()] = results[i];
    }
    return look_up(body.results());
  }

  // With the mapped axis, whether the elements differ or not.
  Value Spread(const Batched& x) const {
    return x.is_mapped ? x.value : ir::BroadcastTo(x.value, Join({count_}, x.value.sizes()));
  }
  Values Spread(const Operands& operands) const {
    Values values;
    for (const Batched& x : operands) values.push_back(Spread(x));
    return values;
  }

 private:
  Operands Apply(const Instruction& op, const Operands& in) {
    if (std::ranges::none_of(in, &Batched::is_mapped))
      return Tagged(Clone(op, target_, ValuesOf(in)), /*is_mapped=*/false);
    if (IsPointwise(op.op)) return Tagged(Pointwise(op, in));
    if (op.op == Op::kDot) return {{Dot(op, in[0], in[1])}};
    if (op.op == Op::kGather && !in[0].is_mapped) return {{GatherFromSharedTable(op, in)}};
    if (op.op == Op::kRandomUniform || Has(op.op, ir::kAttends)) return Expanded(op, in);
    if (op.op == Op::kRange) {
      throw Error(fmt::format(
          "In {:?}, a size depends on values that differ between the elements of a Vmap. Pad to a "
          "fixed size there.",
          op.scope));
    }
    if (op.op == Op::kCustomGradient) return Tagged(CustomGradient(op, in));
    if (op.op == Op::kScan) return Scan(op, in);
    // A host would see the extra work that a divergent branch or loop does.
    if (op.op == Op::kIf && !CallsHost(op)) return Tagged(If(op, in));
    if (op.op == Op::kWhile && !CallsHost(op)) return While(op, in);
    if (const std::optional<Values> results = OnLeadingAxis(op, in)) return Tagged(*results);
    if (const std::optional<Values> results = MergedIntoFirstAxis(op, in)) return Tagged(*results);
    if (Has(op.op, ir::kProduct) && op.op != Op::kWinogradConv) return {{GroupedConv(op, in)}};
    return Tagged(InLoop(op, in));
  }

  std::vector<ir::Type> MappedTypes(const Values& values) const {
    std::vector<ir::Type> types;
    for (const Value x : values)
      types.push_back(ir::Type::Of(x.dtype(), Join({count_}, x.sizes())));
    return types;
  }

  Values Pointwise(const Instruction& op, const Operands& in) {
    const std::vector<ir::Type> types = MappedTypes(op.results);
    Values operands;
    for (const Batched& x : in) {
      if (op.operands[operands.size()].rank() > 0) {
        operands.push_back(Spread(x));
      } else {
        operands.push_back(x.is_mapped ? ir::Broadcast(x.value, types[0].sizes(), {0}) : x.value);
      }
    }
    return Clone(op, target_, operands, {.types = types});
  }

  std::optional<Values> OnLeadingAxis(const Instruction& op, const Operands& in) {
    const std::optional<ir::Attributes> attributes = WithLeadingAxis(op);
    if (!attributes) return std::nullopt;
    Values operands;
    for (const Batched& x : in) {
      const bool is_setting = IsScalarSetting(op, operands.size());
      if (is_setting && x.is_mapped) return std::nullopt;
      operands.push_back(is_setting ? x.value : Spread(x));
    }
    return Clone(op, target_, operands,
                 {.attributes = attributes, .types = MappedTypes(op.results)});
  }

  // Where the op treats the indices of its first axis apart, more of them change nothing.
  std::optional<Values> MergedIntoFirstAxis(const Instruction& op, const Operands& in) {
    const ir::IndexMap map = IndexMapOf(op);
    if (!std::holds_alternative<ir::Window>(op.attributes) || map.axes.empty() || !map.axes[0])
      return std::nullopt;
    Values operands;
    for (const std::optional<ir::Access>& access : *map.axes[0]) {
      const Batched& x = in[operands.size()];
      if (access ? access->axis != 0 || !access->is_same_index() : x.is_mapped) return std::nullopt;
      operands.push_back(access ? MergeAxes(Spread(x), 0) : x.value);
    }
    std::vector<ir::Type> types = TypesOf(op.results);
    for (ir::Type& type : types) type = type.WithSize(0, type.sizes()[0] * count_);
    Values results = Clone(op, target_, operands, {.types = types});
    for (size_t i = 0; i < results.size(); ++i)
      results[i] = ir::Reshape(results[i], Join({count_}, op.results[i].sizes()));
    return results;
  }

  // The mapped axis is a batch axis if both sides have it, and otherwise more rows of one side.
  Value Dot(const Instruction& dot, const Batched& lhs, const Batched& rhs) const {
    ir::DotAxes at = dot.as<ir::DotAxes>();
    const DType dtype = dot.result().dtype();
    const int64_t batch = std::ssize(at.lhs_batch);
    const int64_t rows = dot.operands[0].rank() - batch - std::ssize(at.lhs_contract);
    if (lhs.is_mapped)
      at = {Shifted(at.lhs_contract), at.rhs_contract, Shifted(at.lhs_batch), at.rhs_batch};
    if (rhs.is_mapped)
      at = {at.lhs_contract, Shifted(at.rhs_contract), at.lhs_batch, Shifted(at.rhs_batch)};
    if (lhs.is_mapped && rhs.is_mapped) {
      at.lhs_batch = Join({0}, at.lhs_batch);
      at.rhs_batch = Join({0}, at.rhs_batch);
      return ir::Dot(lhs.value, rhs.value, at, dtype);
    }
    if (lhs.is_mapped) return MoveAxis(ir::Dot(lhs.value, rhs.value, at, dtype), batch, 0);
    // With the sides swapped, a matrix times mapped vectors needs no transpose.
    const Value swapped =
        ir::Dot(rhs.value, lhs.value,
                {at.rhs_contract, at.lhs_contract, at.rhs_batch, at.lhs_batch}, dtype);
    const int64_t rank = swapped.rank();
    return ir::Transpose(swapped, Join(Join({batch}, ir::AxesBesides(batch)),
                                       Join(ir::AxesBetween(rank - rows, rank),
                                            ir::AxesBetween(batch + 1, rank - rows))));
  }

  // Each element's channels are a group of their own.
  Value GroupedConv(const Instruction& conv, const Operands& in) {
    NumberFor(conv, count_);
    const int64_t spatial = conv.operands[0].rank() - 2;
    const auto with_groups = [&](ir::Sizes kernel) {
      if (std::ssize(kernel) == spatial + 2) kernel.insert(kernel.end() - 1, 1);
      return kernel;
    };
    // The mapped axis becomes the slow part of an image's channels, or of a kernel's groups. Both
    // are the second axis after the spatial ones, counted from a kernel's first.
    const int64_t place = spatial + 1;
    const bool makes_kernel = conv.op == Op::kConvKernelGrad;
    const auto grouped = [&](size_t operand, bool is_kernel) {
      const ir::Sizes own = conv.operands[operand].sizes();
      const Value x =
          ir::Reshape(Spread(in[operand]), Join({count_}, is_kernel ? with_groups(own) : own));
      return MergeAxes(MoveAxis(x, 0, place), place);
    };
    const Value y = conv.result();
    ir::Sizes apart = makes_kernel ? with_groups(y.sizes()) : y.sizes(), merged = apart;
    merged[place] = merged[place] * count_;
    apart.insert(apart.begin() + place, count_);
    const Value first = grouped(0, false), second = grouped(1, !makes_kernel);
    const Value all =
        Clone(conv, target_, {first, second}, {.types = {{ir::Type::Of(y.dtype(), merged)}}})[0];
    return ir::Reshape(MoveAxis(ir::Reshape(all, apart), place, 0), Join({count_}, y.sizes()));
  }

  // The table is not copied for each element.
  Value GatherFromSharedTable(const Instruction& gather, const Operands& in) const {
    const auto at = gather.as<ir::Indexing>();
    Values indices = Spread({in.begin() + 1, in.end()});
    for (Value& index : indices) index = MoveAxis(index, 0, at.batch);
    return MoveAxis(ir::Gather(in[0].value, indices, at), at.axis, 0);
  }

  Operands Expanded(const Instruction& composite, const Operands& in) {
    Function expansion;
    expansion.set_scope(composite.scope);
    Values inputs;
    for (const Value x : composite.operands) inputs.push_back(expansion.AddInput(x.type()));
    for (const Value y : Expand(composite, inputs)) expansion.AddResult(y);
    return Inline(expansion, in);
  }

  // Calls `each` with one element of the mapped operands, and the others whole.
  static Values WithElements(const Operands& in, const Values& elements,
                             const std::function<Values(const Values&)>& each) {
    Values operands;
    for (auto next = elements.begin(); const Batched& x : in)
      operands.push_back(x.is_mapped ? *next++ : x.value);
    return each(operands);
  }
  static Values MappedAmong(Operands operands) {
    std::erase_if(operands, [](const Batched& x) { return !x.is_mapped; });
    return ValuesOf(operands);
  }

  Values InLoop(const Instruction& op, const Operands& in) {
    const auto once = [&](const Values& operands) { return Clone(op, target_, operands); };
    const auto step = [&](const ir::ScanValues& given) {
      return ir::ScanValues{{}, WithElements(in, given.sequences, once)};
    };
    return ir::Scan({{}, MappedAmong(in)}, step).sequences;
  }

  // The rule is mapped too. An input that the elements share gets the sum of their gradients.
  Values CustomGradient(const Instruction& custom, const Operands& in) {
    const auto first_input = in.begin() + std::ssize(custom.results);
    const Values outputs = Spread({in.begin(), first_input});
    const Operands inputs(first_input, in.end());
    Function rule;
    rule.set_scope(custom.scope);
    Operands parameters = Join(Tagged(Join(outputs, outputs)), inputs);
    for (Batched& x : parameters) x.value = rule.AddInput(x.value.type());
    const auto once = [&](const Values& all) { return ir::Inline(custom.body(), rule, all); };
    const Values gradients = ir::Map(MappedAmong(parameters), [&](const Values& elements) {
      return WithElements(parameters, elements, once);
    });
    for (auto input = parameters.end() - std::ssize(inputs); const Value gradient : gradients) {
      const auto [x, is_mapped] = *input++;
      rule.AddResult(is_mapped ? gradient
                               : (IsFloat(x.dtype()) ? ir::Sum(gradient, {0}) : ir::ZerosLike(x)));
    }
    return ir::CustomGradient(outputs, ValuesOf(inputs), RemoveDeadCode(rule));
  }

  // The loop's operands, with those carries mapped that may come to differ between elements.
  Operands WithCarriesSettled(const Instruction& loop, Operands in) const {
    for (bool has_changed = true; std::exchange(has_changed, false);) {
      std::vector<bool> mapped;
      for (const Batched& x : in) mapped.push_back(x.is_mapped);
      const std::vector<bool> next = MappedResults(loop.body(), mapped);
      const bool trips_differ = loop.op == Op::kWhile && mapped[0];
      for (size_t i = 0; IsCarry(loop, i); ++i) {
        if (mapped[i] || !(next[i] || trips_differ)) continue;
        in[i] = {Spread(in[i])};
        has_changed = true;
      }
    }
    return in;
  }

  // `like`, with other values in its first places.
  static Operands Replaced(Operands like, const Values& first) {
    for (size_t i = 0; i < first.size(); ++i) like[i].value = first[i];
    return like;
  }

  // What an iteration hands on, mapped just where the loop's operands are.
  Values Carries(const Instruction& loop, const Operands& in, const Operands& made) const {
    Values carries;
    for (size_t i = 0; IsCarry(loop, i); ++i)
      carries.push_back(in[i].is_mapped ? Spread(made[i]) : made[i].value);
    return carries;
  }

  Operands Scan(const Instruction& scan, Operands in) {
    in = WithCarriesSettled(scan, in);
    ir::ScanValues initial;
    for (size_t i = 0; i < in.size(); ++i) {
      const auto [x, is_mapped] = in[i];
      if (IsCarry(scan, i)) initial.carries.push_back(x);
      if (IsSequence(scan, i)) initial.sequences.push_back(is_mapped ? MoveAxis(x, 0, 1) : x);
    }
    // A scan that reads no sequence still needs something to run along.
    initial.sequences.push_back(
        ir::Iota(target_, ir::Type::Of(DType::kInt32, {LengthOf(scan)}), {0}));
    Operands results;
    const auto step = [&](const ir::ScanValues& given) {
      const Values elements(given.sequences.begin(), given.sequences.end() - 1);
      results = Inline(scan.body(), Replaced(in, Join(given.carries, elements)));
      return ir::ScanValues{Carries(scan, in, results),
                            ValuesOf({results.begin() + CarryCount(scan), results.end()})};
    };
    const auto [carries, sequences] = ir::Scan(initial, step, scan.as<ir::Recurrence>().backwards);
    results = Replaced(results, Join(carries, sequences));
    for (size_t i = 0; i < results.size(); ++i) {
      auto& [y, is_mapped] = results[i];
      if (IsCarry(scan, i)) {
        is_mapped = in[i].is_mapped;
      } else if (is_mapped) {
        y = MoveAxis(y, 1, 0);
      }
    }
    return results;
  }

  // The region's results for the elements that are `active`, of which there must be one. The others
  // repeat that one's work. So they fail no check, keep no loop going and give no gradient a NaN,
  // as their own operands might.
  Values ForActive(Value active, const Function& region, Operands in) {
    const Value leader = ir::ArgReduce(Op::kReduceMax, ir::Convert(active, DType::kInt32), 0);
    for (auto& [x, is_mapped] : in) {
      if (is_mapped) x = Choose(active, x, ir::Gather(x, leader, 0));
    }
    return Spread(Inline(region, in));
  }

  Values If(const Instruction& branch, const Operands& in) {
    const auto [condition, diverges] = in[0];
    if (!diverges) {
      const auto take = [&](size_t region) { return Spread(Inline(*branch.regions[region], in)); };
      return ir::If(condition, [&] { return take(0); }, [&] { return take(1); });
    }
    const auto zeros = [&] {
      Values values;
      for (const ir::Type& type : MappedTypes(branch.results))
        values.push_back(ir::Full(target_, type, 0));
      return values;
    };
    const auto take = [&](size_t region, Value active) {
      return ir::If(
          Any(active), [&] { return ForActive(active, *branch.regions[region], in); }, zeros);
    };
    Values results = take(0, condition);
    const Values others = take(1, ir::Equal(condition, ir::ScalarLike(condition, 0)));
    for (size_t i = 0; i < results.size(); ++i)
      results[i] = Choose(condition, results[i], others[i]);
    return results;
  }

  // Where the elements' trips differ, it runs until the last is done, and the others keep their
  // state.
  Operands While(const Instruction& loop, Operands in) {
    in = WithCarriesSettled(loop, in);
    const auto [carries, most_trips] = loop.as<ir::Repetition>();
    const bool diverges = in[0].is_mapped;
    const auto goes_on = [&](const Values& state) { return diverges ? Any(state[0]) : state[0]; };
    const auto iterate = [&](const Values& state) {
      if (!diverges) return Carries(loop, in, Inline(loop.body(), Replaced(in, state)));
      Values next = ForActive(state[0], loop.body(), Replaced(in, state));
      for (size_t i = 0; i < next.size(); ++i) next[i] = Choose(state[0], next[i], state[i]);
      return next;
    };
    const Operands state(in.begin(), in.begin() + carries);
    return Replaced(state, ir::While(ValuesOf(state), goes_on, iterate,
                                     most_trips > 0 ? std::optional(most_trips) : std::nullopt));
  }

  Function& target_;
  const ir::Dim count_;
};

}  // namespace

std::unique_ptr<Function> Vectorize(const Function& body, const ir::Dim& count) {
  Function vectorized;
  Operands arguments;
  for (const auto& [x, name, is_variable] : body.parameters()) {
    arguments.push_back(
        {is_variable ? vectorized.AddVariable(x.type(), name)
                     : vectorized.AddInput(ir::Type::Of(x.dtype(), Join({count}, x.sizes())), name),
         !is_variable});
  }
  if (count == 0) {
    for (const Value y : body.results())
      vectorized.AddResult(
          ir::Full(vectorized, ir::Type::Of(y.dtype(), Join({count}, y.sizes())), 0));
  } else {
    Vectorizer vectorizer(vectorized, count);
    for (const Value y : vectorizer.Spread(vectorizer.Inline(body, arguments)))
      vectorized.AddResult(y);
  }
  return RemoveDeadCode(vectorized);
}

}  // namespace kerf::passes
