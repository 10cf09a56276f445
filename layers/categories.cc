#include "layers/categories.h"

#include <bit>

#include "kerf/graph/dynamic.h"
#include "tensor/checks.h"

namespace kerf::layers {
namespace {

class Refusal : public Dynamic<Layer> {
 public:
  using Dynamic::Dynamic;
  std::string class_name() const override { return "unadapted"; }

 private:
  Arrays Forward(const Arrays& /*inputs*/, const std::vector<Array>& /*weights*/) override {
    throw Error("It has no boundaries or vocabulary yet. Adapt it first.");
  }
};

}  // namespace

void DescribeSalt(OptionList& options, Ints& salt) {
  if (salt.size() == 1) salt.push_back(salt[0]);
  options.IfSet("salt", salt);
  if (salt.size() == 1) salt.push_back(salt[0]);
  options.Require(salt.size() <= 2, "salt is one number or two");
}

Tensor Encode(const Tensor& categories, std::string_view mode, int64_t depth, DType dtype,
              const Tensor& weights) {
  const Tensor x = categories.rank() == 0 ? ExpandDims(categories, 0) : categories;
  if (mode == "one_hot") {
    return OneHot(x.rank() > 1 && x.size(-1) == 1 ? Squeeze(x, -1) : x, depth, dtype);
  }
  if (weights) return tensor::CountIndices(x, depth, Cast(weights, dtype));
  const Tensor counts = tensor::CountIndices(x, depth, Ones({}, DType::kInt32));
  return Cast(mode == "multi_hot" ? counts > 0 : counts, dtype);
}

Tensor CountUpTo(const Tensor& sorted, const Tensor& x) {
  const int64_t size = sorted.shape(0);
  Tensor count = ZerosLike(x, DType::kInt32);
  for (auto step = static_cast<int64_t>(std::bit_floor<uint64_t>(size)); step > 0; step /= 2) {
    const Tensor further = Minimum(count + step, size);
    count = Where(tensor::TakeClamped(sorted, further - 1, 0) > x, count, further);
  }
  return count;
}

Tensor Bucket(const Tensor& hashes, int64_t count) {
  return Cast(tensor::Fmod(hashes, Array({}, {static_cast<uint64_t>(count)})), DType::kInt64);
}

Tensor Unadapted::Refuse(const Tensor& x, const Layer& owner) {
  if (!layer_) layer_ = Make<Refusal>(LayerOptions{.name = owner.name()});
  return layer_(x);
}

}  // namespace kerf::layers
