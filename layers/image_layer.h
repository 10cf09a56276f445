// What the layers that prepare images and those that augment them have in common.
#pragma once

#include "layers/builtin.h"

namespace kerf::layers {

// Takes a batch of images or a single one, and so counts axes from the end.
template <typename Options>
class ImageLayer : public Builtin<Options> {
 protected:
  ImageLayer(const char* class_name, const Options& options)
      : Builtin<Options>(class_name, options) {
    this->set_input_spec({.min_ndim = 3, .max_ndim = 4});
  }

  void Describe(OptionList& options) override {
    DescribeDataFormat(options, this->options_.data_format);
    options.Ignore("bounding_box_format");  // The input spec refuses a map with boxes in it.
  }

  static void DescribeSize(OptionList& options, Ints& size) {
    options("height", size[0])("width", size[1]);
    options.Require(size[0] > 0 && size[1] > 0, "height and width must be positive");
  }

  // Columns are the next axis.
  int64_t row_axis() const { return ChannelsFirst(this->options_.data_format) ? -2 : -3; }

  bool Covers(const Tensor& images, const Ints& size) const {
    return images.size(row_axis()) >= size[0] && images.size(row_axis() + 1) >= size[1];
  }
};

}  // namespace kerf::layers
