#pragma once

#include "graph/operation.h"

namespace cntk {

/// The body of a Scan as a short list of stages, from which a back end makes one kernel for the whole recurrence.
///
/// A stage computes a few vectors of one width for each running sequence: some products with constant weights, and then
/// scalar code. Column j of a stage needs only column j of its products, so threads can split the columns, keep their
/// share of the weights close, and meet once a stage. LSTMs and GRUs fit, with any peepholes, stabilisers and
/// projections.
struct Cell {
  /// A vector for each sequence that some stage writes. Each has two copies, for even and for odd steps.
  struct Slot {
    int64_t width;
    int64_t offset;  ///< in a row that holds all slots
  };

  struct Operand {
    enum class Kind { current, previous, scanned, per_sequence, constant, product };
    Kind kind;
    int index;               ///< of the slot, the node's input, the cell's constant or the stage's product
    int64_t width;           ///< of the whole row that it is part of
    int64_t column = 0;      ///< where the stage's first column lies in that row; for a product, the gate
    bool broadcast = false;  ///< one number serves every column

    bool operator==(const Operand&) const = default;
  };

  /// As many columns of a layer as the stage is wide.
  struct Gate {
    Tensor weights;  ///< [slot width, any]
    Tensor bias;
    int64_t column;
  };

  /// One slot times the weights of several gates, plus their biases.
  struct Product {
    Operand source;
    std::vector<Gate> gates;
  };

  struct Stage {
    int64_t width;
    std::vector<Product> products;
    std::vector<Operand> operands;
    Expression code;
    std::vector<int> slots;  ///< one for each result
  };

  /// Whether the body has this form, and is in float32.
  static bool fits(const Node& node);
  static Cell of(const Node& node);

  std::vector<Stage> stages;
  std::vector<Slot> slots;
  int64_t row_width = 0;
  std::vector<Tensor> constants;
  std::vector<int> state_slots;  ///< all different
  std::vector<int> emitted_slots;
};

}  // namespace cntk
