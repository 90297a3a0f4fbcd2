#include "data/formats/ctf.h"

#include <fast_float/fast_float.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <concepts>
#include <set>

#include "base/text.h"
#include "data/formats/dense_numbers.h"
#include "data/formats/integers.h"

namespace cntk::data {
namespace {

/// The values of one sample.
class Tokens {
 public:
  Tokens(std::string_view text, DType dtype) : next_(text.data()), end_(text.data() + text.size()), dtype_(dtype) {}

  bool has_more() {
    while (next_ != end_ && is_blank(*next_)) ++next_;
    token_ = next_;
    return next_ != end_;
  }

  template <std::integral T>
  T number() {
    const char* const begin = std::exchange(next_, std::find_if(next_, end_, is_blank));
    return parse_integer<T>({begin, next_}, dtype_);
  }

  template <std::integral T>
  void read_all(std::vector<T>& values) {
    while (has_more()) values.push_back(number<T>());
  }

  template <std::floating_point T>
  T number() {
    using fast_float::chars_format;
    T value = 0;
    const auto result =
        fast_float::from_chars(next_, end_, value, chars_format::general | chars_format::allow_leading_plus);
    next_ = result.ptr;
    if (result.ec == std::errc::invalid_argument || (next_ != end_ && !is_blank(*next_))) reject("a number");
    if (result.ec == std::errc::result_out_of_range && std::isinf(value))
      reject("a number within the range of the input's type");
    return value;
  }

  template <std::floating_point T>
  void read_all(std::vector<T>& values) {
    read_dense_numbers<T>({next_, end_}, values, [this](const char* word) {
      token_ = next_ = word;
      return number<T>();
    });
    token_ = next_ = end_;
  }

  int64_t index() {
    int64_t value = 0;
    const auto result = std::from_chars(next_, end_, value);
    if (result.ec != std::errc{} || result.ptr == end_ || *result.ptr != ':') reject("index:value");
    next_ = result.ptr + 1;
    return value;
  }

  const char* position() const { return token_; }

 private:
  [[noreturn]] void reject(std::string_view expected) const {
    const std::string_view token(token_, std::find_if(token_, end_, is_blank));
    const bool has_comma = token.find(',') != std::string_view::npos;
    fail("expected {}, found {}{}", expected, quote(token),
         has_comma ? "; values are separated by spaces, and decimals use a point" : "");
  }

  const char* next_;
  const char* end_;
  DType dtype_;
  const char* token_ = nullptr;
};

int64_t checked_column(int64_t column, int64_t width) {
  if (column < 0 || column >= width)
    fail("the index {} is out of range: the dimension is {}, so the last is {}", column, width, width - 1);
  return column;
}

/// Appends samples to a stream. Whether it is kept dense or sparse, the text may have either form.
template <class T>
class SampleParser {
 public:
  SampleParser(StreamData& stream, std::vector<T>& values, const StreamRequest& request)
      : stream_(stream), values_(values), request_(request) {}

  void parse(std::string_view text, Tokens& tokens) {
    const bool is_first = !stream_.is_sparse() && values_.empty();
    const bool is_sparse = !tokens.has_more() || text.find(':') != std::string_view::npos;
    if (is_sparse && request_.size() < 0)
      fail("the model leaves the size of {} open, so its samples must be dense", to_string(request_.sample));
    if (is_sparse && is_first && request_.storage == StreamRequest::Storage::any) stream_.row_starts = {0};
    if (is_sparse) {
      parse_sparse(tokens);
    } else {
      parse_dense(tokens, is_first);
    }
  }

 private:
  void parse_sparse(Tokens& tokens) {
    const int64_t width = request_.size();
    const size_t start = values_.size();
    if (!stream_.is_sparse()) {
      if (!tokens.has_more()) fail("expected {} values, found none", width);
      values_.resize(start + width);
    }
    while (tokens.has_more()) {
      const int64_t column = checked_column(tokens.index(), width);
      if (stream_.is_sparse()) {
        stream_.columns.push_back(column);
        values_.push_back(tokens.number<T>());
      } else {
        values_[start + column] += tokens.number<T>();
      }
    }
    if (stream_.is_sparse()) stream_.row_starts.push_back(std::ssize(values_));
  }

  void parse_dense(Tokens& tokens, bool is_first) {
    const int64_t start = std::ssize(values_);
    tokens.read_all(values_);
    const int64_t count = std::ssize(values_) - start;
    if (is_first) stream_.settle_shape(count);
    const int64_t width = element_count(stream_.sample);
    if (request_.is_label && count == 1 && width > 1) {
      const auto number = static_cast<double>(values_.back());
      values_.pop_back();
      return stream_.add_class(number);
    }
    if (count != width) fail("expected {} values, found {}", width, count);
    if (!stream_.is_sparse()) return;
    for (int64_t column = 0; column < width; ++column) stream_.columns.push_back(column);
    stream_.row_starts.push_back(std::ssize(values_));
  }

  StreamData& stream_;
  std::vector<T>& values_;
  const StreamRequest& request_;
};

void parse_tokens(std::string_view text, Tokens& tokens, const StreamRequest& request, StreamData& stream) {
  std::visit([&](auto& values) { SampleParser(stream, values, request).parse(text, tokens); }, stream.values);
}

/// The first bar from `position` on that does not begin a comment.
size_t next_field(std::string_view line, size_t position) {
  position = line.find('|', position);
  while (position != std::string_view::npos && line.substr(position).starts_with("|#"))
    position = line.find('|', position + 1);
  return position;
}

std::string_view id_of(std::string_view line) { return trimmed(line.substr(0, line.find('|'))); }

bool holds_samples(std::string_view line) {
  return !id_of(line).empty() || next_field(line, 0) != std::string_view::npos;
}

[[noreturn]] void fail_empty(const Lines& lines) { fail("{}: the file is empty: it holds no samples", lines.name()); }

class CtfReader final : public Reader {
 public:
  CtfReader(Lines lines, std::vector<StreamRequest> requests, Shard shard, CtfOptions options)
      : lines_(std::move(lines)),
        requests_(std::move(requests)),
        shard_(shard),
        options_(std::move(options)),
        seen_on_line_(requests_.size()) {}

  Batch read(const BatchLimit& limit) override {
    Batch batch(requests_);
    // Batches are alike, and growing each from nothing costs copies and fresh pages.
    for (size_t i = 0; i < last_counts_.size(); ++i)
      std::visit([&](auto& values) { values.reserve(last_counts_[i]); }, batch.streams[i].values);
    while (!limit.is_reached_by(batch) && advance()) {
      if (sequences_ == 0) has_ids_ = options_.has_ids.value_or(!id_.empty());
      const std::string id = has_ids_ ? std::string(id_) : std::to_string(sequences_);
      if (!shard_.holds(sequences_++) || !parse_sequence(id, batch)) {
        while (continues(id)) continue;
      }
    }
    if (sequences_ == 0 && !options_.has_ids) fail_empty(lines_);
    last_counts_.clear();
    for (const StreamData& stream : batch.streams) last_counts_.push_back(stream.value_count());
    return batch;
  }

  double progress() const override { return lines_.progress(); }

 private:
  /// Throws, unless bad data is to be skipped.
  void report(const Error& error) const {
    if (!options_.skip) throw error;
    options_.skip(error);
  }

  /// Moves to the next line that is more than blanks and comments.
  bool advance() {
    while (const auto line = lines_.next_bytes()) {
      line_ = *line;
      id_ = id_of(line_);
      if (!holds_samples(line_)) continue;
      lines_.check_text(id_);
      if (line_.find('|') != std::string_view::npos && std::ranges::none_of(id_, is_blank)) return true;
      const bool may_be_csv = !options_.has_ids && line_.find_first_of(",;") != std::string_view::npos;
      report(
          {Error::Kind::invalid,
           format("{}:{}: expected an optional id and then '|' with the name of a stream, found {}{}", lines_.name(),
                  lines_.number(), quote(line_), may_be_csv ? "; for comma-separated values, give --format csv" : "")});
    }
    return false;
  }

  /// False if the sequence is bad, and has been left out.
  bool parse_sequence(const std::string& id, Batch& batch) {
    const int64_t first_line = lines_.number();
    for (StreamData& stream : batch.streams) stream.sequence_starts.push_back(stream.rows());
    other_names_.clear();
    const auto succeeds = [&](const auto& work) {
      try {
        work();
        return true;
      } catch (const Error& error) {
        report(error);
        for (StreamData& stream : batch.streams) stream.keep_sequences(batch.size());
        return false;
      }
    };
    do {
      if (!succeeds([&] { parse_line(batch); })) return false;
    } while (continues(id));
    if (!succeeds([&] { check_complete(batch, first_line); })) return false;
    batch.ids.push_back(id);
    batch.lines.push_back(first_line);
    return true;
  }

  bool continues(const std::string& id) {
    if (!has_ids_ || !advance()) return false;
    if (id_.empty() || id_ == id) return true;
    lines_.put_back();
    return false;
  }

  void parse_line(Batch& batch) {
    for (size_t bar = next_field(line_, 0); bar != std::string_view::npos;) {
      const size_t end = std::min(line_.find('|', bar + 1), line_.size());
      const std::string_view field = line_.substr(bar + 1, end - bar - 1);
      const std::string_view name(field.begin(), std::ranges::find_if(field, is_blank));
      if (name.empty())
        fail("{}:{}: column {}: expected the name of a stream straight after '|'", lines_.name(), lines_.number(),
             bar + 2);
      bool is_wanted = false;
      for (size_t i = 0; i < requests_.size(); ++i) {
        if (!requests_[i].is_called(name)) continue;
        is_wanted = true;
        parse_sample(i, name, field.substr(name.size()), batch.streams[i]);
      }
      if (!is_wanted && !other_names_.contains(name)) {
        lines_.check_text(name);
        other_names_.emplace(name);
      }
      bar = next_field(line_, end);
    }
  }

  void parse_sample(size_t request, std::string_view name, std::string_view text, StreamData& stream) {
    Tokens tokens(text, requests_[request].dtype);
    try {
      tokens.has_more();
      if (std::exchange(seen_on_line_[request], lines_.number()) == lines_.number())
        fail("it appears twice on one line");
      if (!options_.take_unparsed || !options_.take_unparsed(request, text))
        parse_tokens(text, tokens, requests_[request], stream);
      ++stream.sequence_starts.back();
    } catch (Error& error) {
      error.add_context(format("{}:{}: column {}: stream {}", lines_.name(), lines_.number(),
                               tokens.position() - line_.data() + 1, quote(name)));
      throw;
    }
  }

  void check_complete(const Batch& batch, int64_t first_line) const {
    const auto is_missing = [&](const StreamData& stream) { return stream.length(batch.size()) == 0; };
    const size_t missing = std::ranges::find_if(batch.streams, is_missing) - batch.streams.begin();
    if (missing == requests_.size()) return;
    std::vector<std::string> found;
    for (const std::string& name : other_names_) found.push_back(quote(name));
    for (size_t i = 0; i < requests_.size(); ++i) {
      if (!is_missing(batch.streams[i])) found.push_back(quote(requests_[i].names[0]));
    }
    const StreamRequest& request = requests_[missing];
    fail("{}:{}: this sequence has no stream {}; it has {}{}", lines_.name(), first_line, quote(request.names[0]),
         found.empty() ? "none" : join(found),
         request.is_label ? "" : ". To feed an input from a stream of another name, " + options_.alias_advice);
  }

  Lines lines_;
  std::vector<StreamRequest> requests_;
  Shard shard_;
  CtfOptions options_;
  Ints seen_on_line_;
  Ints last_counts_;  // of values in each stream
  std::set<std::string, std::less<>> other_names_;
  std::string_view line_;
  std::string_view id_;
  bool has_ids_ = false;
  int64_t sequences_ = 0;
};

}  // namespace

std::unique_ptr<Reader> open_ctf(Lines lines, std::vector<StreamRequest> requests, Shard shard, CtfOptions options) {
  return std::make_unique<CtfReader>(std::move(lines), std::move(requests), shard, std::move(options));
}

void parse_ctf_sample(std::string_view text, const StreamRequest& request, StreamData& stream) {
  Tokens tokens(text, request.dtype);
  parse_tokens(text, tokens, request, stream);
}

bool ctf_has_ids(Lines lines) {
  while (const auto line = lines.next_bytes()) {
    if (holds_samples(*line)) return !id_of(*line).empty();
  }
  fail_empty(lines);
}

int64_t next_ctf_boundary(Lines lines, bool has_ids) {
  lines.next_bytes();
  // The first id that is met may have begun earlier, so the cut is where it changes.
  std::string first;
  int64_t offset = lines.offset();
  for (; has_ids; offset = lines.offset()) {
    const auto line = lines.next_bytes();
    if (!line) break;
    const std::string_view id = id_of(*line);
    if (first.empty()) first = id;
    if (!id.empty() && id != first && line->find('|') != std::string_view::npos) break;
  }
  return offset;
}

}  // namespace cntk::data
