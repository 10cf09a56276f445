// The layers' calls that are under way in a trace, and what they have added to it.
#pragma once

#include <cstdint>
#include <string>
#include <unordered_set>
#include <vector>

#include "kerf/graph/layer.h"
#include "tensor/trace.h"

namespace kerf::graph {

// A by-product of a layer's call.
struct Effect {
  enum Kind : uint8_t { kLoss, kMeanMetric, kSumMetric, kUpdate };

  Kind kind;
  Tensor value;
  std::string name;                   // Of a metric.
  Variable variable;                  // Of an update.
  std::vector<const Layer*> callers;  // The layer that added it, and those round it.
  bool depends_on_inputs = true;
};

class CallStack final : public tensor::Observer {
 public:
  struct Frame {
    Layer* layer;
    bool training;
    bool given_mask;  // By the call itself, and not just by its inputs.
  };

  // There must be a trace.
  static CallStack& Current();
  static bool IsInsideCall() { return tensor::Tracing() && !Current().frames.empty(); }

  // Effects are the trace's side outputs, which is how they get out of loops and branches.
  void Add(Effect effect) const;
  static std::vector<Effect> Effects();
  static void ForgetEffectsOf(const Layer& layer);

  Variable RandomState() override;
  void OnAssign(const Variable& variable, const Tensor& value) override;

  std::vector<Frame> frames;
  // What the outermost layer is known to hold.
  std::unordered_set<const Module*> tracked;
};

}  // namespace kerf::graph
