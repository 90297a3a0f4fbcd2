#pragma once

#include "converter/convert.h"
#include "converter/deviation.h"

namespace cntk::converter {

/// For the CPU. No nodes stand for its outputs.
std::shared_ptr<const Model> compile_source(const ModelSource& source, const std::vector<std::string>& nodes);

/// Random inputs of several lengths that the source accepts. The source must outlive them.
DataSet seeded_data(const ModelSource& source, const std::vector<std::string>& nodes);

/// Scores the source and the result on the data, and gives what ends the line about the conversion. If it `enforces`
/// the tolerance and that is passed, it fails, naming the first node that differs.
std::string compare(const ModelSource& source, const Artifact& result, const Settings& settings, const DataSet& data,
                    bool enforces);

/// The source's results on the first few batches of the data, for judging many trials.
class Reference {
 public:
  Reference(const ModelSource& source, const Settings& settings, const DataSet& data);
  const Tolerance& tolerance() const { return tolerance_; }
  /// Of a standard ONNX model that was made from the source, as the tolerance measures it.
  double error_of(const ModelSource& trial) const;
  /// Of the fastest run of each call, together, with one thread.
  double seconds_of(const ModelSource& trial) const;

 private:
  std::vector<std::string> stand_ins_, names_;
  Tolerance tolerance_{};
  std::vector<std::pair<Samples, std::vector<std::vector<double>>>> calls_;
};

}  // namespace cntk::converter
