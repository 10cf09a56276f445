// Finding that training has ruined a model, before that model replaces a good one.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kerf/training/model.h"

namespace kerf::training {

// A model may hold infinities by design, as in a mask, so only new ones count.
class DivergenceWatch {
 public:
  DivergenceWatch() = default;
  explicit DivergenceWatch(std::vector<Variable> variables);

  // The path of the first variable that has gained a NaN or an infinity since it was made.
  std::optional<std::string> FindDiverged() const;

 private:
  std::vector<Variable> variables_;
  std::vector<int64_t> counts_;  // Of each one's elements that were not finite.
};

// Throws Error if a file is at `path`, and a weight holds NaN or positive infinity.
void RefuseToReplaceWithDiverged(const Model& model, const std::string& path);

}  // namespace kerf::training
