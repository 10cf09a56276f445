// What tells one model or one run from another: named traits, each kept as a checksum.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kerf/base/config.h"
#include "kerf/training/model.h"

namespace kerf::training {

// Two identities are compared on the traits that both have. So a later version of Kerf, whose
// layers have more options, still recognises what this one stored.
class Identity {
 public:
  // `name` is stored, as a checksum, and is shown to the user.
  void AddBytes(const std::string& name, std::string_view bytes);
  void AddArrays(const std::string& name, const Arrays& arrays);
  // A trait for each option, but for those that change from one start of a program to the next
  // or that matter only at the start: names, seeds and initializers.
  void AddConfig(const std::string& name, const Config& config);
  void Add(const Identity& other);

  // The layers, their options and their wiring, and the names of the columns and classes.
  void AddArchitecture(const Model& model);
  // Its class and options. A learning rate is among them only if it is a schedule.
  void AddOptimizer(const Optimizer& optimizer);
  // The losses, their weights, and the optimizer.
  void AddObjective(const Model& model);
  // Arrays count whole and a dataset by some of its samples. A generator's are not known.
  void AddData(const std::string& name, const Data& data);

  // A word for each trait: the checksums of its name and of its value.
  std::vector<int64_t> Pack() const;
  // The name of the first trait that has another value in `packed`.
  std::optional<std::string> FindDifference(std::span<const int64_t> packed) const;

 private:
  struct Trait {
    std::string name;
    uint32_t value;
  };

  void AddDataset(const std::string& name, Dataset& dataset);

  std::vector<Trait> traits_;
};

}  // namespace kerf::training
