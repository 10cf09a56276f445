// What a model learns from: arrays, a dataset that loads samples on demand, or a generator.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>
#include <variant>

#include "kerf/base/api.h"
#include "kerf/tensor/tensor.h"

namespace kerf {

// Arrays whose first axis is over the same samples. Each member is one array, a list in the
// model's flattened order, or a map from names.
struct Samples {
  Arrays x;
  Arrays y{};
  Arrays sample_weight{};
};

// Samples that are loaded by number, so that they can be batched, shuffled, split and resumed
// just as arrays are.
class KERF_API Dataset {
 public:
  virtual ~Dataset() = default;

  // The number of samples.
  virtual std::int64_t size() const = 0;
  // One row for each index. It runs on a background thread, unless `prefetch` is zero.
  virtual Samples Get(std::span<const std::int64_t> indices) = 0;
};

// Gives a batch at each call, or nothing at the end of a pass; the call after that begins the next
// pass. One that never ends needs steps_per_epoch. It runs on a background thread too.
using Generator = std::function<std::optional<Samples>()>;

struct DataOptions {
  // How many batches are made ahead of their use.
  std::int64_t prefetch = 2;
};

// A handle: copies share a generator's state.
struct Data {
  // None: false in a condition.
  Data() = default;
  Data(Samples samples) : source(std::move(samples)) {}
  Data(std::shared_ptr<Dataset> dataset, const DataOptions& options = {})
      : source(std::move(dataset)), options(options) {}
  // Borrows a named dataset, and keeps a temporary one.
  Data(Dataset& dataset, const DataOptions& options = {})
      : Data(std::shared_ptr<Dataset>(&dataset, [](Dataset*) {}), options) {}
  template <std::derived_from<Dataset> D>
  Data(D&& dataset, const DataOptions& options = {})
      : Data(std::make_shared<D>(std::forward<D>(dataset)), options) {}
  template <typename F>
    requires std::is_invocable_r_v<std::optional<Samples>, F&>
  Data(F generator, const DataOptions& options = {})
      : source(std::make_shared<Generator>(std::move(generator))), options(options) {}

  explicit operator bool() const { return source.index() != 0; }

  // Internal.
  std::variant<std::monostate, Samples, std::shared_ptr<Dataset>, std::shared_ptr<Generator>>
      source;
  DataOptions options;
};

}  // namespace kerf
