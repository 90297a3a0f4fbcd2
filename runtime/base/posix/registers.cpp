#include <sys/syscall.h>
#include <unistd.h>

#include "base/system.h"

namespace cntk {

bool request_tile_registers() {
#ifdef SYS_arch_prctl
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

}  // namespace cntk
