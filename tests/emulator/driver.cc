// Stand-ins for the driver. A device's context is the address of its number.
#include "kernels/driver.h"

#include <cuda_runtime.h>

void* segops::cuda::current_context() { return emulator::current_device; }

void segops::cuda::set_current_context(void* context) {
  emulator::current_device = static_cast<int*>(context);
}
