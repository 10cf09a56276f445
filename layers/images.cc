#include "kerf/layers/images.h"

#include "layers/image_layer.h"
#include "tensor/resample.h"

namespace kerf::layers {
namespace {

class ResizingLayer : public ImageLayer<ResizingOptions> {
 public:
  explicit ResizingLayer(const char* class_name, Ints size = {0, 0},
                         const ResizingOptions& options = {})
      : ImageLayer(class_name, options), size_(std::move(size)) {}

 private:
  void Describe(OptionList& options) override {
    DescribeSize(options, size_);
    ImageLayer::Describe(options);
    options("interpolation", options_.interpolation)("antialias", options_.antialias);
    options("crop_to_aspect_ratio", options_.crop_to_aspect_ratio);
    options("pad_to_aspect_ratio", options_.pad_to_aspect_ratio);
    options("fill_value", options_.fill_value).Only("fill_mode", "constant");
    options.Require(!options_.crop_to_aspect_ratio || !options_.pad_to_aspect_ratio,
                    "It can crop or pad to the aspect ratio, but not both");
    tensor::CheckInterpolation(options_.interpolation);
  }

  Tensor Call(const Tensor& x) override {
    const Tensor resized =
        tensor::Resize(Cast(x, dtype()), size_,
                       {options_.interpolation, options_.antialias, options_.crop_to_aspect_ratio,
                        options_.pad_to_aspect_ratio, options_.fill_value, options_.data_format});
    return IsFloat(x.dtype()) ? resized : Cast(Round(resized), x.dtype());
  }

  Ints size_;
};

class CenterCropLayer : public ImageLayer<SpatialOptions> {
 public:
  explicit CenterCropLayer(const char* class_name, Ints size = {0, 0},
                           const SpatialOptions& options = {})
      : ImageLayer(class_name, options), size_(std::move(size)) {}

 private:
  void Describe(OptionList& options) override {
    DescribeSize(options, size_);
    ImageLayer::Describe(options);
  }

  Tensor Call(const Tensor& images) override {
    const Tensor x = Cast(images, dtype());
    if (!Covers(x, size_)) {
      return tensor::Resize(x, size_,
                            {.crop_to_aspect_ratio = true, .data_format = options_.data_format});
    }
    return tensor::CropCentrally(tensor::CropCentrally(x, size_[0], row_axis()), size_[1],
                                 row_axis() + 1);
  }

  Ints size_;
};

const bool kRegistered =
    Register<ResizingLayer>({"Resizing"}) && Register<CenterCropLayer>({"CenterCrop"});

}  // namespace

Ref<Layer> Resizing(int64_t height, int64_t width, const ResizingOptions& options) {
  return Make<ResizingLayer>("Resizing", Ints{height, width}, options);
}

Ref<Layer> CenterCrop(int64_t height, int64_t width, const SpatialOptions& options) {
  return Make<CenterCropLayer>("CenterCrop", Ints{height, width}, options);
}

}  // namespace kerf::layers
