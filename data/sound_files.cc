#include <fmt/format.h>

#include <mutex>
#include <numeric>
#include <set>

#include "base/wording.h"
#include "data/file_set.h"
#include "data/media_files.h"
#include "formats/file.h"
#include "formats/image_decoders.h"
#include "kerf/formats/wav.h"

namespace kerf::data {
namespace {

Names SoundsIn(const std::string& folder) {
  static const std::set<std::string> other_sounds = {".aac", ".aif", ".aiff", ".flac",
                                                     ".m4a", ".mp3", ".ogg",  ".opus"};
  Names paths, left_out;
  formats::VisitFiles(folder, [&](const std::string& path, const std::string& ending) {
    if (ending == ".wav") paths.push_back(path);
    if (other_sounds.contains(ending)) left_out.push_back(path);
    return true;
  });
  if (paths.empty()) throw Error(fmt::format("\"{}\" holds no WAV files.", folder));
  if (!left_out.empty()) {
    fmt::print(
        stderr,
        "Warning: as in Keras, only WAV files are read. That leaves out {}, such as \"{}\".\n",
        left_out.size(), std::ranges::min(left_out));
  }
  std::ranges::sort(paths);
  return paths;
}

// How sounds fill an array of shape (None, frames) or (None, frames, channels).
class Clips {
 public:
  Clips(Shape shape, int64_t sample_rate) : shape_(std::move(shape)), sample_rate_(sample_rate) {
    if (shape_.size() < 2 || shape_.size() > 3 || channels() < 1) {
      throw Error(fmt::format(
          "Sound fills an array of shape (None, frames) or (None, frames, channels), and not {}. "
          "Begin the model with a layer such as STFTSpectrogram.",
          ShapeToString(shape_)));
    }
  }

  int64_t frames() const { return shape_[1]; }

  // A model of one channel gets the mean of the file's.
  Array Load(const std::string& path) const {
    const auto [samples, sample_rate] = LoadWav(path);
    const int64_t length = samples.shape()[0], given = samples.shape()[1];
    if (sample_rate != sample_rate_) {
      throw Error(fmt::format(
          "\"{}\" has {} samples a second, but the model's sounds have {}. Resample it.", path,
          sample_rate, sample_rate_));
    }
    if (given == channels()) return samples;
    if (channels() != 1)
      throw Error(
          fmt::format("\"{}\" has {} channels, but the model has {}.", path, given, channels()));
    Array mixed = Array::Uninitialized({length, 1});
    for (const float* frame = samples.data<float>(); float& mean : mixed.values<float>()) {
      mean = std::reduce(frame, frame + given) / static_cast<float>(given);
      frame += given;
    }
    return mixed;
  }

  // Each is cut or padded to `length`.
  Array Stack(const std::vector<Array>& sounds, int64_t length) const {
    Shape shape = shape_;
    shape[0] = std::ssize(sounds);
    shape[1] = length;
    Array stacked = Array::Zeros(shape);
    const int64_t size = length * channels();
    for (int64_t i = 0; const Array& sound : sounds)
      std::copy_n(sound.data<float>(), std::min(sound.size(), size),
                  stacked.data<float>() + size * i++);
    return stacked;
  }

  Array Cut(const Array& sound, int64_t length) const {
    std::vector<Array> clips;
    for (int64_t start = 0; start < sound.shape()[0]; start += length)
      clips.push_back(sound.Rows(start, std::min(start + length, sound.shape()[0])));
    return Stack(clips, length);
  }

  // With a free length, padding would let a file's prediction depend on the others of its batch.
  Loader BatchLoader(bool may_pad) const {
    return [*this, may_pad, warning = std::make_shared<std::once_flag>()](const Names& paths) {
      std::vector<Array> sounds;
      int64_t longest = 0;
      for (const std::string& path : paths) {
        const int64_t length = sounds.emplace_back(Load(path)).shape()[0];
        if (frames() == kNone && !may_pad && length != sounds[0].shape()[0]) {
          throw Error(
              Worded("\"{}\" and \"{}\" differ in length, and padding would change the "
                     "prediction. Set --batch-size to 1.",
                     paths[0], path));
        }
        if (frames() != kNone && length > frames()) {
          std::call_once(*warning, [&] {
            fmt::print(
                stderr,
                "Warning: the model takes the first {} frames of each file, and \"{}\" has {}.\n",
                frames(), path, length);
          });
        }
        longest = std::max(longest, length);
      }
      return Stack(sounds, frames() == kNone ? longest : frames());
    };
  }

 private:
  int64_t channels() const { return shape_.size() == 3 ? shape_[2] : 1; }

  Shape shape_;
  int64_t sample_rate_;
};

// The first file gives the model its rate, if it has none.
Clips InputClips(const std::string& first, const Ports& ports, Schema& schema) {
  const std::vector<TensorSpec> inputs = ports.inputs.Flatten();
  if (inputs.size() != 1)
    throw Error(
        fmt::format("Sound needs a model with one input, but this one has {}.", inputs.size()));
  if (schema.sample_rate == 0) schema.sample_rate = LoadWav(first).sample_rate;
  return {inputs[0].shape, schema.sample_rate};
}

}  // namespace

bool HoldsSounds(const std::string& folder) {
  bool has_sound = false;
  formats::VisitFiles(folder, [&](const std::string& /*path*/, const std::string& ending) {
    has_sound = ending == ".wav";
    return !has_sound && !formats::IsImageEnding(ending);
  });
  return has_sound;
}

Reading ReadSounds(const std::string& folder, const DataFileOptions& options, bool with_targets,
                   const Ports& ports, Schema& schema) {
  if (!with_targets) {
    const Names paths = SoundsIn(folder);
    return Unlabelled(paths, InputClips(paths[0], ports, schema).BatchLoader(/*may_pad=*/false));
  }
  std::vector<LabelledFile> files = FilesByClass(folder, SoundsIn, options, ports, schema);
  const Clips clips = InputClips(files.at(0).path, ports, schema);
  return Labelled(std::move(files), clips.BatchLoader(/*may_pad=*/true), ports.outputs[0]);
}

Reading ReadSound(const std::string& path, const DataFileOptions& options, bool with_targets,
                  const Ports& ports, Schema& schema) {
  const Clips clips = InputClips(path, ports, schema);
  const Array sound = clips.Load(path);
  const int64_t frames = sound.shape()[0];
  const int64_t length =
      options.series.window.value_or(clips.frames() == kNone ? frames : clips.frames());
  if (length < 1) throw Error(Worded("--window must be positive."));
  Samples samples = {clips.Cut(sound, length)};
  if (with_targets && options.labels.size() != ports.outputs.size()) {
    throw Error(Worded(
        "\"{}\" is one sound. Name the sound that each output is to give with --labels, or give a "
        "folder with a subfolder for each class.",
        path));
  }
  std::vector<Array> targets;
  for (size_t i = 0; with_targets && i < options.labels.size(); ++i) {
    const Clips wanted(ports.outputs[i].shape, schema.sample_rate);
    const Array target = wanted.Load(options.labels[i]);
    if (target.shape()[0] != frames) {
      throw Error(fmt::format("\"{}\" has {} frames, but \"{}\" has {}. Cut them to one length.",
                              options.labels[i], target.shape()[0], path, frames));
    }
    targets.push_back(wanted.Cut(target, length));
  }
  samples.y = targets;
  Names seconds;
  for (int64_t start = 0; start < frames; start += length)
    seconds.push_back(
        fmt::to_string(static_cast<double>(start) / static_cast<double>(schema.sample_rate)));
  return {samples,
          {{"file", Names(seconds.size(), path)}, {"seconds", seconds}},
          {},
          frames,
          schema.sample_rate};
}

}  // namespace kerf::data
