#include "cpu/amx.h"

namespace cntk::cpu {

const AmxUnit* native_amx() { return nullptr; }

}  // namespace cntk::cpu
