// Stand-ins for the driver. A device's context is the address of its number.
#include "kernels/driver.h"

#include "emulator.h"

namespace segops::cuda {

void* current_context() { return emulator::current_device; }

void set_current_context(void* context) { emulator::current_device = static_cast<int*>(context); }

int driver_version() { return static_cast<int>(emulator::setting("SEGOPS_EMULATOR_DRIVER", CUDART_VERSION)); }

// The emulator could not read a real GPU's memory.
bool can_join_cuda_provider() {
  return emulator::is_set_to("SEGOPS_EMULATOR_STAND_INS", "1") && driver_version() >= CUDART_VERSION;
}

}  // namespace segops::cuda
