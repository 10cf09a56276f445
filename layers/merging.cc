#include "kerf/layers/merging.h"

#include <algorithm>
#include <numeric>

#include "layers/builtin.h"

namespace kerf::layers {
namespace {

bool HasMask(const Tensor& x) { return static_cast<bool>(x.mask()); }

// A step is there in the result if it is in any input, and an input without a mask has them all.
Tensor UnionOfMasks(const std::vector<Tensor>& inputs) {
  if (!std::ranges::all_of(inputs, HasMask)) return {};
  Tensor mask = inputs[0].mask();
  for (size_t i = 1; i < inputs.size(); ++i) mask = LogicalOr(mask, inputs[i].mask());
  return mask;
}

Tensor WhereUnmasked(const Tensor& mask, const Tensor& x, const Tensor& otherwise) {
  return mask ? Where(ExpandDims(mask, -1), x, otherwise) : x;
}

// A masked step takes no part, unless it is masked in every input.
Tensor Extreme(Tensor (*choose)(const Tensor&, const Tensor&), const Tensor& a, const Tensor& b) {
  const Tensor second = WhereUnmasked(b.mask(), b, a);
  return choose(WhereUnmasked(a.mask(), a, second), second).WithMask(UnionOfMasks({a, b}));
}

class ElementwiseLayer : public NamedLayer {
 public:
  explicit ElementwiseLayer(const char* class_name, const LayerOptions& options = {})
      : NamedLayer(class_name, options) {
    set_supports_masking(true);
    if (this->class_name() == "Subtract") set_input_spec(std::vector<InputSpec>(2));
  }

 private:
  Tensors Call(const Tensors& inputs) override {
    std::vector<Tensor> terms = inputs.Flatten();
    if (!inputs.is_list() || terms.empty())
      throw Error("It takes a list of tensors, as in {a, b}.");
    const int rank = std::ranges::max(terms, {}, &Tensor::rank).rank();
    for (Tensor& term : terms) {
      while (term.rank() > 0 && term.rank() < rank) term = ExpandDims(term, 1);
    }
    const auto fold = [&](auto combine) {
      return std::accumulate(terms.begin() + 1, terms.end(), terms[0], combine);
    };

    const std::string kind = class_name();
    if (kind == "Add") return fold(std::plus());
    if (kind == "Subtract") return terms[0] - terms[1];
    if (kind == "Average") return fold(std::plus()) / terms.size();
    if (kind == "Multiply") {
      const Tensor mask = UnionOfMasks(terms);
      for (Tensor& term : terms) term = WhereUnmasked(term.mask(), term, 1);
      return WhereUnmasked(mask, fold(std::multiplies()), 0);
    }
    return fold([&](const Tensor& a, const Tensor& b) {
      return Extreme(kind == "Maximum" ? kerf::Maximum : kerf::Minimum, a, b);
    });
  }

  Tensors ComputeMask(const Tensors& inputs) override { return UnionOfMasks(inputs.Flatten()); }
};

class ConcatenateLayer : public NamedLayer {
 public:
  explicit ConcatenateLayer(const char* class_name, int64_t axis = -1,
                            const LayerOptions& options = {})
      : NamedLayer(class_name, options), axis_(axis) {
    set_supports_masking(true);
  }

 private:
  void Describe(OptionList& options) override { options("axis", axis_); }

  Tensors Call(const Tensors& inputs) override {
    return kerf::Concatenate(inputs.Flatten(), axis_);
  }

  Tensors ComputeMask(const Tensors& inputs) override {
    std::vector<Tensor> masks = inputs.Flatten();
    if (std::ranges::none_of(masks, HasMask)) return {};
    for (Tensor& x : masks) {
      const Tensor mask = HasMask(x) ? x.mask() : Tensor(true);
      x = BroadcastTo(mask.rank() < x.rank() ? ExpandDims(mask, -1) : mask, x.sizes());
    }
    return Any(kerf::Concatenate(masks, axis_), -1);
  }

  int64_t axis_;
};

class DotLayer : public Builtin<DotOptions> {
 public:
  explicit DotLayer(const char* class_name, Ints axes = {}, const DotOptions& options = {})
      : Builtin(class_name, options), axes_(std::move(axes)) {
    set_input_spec(std::vector<InputSpec>(2, {.min_ndim = 2}));
  }

 private:
  void Describe(OptionList& options) override {
    DescribeAxes(options, "axes", axes_);
    options("normalize", options_.normalize);
    options.Require(axes_.size() == 1 || axes_.size() == 2, "axes must be one axis or two");
  }

  Tensors Call(const Tensors& inputs) override {
    std::vector<Tensor> operands = inputs.Flatten();
    std::string subscripts;
    std::string result = "B";
    char letter = 'a';
    for (size_t i = 0; i < 2; ++i) {
      Tensor& x = operands[i];
      const int64_t along = SortedAxes(axes_[i % axes_.size()], x.rank())[0];
      if (along == 0) throw Error("The product cannot be over the batch axis.");
      if (options_.normalize) x = Normalize(x, along);
      subscripts += i == 0 ? "B" : ",B";
      for (int axis = 1; axis < x.rank(); ++axis) {
        subscripts += axis == along ? 'K' : letter;
        if (axis != along) result += letter++;
      }
    }
    const Tensor y = Einsum(subscripts + "->" + result, operands);
    return y.rank() == 1 ? ExpandDims(y, 1) : y;
  }

  Ints axes_;
};

const bool kRegistered =
    Register<ElementwiseLayer>({"Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum"}) &&
    Register<ConcatenateLayer>({"Concatenate"}) && Register<DotLayer>({"Dot"});

}  // namespace

Ref<Layer> Add(const LayerOptions& options) { return Make<ElementwiseLayer>("Add", options); }

Ref<Layer> Subtract(const LayerOptions& options) {
  return Make<ElementwiseLayer>("Subtract", options);
}

Ref<Layer> Multiply(const LayerOptions& options) {
  return Make<ElementwiseLayer>("Multiply", options);
}

Ref<Layer> Average(const LayerOptions& options) {
  return Make<ElementwiseLayer>("Average", options);
}

Ref<Layer> Maximum(const LayerOptions& options) {
  return Make<ElementwiseLayer>("Maximum", options);
}

Ref<Layer> Minimum(const LayerOptions& options) {
  return Make<ElementwiseLayer>("Minimum", options);
}

Ref<Layer> Concatenate(int64_t axis, const LayerOptions& options) {
  return Make<ConcatenateLayer>("Concatenate", axis, options);
}

Ref<Layer> Dot(const Ints& axes, const DotOptions& options) {
  return Make<DotLayer>("Dot", axes, options);
}

}  // namespace kerf::layers
