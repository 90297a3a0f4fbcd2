// Part of CNTKLibrary.h: minibatch sources.
#pragma once

// NOLINTBEGIN(modernize-*,readability-*,google-explicit-constructor)
#include "value.h"

namespace CNTK {

using Deserializer = Dictionary;
using ImageTransform = Dictionary;

struct StreamInformation {
  std::wstring m_name;
  size_t m_id = 0;
  StorageFormat m_storageFormat = StorageFormat::Dense;
  DataType m_elementType = DataType::Unknown;
  NDShape m_sampleLayout = NDShape::Unknown();
  bool m_definesMbSize = false;

  std::wstring AsString() const { return m_name + L"(" + m_sampleLayout.AsString() + L")"; }
  bool operator==(const StreamInformation& other) const { return m_name == other.m_name && m_id == other.m_id; }

  static StreamInformation Unpack(const cntk_datum& datum) {
    StreamInformation made;
    made.m_name = detail::unpack<std::wstring>(detail::entry(datum, "name"));
    made.m_id = detail::unpack<size_t>(detail::entry(datum, "id"));
    made.m_storageFormat = detail::unpack<StorageFormat>(detail::entry(datum, "isSparse"));
    made.m_elementType = detail::unpack<DataType>(detail::entry(datum, "dataType"));
    made.m_sampleLayout = detail::unpack<NDShape>(detail::entry(datum, "shape"));
    return made;
  }
};

}  // namespace CNTK

namespace std {
template <>
struct hash<::CNTK::StreamInformation> {
  size_t operator()(const ::CNTK::StreamInformation& stream) const { return stream.m_id; }
};
}  // namespace std

namespace CNTK {

struct MinibatchData {
  MinibatchData() = default;
  MinibatchData(ValuePtr value, size_t samples = 0, bool ends_sweep = false)
      : MinibatchData(std::move(value), samples, samples, ends_sweep) {}
  MinibatchData(ValuePtr value, size_t sequences, size_t samples, bool ends_sweep)
      : data(std::move(value)), numberOfSequences(sequences), numberOfSamples(samples), sweepEnd(ends_sweep) {}

  ValuePtr data;
  size_t numberOfSequences = 0;
  size_t numberOfSamples = 0;
  bool sweepEnd = false;
};

struct StreamConfiguration {
  StreamConfiguration(std::wstring name, size_t dim, bool is_sparse = false, std::wstring alias = L"",
                      bool defines_size = false)
      : m_streamName(std::move(name)),
        m_dim(dim),
        m_isSparse(is_sparse),
        m_streamAlias(std::move(alias)),
        m_definesMbSize(defines_size) {}

  detail::Datum Pack() const {
    return detail::Datum::Dictionary({{"name", m_streamName},
                                      {"dim", m_dim},
                                      {"isSparse", m_isSparse},
                                      {"alias", m_streamAlias},
                                      {"definesMbSize", m_definesMbSize}});
  }

  std::wstring m_streamName;
  size_t m_dim;
  bool m_isSparse;
  std::wstring m_streamAlias;
  bool m_definesMbSize;
};

struct HTKFeatureConfiguration {
  HTKFeatureConfiguration(std::wstring name, std::wstring scp, size_t dim, size_t left, size_t right, bool broadcast,
                          bool defines_size = false)
      : m_streamName(std::move(name)),
        m_scp(std::move(scp)),
        m_dim(dim),
        m_left(left),
        m_right(right),
        m_broadcast(broadcast),
        m_definesMbSize(defines_size) {}

  detail::Datum Pack() const {
    return detail::Datum::Dictionary({{"name", m_streamName},
                                      {"scp", m_scp},
                                      {"dim", m_dim},
                                      {"left", m_left},
                                      {"right", m_right},
                                      {"broadcast", m_broadcast},
                                      {"definesMbSize", m_definesMbSize}});
  }

  std::wstring m_streamName, m_scp;
  size_t m_dim, m_left, m_right;
  bool m_broadcast, m_definesMbSize;
};

class MinibatchSource;
using MinibatchSourcePtr = std::shared_ptr<MinibatchSource>;

class MinibatchSource : public std::enable_shared_from_this<MinibatchSource> {
 protected:
  using Minibatch = std::unordered_map<StreamInformation, MinibatchData>;
  using Where = const DeviceDescriptor&;

 public:
  enum : size_t { InfinitelyRepeat = SIZE_MAX, FullDataSweep = SIZE_MAX - 1, DefaultRandomizationWindowInChunks = 128 };

  virtual ~MinibatchSource() = default;

  virtual const std::unordered_set<StreamInformation>& StreamInfos() = 0;
  /// Empty at the end. It lasts until the next call. The size in sequences must be 0.
  virtual const Minibatch& GetNextMinibatch(size_t sequences, size_t samples, size_t workers, size_t worker,
                                            Where device = DeviceDescriptor::CPUDevice()) = 0;
  const Minibatch& GetNextMinibatch(size_t sequences, size_t samples, Where device = DeviceDescriptor::CPUDevice()) {
    return GetNextMinibatch(sequences, samples, 1, 0, device);
  }
  const Minibatch& GetNextMinibatch(size_t samples, Where device = DeviceDescriptor::CPUDevice()) {
    return GetNextMinibatch(0, samples, device);
  }
  virtual Dictionary GetCheckpointState() const { return Dictionary(); }
  virtual void RestoreFromCheckpoint(const Dictionary& /*checkpoint*/) {}
  virtual bool IsInfinite() { return false; }

  const StreamInformation& StreamInfo(const std::wstring& name) {
    return Only("'" + detail::narrow(name) + "'",
                [&](const StreamInformation& stream) { return stream.m_name == name; });
  }
  const StreamInformation& StreamInfo(const Variable& like) {
    return Only(detail::narrow(like.AsString()), [&](const StreamInformation& stream) {
      return stream.m_sampleLayout == like.Shape() && IsSparseStorageFormat(stream.m_storageFormat) == like.IsSparse();
    });
  }

  virtual detail::Datum Pack() const {
    throw std::invalid_argument("this takes only the library's own minibatch sources");
  }
  static MinibatchSourcePtr Unpack(const cntk_datum& datum);

 private:
  class BuiltIn;

  const StreamInformation& Only(const std::string& wanted,
                                const std::function<bool(const StreamInformation&)>& matches) {
    const std::unordered_set<StreamInformation>& all = StreamInfos();
    const auto count = std::count_if(all.begin(), all.end(), matches);
    if (count != 1) throw std::runtime_error(std::to_string(count) + " of the source's streams match " + wanted);
    return *std::find_if(all.begin(), all.end(), matches);
  }
};

class MinibatchSource::BuiltIn final : public MinibatchSource {
 public:
  explicit BuiltIn(detail::Handle handle) : handle_(std::move(handle)) {}

  const std::unordered_set<StreamInformation>& StreamInfos() override { return streams_; }
  const Minibatch& GetNextMinibatch(size_t sequences, size_t samples, size_t workers, size_t worker,
                                    Where /*device*/) override {
    const detail::Reply reply(
        "MinibatchSource.Next",
        {{"self", handle_}, {"sequences", sequences}, {"samples", samples}, {"workers", workers}, {"worker", worker}});
    latest_.clear();
    for (size_t i = 0; i < reply.get().count; ++i) {
      const auto part = [&](const char* key) { return detail::entry(reply.get().items[i], key); };
      latest_[StreamInformation::Unpack(part("stream"))] =
          MinibatchData(Value::Unpack(part("data")), part("sequences").integer, part("samples").integer,
                        part("endsSweep").integer != 0);
    }
    return latest_;
  }
  Dictionary GetCheckpointState() const override {
    return detail::call<Dictionary>("MinibatchSource.State", {{"self", handle_}});
  }
  void RestoreFromCheckpoint(const Dictionary& checkpoint) override {
    detail::call("MinibatchSource.Restore", {{"self", handle_}, {"checkpoint", checkpoint}});
  }
  bool IsInfinite() override { return detail::call<bool>("MinibatchSource.IsInfinite", {{"self", handle_}}); }
  detail::Datum Pack() const override { return handle_; }

 private:
  detail::Handle handle_;
  std::unordered_set<StreamInformation> streams_ =
      detail::call<std::unordered_set<StreamInformation>>("MinibatchSource.Streams", {{"self", handle_}});
  Minibatch latest_;
};

inline MinibatchSourcePtr MinibatchSource::Unpack(const cntk_datum& datum) {
  return std::make_shared<BuiltIn>(detail::unpack<detail::Handle>(datum));
}

struct MinibatchSourceConfig {
  MinibatchSourceConfig(std::vector<Deserializer> given, bool randomize = true)
      : randomizationWindowInChunks(randomize ? static_cast<size_t>(MinibatchSource::DefaultRandomizationWindowInChunks)
                                              : 0),
        deserializers(std::move(given)) {}

  detail::Datum Pack() const {
    return detail::Datum::Dictionary({{"deserializers", deserializers},
                                      {"maxSamples", maxSamples},
                                      {"maxSweeps", maxSweeps},
                                      {"windowInChunks", randomizationWindowInChunks},
                                      {"windowInSamples", randomizationWindowInSamples},
                                      {"seed", randomizationSeed},
                                      {"truncationLength", truncationLength},
                                      {"frameMode", isFrameModeEnabled},
                                      {"maxErrors", maxErrors}});
  }

  size_t maxSamples = MinibatchSource::InfinitelyRepeat;
  size_t maxSweeps = MinibatchSource::InfinitelyRepeat;
  size_t randomizationWindowInChunks;
  size_t randomizationWindowInSamples = 0;
  size_t randomizationSeed = 0;
  size_t truncationLength = 0;
  bool isFrameModeEnabled = false;
  size_t maxErrors = 0;
  std::vector<Deserializer> deserializers;
  // These have no effect.
  TraceLevel traceLevel = TraceLevel::Warning;
  bool isMultithreaded = true;
};

/// Reads to the end of the data, or of the sweep if there is no end.
inline void ComputeInputPerDimMeansAndInvStdDevs(
    const MinibatchSourcePtr& source,
    std::unordered_map<StreamInformation, std::pair<NDArrayViewPtr, NDArrayViewPtr>>& found,
    const DeviceDescriptor& /*device*/ = DeviceDescriptor::CPUDevice()) {
  std::vector<std::wstring> names;
  for (const auto& each : found) names.push_back(each.first.m_name);
  const detail::Reply reply("MinibatchSource.MeansAndInvStdDevs", {{"self", source}, {"streams", names}});
  const cntk_datum* next = reply.get().items;
  for (auto& each : found) each.second = detail::unpack<std::pair<NDArrayViewPtr, NDArrayViewPtr>>(*next++);
}

}  // namespace CNTK
// NOLINTEND(modernize-*,readability-*,google-explicit-constructor)
