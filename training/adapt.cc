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

// Passes the inputs of each batch through `reach` to the layer. A generator's pass is used up.
void AdaptThrough(const Ref<Layer>& layer, const std::function<Array(const Arrays&)>& reach,
                  const Data& data, const AdaptOptions& options) {
  const auto feed = training::Feed::Open(data, {options.batch_size});
  int64_t step = 0;
  for (; step < options.steps.value_or(INT64_MAX) && feed->Peek() != nullptr; ++step) {
    auto next = feed->Peek()->data.begin();
    const Array batch = reach(feed->Peek()->specs.at(0).Map([&](const TensorSpec& spec) {
      return Array::Borrow(spec.shape, spec.dtype, const_cast<void*>(*next++));
    }));
    if (step == 0) {
      Shape shape = batch.shape();
      shape[0] = kNone;
      if (!layer->built()) layer->BuildFor(shape);
      AsAdaptable(layer)->BeginAdapt();
    }
    AsAdaptable(layer)->AdaptTo(batch);
    feed->Advance();
  }
  if (step == 0) throw Error(fmt::format("There is no data to adapt \"{}\" to.", layer->name()));
  AsAdaptable(layer)->EndAdapt();
}

// Normalization that was given its statistics has no weights, and keeps them.
bool WantsAdapting(const Ref<Layer>& layer) {
  if (AsAdaptable(layer) == nullptr) return false;
  return layer->class_name() != "Normalization" || !layer->weights().empty();
}

}  // namespace

void Adapt(const Ref<Layer>& layer, const Data& data, const AdaptOptions& options) {
  if (AsAdaptable(layer) == nullptr) {
    throw Error(
        fmt::format("Layer \"{}\" ({}) has nothing to adapt.", layer->name(), layer->class_name()));
  }
  AdaptThrough(layer, [](const Arrays& x) { return x.leaf(); }, data, options);
}

void Adapt(const Ref<Layer>& layer, const Array& x, const AdaptOptions& options) {
  Adapt(layer, Data(Samples{x}), options);
}

void Model::Adapt(const Data& data, const AdaptOptions& options) {
  for (const Ref<Layer>& layer : layers()) {
    for (const Ref<Module>& inner : layer->submodules()) {
      if (!inner.As<Layer>() || !WantsAdapting(inner.As<Layer>())) continue;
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
      if (!WantsAdapting(layer) || std::ranges::count(adapted, layer) > 0) continue;
      Model before(input(), node->input_tensors().leaf());
      before.set_runtime_options(runtime_options());
      AdaptThrough(
          layer, [&](const Arrays& x) { return before.PredictOnBatch(x).leaf(); }, data, options);
      adapted.push_back(layer);
    }
  }
  if (adapted.empty()) throw Error(fmt::format("Model \"{}\" has no layer to adapt.", name()));
  trainer_->ForgetPrograms();
}

}  // namespace kerf
