#pragma once

// Running a model on samples, to check a conversion or to prepare a plan.

#include "api/session.h"
#include "converter/samples.h"

namespace cntk::converter {

/// Seeded. A model that rejects ordinary numbers, as indices, may accept them `as_counts`.
Samples seeded_samples(const ModelGraph& model, const Ints& lengths, bool as_counts);

/// Plain tensors count as one.
size_t sequence_count(const Samples& samples);
/// Sequence `index` alone.
Samples one_sequence(const Samples& samples, size_t index);

/// Sets the inputs; those of an exported model, in its own, padded, form. They are read in place, so the result must be
/// kept until the outputs have been.
std::vector<Tensor> feed(Session& session, const Samples& samples);

/// The numbers of each named output, without any padding.
std::vector<std::vector<double>> results_of(Session& session, const Samples& samples,
                                            const std::vector<std::string>& outputs);

/// Runs on seeded samples in each form that the model takes. A model that rejects them is left as it is.
void warm_up(Session& session, const Ints& lengths);

}  // namespace cntk::converter
