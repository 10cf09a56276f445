// Layers that learn from samples by counting, and not by gradients.
#pragma once

#include "kerf/base/array.h"

namespace kerf::layers {

// A second base of such a layer, which must be built before it begins.
class Adaptable {
 public:
  virtual ~Adaptable() = default;

  // Whether it cannot run until it is adapted.
  virtual bool is_blank() const { return false; }
  // Whether adapting a model reaches it. One that was given what it would learn keeps that.
  virtual bool can_adapt() const = 0;

  virtual void BeginAdapt() = 0;
  // Memory does not grow with the number of batches, but for that of distinct tokens.
  virtual void AdaptTo(const Array& batch) = 0;
  // Programs that were compiled for a model round the layer are stale after this.
  virtual void EndAdapt() = 0;
};

}  // namespace kerf::layers
