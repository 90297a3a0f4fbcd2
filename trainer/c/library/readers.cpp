// Deserialisers, which are dictionaries with the keys of a config's reader, and minibatch sources.
#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "library.h"
#include "training/minibatch_source.h"

namespace cntk::library {
namespace {

using functions::MinibatchSource;

// As numbers of samples, after they have wrapped round.
constexpr int64_t kInfinitelyRepeat = -1;
constexpr int64_t kFullDataSweep = -2;
constexpr int64_t kUsualWindow = 128;

Datum deserializer(const char* type, const Datum& file, const Datum::Entries& streams) {
  Datum made = Datum::dictionary({{"type", type}, {"input", Datum::dictionary(streams)}});
  if (file.is_given()) made.set("file", file);
  return made;
}

/// `describe` gives the section of one of the arguments' streams.
Datum::Entries sections_of(const Datum& streams, const std::function<Datum::Entries(const Datum&)>& describe) {
  Datum::Entries all;
  for (const Datum& stream : streams.items) {
    const std::string& name = stream["name"].text();
    if (std::ranges::count(all, name, &Datum::Entries::value_type::first) != 0)
      fail("two streams are called {}", quote(name));
    Datum& section = all.emplace_back(name, Datum::dictionary(describe(stream))).second;
    if (!stream["alias"].text_or("").empty()) section.set("alias", stream["alias"]);
    if (stream["definesMbSize"].flag()) section.set("definesMBSize", true);
  }
  return all;
}

Datum text_format(const Datum& file, const Datum& streams) {
  return deserializer("CNTKTextFormatDeserializer", file, sections_of(streams, [](const Datum& stream) {
                        return Datum::Entries{{"dim", stream["dim"]},
                                              {"format", stream["isSparse"].flag() ? "sparse" : "dense"}};
                      }));
}

Datum binary_format(const Datum& a) {
  return deserializer("CNTKBinaryFormatDeserializer", a["fileName"], sections_of(a["streams"], [](const Datum& stream) {
                        return Datum::Entries{{"alias", stream["name"]}};
                      }));
}

Datum speech_features(const Datum& a) {
  return deserializer("HTKFeatureDeserializer", {}, sections_of(a["streams"], [](const Datum& stream) {
                        return Datum::Entries{{"scpFile", stream["scp"]},
                                              {"dim", stream["dim"]},
                                              {"contextWindow", std::vector{stream["left"], stream["right"]}},
                                              {"expandToUtterance", stream["broadcast"]}};
                      }));
}

Datum speech_labels(const Datum& a) {
  Datum section = Datum::dictionary({{"labelDim", a["dimension"]},
                                     {"labelMappingFile", a["labelMappingFile"]},
                                     {"phoneBoundaries", a["phoneBoundaries"]}});
  const Datum& files = a["mlfFiles"];
  files.items.size() == 1 ? section.set("mlfFile", files.items[0]) : section.set("mlfFileList", files);
  return deserializer("HTKMLFDeserializer", {}, {{a["streamName"].text(), section}});
}

Entry images(const char* type) {
  return [type](const Datum& a) {
    std::vector<Datum> transforms = a["transforms"].items;
    transforms.push_back(Datum::dictionary({{"type", "Transpose"}}));
    return deserializer(type, a["fileName"],
                        {{a["imageStreamName"].text(), Datum::dictionary({{"transforms", transforms}})},
                         {a["labelStreamName"].text(), Datum::dictionary({{"labelDim", a["numLabels"]}})}});
  };
}

Entry transform(const char* type) {
  return [type](Datum a) {
    a.set("type", type);
    return a;
  };
}

/// Of the images after these transforms, if they tell.
std::optional<Ints> image_shape(const Datum& transforms) {
  Ints shape{3, 0, 0};
  for (const Datum& each : transforms.items) {
    const std::string type = each["type"].text_or("");
    if (type == "Scale") shape = {each["channels"].whole(), each["height"].whole(), each["width"].whole()};
    if (const Ints size = each["cropSize"].wholes(); size.size() == 2) shape = {shape[0], size[1], size[0]};
  }
  return std::ranges::min(shape) > 0 ? std::optional(shape) : std::nullopt;
}

ConfigTree tree_of(const Datum& datum) {
  ConfigTree tree{.key = datum.key};
  if (datum.kind == CNTK_DATUM_DICTIONARY || datum.kind == CNTK_DATUM_VECTOR) {
    tree.kind = datum.kind == CNTK_DATUM_VECTOR ? ConfigTree::Kind::list : ConfigTree::Kind::section;
    for (const Datum& item : datum.items) tree.parts.push_back(tree_of(item));
  } else {
    tree.text = datum.kind == CNTK_DATUM_TEXT    ? datum.string
                : datum.kind == CNTK_DATUM_BOOL  ? format("{}", datum.flag())
                : datum.kind == CNTK_DATUM_FLOAT ? format("{}", static_cast<float>(datum.real))
                                                 : format("{}", datum.number());
  }
  return tree;
}

void pass_on_warnings(MinibatchSource& source) {
  for (const std::string& warning : source.take_warnings()) warn(warning);
}

Datum open_source(const Datum& config) {
  const int64_t chunks = config["windowInChunks"].whole_or(0);
  const int64_t samples = config["windowInSamples"].whole_or(0);
  if (samples != 0 && chunks != 0 && chunks != kUsualWindow)
    fail("give the randomization window in chunks or in samples, not both");
  if (config["deserializers"].items.empty()) fail("a minibatch source needs a deserializer");
  Datum reader = Datum::dictionary({{"deserializers", config["deserializers"]},
                                    {"randomize", chunks != 0 || samples != 0},
                                    {"randomizationSeed", config["seed"].whole_or(0)},
                                    {"frameMode", config["frameMode"].flag()}});
  if (samples != 0 || (chunks != 0 && chunks != kUsualWindow)) {
    const int64_t window = samples != 0 ? samples : chunks;
    reader.set("randomizationWindow", std::to_string(window < 0 ? INT64_MAX : window));
    reader.set("sampleBasedRandomizationWindow", samples != 0);
  }
  if (config["maxErrors"].flag()) reader.set("maxErrors", config["maxErrors"]);
  if (config["truncationLength"].flag()) {
    reader.set("truncated", true);
    reader.set("truncationLength", config["truncationLength"]);
  }

  const auto limit = [&](const char* key) {
    return config[key].whole_or(kInfinitelyRepeat) < 0 ? INT64_MAX : config[key].whole();
  };
  MinibatchSource::Options options{limit("maxSamples"), limit("maxSweeps")};
  if (config["maxSamples"].whole() == kFullDataSweep) options.most_sweeps = std::min<int64_t>(options.most_sweeps, 1);
  for (const Datum& each : config["deserializers"].items) {
    for (const Datum& stream : each["input"].items) {
      if (const std::optional<Ints> shape = image_shape(stream["transforms"])) options.shapes[stream.key] = *shape;
    }
  }
  const Config section = Config::from_tree(tree_of(Datum::dictionary({{"reader", reader}})), "MinibatchSource");
  std::shared_ptr<MinibatchSource> source;
  unlocked([&] { source = std::make_shared<MinibatchSource>(section.at("reader"), options); });
  pass_on_warnings(*source);
  return source;
}

Datum text_format_source(const Datum& a) {
  Datum config = Datum::dictionary({{"deserializers", std::vector{text_format(a["dataFilePath"], a["streamConfigs"])}},
                                    {"maxSamples", a["epochSize"]}});
  if (a["randomize"].flag())
    config.set(a["sampleBasedRandomizationWindow"].flag() ? "windowInSamples" : "windowInChunks",
               a["randomizationWindow"]);
  return open_source(config);
}

Datum stream_of(const MinibatchSource& source, size_t index) {
  const MinibatchSource::StreamInfo& stream = source.streams()[index];
  return Datum::dictionary({{"name", stream.name},
                            {"id", static_cast<int64_t>(index)},
                            {"isSparse", stream.is_sparse},
                            {"dataType", type_code(stream.dtype)},
                            {"shape", Datum::of_shape(stream.sample)}});
}

Datum streams(const Datum& a) {
  const MinibatchSource& source = *a["self"].object<MinibatchSource>();
  std::vector<Datum> all;
  while (all.size() < source.streams().size()) all.push_back(stream_of(source, all.size()));
  return all;
}

Datum next(const Datum& a) {
  MinibatchSource& source = *a["self"].object<MinibatchSource>();
  if (a["sequences"].flag()) refuse("a minibatch's size can only be given in samples");
  std::optional<MinibatchSource::Minibatch> read;
  unlocked([&] { read = source.next(a["samples"].whole(), a["worker"].whole_or(0), a["workers"].whole_or(1)); });
  pass_on_warnings(source);
  std::vector<Datum> all;
  for (size_t i = 0; read && i < read->streams.size(); ++i) {
    Batch& batch = read->streams[i];
    const int64_t rows = batch.shape[0];
    const int64_t sequences = std::ssize(batch.sequence_starts) - 1;
    batch.shape = source.streams()[i].sample;
    batch.shape.insert(batch.shape.begin(), rows);
    all.push_back(Datum::dictionary({{"stream", stream_of(source, i)},
                                     {"data", Datum::of_batch(std::move(batch), 2)},
                                     {"samples", rows},
                                     {"sequences", sequences},
                                     {"endsSweep", read->ends_sweep}}));
  }
  return all;
}

/// Welford's running mean and variance, of each element of a stream's samples.
class Moments {
 public:
  explicit Moments(const MinibatchSource::StreamInfo& stream)
      : stream_(stream), means_(element_count(stream.sample)), squares_(means_.size()) {
    if (stream.is_sparse) refuse("the stream {} is sparse, so it has no means and deviations", quote(stream.name));
  }

  void add(const Batch& batch) {
    const std::vector<double> values = batch.values.to_doubles();
    for (size_t i = 0; i < values.size(); ++i) {
      const size_t place = i % means_.size();
      if (place == 0) ++count_;
      const double step = values[i] - means_[place];
      means_[place] += step / count_;
      squares_[place] += step * (values[i] - means_[place]);
    }
  }

  /// The means, and the inverses of the standard deviations.
  Datum result() const {
    if (count_ == 0) fail("the stream {} has no samples left", quote(stream_.name));
    std::vector<double> inverses;
    for (const double sum : squares_) inverses.push_back(1 / std::sqrt(std::max(sum / count_, 1e-10)));
    const auto array = [&](const std::vector<double>& numbers) {
      return Datum::of_batch(Batch::dense(Tensor::copy_of(numbers.data(), DType::f64, stream_.sample, stream_.dtype)));
    };
    return std::vector{array(means_), array(inverses)};
  }

 private:
  MinibatchSource::StreamInfo stream_;
  std::vector<double> means_, squares_;
  double count_ = 0;
};

/// Reads to the end of the data, or of the sweep if there is no end.
Datum means_and_inverse_deviations(const Datum& a) {
  constexpr int64_t kSamples = 1024;
  MinibatchSource& source = *a["self"].object<MinibatchSource>();
  std::vector<std::pair<size_t, Moments>> streams;
  for (const Datum& name : a["streams"].items) {
    const auto found = std::ranges::find(source.streams(), name.text(), &MinibatchSource::StreamInfo::name);
    if (found == source.streams().end()) fail("the source has no stream {}", quote(name.text()));
    streams.emplace_back(found - source.streams().begin(), *found);
  }
  // A minibatch would go on into the next sweep.
  while (const auto read = source.next(source.is_endless() ? 1 : kSamples)) {
    for (auto& [index, moments] : streams) moments.add(read->streams[index]);
    if (read->ends_sweep && source.is_endless()) break;
  }
  std::vector<Datum> all;
  for (const auto& [index, moments] : streams) all.push_back(moments.result());
  return all;
}

void seek(const Datum& a) {
  if (!a["checkpoint"]["position"].is_given()) fail("this is not the state of a minibatch source");
  a["self"].object<MinibatchSource>()->seek(a["checkpoint"]["position"].wholes());
}

}  // namespace

Table reader_entries() {
  return {
      {"CTFDeserializer", [](const Datum& a) { return text_format(a["fileName"], a["streams"]); }},
      {"CBFDeserializer", binary_format},
      {"HTKFeatureDeserializer", speech_features},
      {"HTKMLFDeserializer", speech_labels},
      {"ImageDeserializer", images("ImageDeserializer")},
      {"Base64ImageDeserializer", images("Base64ImageDeserializer")},
      {"ReaderCrop", transform("Crop")},
      {"ReaderScale", transform("Scale")},
      {"ReaderMean", transform("Mean")},
      {"ReaderColor", transform("Color")},
      {"CreateCompositeMinibatchSource", [](const Datum& a) { return open_source(a["configuration"]); }},
      {"TextFormatMinibatchSource", text_format_source},
      {"MinibatchSource.Streams", streams},
      {"MinibatchSource.Next", next},
      {"MinibatchSource.IsInfinite", [](const Datum& a) { return a["self"].object<MinibatchSource>()->is_endless(); }},
      {"MinibatchSource.State",
       [](const Datum& a) {
         return Datum::dictionary({{"position", a["self"].object<MinibatchSource>()->position()}});
       }},
      {"MinibatchSource.Restore", without_result(seek)},
      {"MinibatchSource.MeansAndInvStdDevs", means_and_inverse_deviations}};
}

}  // namespace cntk::library
