// A thread's current context, which only the driver's API can read and clear. The emulator has stand-ins.
#pragma once

namespace segops::cuda {

// Null if the thread has none.
void* current_context();
void set_current_context(void* context);

}  // namespace segops::cuda
