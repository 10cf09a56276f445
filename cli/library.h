// A library that `kerf compile` made, opened without its header.
#pragma once

#include <span>
#include <string>

#include "cli/commands.h"
#include "kerf/training/model.h"
#include "runtime/standalone/api.h"

namespace kerf::cli {

// Opening a library runs its code, so nothing is taken for one unless its name says so too.
bool NamesLibrary(const std::string& path);

class Library {
 public:
  // It must pass its self-test.
  explicit Library(const Flags& flags);
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  ~Library();

  // What export/export.cc has stored of the model's schema and its inputs.
  Config names() const;
  // Throws Error if it is asked for training that the library lacks.
  const kerf_signature& signature(bool train) const;
  // With the free sizes at their bounds.
  void Run(bool train, int64_t batch, std::span<const void* const> inputs,
           std::span<void* const> outputs);

  // A prediction's inputs, in which a size is kNone if it is free.
  std::vector<TensorSpec> inputs() const;
  // Its outputs for these. A size that depends on values is at its bound.
  std::vector<TensorSpec> OutputsFor(const std::vector<Shape>& inputs) const;
  // A string among them points into an input, or into the library.
  std::vector<Array> Predict(std::span<const Array> inputs);
  void Reset();

 private:
  template <typename Function>
  Function Find(const std::string& name) const;
  void Check(kerf_status status) const;
  void Release();

  int64_t BatchOf(const std::vector<Shape>& inputs) const;
  // The free sizes that inputs of these shapes give. Throws Error unless the shapes fit.
  std::vector<int64_t> SizesOf(const std::vector<Shape>& inputs) const;
  std::vector<TensorSpec> Reported(const std::vector<int64_t>& report) const;

  using Call = kerf_status (*)(void*, void*, int64_t, const void* const*, void* const*);
  using SizedCall = kerf_status (*)(void*, void*, int64_t, const int64_t*, const void* const*,
                                    void* const*, int64_t*);

  std::string path_, prefix_;
  void* handle_;
  const kerf_info* info_;
  Call run_, run_training_;
  // For each axis of each input, its place among the free sizes, or -1. Empty if the library has
  // none.
  std::vector<Shape> places_;
  SizedCall run_sized_ = nullptr, run_training_sized_ = nullptr;
  std::vector<int64_t> bounds_;
  Array workspace_, state_;
};

// With that batch size, if it is free.
std::vector<TensorSpec> SpecsOf(const kerf_signature& signature, bool outputs, int64_t batch);

}  // namespace kerf::cli
