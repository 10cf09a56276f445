#include "bench/kernel_cases.h"

#include <fmt/format.h>

#include "ir/builder.h"

namespace kerf::bench {
namespace {

using ir::Value;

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

void AddByteProduct(int64_t m, int64_t k, int64_t n, std::vector<Case>& cases) {
  cases.push_back({fmt::format("int8 dense {}x{}x{}", m, k, n), [=](ir::Function& f) {
                     const Value x = f.AddInput({DType::kUInt8, {m, k}});
                     return ir::Dot(x, f.AddVariable({DType::kInt8, {k, n}}), {{1}, {0}},
                                    DType::kInt32);
                   }});
}

}  // namespace

std::vector<Case> Cases() {
  std::vector<Case> cases;
  for (const Shape& size : std::vector<Shape>{{1, 512, 512},
                                              {4, 1024, 1024},
                                              {32, 64, 64},
                                              {32, 2048, 1000},
                                              {128, 784, 512},
                                              {256, 384, 1536},
                                              {1024, 256, 10},
                                              {64, 20000, 128},
                                              {12, 300, 200},
                                              {50, 900, 160},
                                              {200, 80, 480},
                                              {800, 200, 48},
                                              {3000, 24, 128},
                                              {3000, 256, 64},
                                              {1000, 600, 600}}) {
    AddProducts(size[0], size[1], size[2], cases);
  }
  AddConvolutions({1, 224, 224, 3}, {7, 7, 3, 64}, 2, cases);
  AddConvolutions({4, 28, 28, 128}, {1, 1, 128, 512}, 1, cases);
  AddConvolutions({8, 14, 14, 1024}, {1, 1, 1024, 256}, 1, cases);
  AddConvolutions({8, 14, 14, 512}, {1, 1, 512, 1024}, 2, cases);
  AddConvolutions({8, 64, 64, 24}, {1, 1, 24, 128}, 1, cases);
  AddConvolutions({8, 96, 96, 32}, {1, 1, 32, 16}, 1, cases);
  AddConvolutions({8, 48, 48, 256}, {1, 1, 256, 64}, 1, cases);
  AddConvolutions({8, 32, 32, 160}, {1, 1, 160, 40}, 1, cases);
  AddConvolutions({4, 28, 28, 128}, {3, 3, 128, 128}, 2, cases);
  AddConvolutions({4, 7, 7, 512}, {3, 3, 512, 512}, 1, cases);
  AddConvolutions({4, 32, 32, 32}, {5, 5, 32, 32}, 1, cases);
  AddConvolutions({4, 28, 28, 128}, {3, 3, 4, 32, 4}, 1, cases);
  AddConvolutions({4, 28, 28, 128}, {3, 3, 32, 4, 32}, 1, cases);
  AddConvolutions({4, 28, 28, 192}, {3, 3, 1, 192, 1}, 1, cases);
  AddConvolutions({1, 128, 128, 3}, {3, 3, 3, 16}, 1, cases);
  AddConvolutions({1, 64, 64, 5}, {3, 3, 5, 32}, 1, cases);
  AddConvolutions({1, 100, 100, 32}, {3, 3, 1, 32, 1}, 1, cases);
  AddConvolutions({1, 50, 50, 128}, {5, 5, 1, 128, 1}, 2, cases);
  AddConvolutions({1, 16, 16, 640}, {5, 5, 1, 640, 1}, 1, cases);
  AddConvolutions({1, 8, 8, 1024}, {7, 7, 1, 1024, 1}, 1, cases);
  AddConvolutions({1, 20, 8, 64}, {3, 3, 1, 64, 1}, 1, cases);
  AddByteProduct(8, 512, 512, cases);
  AddByteProduct(200, 384, 1024, cases);
  cases.push_back({"average pooling", [](ir::Function& f) {
                     return ir::AvgPool(Input(f, {4, 35, 35, 192}), {3, 3},
                                        {{1, 1}, {}, {1, 1}, {1, 1}});
                   }});
  return cases;
}

}  // namespace kerf::bench
