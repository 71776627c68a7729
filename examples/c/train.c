/* Fits a linear model by SGD, as one rank of a run. */
#define _POSIX_C_SOURCE 200809L
#include <farsync.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { kWeights = 16, kBatch = 8, kSteps = 300 };

static void check(farsync_status status) {
  if (status == FARSYNC_OK) return;
  fprintf(stderr, "%s\n", farsync_last_error());
  exit(status == FARSYNC_STOPPED ? EXIT_SUCCESS : EXIT_FAILURE);
}

static farsync_agent* agent;
static farsync_place place = {.struct_size = sizeof place};

/* Plain SGD has no state, so a rank has only its random generator to save, and nothing to reset. */
static const char* save(void* random, const farsync_state* state) {
  char name[16];
  snprintf(name, sizeof name, "%d", place.rank);
  const int directory = open(state->directory, O_RDONLY);
  const int file = openat(directory, name, O_WRONLY | O_CREAT, 0666);
  const int saved = write(file, random, 8) == 8 && fsync(file) == 0 && fsync(directory) == 0;
  close(file);
  close(directory);
  return saved ? NULL : "cannot write the generator";
}

static const char* load(void* random, const farsync_state* state) {
  char name[16];
  if (!state->exact) return NULL; /* It would see the data since that state again. */
  snprintf(name, sizeof name, "%d", place.rank);
  const int directory = open(state->directory, O_RDONLY);
  const int file = openat(directory, name, O_RDONLY);
  const int loaded = read(file, random, 8) == 8;
  close(file);
  close(directory);
  return loaded ? NULL : "cannot read the generator";
}

static void drain(int signal) {
  (void)signal;
  farsync_drain(agent);
}

/* In [-1, 1), from Knuth's linear congruential generator. */
static float uniform(uint64_t* state) {
  *state = *state * 6364136223846793005u + 1442695040888963407u;
  return (float)(*state >> 40) / (1 << 23) - 1;
}

/* Adds a batch's gradient, and returns its loss. Weight i should come to be i. */
static float backward(const float* weights, float* gradient, uint64_t* random) {
  float loss = 0;
  for (int sample = 0; sample < kBatch; ++sample) {
    float x[kWeights], error = 0;
    for (int i = 0; i < kWeights; ++i) {
      x[i] = uniform(random);
      error += (weights[i] - (float)i) * x[i];
    }
    for (int i = 0; i < kWeights; ++i) gradient[i] += 2 * error * x[i] / kBatch;
    loss += error * error / kBatch;
  }
  return loss;
}

int main(void) {
  uint64_t random;
  check(farsync_open(NULL, &agent));
  check(farsync_get_place(agent, &place));
  check(farsync_seed(agent, 1337, place.rank, &random));

  float weights[kWeights] = {0};
  const int64_t shape[] = {kWeights};
  const farsync_tensor tensor = {.struct_size = sizeof tensor,
                                 .name = "weights",
                                 .data = weights,
                                 .dtype = FARSYNC_F32,
                                 .kind = FARSYNC_TRAINED,
                                 .dimensions = 1,
                                 .shape = shape};
  check(farsync_add_tensor(agent, &tensor));
  const farsync_hooks hooks = {sizeof hooks, .save = save, .load = load, .context = &random};
  check(farsync_set_hooks(agent, &hooks));
  check(farsync_join(agent, kSteps));
  sigaction(SIGTERM, &(struct sigaction){.sa_handler = drain}, NULL);

  while (farsync_step(agent) < kSteps) {
    float gradient[kWeights] = {0};
    check(farsync_report(agent, "loss", backward(weights, gradient, &random)));
    const farsync_buffer buffer = {.data = gradient, .count = kWeights, .dtype = FARSYNC_F32};
    check(farsync_all_reduce(agent, buffer, FARSYNC_MEAN, NULL));
    for (int i = 0; i < kWeights; ++i) weights[i] -= 0.05f * gradient[i];
    check(farsync_advance(agent, kBatch * place.rank_count));
  }
  check(farsync_finish(agent));

  if (place.region_index == 0 && place.rank == 0) {
    printf("weights:");
    for (int i = 0; i < kWeights; ++i) printf(" %.2f", weights[i]);
    printf("\n");
  }
  farsync_close(agent);
  return EXIT_SUCCESS;
}
