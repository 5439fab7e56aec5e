/* Generates text with the library and the files that generate.py writes: ./generate COUNT TOKEN...
 *
 * The library's inputs are the weights, the cache, the tokens and the position. Its outputs are the cache and the logits. */

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "gpt.h"

enum {
  WEIGHTS = GPT_ARGUMENT_CACHE_0,
  CACHES = GPT_ARGUMENT_TOKENS - WEIGHTS,
  HEADS = 12,
  HEAD_WIDTH = 64,
  WORDS = GPT_OUTPUT12_ELEMENTS,
};

static void require(int holds, const char *message) {
  if (holds) return;
  fprintf(stderr, "error: %s\n", message);
  exit(1);
}

static double milliseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

/* Each record is its length and then its bytes. In memory, a zero follows them. */
static void read_records(const char *path, void **records, int count) {
  FILE *file = fopen(path, "rb");
  for (int i = 0; i < count; i++) {
    uint64_t length;
    require(file && fread(&length, sizeof length, 1, file) == 1, "a file from generate.py is missing or short");
    require((records[i] = calloc(length + 1, 1)) && fread(records[i], 1, length, file) == length, "cannot read a record");
  }
  fclose(file);
}

static void *bind_weights(void) {
  void *inputs[GPT_INPUTS] = {0}, *weights;
  read_records("weights.bin", inputs, WEIGHTS);
  require(gpt_bind((const void **)inputs, &weights) == 0, "cannot bind the weights");
  for (int i = 0; i < WEIGHTS; i++) free(inputs[i]);
  return weights;
}

/* Appends `count` tokens to a cache that holds `position`, and returns the likeliest next token. */
static int32_t step(const void *weights, float **cache, int64_t capacity, const int32_t *tokens, int64_t count, int32_t position) {
  static float logits[WORDS];
  const void *inputs[GPT_INPUTS] = {[GPT_ARGUMENT_TOKENS] = tokens, [GPT_ARGUMENT_POSITION] = &position};
  const int64_t *shapes[GPT_INPUTS] = {[GPT_ARGUMENT_TOKENS] = &count}, cache_shape[] = {HEADS, capacity, HEAD_WIDTH};
  void *outputs[GPT_OUTPUTS] = {[CACHES] = logits};
  for (int i = 0; i < CACHES; i++) {
    /* One pointer for the input and its output: the library writes only the new rows. */
    inputs[WEIGHTS + i] = outputs[i] = cache[i];
    shapes[WEIGHTS + i] = cache_shape;
  }
  const char *refusal = gpt_shapes_error(shapes);
  require(!refusal, refusal);
  require(gpt_call(weights, inputs, outputs, shapes) == 0, "the call failed");
  int32_t best = 0;
  for (int32_t word = 1; word < WORDS; word++)
    if (logits[word] > logits[best]) best = word;
  return best;
}

int main(int argc, char **argv) {
  require(argc > 2 && atoi(argv[1]) > 0 && atoi(argv[1]) <= GPT_SIZE_S_MAX, "usage: generate COUNT TOKEN...");
  int prompt = argc - 2, capacity = prompt + atoi(argv[1]);
  int32_t tokens[capacity];
  static void *words[WORDS];
  read_records("words.bin", words, WORDS);
  for (int i = 0; i < prompt; i++) {
    tokens[i] = atoi(argv[i + 2]);
    require(tokens[i] >= 0 && tokens[i] < WORDS, "a token is not in the vocabulary");
    fputs(words[tokens[i]], stdout);
  }
  float *cache[CACHES];
  for (int i = 0; i < CACHES; i++)
    require(!!(cache[i] = calloc(HEADS * HEAD_WIDTH * (size_t)capacity, sizeof(float))), "out of memory");
  void *weights = bind_weights();

  double start = milliseconds(), after_prompt = 0;
  for (int seen = 0, known = prompt; known < capacity; seen = known++) {
    tokens[known] = step(weights, cache, capacity, tokens + seen, known - seen, seen);
    if (!seen) after_prompt = milliseconds();
    fputs(words[tokens[known]], stdout);
    fflush(stdout);
  }
  printf("\n\n%.1f ms for the prompt of %d tokens", after_prompt - start, prompt);
  if (capacity > prompt + 1) printf(", and then %.1f ms per token", (milliseconds() - after_prompt) / (capacity - prompt - 1));
  puts(".");
  gpt_free(weights);

  FILE *file = fopen("tokens.txt", "w");
  require(!!file, "cannot write tokens.txt");
  for (int i = prompt; i < capacity; i++) fprintf(file, "%d\n", tokens[i]);
  return fclose(file);
}
