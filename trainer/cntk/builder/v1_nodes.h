#pragma once

#include "builder/builder.h"

namespace cntk {

/// The settings of a node, under the names that BrainScript's `new ComputationNode` gives them.
/// A getter fails if the setting is missing or of another type.
class NodeSettings {
 public:
  virtual ~NodeSettings() = default;

  virtual bool has(std::string_view name) const = 0;
  virtual bool is_text(std::string_view name) const = 0;
  virtual double number(std::string_view name) const = 0;
  virtual int64_t integer(std::string_view name) const = 0;
  virtual bool flag(std::string_view name) const = 0;
  virtual std::string text(std::string_view name) const = 0;
  /// One or several whole numbers, or flags.
  virtual Ints integers(std::string_view name) const = 0;
  virtual Ints flags(std::string_view name) const = 0;
  /// The numbers, flags and texts of a record.
  virtual Attributes record(std::string_view name) const = 0;
  /// Where the file that a setting names is.
  virtual std::string file(std::string_view name) const = 0;
};

/// Adds a node of one of V1's types, whose operands are in V1's order. A delay calls `inputs` later.
int add_v1_node(NetworkBuilder& builder, const Origin& origin, const std::string& type, const NodeSettings& settings,
                const std::function<std::vector<int>()>& inputs);

/// What V1 calls the node's operation; and its operands, in V1's order.
std::string v1_type(const NetworkNode& node);
std::vector<int> v1_operands(const NetworkNode& node);
void set_v1_operands(NetworkBuilder& builder, int node, std::vector<int> operands);

/// The types of operation that add_v1_node() takes.
std::vector<std::string> v1_types();

/// Whether the setting imageLayout names the legacy layout.
bool is_channels_last(const NodeSettings& settings);

}  // namespace cntk
