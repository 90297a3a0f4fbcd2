#pragma once

// What cntk_call() can be asked for.

#include <list>
#include <map>

#include "datum.h"
#include "functions/computation.h"
#include "functions/networks.h"

namespace cntk::library {

using functions::FunctionPtr;

/// It is given the dictionary of arguments, and runs under the lock that guards all graphs.
using Entry = std::function<Datum(const Datum& arguments)>;
using Table = std::map<std::string, Entry, std::less<>>;

Table variable_entries();
Table function_entries();
Table computing_entries();
Table user_function_entries();
Table learner_entries();
Table trainer_entries();
Table reader_entries();
Table by_name_entries();

template <class Work>
Entry without_result(Work work) {
  return [work](const Datum& arguments) {
    work(arguments);
    return Datum();
  };
}

/// Runs long work, which changes no graph, beside other threads' calls.
void unlocked(const std::function<void()>& work);

/// Makes what C++ programs have written into the buffers of parameters and constants their values, and the reverse.
void synchronize_buffers();

/// Prints it, unless the trace level is Error.
void warn(const std::string& message);

/// The data for a graph's inputs.
using Feeds = std::vector<std::pair<VariablePtr, Batch>>;

/// From a vector of pairs. A sample may have any shape with as many elements as its variable's.
Feeds feeds_of(const Datum& pairs);
Datum value_of(Batch batch, const functions::Variable& variable);

/// Whether a graph is told which sequences begin. That makes it carry state, which a graph that looks ahead can't do;
/// but programs mark beginnings for those too.
class Continuity {
 public:
  void run(Feeds feeds, const VariableList& outputs, const std::function<void(Feeds)>& work);

 private:
  enum class State { open, carries, cannot, needless } state_ = State::open;
};

/// A Function of CNTK's: one operation, or as a composite, all that it is computed from. It owns what has been compiled
/// for it, and the state of its recurrences.
struct FunctionView {
  struct Engine {
    explicit Engine(const functions::Goal& of_goal) : goal(of_goal), computation(of_goal) {}

    functions::Goal goal;
    functions::Computation computation;
    Continuity continuity;
    std::recursive_mutex turn;
  };

  FunctionPtr root;
  bool is_composite;
  std::string name;  ///< if it is not the root's
  std::list<std::shared_ptr<Engine>> engines;
};

Datum view_of(const FunctionPtr& root, bool is_composite = true, const std::string& name = {});
inline FunctionPtr root_of(const Datum& function) { return function.object<FunctionView>()->root; }

/// `callback` may be absent.
functions::UserFactory user_factory(const Datum& callback);

Datum dictionary_of(const Attributes& attributes);
Attribute attribute_of(const Datum& datum);

/// CNTK's numbers for element types.
int64_t type_code(std::optional<DType> dtype);

}  // namespace cntk::library
