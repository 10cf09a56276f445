// Chooses among targets by timing their kernels.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "ir/target.h"
#include "runtime/disk_cache.h"
#include "runtime/executable.h"

namespace kerf::runtime {

class TunedTarget : public ir::Target {
 public:
  // Compiles a function with kernels from the candidate at that position, and if it is `serial` for
  // one thread.
  using CompileOn = std::function<std::shared_ptr<const Executable>(const ir::Function&,
                                                                    size_t candidate, bool serial)>;

  // Choices are kept in `cache` for the machine of that description.
  TunedTarget(std::vector<Target*> candidates, CompileOn compile, const DiskCache& cache,
              std::string machine)
      : candidates_(std::move(candidates)),
        compile_(std::move(compile)),
        cache_(cache),
        machine_(std::move(machine)) {}

  std::optional<ir::KernelOffer> Offer(const ir::KernelRequest& request) override;

 private:
  std::vector<Target*> candidates_;
  CompileOn compile_;
  const DiskCache& cache_;
  std::string machine_;
  std::map<std::string, size_t> choices_;  // Among the able, by the text of the program.
};

}  // namespace kerf::runtime
