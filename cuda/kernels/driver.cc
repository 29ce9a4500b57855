#include "kernels/driver.h"

#include <cuda.h>
#include <dlfcn.h>

namespace segops::cuda {
namespace {

// Linking to the driver would keep the library from loading without one. Null if there is none.
template <class Function>
Function* look_up(const char* name) {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY);
  return driver ? reinterpret_cast<Function*>(dlsym(driver, name)) : nullptr;
}

}  // namespace

void* current_context() {
  static const auto get = look_up<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  CUcontext context = nullptr;
  return get && get(&context) == CUDA_SUCCESS ? context : nullptr;
}

void set_current_context(void* context) {
  static const auto set = look_up<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
  if (set) set(static_cast<CUcontext>(context));
}

int driver_version() {
  static const auto get = look_up<decltype(cuDriverGetVersion)>("cuDriverGetVersion");
  int version = 0;
  return get && get(&version) == CUDA_SUCCESS ? version : 0;
}

// A driver runs every minor release of its own major one.
bool can_join_cuda_provider() { return driver_version() / 1000 >= CUDA_VERSION / 1000; }

}  // namespace segops::cuda
