// If, Loop and Scan.
#include "kerf/tensor/control_flow.h"

#include "ir/type.h"
#include "kerf/tensor/indexing.h"
#include "kerf/tensor/transforms.h"
#include "onnx/node.h"

namespace kerf::onnx {
namespace {

TensorList Part(const TensorList& list, size_t first, size_t end) {
  Require(first <= end && end <= list.size(),
          "It has too few inputs, or its body too few outputs.");
  return {list.begin() + static_cast<ptrdiff_t>(first), list.begin() + static_cast<ptrdiff_t>(end)};
}

// Where shapes decide the condition, the other branch is never traced, and may be of any shape.
Tensors Branch(Node& x) {
  x.Ignore("then_branch");
  x.Ignore("else_branch");
  const auto call = [&](bool holds) { return x.Call(holds ? "then_branch" : "else_branch", {}); };
  if (!x.known().NumbersIn(x[0])) {
    const auto sizes_of = [](const Tensor& y) { return y.sizes(); };
    if (std::ranges::equal(call(true), call(false), {}, sizes_of, sizes_of))
      return Cond(x[0], [&] { return call(true); }, [&] { return call(false); });
  }
  return call(x.constant(0).ToVector<int>() != std::vector{0});
}

// The state is the iteration's number, the condition, and then the carries.
class Loop {
 public:
  explicit Loop(Node& x) : x_(x), carries_(x.from(2).size()) {
    initial_ = ir::Join(
        {Zeros({}, DType::kInt64), x.optional(1) ? Reshape(x[1], {}) : Ones({}, DType::kBool)},
        x.from(2));
  }

  Tensors Trace() const { return x_.output_count() > carries_ ? WithOutputs() : WithoutOutputs(); }

 private:
  // The next state, and then the iteration's outputs. Without a condition going in, none counts.
  TensorList Iterate(const TensorList& state) const {
    TensorList made = x_.Call("body", state);
    Require(made.size() > carries_, "Its body has too few outputs.");
    made[0] = x_.optional(1) ? Reshape(made[0], {}) : state[1];
    return ir::Join({state[0] + 1}, made);
  }

  TensorList WithoutOutputs() const {
    const auto goes_on = [&](const TensorList& state) {
      return x_.optional(0) ? LogicalAnd(state[1], state[0] < Reshape(x_[0], {})) : state[1];
    };
    const auto next = [&](const TensorList& state) {
      return Part(Iterate(state), 0, 2 + carries_);
    };
    // A bound gives it a gradient.
    const std::optional<Sizes> trips = x_.optional(0) ? x_.known().SizesIn(x_[0]) : std::nullopt;
    const bool is_bounded = trips && trips->size() == 1 && !trips->at(0).is_free() &&
                            trips->at(0) > 0 && trips->at(0) < INT32_MAX;
    return Part(While(goes_on, next, initial_,
                      is_bounded ? std::optional(trips->at(0).number()) : std::nullopt),
                2, 2 + carries_);
  }

  // Room is made for the most iterations. Those after the last do nothing.
  TensorList WithOutputs() const {
    Require(x_.optional(0) && x_.size(0) < INT32_MAX,
            "Kerf needs a trip count for a loop that stacks outputs.");
    const Size trips = x_.size(0) >= 0 ? x_.size(0) : 0;
    const auto step = [&](const Tensors& carry, const Tensors& /*trip*/) {
      const TensorList state = carry.Flatten();
      TensorList made;
      if (x_.optional(1)) {
        TensorList idle = state;
        for (const Tensor& output : Outputs(Iterate(state))) idle.push_back(ZerosLike(output));
        made = Cond(state[1], [&] { return Iterate(state); }, [&] { return idle; });
      } else {
        made = Iterate(state);
      }
      return Scanned{Part(made, 0, 2 + carries_), Outputs(made)};
    };
    const auto [last, stacked] = Scan(step, initial_, Arange(trips));
    TensorList results = Part(last.Flatten(), 2, 2 + carries_);
    const Tensor done = x_.optional(1) ? ArangeTo(last[0]) : Tensor();
    for (const Tensor& output : stacked.Flatten())
      results.push_back(done ? Take(output, done, 0) : output);
    return results;
  }

  TensorList Outputs(const TensorList& made) const { return Part(made, 2 + carries_, made.size()); }

  Node& x_;
  size_t carries_;
  TensorList initial_;
};

TensorList ScanOver(Node& x, const TensorList& given) {
  const size_t carries = given.size() - x.integer("num_scan_inputs");
  const auto nth = [&](const char* name, size_t i) {
    const Ints list = x.ints(name);
    return i < list.size() ? list[i] : 0;
  };
  TensorList sequences;
  for (const Tensor& input : Part(given, carries, given.size())) {
    const Tensor steps = MoveAxis(input, nth("scan_input_axes", sequences.size()), 0);
    sequences.push_back(
        nth(x.opset() < 9 ? "directions" : "scan_input_directions", sequences.size()) == 0
            ? steps
            : Flip(steps, 0));
  }
  const auto step = [&](const Tensors& carry, const Tensors& items) {
    const TensorList made = x.Call("body", Tensors{carry, items}.Flatten());
    return Scanned{Part(made, 0, carries), Part(made, carries, made.size())};
  };
  const auto [last, stacked] = Scan(step, Part(given, 0, carries), sequences);
  TensorList results = last.Flatten();
  for (const Tensor& output : stacked.Flatten()) {
    const size_t i = results.size() - carries;
    results.push_back(MoveAxis(nth("scan_output_directions", i) == 0 ? output : Flip(output, 0), 0,
                               nth("scan_output_axes", i)));
  }
  x.Ignore("scan_output_directions");
  x.Ignore("scan_output_axes");
  return results;
}

// Before opset 9 each tensor had an axis of samples.
Tensors ScanAlong(Node& x) {
  if (x.opset() >= 9) return ScanOver(x, x.from(0));
  Require(!x.optional(0), "Kerf does not implement its sequence_lens.");
  return tensor::Vmap([&](const Tensors& sample) { return ScanOver(x, sample.Flatten()); },
                      x.from(1), {});
}

constexpr OperatorRow kRows[] = {
    {"If", Branch}, {"Loop", KERF_FORMULA(Loop(x).Trace())}, {"Scan", ScanAlong}};

}  // namespace

std::span<const OperatorRow> ControlFlowRows() { return kRows; }

}  // namespace kerf::onnx
