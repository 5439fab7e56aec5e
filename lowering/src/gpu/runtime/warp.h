/* The ops that the lanes of a warp do together, with the layouts that the PTX, RDNA 3 and CDNA 3 manuals give. */

#include <stdint.h>
#include <string.h>

enum together { SHUFFLE, LOAD_MATRIX, LOAD_MATRIX_TURNED, MMA, WMMA, MFMA };

/* One lane's operands, laid end to end, and its result. */
struct lane {
  union { uint32_t in[32]; uint16_t halves[64]; float floats[32]; };
  union { uint32_t out[8]; uint16_t halves_out[16]; float sums[8]; };
};

static int warp_size(enum together op, const struct lane *lane) {
  return op == MFMA || (op == SHUFFLE && lane->in[2] > 32) ? 64 : 32;
}

static float widen(uint32_t bits, int is_bf16) {
  uint32_t fields = (bits & 0x7FFF) << 13, is_finite = fields < 0x7C00 << 13;
  union { uint32_t bits; float value; } wide = {is_bf16 ? bits << 16 : fields | (bits & 0x8000) << 16 | (is_finite ? 0 : 0x7F800000)};
  return !is_bf16 && is_finite ? wide.value * 0x1p112f : wide.value;
}

/* Element (line, depth) of the left or the right factor. */
static uint16_t factor(enum together op, const struct lane *lanes, int is_right, int line, int depth) {
  if (op == WMMA) return lanes[line].halves[16 * is_right + depth];
  if (op == MFMA) return lanes[line + depth / 4 * 16].halves[4 * is_right + depth % 4];
  const uint16_t *halves = lanes[line % 8 * 4 + depth % 8 / 2].halves;
  return is_right ? halves[8 + depth / 8 * 2 + depth % 2] : halves[depth / 8 * 4 + line / 8 * 2 + depth % 2];
}

static void multiply(enum together op, struct lane *lanes, int lane) {
  int first_sum = op == WMMA ? 16 : op == MMA ? 6 : 4, sums = op == WMMA ? 8 : 4, is_bf16 = lanes[lane].in[first_sum + sums];
  for (int i = 0; i < sums; i++) {
    int row = op == WMMA ? 2 * i + lane / 16 : op == MFMA ? lane / 16 * 4 + i : lane / 4 + i / 2 * 8;
    int column = op == MMA ? lane % 4 * 2 + i % 2 : lane % 16;
    float sum = lanes[lane].floats[first_sum + i];
    for (int depth = 0; depth < 16; depth++)
      sum += widen(factor(op, lanes, 0, row, depth), is_bf16) * widen(factor(op, lanes, 1, column, depth), is_bf16);
    lanes[lane].sums[i] = sum;
  }
}

/* Returns what is wrong with the operands, if anything. */
static const char *execute(enum together op, struct lane *lanes, int size) {
  for (int lane = 0; lane < size; lane++) {
    if (op == WMMA && memcmp(lanes[lane].in, lanes[lane % 16].in, 16 * sizeof(uint32_t)))
      return "gives WMMA different factors in the two halves of its wave";
    if (op == SHUFFLE) {
      uint32_t other = lane ^ lanes[lane].in[1];
      if (other >= (uint32_t)size) return "shuffles with a lane outside its warp";
      lanes[lane].out[0] = lanes[other].in[0];
    } else if (op == LOAD_MATRIX || op == LOAD_MATRIX_TURNED) {
      /* Lane 8q + r has loaded row r of quarter q. */
      for (int i = 0; i < 8; i++) {
        int row = lane / 4, column = lane % 4 * 2 + i % 2;
        const struct lane *quarter = &lanes[i / 2 * 8];
        lanes[lane].halves_out[i] = op == LOAD_MATRIX ? quarter[row].halves[column] : quarter[column].halves[row];
      }
    } else {
      multiply(op, lanes, lane);
    }
  }
  return NULL;
}
