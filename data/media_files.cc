#include "data/media_files.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>

#include <filesystem>
#include <numeric>
#include <set>

#include "data/classes.h"
#include "kerf/formats/image.h"
#include "kerf/formats/wav.h"

namespace kerf::data {
namespace {

namespace fs = std::filesystem;

class FileSet final : public Dataset {
 public:
  using Loader = std::function<Array(const Names& paths)>;

  FileSet(std::vector<LabelledFile> files, Loader load, std::optional<Ports::Output> output = {})
      : files_(std::move(files)), load_(std::move(load)), output_(std::move(output)) {}

  int64_t size() const override { return std::ssize(files_); }
  Samples Get(std::span<const int64_t> indices) override {
    Names paths;
    std::vector<float> labels;
    for (const int64_t index : indices) {
      paths.push_back(files_.at(index).path);
      labels.push_back(static_cast<float>(files_[index].label));
    }
    if (!output_) return {load_(paths)};
    return {load_(paths), AsTargets(Array({std::ssize(labels)}, labels), *output_)};
  }

 private:
  std::vector<LabelledFile> files_;
  Loader load_;
  std::optional<Ports::Output> output_;
};

Reading Unlabelled(const Names& paths, const FileSet::Loader& load) {
  std::vector<LabelledFile> files;
  for (const std::string& path : paths) files.push_back({path, 0});
  return {FileSet(std::move(files), load), {{"file", paths}}};
}

std::vector<LabelledFile> FilesByClass(const std::string& folder, Names (*list)(const std::string&),
                                       const DataFileOptions& options, const Ports& ports,
                                       Schema& schema) {
  if (ports.outputs.size() != 1 || ports.outputs[0].shape.size() != 2)
    throw Error("A folder gives one class for each file, for a model with one output of scores.");
  Names classes = KnownClasses(schema, 0);
  // Only --class leaves subfolders out.
  const Names found = options.classes.empty() ? ClassesIn(folder) : classes;
  if (classes.empty()) classes = found;
  for (const std::string& name : found) {
    if (std::ranges::count(classes, name) > 0) continue;
    throw Error(fmt::format(
        "\"{}/{}\" is none of the model's classes. To leave it out, list them with --class.",
        folder, name));
  }
  AdoptClasses(classes, folder, 0, ports, schema);
  return ListByClass(folder, classes, list);
}

ImageOptions ImageOptionsFor(const Ports& ports) {
  const std::vector<TensorSpec> inputs = ports.inputs.Flatten();
  Shape shape = inputs.at(0).shape;
  if (shape.size() == 3) shape.push_back(1);
  const std::map<int64_t, std::string> modes = {{1, "grayscale"}, {3, "rgb"}, {4, "rgba"}};
  if (inputs.size() != 1 || shape.size() != 4 || !modes.contains(shape[3])) {
    throw Error(fmt::format(
        "Images need a model with one input of shape (None, height, width, 1, 3 or 4), but this "
        "one has {}, the first of shape {}.",
        inputs.size(), ShapeToString(inputs[0].shape)));
  }
  const bool is_free = shape[1] == kNone || shape[2] == kNone;
  return {is_free ? Shape() : Shape{shape[1], shape[2]}, modes.at(shape[3])};
}

// Calls `visit(path, ending)` for the files that are not hidden, until it returns false.
void Walk(const std::string& folder, const auto& visit) try {
  for (fs::recursive_directory_iterator entry(folder); entry != fs::end(entry); ++entry) {
    if (entry->path().filename().string().starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (!visit(entry->path(), absl::AsciiStrToLower(entry->path().extension().native()))) {
      return;
    }
  }
} catch (const fs::filesystem_error& cause) {
  throw Error(fmt::format("Cannot list \"{}\". {}.", folder, cause.code().message()));
}

Names SoundsIn(const std::string& folder) {
  Names paths;
  Walk(folder, [&](const fs::path& path, const std::string& ending) {
    if (ending == ".wav") paths.push_back(path);
    return true;
  });
  if (paths.empty()) throw Error(fmt::format("\"{}\" holds no WAV files.", folder));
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

  Array operator()(const Names& paths) const {
    std::vector<Array> sounds;
    int64_t longest = 0;
    for (const std::string& path : paths)
      longest = std::max(longest, sounds.emplace_back(Load(path)).shape()[0]);
    return Stack(sounds, frames() == kNone ? longest : frames());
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

Names ImagesIn(const std::string& folder) {
  Names paths = ListImages(folder);
  if (paths.empty())
    throw Error(fmt::format("\"{}\" holds no PNG, JPEG, GIF or BMP images.", folder));
  return paths;
}

bool HoldsSounds(const std::string& folder) {
  static const std::set<std::string> images = {".bmp", ".gif", ".jpeg", ".jpg", ".png"};
  bool has_sound = false;
  Walk(folder, [&](const fs::path& /*path*/, const std::string& ending) {
    has_sound = ending == ".wav";
    return !has_sound && !images.contains(ending);
  });
  return has_sound;
}

Reading ReadImages(const std::string& path, const DataFileOptions& options, bool with_targets,
                   const Ports& ports, Schema& schema) {
  const bool is_folder = fs::is_directory(path);
  if (with_targets && !is_folder)
    throw Error(
        fmt::format("\"{}\" is one image. Give a folder with a subfolder for each class.", path));
  const auto load = [image = ImageOptionsFor(ports)](const Names& paths) {
    return LoadImages(paths, image);
  };
  if (!with_targets) return Unlabelled(is_folder ? ImagesIn(path) : Names{path}, load);
  std::vector<LabelledFile> files = FilesByClass(path, ImagesIn, options, ports, schema);
  return {FileSet(std::move(files), load, ports.outputs[0])};
}

Reading ReadSounds(const std::string& folder, const DataFileOptions& options, bool with_targets,
                   const Ports& ports, Schema& schema) {
  if (!with_targets) {
    const Names paths = SoundsIn(folder);
    return Unlabelled(paths, InputClips(paths[0], ports, schema));
  }
  std::vector<LabelledFile> files = FilesByClass(folder, SoundsIn, options, ports, schema);
  const Clips clips = InputClips(files.at(0).path, ports, schema);
  return {FileSet(std::move(files), clips, ports.outputs[0])};
}

Reading ReadSound(const std::string& path, const DataFileOptions& options, bool with_targets,
                  const Ports& ports, Schema& schema) {
  const Clips clips = InputClips(path, ports, schema);
  const Array sound = clips.Load(path);
  const int64_t frames = sound.shape()[0];
  const int64_t length =
      options.series.window.value_or(clips.frames() == kNone ? frames : clips.frames());
  if (length < 1) throw Error("--window must be positive.");
  Samples samples = {clips.Cut(sound, length)};
  if (with_targets && options.labels.size() != ports.outputs.size()) {
    throw Error(fmt::format(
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
