// CNTK's binary formats: CBF, LibSVM binary and SparsePC.

#include <algorithm>

#include "base/file.h"
#include "base/text.h"
#include "data/loader/batches.h"
#include "data/loader/bytes.h"
#include "data/loader/source.h"

namespace cntk::loader {
namespace {

constexpr int64_t kChunkBytes = int64_t{8} << 20U;
constexpr int64_t kWindow = 16;

/// A stream as the file has it.
struct Stored {
  size_t value_bytes() const { return is_double ? sizeof(double) : sizeof(float); }

  std::string name;
  int64_t size;
  bool is_sparse;
  bool is_double;
};

std::vector<double> take_values(Bytes& bytes, int64_t count, const Stored& stored) {
  if (stored.is_double) return bytes.numbers<double>(count);
  const std::vector<float> values = bytes.numbers<float>(count);
  return {values.begin(), values.end()};
}

/// Some samples of one stream.
struct Samples {
  std::vector<double> values;
  std::vector<int32_t> columns;
  Ints starts;  // of each sparse sample, and the end

  /// The values, and then their columns.
  static Samples sparse(Bytes& bytes, const Stored& stored) {
    const auto count = bytes.number<int32_t>();
    return {take_values(bytes, count, stored), bytes.numbers<int32_t>(count), {0, count}};
  }

  void add_to(data::StreamData& stream, int64_t begin, int64_t end) const {
    const int64_t width = element_count(stream.sample);
    if (!stream.is_sparse()) return append(stream, std::span(values).subspan(begin * width, (end - begin) * width));
    for (int64_t row = begin; row < end; ++row) {
      if (starts[row] < 0 || starts[row + 1] < starts[row] || starts[row + 1] > std::ssize(values))
        fail("the file is damaged: its sparse samples don't add up");
      for (int64_t i = starts[row]; i < starts[row + 1]; ++i) add_entry(stream, columns[i], values[i]);
      end_sparse_sample(stream);
    }
  }
};

/// A file of blocks, each with some sequences of every stream. A chunk is a run of them.
class BinaryFile : public Deserializer {
 public:
  BinaryFile(const std::string& path, Requests streams) : Deserializer(path, std::move(streams)) {}

  const std::vector<Stored>& stored() const { return stored_; }
  size_t chunk_count() const override { return chunks_.size(); }

  ChunkPtr read(size_t chunk) override {
    data::Batch batch(streams());
    read_blocks(chunk, batch, [&](Bytes& bytes, int64_t sequences) { read_block(bytes, sequences, batch); });
    return chunk_of(std::move(batch));
  }

 protected:
  /// Gives `take` each block of a chunk, and numbers the batch's sequences.
  void read_blocks(size_t chunk, data::Batch& batch, const std::function<void(Bytes&, int64_t sequences)>& take) const {
    // Mapped only meanwhile, so that the pages are let go.
    const MappedFile file(name());
    with_context(name(), [&] {
      const size_t end = chunk + 1 < chunks_.size() ? chunks_[chunk + 1] : blocks_.size();
      for (const Block& block : std::span(blocks_).first(end).subspan(chunks_[chunk])) {
        Bytes bytes(file.bytes(), block.offset);
        take(bytes, block.sequences);
        for (int64_t i = 1; i <= block.sequences; ++i) batch.lines.push_back(block.first + i);
      }
    });
  }

  virtual void read_block(Bytes& bytes, int64_t sequences, data::Batch& batch) const = 0;

  void add_block(int64_t offset, int64_t sequences) {
    if (chunks_.empty() || offset - blocks_[chunks_.back()].offset >= kChunkBytes) chunks_.push_back(blocks_.size());
    blocks_.push_back({offset, blocks_.empty() ? 0 : blocks_.back().first + blocks_.back().sequences, sequences});
  }

  /// Finds each request among the file's streams.
  void take_streams(std::vector<Stored> all) {
    stored_ = std::move(all);
    for (size_t i = 0; i < streams().size(); ++i) {
      const data::StreamRequest& request = streams()[i];
      const auto found = std::ranges::find(stored_, request.names[0], &Stored::name);
      if (found == stored_.end()) {
        std::vector<std::string> names;
        for (const Stored& other : stored_) names.push_back(quote(other.name));
        fail("there is no stream {}; the file has {}", quote(request.names[0]), join(names));
      }
      if (found->size != request.size())
        fail("the stream {} has {} values, but {} are needed", quote(found->name), found->size, request.size());
      set_sparse(i, found->is_sparse);
    }
  }

  /// Calls `add` for each of the batch's streams that `stored` feeds.
  void for_users(const Stored& stored, data::Batch& batch, const std::function<void(data::StreamData&)>& add) const {
    for (size_t i = 0; i < streams().size(); ++i) {
      if (streams()[i].names[0] == stored.name) add(batch.streams[i]);
    }
  }

 private:
  struct Block {
    int64_t offset;
    int64_t first;
    int64_t sequences;
  };
  std::vector<Stored> stored_;
  std::vector<Block> blocks_;
  std::vector<size_t> chunks_;  // the first block of each
};

/// For a reader of a share. It keeps dense streams as they are stored.
struct CbfChunk final : Chunk {
  struct Dense {
    Stored stored;
    std::string bytes;
  };

  explicit CbfChunk(const Requests& streams) : batch(streams), dense(streams.size()) {}

  size_t size() const override { return batch.lines.size(); }
  std::string key(size_t sequence) const override { return std::to_string(batch.lines[sequence] - 1); }
  int64_t length(size_t sequence, size_t stream) const override { return batch.streams[stream].length(sequence); }
  void copy(const Piece& piece, size_t stream, data::StreamData& to) const override {
    const data::StreamData& from = batch.streams[stream];
    const int64_t first = from.sequence_starts[piece.sequence] + piece.begin;
    const int64_t count = piece.end - piece.begin;
    if (from.is_sparse()) return to.add_sequence(from, first, first + count);
    const auto& [stored, all] = dense[stream];
    Bytes bytes(all, first * stored.size * static_cast<int64_t>(stored.value_bytes()));
    Samples{take_values(bytes, count * stored.size, stored)}.add_to(to, 0, count);
    end_sequence(to, count);
  }

  data::Batch batch;  ///< its dense streams have lengths, but no values
  std::vector<Dense> dense;
};

class CbfFile final : public BinaryFile {
 public:
  CbfFile(const std::string& path, std::string_view file, Requests streams) : BinaryFile(path, std::move(streams)) {
    constexpr std::string_view kMagic = "nib_ktnc";
    if (!file.starts_with(kMagic)) fail("this is not in CNTK's binary format");
    if (const auto version = Bytes(file, kMagic.size()).number<uint32_t>(); version != 1)
      refuse("this is version {} of CNTK's binary format; this release reads version 1", version);
    Bytes header(file, Bytes(file, std::ssize(file) - sizeof(int64_t)).number<int64_t>());
    if (header.take(kMagic.size()) != kMagic) fail("the file is cut short or damaged");
    const auto blocks = header.number<uint32_t>();
    std::vector<Stored> all;
    for (auto left = header.number<uint32_t>(); left > 0; --left) {
      Stored& added = all.emplace_back();
      added.is_sparse = header.number<uint8_t>() != 0;
      added.name = header.take(header.number<uint32_t>());
      added.is_double = header.number<uint8_t>() != 0;
      added.size = header.number<int32_t>();
    }
    take_streams(std::move(all));
    for (uint32_t i = 0; i < blocks; ++i) {
      const auto offset = header.number<int64_t>();
      add_block(offset, header.number<uint32_t>());
      header.number<uint32_t>();
    }
  }

  bool decodes_late() const override { return is_shared(); }

  ChunkPtr read(size_t chunk) override {
    if (!is_shared()) return BinaryFile::read(chunk);
    const auto kept = std::make_shared<CbfChunk>(streams());
    read_blocks(chunk, kept->batch,
                [&](Bytes& bytes, int64_t sequences) { read_block(bytes, sequences, kept->batch, kept.get()); });
    return kept;
  }

 private:
  void read_block(Bytes& bytes, int64_t sequences, data::Batch& batch) const override {
    read_block(bytes, sequences, batch, nullptr);
  }

  /// With `kept`, whose batch it is, dense samples are left to that.
  void read_block(Bytes& bytes, int64_t sequences, data::Batch& batch, CbfChunk* kept) const {
    bytes.take(sequences, sizeof(uint32_t));
    for (const Stored& each : stored()) {
      for (int64_t i = 0; i < sequences; ++i) {
        const int64_t length = bytes.number<uint32_t>();
        if (kept != nullptr && !each.is_sparse) {
          const std::string_view values = bytes.take(length * each.size, each.value_bytes());
          for_users(each, batch, [&](data::StreamData& stream) {
            CbfChunk::Dense& dense = kept->dense[&stream - batch.streams.data()];
            dense.stored = each;
            dense.bytes += values;
            stream.sequence_starts.push_back(stream.rows() + length);
          });
          continue;
        }
        Samples samples =
            each.is_sparse ? Samples::sparse(bytes, each) : Samples{take_values(bytes, length * each.size, each)};
        if (each.is_sparse) {
          samples.starts = {0};
          for (const int32_t count : bytes.numbers<int32_t>(length))
            samples.starts.push_back(samples.starts.back() + count);
        }
        for_users(each, batch, [&](data::StreamData& stream) {
          samples.add_to(stream, 0, length);
          end_sequence(stream, length);
        });
      }
    }
  }
};

class LibSvmFile final : public BinaryFile {
 public:
  LibSvmFile(const std::string& path, std::string_view file, Requests streams, bool is_double)
      : BinaryFile(path, std::move(streams)) {
    Bytes header(file, sizeof(int64_t));
    const auto blocks = header.number<int64_t>();
    const int64_t features = header.number<int32_t>();
    const int64_t labels = header.number<int32_t>();
    std::vector<Stored> all;
    for (int64_t i = 0; i < features + labels; ++i)
      all.push_back(
          {std::string(header.take(header.number<int32_t>())), header.number<int32_t>(), i < features, is_double});
    take_streams(std::move(all));
    const std::vector<int64_t> offsets = header.numbers<int64_t>(blocks);
    const std::string_view body = header.take(static_cast<int64_t>(header.left()));
    for (const int64_t offset : offsets) {
      const auto rows = Bytes(body, offset).number<int32_t>();
      add_block(body.data() - file.data() + offset, rows);
    }
  }

 private:
  void read_block(Bytes& bytes, int64_t sequences, data::Batch& batch) const override {
    bytes.number<int32_t>();
    for (const Stored& each : stored()) {
      Samples samples =
          each.is_sparse ? Samples::sparse(bytes, each) : Samples{take_values(bytes, sequences * each.size, each)};
      if (each.is_sparse) {
        const std::vector<int32_t> starts = bytes.numbers<int32_t>(sequences + 1);
        samples.starts.assign(starts.begin(), starts.end());
      }
      for_users(each, batch, [&](data::StreamData& stream) {
        samples.add_to(stream, 0, sequences);
        for (int64_t i = 0; i < sequences; ++i) end_sequence(stream, 1);
      });
    }
  }
};

/// Records without a header: the features, the label, and perhaps a code to check.
class SparsePcFile final : public BinaryFile {
 public:
  struct Layout {
    std::vector<Stored> streams;
    int64_t length;  // of each sequence
    int32_t code;
  };

  SparsePcFile(const std::string& path, std::string_view file, Requests streams, Layout layout)
      : BinaryFile(path, std::move(streams)), length_(layout.length), code_(layout.code) {
    take_streams(std::move(layout.streams));
    constexpr int64_t kSequencesInBlock = 256;
    for (Bytes bytes(file, 0); bytes.left() > 0;) {
      const auto offset = static_cast<int64_t>(file.size() - bytes.left());
      int64_t sequences = 0;
      for (; sequences < kSequencesInBlock && bytes.left() > 0; ++sequences) read_sequence(bytes, nullptr);
      add_block(offset, sequences);
    }
  }

 private:
  void read_sequence(Bytes& bytes, data::Batch* batch) const {
    for (int64_t frame = 0; frame < length_; ++frame) {
      for (const Stored& each : stored()) {
        const Samples samples = each.is_sparse ? Samples::sparse(bytes, each) : Samples{take_values(bytes, 1, each)};
        if (batch != nullptr) for_users(each, *batch, [&](data::StreamData& stream) { samples.add_to(stream, 0, 1); });
      }
      if (code_ != 0 && bytes.number<int32_t>() != code_)
        fail("a record does not end with the verificationCode {}", code_);
    }
  }

  void read_block(Bytes& bytes, int64_t sequences, data::Batch& batch) const override {
    for (int64_t i = 0; i < sequences; ++i) {
      read_sequence(bytes, &batch);
      for (data::StreamData& stream : batch.streams) end_sequence(stream, length_);
    }
  }

  int64_t length_;
  int32_t code_;
};

template <class File, class... More>
Source source_of(const Config& section, More... more) {
  const auto open = [path = section.at("file").path(), more...](Opening opening) -> DeserializerPtr {
    const MappedFile file(path);
    return with_context(path, [&] {
      auto data = std::make_unique<File>(path, file.bytes(), std::move(opening.streams), more...);
      if (data->chunk_count() == 0) fail("the file is empty: it holds no samples");
      return data;
    });
  };
  return {.open = open, .window = kWindow, .has_unlisted_streams = true};
}

/// These files don't say what their numbers are.
bool holds_doubles(const Config& section) { return lower_case(section.text("precision", "")) == "double"; }

}  // namespace

Sources cbf_sources(const Config& section) {
  Source source = source_of<CbfFile>(section);
  source.read_streams = [open = source.open] {
    const DeserializerPtr file = open({});
    std::vector<StreamSettings> streams;
    for (const Stored& stored : dynamic_cast<const BinaryFile&>(*file).stored())
      streams.push_back({.name = stored.name, .size = stored.size, .is_sparse = stored.is_sparse});
    return streams;
  };
  for (const Config& input : input_sections(section)) {
    source.streams.push_back(stream_of(input, {"dim"}));
    accept_hints(input, {"format"});
  }
  return {source};
}

Sources libsvm_sources(const Config& section) {
  Source source = source_of<LibSvmFile>(section, holds_doubles(section));
  for (const Config& input : sections_with(section, {"rename"}))
    source.streams.push_back({input.at("rename").text(), input.name()});
  return {source};
}

Sources sparse_pc_sources(const Config& section) {
  const auto length = section.find("microbatchSize");
  SparsePcFile::Layout layout{.length = length ? length->size_from(1) : 1,
                              .code = static_cast<int32_t>(section.integer("verificationCode", 0))};
  const std::vector<Config> labels = sections_with(section, {"labelDim", "labelType", "labelMappingFile"});
  if (labels.size() != 1)
    fail("{}", section.place().describe("SparsePCReader needs one section with a labelType or labelDim"));
  accept_hints(labels[0], {"labelDim", "labelType", "dim"});
  accept_hints(section, {"sparsenessFactor", "returnDense"});
  std::vector<StreamSettings> streams;
  for (const Config& input : sections_with(section, {"dim"})) {
    if (input.name() != labels[0].name()) streams.push_back(sized_stream_of(input, {"dim"}));
  }
  // The features are stored in the reverse of the alphabetical order of their names.
  std::ranges::sort(streams, std::greater{}, [](const StreamSettings& stream) { return lower_case(stream.name); });
  for (const StreamSettings& stream : streams)
    layout.streams.push_back({stream.alias, stream.size, true, holds_doubles(section)});
  streams.push_back({.name = labels[0].name()});
  layout.streams.push_back({labels[0].name(), 1, false, holds_doubles(section)});

  Source source = source_of<SparsePcFile>(section, layout);
  source.streams = std::move(streams);
  source.has_unlisted_streams = false;
  return {source};
}

}  // namespace cntk::loader
