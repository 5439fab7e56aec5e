/* What the generated host code tells the driver or the simulator of a launch. */

#include <stdint.h>

struct launch {
  uint32_t number;
  uint32_t arguments; /* Each is in the low bytes of one uint64_t. */
  uint32_t blocks[3];
  uint32_t threads[3];
  char kernel[];
};

/* Why this thread's last call failed, or NULL if it did not. */
const char *ropt_gpu_error(void);
