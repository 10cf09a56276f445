// Vmap is the IR's `map`. The rest is built from that and from the gradient of a scalar, so an op
// needs no rule but its gradient's.
#include "kerf/tensor/transforms.h"

#include <fmt/format.h>

#include "ir/builder.h"
#include "ir/control_flow.h"
#include "ir/dependence.h"
#include "kerf/tensor/linalg.h"
#include "kerf/tensor/ops.h"
#include "tensor/gradient_of.h"
#include "tensor/lazy.h"
#include "tensor/promotion.h"

namespace kerf::tensor {
namespace {

// A function's arguments, and the sequences that those which are mapped come from.
class MappedArguments {
 public:
  MappedArguments(const Tensors& arguments, const VmapOptions& options) : arguments_(arguments) {
    const auto& axes = options.in_axes;
    if (axes.size() != 1 && axes.size() != arguments.size()) {
      throw Error(fmt::format("Vmap has {} in_axes, but its function was given {} arguments.",
                              axes.size(), arguments.size()));
    }
    for (size_t i = 0; i < arguments.size(); ++i)
      arguments.at(i).ForEach([&](const Tensor& x) { Add(x, axes[axes.size() == 1 ? 0 : i], i); });
    if (sequences_.empty()) throw Error("Vmap needs an argument that is mapped.");
  }

  const Values& sequences() const { return sequences_; }
  Size count() const { return Size(sequences_[0].size(0)); }

  Tensors With(const Values& elements) const {
    auto place = places_.begin();
    return arguments_.Map([&](const Tensor& x) {
      const auto [own, mask] = *place++;
      if (!own) return x;
      return Trace::Current()->Wrap(elements[*own], mask ? Wrap(elements[*mask]) : x.mask());
    });
  }

 private:
  struct Place {
    std::optional<size_t> own, mask;  // Among the sequences.
  };

  void Add(const Tensor& x, std::optional<int64_t> given, size_t argument) {
    Place& place = places_.emplace_back();
    if (!given) return;
    if (*given < -x.rank() || *given >= x.rank()) {
      throw Error(fmt::format(
          "Vmap cannot map over axis {} of argument {}, whose shape is {}. Make it kUnmapped in "
          "in_axes, or choose another axis.",
          *given, argument, ShapeToString(x.shape())));
    }
    const int64_t axis = ResolveAxis(*given, x.rank()), size = x.impl().spec.shape[axis];
    if (size != kNone && count_ != kNone && size != count_) {
      throw Error(
          fmt::format("Vmap needs one size along the mapped axes, but argument {} has {} "
                      "where an earlier one has {}.",
                      argument, size, count_));
    }
    count_ = std::max(count_, size);
    const auto add = [&](const Tensor& whole) {
      sequences_.push_back(ValueOf(MoveAxis(whole, axis, 0)));
      return sequences_.size() - 1;
    };
    place.own = add(x);
    if (x.mask() && axis < x.mask().rank()) place.mask = add(x.mask());
  }

  const Tensors& arguments_;
  std::vector<Place> places_;
  Values sequences_;
  int64_t count_ = kNone;
};

Tensors TraceVmap(const TensorFunction& function, const Tensors& arguments,
                  const VmapOptions& options) {
  Trace& trace = *Trace::Current();
  const MappedArguments mapped(arguments, options);
  const std::vector<size_t> checkpoint = trace.Checkpoint();
  Tensors outputs;
  std::vector<Variable> random_states;
  std::vector<SideOutput> sides;
  const auto each = [&](const Values& elements) {
    const Trace::Region region(trace);
    const ir::Value number = elements.back() + 1;
    trace.element = trace.element
                        ? trace.element * SizeLike(number, (mapped.count() + 1).dim()) + number
                        : number;
    outputs = function(mapped.With(elements));
    Values results = ValuesAndMasksOf(outputs);
    for (const auto& [variable, value] : trace.RollBack(checkpoint)) {
      if (!StateOf(variable).is_random_state) {
        throw Error(fmt::format(
            "A function under Vmap cannot assign to \"{}\", since each element would. Return the "
            "values, and assign afterwards.",
            variable.path()));
      }
      random_states.push_back(variable);
      results.push_back(value);
    }
    sides = region.side_outputs();
    for (const SideOutput& side : sides) results.push_back(ValueOf(side.value));
    return results.empty() ? Values{number} : results;
  };
  const Values results =
      ir::Map(ir::Join(mapped.sequences(), {ValueOf(Arange(mapped.count(), DType::kInt64))}), each);
  // A state goes on from the element that drew most.
  for (size_t i = CountWithMasks(outputs); const Variable& state : random_states)
    state.Assign(Maximum(state, Max(Wrap(results[i++]), 0)));
  trace.AddStacked(sides, results);
  return WrapWithMasks(outputs, results).Map([&](const Tensor& y) {
    const int64_t axis = ResolveAxis(options.out_axis, y.rank());
    const bool keeps_mask = y.mask() && axis < y.mask().rank();
    return MoveAxis(y, 0, axis).WithMask(keeps_mask ? MoveAxis(y.mask(), 0, axis) : Tensor());
  });
}

void RequireFloats(const Tensors& tensors, std::string_view role) {
  tensors.ForEach([&](const Tensor& x) {
    if (IsFloat(x.dtype())) return;
    throw Error(
        fmt::format("A derivative needs floats as the function's {}, but got {}. Cast them.", role,
                    DTypeName(x.dtype())));
  });
}

// `function` traced once at a point, and its derivative there as a linear map.
class Linearization {
 public:
  Linearization(const TensorFunction& function, const Tensors& x) {
    RequireFloats(x, "first argument");
    // Values of their own, so that only this use counts if the function has captured them too.
    x_ = x.Map([](const Tensor& leaf) {
      return Trace::Current()->Wrap(ir::Alias(ValueOf(leaf)), leaf.mask());
    });
    y_ = function(x_).Map(
        [](const Tensor& leaf) { return Trace::Current()->Wrap(ValueOf(leaf), leaf.mask()); });
    RequireFloats(y_, "result");
  }

  const Tensors& y() const { return y_; }

  // A gradient that the user wrote may be C++ on arrays, or not be linear, and have no transpose.
  bool HasCustomGradient() const {
    const auto is_custom = [](const ir::Instruction& op) {
      return op.op == ir::Op::kCustomGradient;
    };
    return std::ranges::any_of(
        ir::Between(ValuesOf(x_), ValueOf(y_.leaf())),
        [&](const ir::Instruction* op) { return AnyWithin(*op, is_custom); });
  }

  Tensors Pull(const Tensors& cotangent) const { return Pull(y_, cotangent, x_, "cotangent"); }

  // Pull is linear in the cotangent, so its own Pull is its transpose, at any cotangent. The first
  // one's result is then dead code.
  Tensors Push(const Tensors& tangent) const {
    const Tensors any =
        y_.Map([](const Tensor& y) { return Wrap(ir::Alias(ValueOf(ZerosLike(y)))); });
    return Pull(Pull(any), tangent, any, "tangent");
  }

 private:
  static Tensors Pull(const Tensors& y, const Tensors& weights, const Tensors& x,
                      std::string_view role) {
    const std::vector<Tensor> ys = y.Flatten(), ws = weights.Flatten();
    if (ys.size() != ws.size() || y.keys() != weights.keys()) {
      throw Error(
          fmt::format("The {} must be {} tensors, in the same lists and maps as what it is for.",
                      role, ys.size()));
    }
    Tensor total = Zeros({}, ys.empty() ? DType::kFloat32 : ComputedAs(ys[0].dtype()));
    for (size_t i = 0; i < ys.size(); ++i) {
      const auto fits = [](int64_t a, int64_t b) { return a == b || a == kNone || b == kNone; };
      if (!std::ranges::equal(ys[i].impl().spec.shape, ws[i].impl().spec.shape, fits)) {
        throw Error(fmt::format("The {} must have the shape {}, but has {}.", role,
                                ShapeToString(ys[i].shape()), ShapeToString(ws[i].shape())));
      }
      total += Sum(ys[i] * Cast(ws[i], ys[i].dtype()));
    }
    return WrapLike(x, GradientOf(ValueOf(total), ValuesOf(x)));
  }

  Tensors x_, y_;
};

// It takes a product for each element of the result or of x, whichever has fewer.
Tensor TraceJacobian(const std::function<Tensor(const Tensor&)>& function, const Tensor& x) {
  const Linearization at([&](const Tensors& point) { return function(point.leaf()); }, x);
  const Tensor y = at.y().leaf();
  const Shape shape = ir::Join(y.shape(), x.shape());
  const int64_t rows = ElementCount(y.shape()), columns = ElementCount(x.shape());
  if (rows <= 0 || columns <= 0) return Zeros(shape, x.dtype());
  const bool forwards = columns < rows && !at.HasCustomGradient();
  const int64_t count = forwards ? columns : rows;
  const Tensor& varied = forwards ? x : y;
  const auto product = [&](const Tensors& unit) {
    const Tensor direction = Reshape(unit.leaf(), varied.shape());
    return Cast((forwards ? at.Push(direction) : at.Pull(direction)).leaf(), x.dtype());
  };
  const Tensors units = {Eye(count, varied.dtype())};
  if (count == 1) return Reshape(product(units), shape);
  return Reshape(TraceVmap(product, units, {.out_axis = forwards ? -1 : 0}).leaf(), shape);
}

}  // namespace

Tensors Vmap(const TensorFunction& function, const Tensors& arguments, const VmapOptions& options) {
  return InTrace([&] { return TraceVmap(function, arguments, options); });
}

Tensors Jvp(const TensorFunction& function, const Tensors& x, const Tensors& tangent) {
  return InTrace([&] {
    const Linearization at(function, x);
    return Tensors{at.y(), at.Push(tangent)};
  });
}

Tensors Vjp(const TensorFunction& function, const Tensors& x, const Tensors& cotangent) {
  return InTrace([&] {
    const Linearization at(function, x);
    return Tensors{at.y(), at.Pull(cotangent)};
  });
}

Tensor Jacobian(const std::function<Tensor(const Tensor&)>& function, const Tensor& x) {
  return InTrace([&] { return TraceJacobian(function, x); }).leaf();
}

}  // namespace kerf::tensor
