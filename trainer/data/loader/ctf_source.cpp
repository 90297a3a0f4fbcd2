#include "data/formats/ctf.h"
#include "data/loader/batches.h"
#include "data/loader/text_file.h"

namespace cntk::loader {
namespace {

data::Batch read_all(data::Lines lines, const Requests& streams, data::CtfOptions options) {
  options.alias_advice = "give it an alias in the reader";
  data::Batch batch = data::open_ctf(std::move(lines), streams, {}, options)->read({});
  if (options.has_ids == false) batch.ids = std::vector<std::string>();
  return batch;
}

/// Keeps wide, dense streams as text. Finding any other sample costs about as much as parsing it.
class IndexedChunk final : public Chunk {
 public:
  IndexedChunk(data::Lines lines, Requests streams, bool has_ids, const Skip& skip, std::function<void()> explain)
      : streams_(std::move(streams)), texts_(streams_.size()), explain_(std::move(explain)) {
    constexpr int64_t kWide = 16;
    const auto take = [&](size_t stream, std::string_view text) {
      if (streams_[stream].size() < kWide || streams_[stream].storage == data::StreamRequest::Storage::sparse)
        return false;
      texts_[stream].row_starts.push_back(texts_[stream].all.append(text).size());
      return true;
    };
    data::Batch batch = read_all(std::move(lines), streams_, {.has_ids = has_ids, .skip = skip, .take_unparsed = take});
    for (size_t i = 0; i < texts_.size(); ++i) {
      texts_[i].all.shrink_to_fit();
      if (texts_[i].is_kept()) texts_[i].sequence_starts = batch.streams[i].sequence_starts;
    }
    rest_ = chunk_of(std::move(batch));
  }

  size_t size() const override { return rest_->size(); }
  std::string key(size_t sequence) const override { return rest_->key(sequence); }
  int64_t length(size_t sequence, size_t stream) const override { return rest_->length(sequence, stream); }

  void copy(const Piece& piece, size_t stream, data::StreamData& to) const override {
    const Text& text = texts_[stream];
    if (!text.is_kept()) return rest_->copy(piece, stream, to);
    const size_t* starts = &text.row_starts[text.sequence_starts[piece.sequence]];
    try {
      for (int64_t row = piece.begin; row < piece.end; ++row)
        data::parse_ctf_sample({&text.all[starts[row]], starts[row + 1] - starts[row]}, streams_[stream], to);
    } catch (const Error&) {
      explain_();
      throw;
    }
    end_sequence(to, piece.end - piece.begin);
  }

 private:
  struct Text {
    bool is_kept() const { return row_starts.size() > 1; }

    std::string all;
    std::vector<size_t> row_starts{0};
    Ints sequence_starts;
  };

  Requests streams_;
  std::vector<Text> texts_;
  ChunkPtr rest_;
  std::function<void()> explain_;
};

TextFormat ctf_format(const Opening& opening, bool has_ids) {
  const Requests& streams = opening.streams;
  return {.parse = [=](data::Lines lines,
                       const Skip& skip) { return chunk_of(read_all(std::move(lines), streams, {has_ids, skip})); },
          .numbers_lines = opening.needs_keys && !has_ids,
          .next_boundary = [=](data::Lines lines) { return data::next_ctf_boundary(std::move(lines), has_ids); },
          .index =
              [=](data::Lines lines, const Skip& skip, std::function<void()> explain) {
                return std::make_shared<IndexedChunk>(std::move(lines), streams, has_ids, skip, std::move(explain));
              }};
}

}  // namespace

Sources ctf_sources(const Config& section) {
  const TextFile file(section);
  Source source{.window = file.window()};
  section.at("input");
  for (const Config& input : input_sections(section)) {
    source.streams.push_back(sized_stream_of(input, {"dim"}));
    source.streams.back().is_sparse = input.at("format").choice({"dense", "sparse"}) == 1;
  }
  source.open = [file, skips_ids = section.flag("skipSequenceIds", false)](Opening opening) {
    const bool has_ids = data::ctf_has_ids({file.path, 0, file.size(), 0}) && !skips_ids;
    TextFormat format = ctf_format(opening, has_ids);
    return file.open(std::move(format), std::move(opening));
  };
  return {source};
}

}  // namespace cntk::loader
