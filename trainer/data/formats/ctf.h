#pragma once

#include <functional>

#include "data/formats/lines.h"
#include "data/formats/reader.h"

namespace cntk::data {

struct CtfOptions {
  /// Given when the lines are only a part of a file, which may then be empty. Without ids, each line is a sequence.
  std::optional<bool> has_ids;
  /// If given, takes the error of each bad sequence, which is then left out.
  std::function<void(const Error&)> skip;
  /// How the user names the stream that feeds an input.
  std::string alias_advice = "give --alias INPUT=STREAM";
  /// If given, is offered the text of each sample. One that it takes is counted, but not parsed.
  std::function<bool(size_t stream, std::string_view text)> take_unparsed;
};

/// CNTK's text format: `[id] |stream values... |stream index:value... |# comment`.
std::unique_ptr<Reader> open_ctf(Lines lines, std::vector<StreamRequest> requests, Shard shard,
                                 CtfOptions options = {});

/// Appends a sample's values, from the text after the name of its stream.
void parse_ctf_sample(std::string_view text, const StreamRequest& request, StreamData& stream);

/// Whether the first sample has an id, which decides for the whole file. Fails if there are no samples.
bool ctf_has_ids(Lines lines);

/// Cuts a file between sequences, without reading from its start. Given lines that begin anywhere, even within one,
/// returns the offset of a sequence soon after, or of their end.
int64_t next_ctf_boundary(Lines lines, bool has_ids);

}  // namespace cntk::data
