/* The ops that the lanes of a warp do together, with the layouts that the PTX, RDNA and CDNA manuals give. */

#include <stdint.h>
#include <string.h>

enum together { SHUFFLE, LOAD_MATRIX, LOAD_MATRIX_TURNED, MMA, WMMA, WMMA_OF_RDNA4, MFMA };
enum format { F16, BF16, SIGNED_BYTES };
enum { MAX_DEPTH = 64 };

/* One lane's operands, laid end to end, and its result. Those of a matrix unit start with the format of the factors, and
 * with the number of elements that a lane has of the left one. */
struct lane {
  union {
    uint32_t in[32];
    uint16_t halves[64];
    struct {
      uint32_t format, count;
      union { uint32_t words[30]; uint16_t halves[60]; int8_t bytes[120]; float floats[30]; };
    } matrix;
  };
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

/* Element (line, depth) of the left or the right factor. A float holds any of them exactly. */
static float factor(enum together op, const struct lane *lanes, int is_right, int line, int depth) {
  int format = lanes->matrix.format, count = lanes->matrix.count, in_word = format == SIGNED_BYTES ? 4 : 2;
  /* On AMD's GPUs, both factors deal their depths to the lanes in the same way, so any way gives the same sums. */
  int lane = line + depth / count * 16, element = depth % count;
  if (op == MMA) {
    lane = line % 8 * 4 + depth / in_word % 4;
    element = (is_right ? depth / (4 * in_word) : depth / (4 * in_word) * 2 + line / 8) * in_word + depth % in_word;
  }
  element += is_right * count;
  return format == SIGNED_BYTES ? lanes[lane].matrix.bytes[element] : widen(lanes[lane].matrix.halves[element], format == BF16);
}

static void multiply(enum together op, struct lane *lanes, int size) {
  int count = lanes->matrix.count, is_integer = lanes->matrix.format == SIGNED_BYTES, columns = op == MMA ? 8 : 16;
  int depths = op == WMMA ? count : count * size / 16, first_sum = (count + count * columns / 16) / (is_integer ? 4 : 2);
  float factors[2][16][MAX_DEPTH];
  for (int is_right = 0; is_right < 2; is_right++)
    for (int line = 0; line < (is_right ? columns : 16); line++)
      for (int depth = 0; depth < depths; depth++) factors[is_right][line][depth] = factor(op, lanes, is_right, line, depth);
  for (int lane = 0, sums = 16 * columns / size; lane < size; lane++) {
    for (int i = 0; i < sums; i++) {
      int row = op == WMMA ? 2 * i + lane / 16 : op == MMA ? lane / 4 + i / 2 * 8 : lane / 16 * sums + i;
      const float *left = factors[0][row], *right = factors[1][op == MMA ? lane % 4 * 2 + i % 2 : lane % 16];
      /* The products of bytes add up exactly, since their sum stays below 2^24. */
      float sum = is_integer ? 0 : lanes[lane].matrix.floats[first_sum + i];
      for (int depth = 0; depth < depths; depth++) sum += left[depth] * right[depth];
      if (is_integer) lanes[lane].out[i] = lanes[lane].matrix.words[first_sum + i] + (int32_t)sum;
      else lanes[lane].sums[i] = sum;
    }
  }
}

/* Returns what is wrong with the operands, if anything. */
static const char *execute(enum together op, struct lane *lanes, int size) {
  for (int lane = 0; lane < size; lane++) {
    for (int word = 0; op == WMMA && word < (lanes->matrix.format == SIGNED_BYTES ? 8 : 16); word++)
      if (lanes[lane].matrix.words[word] != lanes[lane % 16].matrix.words[word])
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
    }
  }
  if (op >= MMA) multiply(op, lanes, size);
  return NULL;
}
