/* farsync's C API: what a trainer needs in order to be one rank of a run.
 *
 *   farsync_open, farsync_add_tensor for each tensor, farsync_join;
 *   then in each step: compute gradients, farsync_all_reduce them, update, farsync_advance;
 *   then farsync_finish and farsync_close.
 *
 * Use an agent from one thread at a time. Calls marked "collective" must be made by every rank of
 * the region, in the same order. The library never throws and never exits the process.
 *
 * A struct that starts with `struct_size` may grow at its end in later versions. Zero it, and set
 * that member to its sizeof. */
#ifndef FARSYNC_H
#define FARSYNC_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FARSYNC_API __attribute__((visibility("default")))

/* ---- Errors ---- */

typedef enum {
  FARSYNC_OK = 0,
  FARSYNC_FAILED = 1,      /* This rank cannot go on: close the agent. */
  FARSYNC_BAD_INPUT = 2,   /* The call was refused. */
  FARSYNC_INTERRUPTED = 3, /* `interrupted` ended a wait: close the agent. */
  FARSYNC_STOPPED =
      4 /* The run was stopped or the region drained, and all is saved: exit with 0. */
} farsync_status;

/* Why this thread's last call was not FARSYNC_OK. Valid until its next call that is not. */
FARSYNC_API const char* farsync_last_error(void);

FARSYNC_API const char* farsync_version(void);

/* ---- The agent and its place in the run ---- */

typedef struct farsync_agent farsync_agent;

typedef struct {
  size_t struct_size;
  const char* coordinator; /* HOST:PORT. NULL: $FARSYNC_COORDINATOR. With neither, train alone. */
  const char* region;      /* NULL: $FARSYNC_REGION. */
  int rank;                /* Within the region. */
  int rank_count;          /* 0: both come from $RANK and $WORLD_SIZE, or there is one rank. */

  /* If set, a call that waits asks this every 100 ms, on its own thread, whether to give up. */
  int (*interrupted)(void* context);
  void* context;

  const char*
      state_dir; /* Where the region saves. NULL: $FARSYNC_STATE_DIR. With neither, nowhere. */
} farsync_options;

/* Connects to the coordinator, waiting for it to come up. `options` may be NULL. */
FARSYNC_API farsync_status farsync_open(const farsync_options* options, farsync_agent** agent);

/* Fails the region with the trainer's own reason, which the other ranks and the user then see. */
FARSYNC_API farsync_status farsync_fail(farsync_agent* agent, const char* reason);

/* Closing between joining and finishing fails the region. In a forked child this does nothing. */
FARSYNC_API void farsync_close(farsync_agent* agent);

typedef struct {
  size_t struct_size;
  const char* region; /* Lives as long as the agent. */
  int region_index, region_count;
  int rank, rank_count; /* Within the region. */
} farsync_place;

FARSYNC_API farsync_status farsync_get_place(const farsync_agent* agent, farsync_place* place);

/* A seed below 2^63 that differs in every region, for every `data_rank`, with the run's seed, and
 * after a region has lost its place and joined again.
 * `data_rank` and `data_ranks` count the region's ranks that see different data: the rank and the
 * rank count, unless the model is tensor-parallel. */
FARSYNC_API farsync_status farsync_seed(const farsync_agent* agent, uint64_t base, int data_rank,
                                        uint64_t* seed);

/* This rank should train on the samples whose number modulo `count` is `index`. */
FARSYNC_API farsync_status farsync_data_shard(const farsync_agent* agent, int data_rank,
                                              int data_ranks, int64_t* index, int64_t* count);

/* ---- The model ---- */

typedef enum {
  FARSYNC_F32,
  FARSYNC_BF16,
  FARSYNC_F16,
  /* The rest are for collectives, and for frozen and local tensors. */
  FARSYNC_F64,
  FARSYNC_I64,
  FARSYNC_I32,
  FARSYNC_I16,
  FARSYNC_I8,
  FARSYNC_U8,
  FARSYNC_BOOL
} farsync_dtype;

/* Memory on a GPU comes with a `device_index`, as cudaSetDevice takes it, and a `stream`: a
 * cudaStream_t of that GPU, where NULL is its legacy default stream. The library's work on that
 * memory comes after what the stream holds at the call, and before what is enqueued on it
 * afterwards. The calling thread's current device does not matter, and is left as it was. On the
 * CPU, both are ignored. */
typedef enum { FARSYNC_CPU, FARSYNC_CUDA } farsync_device;

typedef enum {
  FARSYNC_TRAINED,  /* Follows the outer optimizer. */
  FARSYNC_AVERAGED, /* Follows the regions' mean, like an EMA copy. */
  FARSYNC_BUFFER,   /* The same, but never quantised, like a running variance. */
  FARSYNC_FROZEN,   /* Never sent in a round. Must be the same in every region. */
  FARSYNC_LOCAL     /* Left alone. An export has the first region's, as it was on joining. */
} farsync_kind;

typedef struct {
  size_t struct_size;
  const char* name;
  void* data; /* This rank's slice. The agent reads and writes it in place until it is closed. */
  farsync_dtype dtype;
  farsync_kind kind;
  int dimensions;
  const int64_t* shape;        /* Of the whole tensor. */
  const int64_t* slice_offset; /* Where this rank's slice starts. NULL: at zero. */
  const int64_t* slice_shape;  /* It may be empty. NULL: the whole tensor. */
  const int64_t* strides;      /* Of `data`, in values. NULL: row-major. */
  const char* part;            /* NULL: the model itself. Else what `export --part` names. */
  const char* const* aliases;  /* A tied tensor's other names, ended by NULL. May be NULL. */
  farsync_device device;       /* A rank's tensors may be on one GPU, and on the CPU beside it. */
  void* stream;
  int device_index;
} farsync_tensor;

/* Every rank adds every tensor, in any order. Any two ranks' slices of it are the same or do not
 * overlap, and together they cover it. Ranks that hold the same slice keep it the same. */
FARSYNC_API farsync_status farsync_add_tensor(farsync_agent* agent, const farsync_tensor* tensor);

/* A state of the trainer's own: its optimizer, schedule and place in the data, but not its weights.
 */
typedef struct {
  size_t struct_size;
  const char* directory; /* The trainer's alone, and the same for all the region's ranks. */
  int64_t step;          /* After which it was saved. The run may have gone on: see farsync_step. */
  int rank_count;        /* Of the ranks that saved it. */
  int exact;             /* The region left at that very step, and goes on from it. */
} farsync_state;

/* All ranks are in the same hook at once, inside farsync_join, farsync_advance or farsync_finish,
 * and may use the collectives there. A hook may be NULL. It returns NULL, or why it failed. */
typedef struct {
  size_t struct_size;
  const char* (*save)(void* context, const farsync_state* state); /* Must sync what it writes. */
  const char* (*load)(void* context, const farsync_state* state);
  const char* (*reset)(void* context); /* After a bad delta: forget the optimizer's state. */
  void* context;
} farsync_hooks;

/* Before joining. */
FARSYNC_API farsync_status farsync_set_hooks(farsync_agent* agent, const farsync_hooks* hooks);

/* Collective. In a new run it returns once every region is there, with the anchor in the tensors.
 * In one that is under way, farsync_step then gives the run's step. `total_steps` is 0 if unknown.
 */
FARSYNC_API farsync_status farsync_join(farsync_agent* agent, int64_t total_steps);

/* After joining, says that a tensor which is neither frozen nor local is now elsewhere in memory.
 * All but `data`, `strides` and `stream` must be as when it was added. */
FARSYNC_API farsync_status farsync_move_tensor(farsync_agent* agent, const farsync_tensor* tensor);

/* Makes `stream` the stream of every tensor on a GPU that has been added so far. It is cheap, so a
 * trainer whose stream may change calls it before each call that may touch the tensors. */
FARSYNC_API farsync_status farsync_set_stream(farsync_agent* agent, void* stream);

/* ---- Training ---- */

#define FARSYNC_SAMPLES_UNKNOWN (-1)

/* Collective. Says that a step is over, and makes the offers and adoptions that are due after it.
 * `samples` is the whole region's batch. It weighs the region's offers; if unknown, steps do. */
FARSYNC_API farsync_status farsync_advance(farsync_agent* agent, int64_t samples);

/* Whether the next farsync_advance may read or write the tensors. If not, they may be anywhere. */
FARSYNC_API int farsync_is_due(const farsync_agent* agent);

/* Asks for the region to hand in its work and leave: soon, an advance returns FARSYNC_STOPPED in
 * all its ranks. A signal handler may call it, as on SIGTERM. */
FARSYNC_API void farsync_drain(farsync_agent* agent);

/* How many steps of the run are over. It may jump: after a late region's first step, and in elastic
 * mode, where it may also stand still. */
FARSYNC_API int64_t farsync_step(const farsync_agent* agent);

/* Sets a metric, such as "loss". The run shows those of each region's rank 0. */
FARSYNC_API farsync_status farsync_report(farsync_agent* agent, const char* name, double value);

/* Collective. Puts the anchor in the tensors, for evaluating it, until farsync_leave_anchor. */
FARSYNC_API farsync_status farsync_enter_anchor(farsync_agent* agent);
FARSYNC_API farsync_status farsync_leave_anchor(farsync_agent* agent);

/* Collective. Returns once every region has finished, with the final anchor in the tensors. The
 * collectives go on working afterwards. */
FARSYNC_API farsync_status farsync_finish(farsync_agent* agent);

typedef struct {
  size_t struct_size;
  int64_t round;                       /* The last one adopted. */
  uint64_t digest;                     /* Of the anchor after that round. */
  uint64_t bytes_sent, bytes_received; /* Between this rank and the coordinator. */
  double seconds_in_flight;            /* From the latest offer to the arrival of its update. */
  double seconds_waited;               /* In farsync_advance. */
  double utilization;                  /* The share of the time since joining not spent there. */
} farsync_stats;

FARSYNC_API farsync_status farsync_get_stats(const farsync_agent* agent, farsync_stats* stats);

/* ---- The region's collectives ----
 *
 * With `work` NULL, a call returns when it is done. Otherwise it goes on in the background, and
 * its buffers must be left alone until farsync_wait, which must come before farsync_close. On a
 * GPU neither holds up the host: "done" means done for what is enqueued on the stream next. */

typedef struct farsync_work farsync_work;

typedef struct {
  void* data;
  int64_t count; /* Of values. */
  farsync_dtype dtype;
  farsync_device device;
  void* stream;
  int device_index;
} farsync_buffer;

/* On the CPU, values are added in rank order, so that the result is the same in every rank and
 * every run. On GPUs it is the same in every rank, but NCCL chooses the order, may pass over a NaN
 * in a minimum or maximum, and cannot reduce FARSYNC_I16. */
typedef enum { FARSYNC_SUM, FARSYNC_MEAN, FARSYNC_MIN, FARSYNC_MAX } farsync_reduction;

FARSYNC_API farsync_status farsync_all_reduce(farsync_agent* agent, farsync_buffer values,
                                              farsync_reduction reduction, farsync_work** work);

/* In these two, `values` holds one `share` for each rank. */
FARSYNC_API farsync_status farsync_reduce_scatter(farsync_agent* agent, farsync_buffer values,
                                                  farsync_buffer share, farsync_reduction reduction,
                                                  farsync_work** work);
FARSYNC_API farsync_status farsync_all_gather(farsync_agent* agent, farsync_buffer share,
                                              farsync_buffer values, farsync_work** work);

/* Sends `sends[r]` to rank r, and receives `receives[r]` from it. Sizes may differ by rank. */
FARSYNC_API farsync_status farsync_all_to_all(farsync_agent* agent, const farsync_buffer* sends,
                                              const farsync_buffer* receives, farsync_work** work);

FARSYNC_API farsync_status farsync_broadcast(farsync_agent* agent, farsync_buffer values, int root,
                                             farsync_work** work);

/* Frees `work`, whatever the result. */
FARSYNC_API farsync_status farsync_wait(farsync_work* work);

#ifdef __cplusplus
}
#endif

#endif
