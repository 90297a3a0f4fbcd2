#pragma once

#include "formats/cntk/translation.h"

namespace cntk {

/// A Foreign node that has been given its "code", a CustomOperation. The nodes for the several results of one operation
/// must share that object. Files never hold it.
Variable translate_custom(const TranslateContext& context);

}  // namespace cntk
