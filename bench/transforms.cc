// `transforms CASE DATA.npz RESULTS.npz SECONDS` writes the results of a case's first call, and
// prints the median microseconds of the later ones. transforms.py has the same cases in JAX.
#include <algorithm>
#include <chrono>
#include <functional>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "kerf/kerf.h"

namespace {

using kerf::Array;
using kerf::Tensor;
using kerf::Variable;
using Weights = std::vector<Variable>;
using Step = std::function<std::vector<Array>()>;

// Kernels and biases take turns.
Tensor Mlp(const Weights& w, Tensor x) {
  for (size_t i = 0; i < w.size(); i += 2) x = Matmul(i == 0 ? x : Tanh(x), w[i]) + w[i + 1];
  return x;
}

Step JacobianOfMlp(const Weights& w, const kerf::NamedArrays& data) {
  const auto jacobian = kerf::Jit(kerf::Jacobian([w](const Tensor& x) { return Mlp(w, x); }));
  return [=, x = data.at("x")] { return std::vector{jacobian(x)}; };
}

Step PerSampleGradients(const Weights& w, const kerf::NamedArrays& data) {
  const auto of_one = [w](const Tensor& image, const Tensor& target) {
    Tensor x = image[{kerf::kNewAxis}];
    for (const size_t i : {0, 2}) x = MaxPool(Relu(Conv(x, w[i]) + w[i + 1]), 2);
    return Grad(-Sum(target * LogSoftmax(Matmul(Reshape(x, {-1}), w[4]) + w[5])), w);
  };
  return [all = kerf::Jit(kerf::Vmap(of_one)), x = data.at("x"), y = data.at("y")] {
    return all(x, y);
  };
}

Step PhysicsInformedStep(const Weights& w, const kerf::NamedArrays& data) {
  const auto u = [w](const Tensor& x) { return Mlp(w, x)[0]; };
  const auto residual = [u](const Tensor& x) {
    const Tensor hessian = kerf::Hessian(u)(x);
    return hessian[{0, 0}] + hessian[{1, 1}] + Sin(x[0]) * Sin(x[1]);
  };
  const auto step = kerf::Jit([=](const Tensor& points) {
    const Tensor loss = Mean(Square(kerf::Vmap(residual)(points)));
    const std::vector<Tensor> gradients = Grad(loss, w);
    for (size_t i = 0; i < w.size(); ++i) w[i].AssignSub(1e-3 * gradients[i]);
    return std::vector{loss, gradients[0]};
  });
  return [=, x = data.at("x")] { return step(x); };
}

Step EagerSum(const Weights& /*w*/, const kerf::NamedArrays& data) {
  return [x = Tensor(data.at("x")), y = Tensor(data.at("y"))] {
    return std::vector{(x + y).ToArray()};
  };
}

double MedianMicroseconds(const Step& step, double seconds) {
  using Clock = std::chrono::steady_clock;
  std::vector<double> times;
  for (const auto end = Clock::now() + std::chrono::duration<double>(seconds);
       Clock::now() < end;) {
    const Clock::time_point start = Clock::now();
    step();
    times.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
  }
  std::ranges::sort(times);
  return times.at(times.size() / 2);
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> args(argv + 1, argv + argc);
  const std::map<std::string, Step (*)(const Weights&, const kerf::NamedArrays&)> cases = {
      {"jacobian", JacobianOfMlp},
      {"per_sample", PerSampleGradients},
      {"physics", PhysicsInformedStep},
      {"eager_sum", EagerSum}};
  const kerf::NamedArrays data = kerf::LoadNpz(args.at(1));
  Weights weights;
  for (const auto& [name, array] : data) {
    if (name.starts_with('w')) weights.emplace_back(name, array);
  }
  const Step step = cases.at(args.at(0))(weights, data);
  kerf::NamedArrays results;
  for (const Array& y : step()) results.emplace(std::to_string(results.size()), y);
  kerf::SaveNpz(args.at(2), results);
  std::cout << MedianMicroseconds(step, std::stod(args.at(3))) << '\n';
}
