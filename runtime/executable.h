// A compiled program, and the memory in which one caller runs it. Links without the compiler.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <memory>
#include <span>
#include <vector>

#include "ir/function.h"
#include "ir/symbols.h"
#include "kerf/base/array.h"
#include "kerf/base/error.h"
#include "runtime/storage.h"

namespace kerf::runtime {

// Where a status meets code that throws.
inline void Check(const absl::Status& status) {
  if (!status.ok()) throw Error(std::string(status.message()));
}

template <typename T>
T Checked(absl::StatusOr<T> result) {
  Check(result.status());
  return *std::move(result);
}

// Inputs and variables are each in the order of the function's parameters.
struct Signature {
  std::vector<ir::Type> inputs, variables, outputs;
  std::vector<bool> updated;  // For each variable.
  ir::Symbols symbols;

  // The numbers that inputs of these shapes give to the symbols, in their order. Throws Error if
  // they do not fit.
  std::vector<int64_t> GivenSizes(const std::vector<Shape>& shapes) const;
  // With room for the bounds of the sizes that the program computes.
  std::vector<Array> NewOutputs(std::span<const int64_t> given) const;
  // Cuts those down, given all the sizes after a run.
  void Trim(std::vector<Array>& arrays, std::span<const int64_t> sizes) const;
};

Signature SignatureOf(const ir::Function& function);

// One caller's arena, bound to its variables. Use one per thread.
class Runner {
 public:
  virtual ~Runner() = default;

  // Each pointer is to a dense array of the signature's type, and no output overlaps anything
  // else. Updates the variables in place. Allocates nothing, unless a variable has been written
  // from outside and its weights must be prepared again, or the given sizes have changed.
  absl::Status Run(std::span<const void* const> inputs, std::span<void* const> outputs,
                   std::span<const int64_t> given_sizes = {});

  // Of all the symbols, after a run. One that is beyond its bound is why the run failed.
  std::span<const int64_t> sizes() const { return sizes_; }

  // Folds and packs the weights now, and not in the next Run.
  virtual absl::Status Prepare() { return absl::OkStatus(); }

  // Gives the arena's pages back to the system. The next Run takes new ones as it touches them.
  virtual void ReleaseArena() {}

 protected:
  explicit Runner(const ir::Symbols& symbols) : sizes_(symbols.all().size()) {}

  std::vector<int64_t> sizes_;

 private:
  virtual absl::Status RunAtSizes(std::span<const void* const> inputs,
                                  std::span<void* const> outputs, bool sizes_have_changed) = 0;
};

// Immutable, and safe to share between threads.
class Executable : public std::enable_shared_from_this<Executable> {
 public:
  explicit Executable(Signature signature) : signature_(std::move(signature)) {}
  virtual ~Executable() = default;

  const Signature& signature() const { return signature_; }

  // The memory that each runner takes, and what all of them take together besides.
  struct Footprint {
    ir::Dim each;
    int64_t shared = 0;
  };
  virtual Footprint footprint() const { return {}; }

  // Whether a run reads nothing of the variable but what was prepared from it.
  virtual bool IsOnlyPrepared(size_t /*variable*/) const { return false; }

  // The runner keeps this executable and the variables alive.
  absl::StatusOr<std::unique_ptr<Runner>> Bind(
      std::vector<std::shared_ptr<Storage>> variables) const;

  // For a single call: checks the inputs against the signature, and allocates the outputs.
  absl::StatusOr<std::vector<Array>> Call(Runner& runner, std::span<const Array> inputs) const;

 private:
  virtual std::unique_ptr<Runner> NewRunner(
      std::vector<std::shared_ptr<Storage>> variables) const = 0;

  Signature signature_;
};

}  // namespace kerf::runtime
