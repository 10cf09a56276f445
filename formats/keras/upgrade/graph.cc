#include "formats/keras/upgrade/graph.h"

#include <fmt/format.h>

#include <map>
#include <set>

#include "formats/keras/upgrade/tensorflow_ops.h"

namespace kerf::formats {
namespace {

class GraphUpgrade {
 public:
  explicit GraphUpgrade(Config& options) : options_(options), old_(options.Take("layers")) {
    for (Config& layer : old_.items()) {
      names_.insert(NameOf(layer));
      if (IsFunctional(layer) || ClassOf(layer) == "Sequential") models_[NameOf(layer)] = &layer;
    }
  }

  void Run(const std::vector<Adaptations>& adaptations, Warnings& warnings) {
    for (size_t i = 0; i < old_.size(); ++i) {
      Config& layer = old_.At(i);
      Config::List nodes;
      for (const Config& node : layer.Get("inbound_nodes", Config::List())) {
        nodes.push_back(UpgradeNode(node, layer, adaptations[i]));
      }
      layer.Set("inbound_nodes", std::move(nodes));
    }
    RecountCallsOfModels();
    for (size_t i = 0; i < old_.size(); ++i) {
      Add(std::move(old_.At(i)), adaptations[i], warnings);
    }
    Redirect();
    options_.Set("layers", std::move(layers_));
    DropUnusedOperations();
  }

 private:
  // An entry is [layer, node, output, kwargs], and each repeats the same kwargs.
  Config ReadEntries(const Config& nest, Config& kwargs) const {
    if (IsReference(nest)) {
      if (nest.size() > 3 && nest[3].is_object()) kwargs = nest[3];
      return nest[size_t{0}] == "_CONSTANT_VALUE" ? nest[2] : TensorAt(nest);
    }
    Config read = nest;
    if (read.is_object()) {
      for (auto& [key, item] : read.members()) item = ReadEntries(item, kwargs);
    } else {
      for (Config& item : read.items()) item = ReadEntries(item, kwargs);
    }
    return read;
  }

  void ReadReferences(Config& kwargs) const {
    ForEachEnd(kwargs, [&](Config& reference) {
      if (reference[size_t{0}] == "_CONSTANT_VALUE") {
        reference = reference[2];
      } else if (names_.contains(reference[size_t{0}].As<std::string>())) {
        reference = TensorAt(reference);
      }
    });
  }

  Config UpgradeNode(const Config& entries, const Config& layer,
                     const Adaptations& adaptations) const {
    Config kwargs = Config::Object();
    Config input = ReadEntries(entries, kwargs);
    ReadReferences(kwargs);
    if (!IsReference(entries) && input.is_list() && input.size() == 1) input = input[size_t{0}];
    const bool is_recurrent = layer["config"].Has("return_state") ||
                              layer["config"].Has("return_sequences") ||
                              ClassOf(layer) == "Bidirectional";
    if (is_recurrent && input.is_list() && input.size() > 1) {
      kwargs.Set("initial_state", Config::List(input.items().begin() + 1, input.items().end()));
      input = input[size_t{0}];
    }
    if (adaptations.causal) kwargs.Set("use_causal_mask", true);
    if (kwargs["training"].is_null()) kwargs.Take("training");
    const bool binds = kwargs.Has("training") && !IsTensorFlowOp(layer);
    Config node = {{"args", Config::List(1, input)}, {"kwargs", std::move(kwargs)}};
    if (binds) node.Set("binding_training", true);
    return node;
  }

  // Old files count a nested model's calls from 1 if it has inputs of its own, and otherwise from
  // 0. Keras 3 counts from 1 only among the outputs, and there only a Functional's.
  void RecountCallsOfModels() {
    const auto for_each_reference = [&](const std::function<void(Config&, bool is_end)>& visit) {
      for (Config& layer : old_.items()) {
        ForEachTensor(layer.At("inbound_nodes"),
                      [&](Config& tensor) { visit(OptionsOf(tensor).At("keras_history"), false); });
      }
      ForEachEnd(options_.At("output_layers"), [&](Config& end) { visit(end, true); });
    };
    std::set<std::string> from_zero;
    for_each_reference([&](Config& reference, bool /*is_end*/) {
      if (reference[1] == 0) from_zero.insert(reference[size_t{0}].As<std::string>());
    });
    for_each_reference([&](Config& reference, bool is_end) {
      const auto model = models_.find(reference[size_t{0}].As<std::string>());
      if (model == models_.end()) return;
      const int64_t call =
          int64_t{reference[1].As<int>()} - (from_zero.contains(model->first) ? 0 : 1);
      reference.At(1) = call + (is_end && IsFunctional(*model->second) ? 1 : 0);
    });
  }

  std::string FreshName(const std::string& wanted) {
    std::string name = wanted;
    for (int n = 1; !names_.insert(name).second; ++n) name = fmt::format("{}_{}", wanted, n);
    return name;
  }

  Config AddStep(Config layer) {
    layers_.push_back(std::move(layer));
    return FirstOutputOf(NameOf(layers_.back()));
  }

  Config SwapBatchAndTime(const std::string& name, const Config& tensor) {
    return AddStep(
        CalledOperation("Swapaxes", FreshName(name), {{"axis1", 0}, {"axis2", 1}}, AsList(tensor)));
  }

  void Add(Config layer, const Adaptations& adaptations, Warnings& warnings) {
    const std::string name = NameOf(layer);
    if (IsTensorFlowOp(layer)) {
      const auto fresh_name = [&] { return FreshName(name + "_part"); };
      return TranslateTensorFlowOp(layer, fresh_name, layers_, warnings);
    }
    if (IsOneOf(ClassOf(layer), "AddLoss AddMetric")) return Attach(layer);
    for (size_t call = 0; Config& node : layer.At("inbound_nodes").items()) {
      Config& input = node.At("args").At(0);
      if (adaptations.takes_floats) {
        input = AddStep(
            CalledLayer("Rescaling", FreshName(name + "_floats"), UnitScale(), AsList(input)));
      }
      if (adaptations.time_major) {
        input = SwapBatchAndTime(name + "_batch_major", input);
        for (int output = 0; output < CountSequences(layer); ++output) {
          sequences_.emplace_back(Config::List{name, call, output});
        }
      }
      ++call;
    }
    layers_.push_back(std::move(layer));
  }

  static int CountSequences(const Config& rnn) {
    const Config& options = rnn["config"];
    if (ClassOf(rnn) != "Bidirectional") return options.Get("return_sequences", false) ? 1 : 0;
    const bool is_pair = options.Has("merge_mode") && options["merge_mode"].is_null();
    return CountSequences(options["layer"]) * (is_pair ? 2 : 1);
  }

  // Puts a swap between each sequence of a time-major layer and all that use it.
  void Redirect() {
    for (const Config& sequence : sequences_) {
      const size_t users = layers_.size();
      const Config swapped = SwapBatchAndTime(sequence[size_t{0}].As<std::string>() + "_time_major",
                                              TensorAt(sequence));
      for (size_t i = 0; i < users; ++i) {
        ForEachTensor(layers_[i].At("inbound_nodes"), [&](Config& tensor) {
          if (ReferenceOf(tensor) == sequence) tensor = swapped;
        });
      }
      for (const std::string_view key : Words("output_layers attached")) {
        if (!options_.Has(key)) continue;
        ForEachEnd(options_.At(key), [&](Config& end) {
          if (end == sequence) end = ReferenceOf(swapped);
        });
      }
    }
  }

  // Keras 2 records add_loss and add_metric as layers that lead nowhere.
  void Attach(const Config& layer) {
    const Config& options = layer["config"];
    const std::string kind = ClassOf(layer) == "AddLoss" ? "loss" : "mean";
    if (!options_.Has("attached")) options_.Set("attached", Config::List());
    for (const Config& node : layer["inbound_nodes"].items()) {
      options_.At("attached")
          .Append({{"kind", kind},
                   {"name", options.Get("metric_name", "")},
                   {"tensor", ReferenceOf(node["args"][size_t{0}])}});
    }
  }

  // Such as tf.shape, once the reshape that used it does without.
  void DropUnusedOperations() {
    const std::vector<size_t> order = LoadedOrder(options_);
    const std::set<size_t> used(order.begin(), order.end());
    size_t position = 0;
    std::erase_if(options_.At("layers").items(), [&](const Config& layer) {
      return !used.contains(position++) && (IsOperation(layer) || IsUntranslated(layer));
    });
  }

  Config& options_;
  Config old_;
  std::set<std::string> names_;
  std::map<std::string, const Config*> models_;
  Config::List layers_;
  Config::List sequences_;
};

}  // namespace

void UpgradeGraph(Config& model_options, const std::vector<Adaptations>& adaptations,
                  Warnings& warnings) {
  GraphUpgrade(model_options).Run(adaptations, warnings);
}

}  // namespace kerf::formats
