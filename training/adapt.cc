#include "kerf/training/adapt.h"

#include <fmt/format.h>

#include <ranges>

#include "layers/adaptable.h"
#include "training/feed.h"
#include "training/trainer.h"

namespace kerf {
namespace {

layers::Adaptable* AsAdaptable(const Ref<Layer>& layer) {
  return dynamic_cast<layers::Adaptable*>(layer.get());
}

// Takes a batch's inputs and targets, and gives what the layer is to adapt to.
using Reach = std::function<Array(const Arrays& x, const Arrays& y)>;

// A generator's pass is used up.
void AdaptThrough(const Ref<Layer>& layer, const Reach& reach, const Data& data,
                  const AdaptOptions& options) {
  const auto feed = training::Feed::Open(data, {options.batch_size});
  int64_t step = 0;
  for (; step < options.steps.value_or(INT64_MAX) && feed->Peek() != nullptr; ++step) {
    auto next = feed->Peek()->data.begin();
    const Arrays parts = feed->Peek()->specs.Map([&](const TensorSpec& spec) {
      return Array::Borrow(spec.shape, spec.dtype, const_cast<void*>(*next++));
    });
    const Array batch = reach(parts.at(0), parts.at(1));
    if (step == 0) {
      Shape shape = batch.shape();
      shape[0] = kNone;
      if (!layer->built())
        layer->BuildFor(
            TensorSpec{shape, batch.dtype() == DType::kString ? batch.dtype() : layer->dtype()});
      AsAdaptable(layer)->BeginAdapt();
    }
    AsAdaptable(layer)->AdaptTo(batch);
    feed->Advance();
  }
  if (step == 0) throw Error(fmt::format("There is no data to adapt \"{}\" to.", layer->name()));
  AsAdaptable(layer)->EndAdapt();
}

bool WantsAdapting(const Ref<Layer>& layer, const AdaptOptions& options) {
  const layers::Adaptable* adaptable = AsAdaptable(layer);
  return adaptable != nullptr &&
         (options.only_blank ? adaptable->is_blank() : adaptable->can_adapt());
}

bool IsInverted(const Layer& layer) {
  return layer.class_name() == "Normalization" && layer.GetConfig().Get("invert", false);
}

// The position of the output that `node` makes, if it makes one.
std::optional<size_t> OutputOf(const Node& node, const Network& model) {
  const std::vector<Tensor> outputs = model.outputs();
  const auto found = std::ranges::find_if(
      outputs, [&](const Tensor& output) { return output.Is(node.output_tensors().leaf()); });
  return found == outputs.end() ? std::nullopt : std::optional<size_t>(found - outputs.begin());
}

Array TargetsOf(const Arrays& y, const Network& model, size_t output) {
  const std::string name = model.output_names()[output];
  const std::vector<Array> flat = y.Flatten();
  const bool is_named = y.is_map() && y.keys() != model.output().keys();
  if (is_named ? std::ranges::count(y.keys(), name) == 0 : flat.size() != model.outputs().size()) {
    throw Error(fmt::format(
        "Layer \"{}\" is an inverted Normalization, so it adapts to its output's targets, which "
        "the data lacks. Give them, or adapt the other layers one by one.",
        name));
  }
  const Array targets = is_named ? y.at(name).leaf() : flat[output];
  Shape shape = targets.shape();
  if (targets.rank() + 1 == model.outputs()[output].rank()) shape.push_back(1);
  return targets.Reshape(shape);
}

}  // namespace

void Adapt(const Ref<Layer>& layer, const Data& data, const AdaptOptions& options) {
  if (AsAdaptable(layer) == nullptr) {
    throw Error(
        fmt::format("Layer \"{}\" ({}) has nothing to adapt.", layer->name(), layer->class_name()));
  }
  AdaptThrough(layer, [](const Arrays& x, const Arrays& /*y*/) { return x.leaf(); }, data, options);
}

void Adapt(const Ref<Layer>& layer, const Array& x, const AdaptOptions& options) {
  Adapt(layer, Data(Samples{x}), options);
}

void Model::Adapt(const Data& data, const AdaptOptions& options) {
  for (const Ref<Layer>& layer : layers()) {
    for (const Ref<Module>& inner : layer->submodules()) {
      if (!inner.As<Layer>() || !WantsAdapting(inner.As<Layer>(), options)) continue;
      throw Error(
          fmt::format("Layer \"{}\" is inside \"{}\". Adapt that model, or the layer alone.",
                      inner->name(), layer->name()));
    }
  }
  std::vector<Ref<Layer>> adapted;
  const std::vector<Nodes> levels = nodes_by_depth();
  // From the inputs on, so that a layer sees what those before it give once they are adapted.
  for (const Nodes& level : std::views::reverse(levels)) {
    for (const auto& node : level) {
      const Ref<Layer>& layer = node->outbound_layer();
      if (!WantsAdapting(layer, options) || std::ranges::count(adapted, layer) > 0) continue;
      // An inverted layer holds the statistics of what it should give, and not of what it is given.
      if (IsInverted(*layer)) {
        const std::optional<size_t> output = OutputOf(*node, *this);
        if (!output) continue;
        const auto targets = [&](const Arrays& /*x*/, const Arrays& y) {
          return TargetsOf(y, *this, *output);
        };
        AdaptThrough(layer, targets, data, options);
        adapted.push_back(layer);
        continue;
      }
      Model before(input(), node->input_tensors().leaf());
      before.set_runtime_options(runtime_options());
      AdaptThrough(
          layer,
          [&](const Arrays& x, const Arrays& /*y*/) { return before.PredictOnBatch(x).leaf(); },
          data, options);
      adapted.push_back(layer);
    }
  }
  if (adapted.empty() && !options.only_blank)
    throw Error(
        fmt::format("Model \"{}\" has no layer to adapt, such as a Normalization. Add one, or "
                    "leave that step out.",
                    name()));
  trainer_->ForgetPrograms();
}

}  // namespace kerf
