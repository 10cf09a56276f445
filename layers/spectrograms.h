// Layers that turn sound into spectrograms.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "kerf/base/api.h"
#include "kerf/graph/layer.h"

namespace kerf::layers {

struct MelSpectrogramOptions {
  std::int64_t fft_length = 2048, sequence_stride = 512;
  std::optional<std::int64_t> sequence_length{};  // Of the window. By default fft_length.
  Config window = "hann";                         // Or "hamming", a list of numbers, or null.
  double sampling_rate = 16000;
  std::int64_t num_mel_bins = 128;
  double min_freq = 20;
  std::optional<double> max_freq{};  // By default half the sampling rate.
  bool power_to_db = true;
  double top_db = 80;  // As in Keras, this is below the loudest of the whole batch.
  double mag_exp = 2, min_power = 1e-10, ref_power = 1;
  KERF_LAYER_OPTIONS;
};
// From (batch, time) to (batch, num_mel_bins, frames). A frame is centred on its time.
KERF_API Ref<Layer> MelSpectrogram(const MelSpectrogramOptions& options = {});

struct STFTSpectrogramOptions {
  std::string mode = "log";  // Or "magnitude", "psd", "real", "imag", "angle" or "stft".
  std::int64_t frame_length = 256;
  // By default half a frame, and the next power of two.
  std::optional<std::int64_t> frame_step{}, fft_length{};
  Config window = "hann";  // Or "hamming", "blackman", "bartlett", "boxcar" or null.
  bool periodic = false;
  std::optional<std::string> scaling = "density";  // Or "spectrum", or none.
  std::string padding = "valid";                   // Or "same".
  bool expand_dims = false;  // Whether the channels keep an axis of their own.
  std::string data_format = "channels_last";
  KERF_LAYER_OPTIONS;
};
// From (batch, time, channels) to (batch, frames, channels × bins). It is a convolution, whose
// kernels are trained unless the layer is frozen.
KERF_API Ref<Layer> STFTSpectrogram(const STFTSpectrogramOptions& options = {});

}  // namespace kerf::layers
