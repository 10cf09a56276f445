// A user's program, which is built against the package without Bazel.
#include <cmath>
#include <fstream>
#include <iostream>
#include <string>

#include "kerf/kerf.h"

namespace {

class Shift : public kerf::Layer {
  void Build(const kerf::Shape& input) override { by_ = AddWeight("by", {input.back()}, "zeros"); }
  kerf::Tensor Call(const kerf::Tensor& x) override { return x + by_; }

  kerf::Variable by_;
};

int failures = 0;

void Expect(bool holds, const char* claim) {
  if (holds) return;
  std::cerr << "FAIL: " << claim << '\n';
  ++failures;
}

template <typename Function>
std::string ErrorOf(Function function) {
  try {
    function();
  } catch (const kerf::Error& error) {
    return error.what();
  }
  return "";
}

}  // namespace

int main() {
  kerf::RegisterLayer<Shift>("Shift");
  kerf::Sequential model(
      {kerf::Input({1}), kerf::layers::Dense(1, {.use_bias = false}), kerf::Make<Shift>()});
  model.Compile({.optimizer = kerf::optimizers::SGD({.learning_rate = 0.2}), .loss = "mse"});
  model.Fit(kerf::Array({3, 1}, {-1.0f, 0.0f, 1.0f}), kerf::Array({3, 1}, {-1.0f, 1.0f, 3.0f}),
            {.epochs = 100, .verbose = false});
  model.Save("line.keras");
  model.Export("libline.so");
  Expect(std::ifstream("line.h").good(), "it links a library, and can compile again afterwards");
  Expect(kerf::inspect::ProgramText(model, {kerf::Array::Zeros({1, 1})}).find("kernel=") !=
             std::string::npos,
         "it shows its kernels");

  const kerf::Array y = kerf::LoadModel("line.keras")->Predict(kerf::Array({1, 1}, {10.0f}));
  Expect(std::abs(y.At(0) - 21) < 1e-3, "the saved model has learned y = 2x + 1");

  Expect(ErrorOf([] { kerf::LoadModel("absent.keras"); }).find("absent.keras") != std::string::npos,
         "an Error crosses from the library");
  Expect(!ErrorOf([] { kerf::Config::FromYaml("["); }).empty(),
         "the library catches the exceptions of those that it uses");
  Expect(std::uncaught_exceptions() == 0, "the program and the library share one C++ runtime");
  return failures;
}
