// Sets the cost model's estimates beside the times that kernels take, for generated code and for
// oneDNN, and says how much the default backend loses by each choice. Takes a number of threads.
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <functional>

#include "ir/buffer.h"
#include "ir/builder.h"
#include "runtime/compiler.h"

namespace kerf::runtime {
namespace {

using ir::Value;
using Clock = std::chrono::steady_clock;

struct Case {
  std::string name;
  std::function<Value(ir::Function&)> build;
};

Value Input(ir::Function& function, Shape shape) {
  return function.AddInput({.shape = std::move(shape)});
}
Value Weight(ir::Function& function, Shape shape) {
  return function.AddVariable({.shape = std::move(shape)});
}

void AddProducts(int64_t m, int64_t k, int64_t n, std::vector<Case>& cases) {
  const std::string sizes = fmt::format(" {}x{}x{}", m, k, n);
  cases.push_back({"dense" + sizes, [=](ir::Function& f) {
                     const Value x = Input(f, {m, k});
                     return ir::Dot(x, Weight(f, {k, n}), {{1}, {0}});
                   }});
  cases.push_back({"dense input gradient" + sizes, [=](ir::Function& f) {
                     const Value dy = Input(f, {m, n});
                     return ir::Dot(dy, Input(f, {k, n}), {{1}, {1}});
                   }});
  cases.push_back({"dense weight gradient" + sizes, [=](ir::Function& f) {
                     const Value x = Input(f, {m, k});
                     return ir::Dot(x, Input(f, {m, n}), {{0}, {0}});
                   }});
}

void AddConvolutions(const Shape& image, const Shape& kernel, int64_t stride,
                     std::vector<Case>& cases) {
  const std::string sizes = fmt::format(" {} by {}", ShapeToString(image), ShapeToString(kernel));
  const ir::Dims padding(2, kernel[0] / 2);
  const ir::Window window = {{stride, stride}, {}, padding, padding};
  const auto conv = [=](ir::Function& f) {
    const Value x = Input(f, image);
    return ir::Conv(x, Weight(f, kernel), window);
  };
  cases.push_back({"conv" + sizes, conv});
  cases.push_back({"conv kernel gradient" + sizes, [=](ir::Function& f) {
                     ir::Function forward;
                     const Value x = Input(f, image);
                     return ir::ConvKernelGrad(x, Input(f, conv(forward).shape()), window, kernel);
                   }});
}

std::vector<Case> Cases() {
  std::vector<Case> cases;
  for (const Shape& size : std::vector<Shape>{{1, 512, 512},
                                              {4, 1024, 1024},
                                              {32, 64, 64},
                                              {32, 2048, 1000},
                                              {128, 784, 512},
                                              {256, 384, 1536},
                                              {1024, 256, 10},
                                              {64, 20000, 128}}) {
    AddProducts(size[0], size[1], size[2], cases);
  }
  AddConvolutions({1, 224, 224, 3}, {7, 7, 3, 64}, 2, cases);
  AddConvolutions({4, 28, 28, 128}, {1, 1, 128, 512}, 1, cases);
  AddConvolutions({4, 28, 28, 128}, {3, 3, 128, 128}, 2, cases);
  AddConvolutions({4, 7, 7, 512}, {3, 3, 512, 512}, 1, cases);
  AddConvolutions({4, 32, 32, 32}, {5, 5, 32, 32}, 1, cases);
  AddConvolutions({4, 28, 28, 128}, {3, 3, 4, 32, 4}, 1, cases);
  AddConvolutions({4, 28, 28, 128}, {3, 3, 32, 4, 32}, 1, cases);
  AddConvolutions({4, 28, 28, 192}, {3, 3, 1, 192, 1}, 1, cases);
  cases.push_back({"average pooling", [](ir::Function& f) {
                     return ir::AvgPool(Input(f, {4, 35, 35, 192}), {3, 3},
                                        {{1, 1}, {}, {1, 1}, {1, 1}});
                   }});
  return cases;
}

// A program of one op on one backend.
class Trial {
 public:
  Trial(const ir::Function& function, Backend backend, int threads) {
    Compiler compiler({.backend = backend, .threads = threads, .winograd = false, .cache = false});
    const auto planned = compiler.Plan(function);
    for (const ir::Instruction* launch : ir::AllLaunches(*planned)) {
      cycles_ += static_cast<double>(launch->schedule.cycles);
      is_onednn_ |= launch->schedule.plan<ir::OneDnnPlan>() != nullptr;
    }
    const auto executable = NativeExecutable(SignatureOf(function), compiler.Link(planned));
    std::vector<std::shared_ptr<Storage>> variables;
    for (const auto& [x, name, is_variable] : function.parameters()) {
      const Array& ones = arrays_.emplace_back(Array::Full(x.shape(), 1));
      is_variable ? variables.push_back(std::make_shared<Storage>(ones))
                  : inputs_.push_back(ones.bytes());
    }
    outputs_.push_back(arrays_.emplace_back(Array::Zeros(function.results()[0].shape())).bytes());
    runner_ = Checked(executable->Bind(variables));
  }

  void TakeTurn() {
    constexpr std::chrono::milliseconds kTurn(15);
    for (Clock::time_point now = Clock::now(), end = now + kTurn; now < end;) {
      Check(runner_->Run(inputs_, outputs_));
      const Clock::time_point start = std::exchange(now, Clock::now());
      microseconds_ =
          std::min(microseconds_, std::chrono::duration<double, std::micro>(now - start).count());
    }
  }

  double cycles() const { return cycles_; }
  double microseconds() const { return microseconds_; }
  bool is_onednn() const { return is_onednn_; }

 private:
  double cycles_ = 0, microseconds_ = INFINITY;
  bool is_onednn_ = false;
  std::vector<Array> arrays_;
  std::vector<const void*> inputs_;
  std::vector<void*> outputs_;
  std::unique_ptr<Runner> runner_;
};

}  // namespace
}  // namespace kerf::runtime

int main(int argc, char** argv) {
  using kerf::Backend;
  const int threads = argc > 1 ? std::stoi(argv[1]) : 0;
  fmt::println(
      "A right estimate has the clock's GHz. The last column is the choice's time over the best.");
  fmt::println("{:>10} {:>6} {:>10} {:>6} {:>7} {:>5}", "llvm µs", "GHz", "onednn µs", "GHz",
               "choice", "");
  for (const auto& [name, build] : kerf::runtime::Cases()) {
    kerf::ir::Function function;
    function.AddResult(build(function));
    kerf::runtime::Trial llvm(function, Backend::kLlvm, threads),
        onednn(function, Backend::kOneDnn, threads);
    const bool chooses_onednn = kerf::runtime::Trial(function, Backend::kAuto, threads).is_onednn();
    for (int turn = 0; turn < 4; ++turn) llvm.TakeTurn(), onednn.TakeTurn();
    const double chosen = (chooses_onednn ? onednn : llvm).microseconds();
    fmt::println("{:10.1f} {:6.2f} {:10.1f} {:6.2f} {:>7} {:5.2f}  {}", llvm.microseconds(),
                 llvm.cycles() / llvm.microseconds() / 1e3, onednn.microseconds(),
                 onednn.cycles() / onednn.microseconds() / 1e3, chooses_onednn ? "onednn" : "llvm",
                 chosen / std::min(llvm.microseconds(), onednn.microseconds()), name);
  }
}
