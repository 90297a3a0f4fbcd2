#pragma once

#include "config/config.h"
#include "sgd/log.h"

namespace cntk::sgd {

/// One action of a command. Making it reads its keys and opens no file, so a mistake in the last command is found
/// before the first has run.
class Action {
 public:
  virtual ~Action() = default;
  /// Builds or loads the network, and logs its summary. It opens no data and writes nothing.
  virtual void check() = 0;
  virtual void run() = 0;
};

/// What the actions of one run share.
struct Context {
  Log& log;
  /// The epochs of all the train commands, for progressTracing.
  int64_t total_epochs = 0;
};

using MakeAction = std::unique_ptr<Action>(const Config& command, Context& context);
MakeAction make_train, make_test, make_cross_validation, make_write, make_dump, make_plot, make_batch_statistics,
    make_edit, make_adapt, make_svd, make_vocabulary;

}  // namespace cntk::sgd
