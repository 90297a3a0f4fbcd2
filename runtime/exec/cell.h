#pragma once

#include "graph/operation.h"

namespace cntk {

/// The body of a Scan as a short list of stages, from which a back end makes one kernel for the whole recurrence.
///
/// A stage computes a few vectors of one width for each running sequence: some products with weights, and then scalar
/// code. Column j of a stage needs only column j of its products, so threads can split the columns, keep their share of
/// the weights close, and meet once a stage. LSTMs and GRUs fit, with any peepholes, stabilisers and projections, and
/// so do their gradients.
struct Cell {
  /// A vector for each sequence that stages pass to each other. Each has two copies, for even and for odd steps.
  struct Slot {
    int64_t width;
    int64_t offset;  ///< in a row that holds all slots
  };

  struct Operand {
    enum class Kind { current, previous, scanned, per_sequence, fixed, constant, product };
    Kind kind;
    int index;               ///< of the slot, the node's input, the cell's constant or the stage's product
    int64_t width;           ///< of the whole row that it is part of
    int64_t column = 0;      ///< where the stage's first column lies in that row; for a product, the gate
    bool broadcast = false;  ///< one number serves every column

    bool operator==(const Operand&) const = default;
  };

  /// As many columns of a matrix as the stage is wide, from `column` on.
  struct Gate {
    bool is_fed;  ///< the matrix is an input of the node, and so may change with every call
    int matrix;   ///< the position of that input, or among the cell's matrices
    int64_t row_stride, column_stride;
    int64_t column;
    int bias = -1;  ///< the cell's constant, if it has one

    bool operator==(const Gate&) const = default;
  };

  /// One slot times the weights of several gates, plus their biases.
  struct Product {
    Operand source;
    std::vector<Gate> gates;
  };

  /// Where a result goes.
  struct Target {
    bool is_emitted;
    int index;  ///< of the slot, or of the node's output
    int64_t width;
    int64_t column = 0;
  };

  struct Stage {
    int64_t gate_count() const;

    int64_t width;
    std::vector<Product> products;
    std::vector<Operand> operands;
    Expression code;
    std::vector<Target> targets;  ///< one for each result
  };

  /// A GPU keeps the sums of a stage in registers. Stages are not merged beyond this.
  static constexpr int64_t kMostGates = 8;

  /// Whether the body has this form, and is in float32.
  static bool fits(const Node& node);
  static Cell of(const Node& node);

  std::vector<Stage> stages;
  std::vector<Slot> slots;
  int64_t row_width = 0;
  std::vector<Tensor> constants;
  std::vector<Tensor> matrices;
  bool has_fed_weights = false;
  std::vector<int> state_slots;  ///< all different
};

}  // namespace cntk
