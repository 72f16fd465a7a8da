// Hazcat's C interface: zero-copy publish/subscribe between processes, in host and GPU memory.
//
// - A function that can fail returns a status, and `hazcat_last_error` has the text. Results are
//   written to the last arguments. If it fails, a handle there is null and a loan is empty.
// - A pointer is null or valid. Null options are the defaults, and freeing null does nothing.
//   Any other null is an error.
// - Text is UTF-8, and times are in nanoseconds. A time-out of zero or less does not wait.
// - Options start with `HAZCAT_INIT`, and a field that is zero has its default.
// - One thread at a time uses a handle, unless its description says that any may. Any thread may
//   read a received loan.
// - A callback returns: it does not throw, jump or end its thread.
//
// This file is generated from the library's source.
// clang-format off

#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// What CUDA's `cudaStream_t` and `CUstream` point to.
struct CUstream_st;

// The initialiser of a struct that has a `struct_size`, through which it can grow:
// `hazcat_publisher_options options = HAZCAT_INIT(hazcat_publisher_options);`
#define HAZCAT_INIT(type) {.struct_size = sizeof(type)}

// A time-out that never ends.
#define HAZCAT_FOREVER INT64_MAX

// The room for a name, with its final zero.
#define HAZCAT_NAME_SIZE 256

// The most planes of an image.
#define HAZCAT_MAX_PLANES 4

// The most dimensions of a tensor.
#define HAZCAT_MAX_RANK 8

// Calls a service. Any thread may use it.
typedef struct hazcat_client hazcat_client;

// Publishes buffers that a driver has filled, without a copy, and tells when each can be filled
// again. Subscribers get ordinary loans.
typedef struct hazcat_dma_buf_publisher hazcat_dma_buf_publisher;

// A kind of memory, with a stream if it is a device's. Any thread may use it, and endpoints keep
// their own copy.
typedef struct hazcat_domain hazcat_domain;

// A flag that wakes a selector, or ends any other wait. Any thread may use it.
typedef struct hazcat_guard hazcat_guard;

// One participant. Any thread may use it. Its endpoints keep it going after it is freed.
typedef struct hazcat_node hazcat_node;

// Lends and publishes messages.
typedef struct hazcat_publisher hazcat_publisher;

// Waits for many things at once, each under a key of the caller's. A member that is freed leaves it.
typedef struct hazcat_selector hazcat_selector;

// Answers a service's calls.
typedef struct hazcat_server hazcat_server;

// Takes messages.
typedef struct hazcat_subscriber hazcat_subscriber;

// Takes one message from each of several topics, in sets whose stamps belong together.
typedef struct hazcat_synchronizer hazcat_synchronizer;

// Ticks with a period, on a node's clock. Any thread may use it.
typedef struct hazcat_timer hazcat_timer;

// The type of a topic's messages. Any thread may use it, and endpoints keep their own copy.
typedef struct hazcat_type hazcat_type;

// The result of a call: zero, `HAZCAT_NOTHING`, or an error. Later releases may add errors.
typedef int32_t hazcat_status;

// What a loan, a reply or a call is made of. It is empty if `mark` is zero. Only the library writes it.
typedef struct hazcat_storage {
  uint64_t mark;
  // The body of a loan that is in host memory, and otherwise null. The C++ headers read it.
  void *host;
  uint64_t words[10];
} hazcat_storage;

// One message: one that was received and is read-only, or a draft to fill and publish.
//
// It lives in the caller's memory, and all zeroes is an empty one. It may be moved by copying its
// bytes, after which the original must not be used. It may outlive its endpoint and its node.
typedef struct hazcat_loan {
  struct hazcat_storage storage;
} hazcat_loan;

// A publisher's options.
typedef struct hazcat_publisher_options {
  size_t struct_size;
  // Where its messages are. By default that is the host.
  const struct hazcat_domain *domain;
  // How many of its last messages a late subscriber gets.
  size_t history;
  // How long a publish waits for lossless subscribers. By default it never waits.
  int64_t lossless_ns;
  // How long after its publishing a message may be taken. By default that is for ever.
  int64_t lifespan_ns;
  // The most bytes that its pool may have. By default that is 4 GiB.
  size_t pool_limit;
  // Bytes that its pool has from the start.
  size_t reserve;
} hazcat_publisher_options;

// A registered buffer.
typedef struct hazcat_dma_buf {
  // Names it to its publisher. It is never zero.
  uint64_t id;
  // For each of its descriptors, the buffer's byte at which that one's memory starts.
  size_t starts[HAZCAT_MAX_PLANES];
} hazcat_dma_buf;

// One plane of an image.
typedef struct hazcat_plane {
  // Bytes from the start of the body.
  uint64_t offset;
  // Bytes from one row to the next.
  uint32_t step;
  uint32_t rows;
} hazcat_plane;

// The size and format of an image, as in ROS 2.
typedef struct hazcat_image_info {
  uint32_t width;
  uint32_t height;
  // Bytes from one row to the next. For a loan, zero means rows without padding.
  uint32_t step;
  bool big_endian;
  // Zero unless the planes lie in an unusual way. `hazcat_image_planes` gives them in any case.
  size_t plane_count;
  struct hazcat_plane planes[HAZCAT_MAX_PLANES];
  // Such as `rgb8`, `16UC1`, `nv12` or `jpeg`.
  char encoding[HAZCAT_NAME_SIZE];
} hazcat_image_info;

// A type of number: one of the `HAZCAT_U8` to `HAZCAT_BOOL` that follow.
typedef uint32_t hazcat_data_type;

// One field of a cloud's points.
typedef struct hazcat_point_field {
  // Bytes from the start of a point.
  uint32_t offset;
  hazcat_data_type data_type;
  // How many values it has. As in ROS 2, zero counts as one.
  uint32_t count;
  char name[HAZCAT_NAME_SIZE];
} hazcat_point_field;

// The size and fields of a point cloud, as in ROS 2.
typedef struct hazcat_point_cloud2_info {
  uint32_t width;
  // One, unless the points form a grid.
  uint32_t height;
  // Bytes from one point to the next.
  uint32_t point_step;
  // Bytes from one row to the next. For a loan, zero means rows without padding.
  uint32_t row_step;
  bool big_endian;
  // Whether every point is valid.
  bool dense;
  size_t field_count;
  const struct hazcat_point_field *fields;
} hazcat_point_cloud2_info;

// The type and shape of a tensor.
typedef struct hazcat_tensor_info {
  hazcat_data_type data_type;
  size_t rank;
  size_t shape[HAZCAT_MAX_RANK];
  // In elements. For a loan, all zero means row-major without gaps.
  size_t strides[HAZCAT_MAX_RANK];
} hazcat_tensor_info;

// What every message has beside its body.
typedef struct hazcat_header {
  // When its data was measured, in nanoseconds.
  int64_t stamp;
  // The id of its publisher. Hazcat sets this and the next two.
  uint64_t publisher;
  // Its number among that publisher's messages.
  uint64_t sequence;
  // When it was published, in nanoseconds of `CLOCK_MONOTONIC`.
  uint64_t published;
  // Its frame of coordinates.
  char frame_id[HAZCAT_NAME_SIZE];
} hazcat_header;

// What a buffer is published as.
typedef struct hazcat_dma_buf_message {
  size_t struct_size;
  // The buffer's byte at which the body starts. Unless it is a multiple of 64, the body is copied.
  size_t offset;
  // Bytes in the body. With an info, or for one struct, zero means as many as that needs.
  size_t size;
  // The info, which is needed for these three types.
  const struct hazcat_image_info *image;
  const struct hazcat_point_cloud2_info *point_cloud2;
  const struct hazcat_tensor_info *tensor;
  // Its stamp and frame id, if it has any.
  const struct hazcat_header *header;
} hazcat_dma_buf_message;

// What a pixel of an image's first plane is made of.
typedef struct hazcat_channels {
  hazcat_data_type data_type;
  uint32_t count;
} hazcat_channels;

// Is shown a record's CDR, which lasts for the call.
typedef hazcat_status (*hazcat_cdr_reader)(void *user, const void *cdr, size_t size);

// A rule that gives a topic or a service another name.
typedef struct hazcat_remap {
  const char *from;
  const char *to;
} hazcat_remap;

// A node's options. Those that are not given come from the environment.
typedef struct hazcat_node_options {
  size_t struct_size;
  // Where nodes meet.
  const char *directory;
  // The namespace of relative names.
  const char *node_namespace;
  const struct hazcat_remap *remaps;
  size_t remap_count;
  // The number that keeps nodes apart, as `ROS_DOMAIN_ID` does.
  const uint32_t *ros_domain;
  // Whether its clock follows `/clock`.
  const bool *use_sim_time;
} hazcat_node_options;

// Is given each of Hazcat's warnings, on any thread. It must not call Hazcat.
typedef void (*hazcat_logger)(void *user, const char *text);

// A request that awaits its response. It lives in the caller's memory, as a loan does.
typedef struct hazcat_call {
  struct hazcat_storage storage;
} hazcat_call;

// The keys of the members that are ready. They last until the selector is next used.
typedef struct hazcat_ready {
  const uint64_t *keys;
  size_t count;
} hazcat_ready;

// A server's options.
typedef struct hazcat_server_options {
  size_t struct_size;
  // Where its requests and responses are. By default that is the host.
  const struct hazcat_domain *domain;
  // How many of each client's requests may wait for it.
  size_t depth;
  // As for a subscriber, and for a publisher.
  size_t hold_limit;
  size_t pool_limit;
  size_t reserve;
  // Whether the service may have other servers that say the same.
  bool shared;
  // How long a receive polls before it sleeps. By default it sleeps at once.
  int64_t spin_ns;
} hazcat_server_options;

// The means to answer one request, from any thread. It lives in the caller's memory, as a loan does.
typedef struct hazcat_reply {
  struct hazcat_storage storage;
} hazcat_reply;

// Serialises a record, with CDR's four leading bytes. It is called with a null `out`, to set
// `*size`, and then with so many bytes to fill.
typedef hazcat_status (*hazcat_cdr_writer)(void *user, void *out, size_t *size);

// What a draft is to have. One number or struct needs none of it.
typedef struct hazcat_loan_options {
  size_t struct_size;
  // Bytes in the body. With an info, zero means as many as that needs.
  size_t size;
  // The info, which is needed for these three types.
  const struct hazcat_image_info *image;
  const struct hazcat_point_cloud2_info *point_cloud2;
  const struct hazcat_tensor_info *tensor;
  // Instead of all the above, for a type from `hazcat_type_record`: what fills the draft.
  hazcat_cdr_writer write_cdr;
  // The first argument of `write_cdr`.
  void *user;
} hazcat_loan_options;

// A client's options.
typedef struct hazcat_client_options {
  size_t struct_size;
  // Where its requests and responses are. By default that is the host.
  const struct hazcat_domain *domain;
  // How many calls it may have in flight. By default that is 64.
  size_t calls;
  // As for a subscriber, and for a publisher.
  size_t hold_limit;
  size_t pool_limit;
  size_t reserve;
  // How long a wait polls before it sleeps. By default it sleeps at once.
  int64_t spin_ns;
} hazcat_client_options;

// What an endpoint has counted.
typedef struct hazcat_counters {
  size_t struct_size;
  // Messages that it has published or taken.
  uint64_t messages;
  // Messages that it has lost.
  uint64_t missed;
  // Copies that it has made between domains.
  uint64_t copies;
  // Loans that it holds.
  uint64_t holds;
  // Bytes in its pool, and those of them that are in use.
  uint64_t pool_size;
  uint64_t pool_used;
} hazcat_counters;

// A subscriber's options.
typedef struct hazcat_subscriber_options {
  size_t struct_size;
  // Where it wants its messages. By default that is the host.
  const struct hazcat_domain *domain;
  // How many of each publisher's messages may wait for it. By default that is 10.
  size_t depth;
  // How many loans it may hold at once. By default that is 64.
  size_t hold_limit;
  // The most bytes that its pool for uploads may have, and those that it has from the start.
  size_t pool_limit;
  size_t reserve;
  // Whether lossless publishers wait for it.
  bool lossless;
  // Whether it passes over what was published before it came.
  bool skip_history;
  // Whether a message comes as soon as its upload is queued on the domain's stream.
  bool stream_ordered;
  // How long a receive polls before it sleeps. By default it sleeps at once.
  int64_t spin_ns;
} hazcat_subscriber_options;

#define HAZCAT_U8 1

#define HAZCAT_I8 2

#define HAZCAT_U16 3

#define HAZCAT_I16 4

#define HAZCAT_U32 5

#define HAZCAT_I32 6

#define HAZCAT_U64 7

#define HAZCAT_I64 8

#define HAZCAT_F16 9

#define HAZCAT_BF16 10

#define HAZCAT_F32 11

#define HAZCAT_F64 12

// A byte that is true unless it is zero. Only tensors have it.
#define HAZCAT_BOOL 13

// The call succeeded.
#define HAZCAT_OK 0

// Nothing came in time. It is no error, and has no text.
#define HAZCAT_NOTHING -1

// A node's or a topic's name breaks ROS 2's rules.
#define HAZCAT_ERROR_NAME 1

// A setting or a count is outside its limit.
#define HAZCAT_ERROR_LIMIT 2

// Another endpoint uses the topic with a different type.
#define HAZCAT_ERROR_TYPE_MISMATCH 3

// Another node has a different shared-memory format.
#define HAZCAT_ERROR_VERSION 4

// A pool is at its limit.
#define HAZCAT_ERROR_POOL_FULL 5

// The subscriber holds as many loans as it may.
#define HAZCAT_ERROR_TOO_MANY_HOLDS 6

// A lossless subscriber made no room in time.
#define HAZCAT_ERROR_BACKPRESSURE 7

// A loan was given to an endpoint that did not lend it.
#define HAZCAT_ERROR_FOREIGN_LOAN 8

// A service has no server.
#define HAZCAT_ERROR_NO_SERVER 9

// A service has a server already.
#define HAZCAT_ERROR_TAKEN 10

// No response came in time.
#define HAZCAT_ERROR_TIMEOUT 11

// The server gave up a call.
#define HAZCAT_ERROR_UNANSWERED 12

// An argument, a message or its type is not valid.
#define HAZCAT_ERROR_INVALID 14

// A peer could not link, or sent something that makes no sense.
#define HAZCAT_ERROR_PEER 15

// The directory in which nodes meet cannot be used.
#define HAZCAT_ERROR_DIRECTORY 16

// The operating system refused.
#define HAZCAT_ERROR_OS 17

// A device or its driver failed.
#define HAZCAT_ERROR_DEVICE 18

// The handle was inherited through `fork`.
#define HAZCAT_ERROR_FORKED 19

// The handle was made before `hazcat_threads_shutdown`.
#define HAZCAT_ERROR_SHUT_DOWN 20

// A guard ended the wait.
#define HAZCAT_ERROR_INTERRUPTED 21

// A pointer is null, or a handle is empty: released, published or moved from.
#define HAZCAT_ERROR_EMPTY 1000

// Hazcat has a bug.
#define HAZCAT_ERROR_INTERNAL 1001

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The bytes in a loan's body.
hazcat_status hazcat_loan_size(const struct hazcat_loan *loan, size_t *out);

// A loan's body, to read. It fails unless that is in host or pinned memory.
hazcat_status hazcat_loan_data(const struct hazcat_loan *loan, const void **out);

// A draft's body, to fill, in host, pinned or mapped memory. It has whatever an earlier message
// left there. It first waits for any device work on this loan.
hazcat_status hazcat_loan_data_mut(struct hazcat_loan *loan, void **out);

// A loan's address for work on `stream`, where null is the default stream.
//
// That stream waits for earlier work on the loan. A draft appears, and a released loan is reused,
// only when all that was queued on the stream by then is done. So the stream must live until the
// loan is published, or it and its clones are released. A received message must not be written.
hazcat_status hazcat_loan_device_ptr(const struct hazcat_loan *loan,
                                     struct CUstream_st *stream,
                                     void **out);

// Copies a whole body, in any domain, to `size` bytes of host memory.
hazcat_status hazcat_loan_copy_to(const struct hazcat_loan *loan, void *bytes, size_t size);

// Fills a whole draft, in any domain, from `size` bytes of host memory.
hazcat_status hazcat_loan_copy_from(struct hazcat_loan *loan, const void *bytes, size_t size);

// Makes such a publisher. Its options have neither a domain nor a history.
hazcat_status hazcat_dma_buf_publisher_new(const struct hazcat_node *node,
                                           const char *topic,
                                           const struct hazcat_type *message_type,
                                           const struct hazcat_publisher_options *options,
                                           struct hazcat_dma_buf_publisher **out);

// Makes one buffer of up to four descriptors, which it duplicates. Each is a dma-buf, or a memfd with
// `F_SEAL_SHRINK` and `F_SEAL_GROW`. Their memories follow one another, each from the start of a page.
//
// Nothing may write a buffer from when it is published until it is released: never again, if it is
// unregistered or this publisher is freed before that.
hazcat_status hazcat_dma_buf_publisher_register(struct hazcat_dma_buf_publisher *publisher,
                                                const int *descriptors,
                                                size_t count,
                                                struct hazcat_dma_buf *out);

// Lets go of a buffer, once its readers have. Its release is no longer told.
hazcat_status hazcat_dma_buf_publisher_unregister(struct hazcat_dma_buf_publisher *publisher,
                                                  uint64_t id);

// Sends a buffer to every subscriber. It is then out, until it is released.
hazcat_status hazcat_dma_buf_publisher_publish(struct hazcat_dma_buf_publisher *publisher,
                                               uint64_t id,
                                               const struct hazcat_dma_buf_message *message);

// Sends a copy of a buffer, which is so released at once, whatever subscribers do. Use it when the
// driver has few left.
hazcat_status hazcat_dma_buf_publisher_publish_copy(struct hazcat_dma_buf_publisher *publisher,
                                                    uint64_t id,
                                                    const struct hazcat_dma_buf_message *message);

// The id of a buffer that no subscriber holds or can still take, or `HAZCAT_NOTHING` if there is none
// by the time-out.
hazcat_status hazcat_dma_buf_publisher_wait_released(struct hazcat_dma_buf_publisher *publisher,
                                                     int64_t timeout_ns,
                                                     uint64_t *out);

// A descriptor that is readable when a buffer may have been released. Neither read nor close it.
hazcat_status hazcat_dma_buf_publisher_fd(const struct hazcat_dma_buf_publisher *publisher,
                                          int *out);

// How many messages it has copied out of buffers: when asked to, or for a subscriber that cannot map them.
hazcat_status hazcat_dma_buf_publisher_copies(const struct hazcat_dma_buf_publisher *publisher,
                                              uint64_t *out);

// How many subscribers get what is published now.
hazcat_status hazcat_dma_buf_publisher_subscriber_count(const struct hazcat_dma_buf_publisher *publisher,
                                                        size_t *out);

// Frees it. Its messages stay readable.
void hazcat_dma_buf_publisher_free(struct hazcat_dma_buf_publisher *publisher);

// A domain by name: `host`, `cuda`, `cuda:N`, `sim` or `sim:N`. A GPU's has the default stream.
hazcat_status hazcat_domain_open(const char *name, struct hazcat_domain **out);

// A GPU's own memory. `stream` is one of that GPU's primary context, as the runtime API's are, or
// null for the default stream. It must outlive the domain's endpoints and their loans.
hazcat_status hazcat_domain_cuda(uint32_t ordinal,
                                 struct CUstream_st *stream,
                                 struct hazcat_domain **out);

// Host memory that a GPU's kernels use in place. The arguments are those of `hazcat_domain_cuda`.
hazcat_status hazcat_domain_pinned(uint32_t ordinal,
                                   struct CUstream_st *stream,
                                   struct hazcat_domain **out);

// A GPU's memory that the CPU writes directly. It needs Vulkan's loader. The arguments are those
// of `hazcat_domain_cuda`.
hazcat_status hazcat_domain_mapped(uint32_t ordinal,
                                   struct CUstream_st *stream,
                                   struct hazcat_domain **out);

// Queues `kernel(user)` on a simulated device, whose own thread calls it once, unless the device
// has a fault first. It may use the device pointers of loans in this very
// domain, since each that is opened is another device. If it fails, that is a fault.
hazcat_status hazcat_domain_launch(const struct hazcat_domain *domain,
                                   hazcat_status (*kernel)(void *user),
                                   void *user);

// Frees a domain.
void hazcat_domain_free(struct hazcat_domain *domain);

// Writes an image's planes, and how many it has. A compressed image has none.
hazcat_status hazcat_image_planes(const struct hazcat_image_info *info,
                                  struct hazcat_plane (*planes)[HAZCAT_MAX_PLANES],
                                  size_t *count);

// The channels of an encoding. It fails for one that is compressed or unknown.
hazcat_status hazcat_encoding_channels(const char *encoding, struct hazcat_channels *out);

// Shows `read` the CDR of a loan of this type, which is from `hazcat_type_record`, and returns what
// that returns. The CDR is the body itself, unless that is on a device, or the type is one that
// Hazcat has natively: an image, a cloud or a number.
hazcat_status hazcat_loan_read_cdr(const struct hazcat_loan *loan,
                                   const struct hazcat_type *message_type,
                                   hazcat_cdr_reader read,
                                   void *user);

// Gives a loan back, and leaves it empty. Its memory is kept until the work on it is done.
void hazcat_loan_release(struct hazcat_loan *loan);

// Another loan of a received message, for another thread, say. Nothing is copied.
hazcat_status hazcat_loan_clone(const struct hazcat_loan *loan, struct hazcat_loan *out);

// A loan's header.
hazcat_status hazcat_loan_header(const struct hazcat_loan *loan, struct hazcat_header *out);

// Gives a draft the stamp and the frame id of `header`.
hazcat_status hazcat_loan_set_header(struct hazcat_loan *loan, const struct hazcat_header *header);

// An image's info. It fails if the body is too short for that.
hazcat_status hazcat_loan_image_info(const struct hazcat_loan *loan, struct hazcat_image_info *out);

// A tensor's info. It fails if the body is too short for that.
hazcat_status hazcat_loan_tensor_info(const struct hazcat_loan *loan,
                                      struct hazcat_tensor_info *out);

// A cloud's info. It fails if the body is too short for that.
//
// Its fields are written to `fields`, which has room for `capacity`. If that is too little,
// `out->fields` is null, and `out->field_count` tells how many there are.
hazcat_status hazcat_loan_point_cloud2_info(const struct hazcat_loan *loan,
                                            struct hazcat_point_field *fields,
                                            size_t capacity,
                                            struct hazcat_point_cloud2_info *out);

// Shortens a draft to `size` bytes, for when its length is known only once it is filled.
hazcat_status hazcat_loan_truncate(struct hazcat_loan *loan, size_t size);

// Makes a draft of a cloud one row of its first `points` points.
hazcat_status hazcat_loan_truncate_points(struct hazcat_loan *loan, uint32_t points);

// Makes a node.
hazcat_status hazcat_node_new(const char *name,
                              const struct hazcat_node_options *options,
                              struct hazcat_node **out);

// The time on a node's clock, in nanoseconds: the system's, or the simulation's.
hazcat_status hazcat_node_now(const struct hazcat_node *node, int64_t *out);

// The full name that a topic has for this node.
hazcat_status hazcat_node_resolve(const struct hazcat_node *node,
                                  const char *topic,
                                  char (*out)[HAZCAT_NAME_SIZE]);

// Frees a node.
void hazcat_node_free(struct hazcat_node *node);

// Sets this thread's last error, and returns `status`. It is for callbacks and for wrappers.
hazcat_status hazcat_set_error(hazcat_status status, const char *text);

// Sends warnings to `logger`, or with null to stderr, where they go at first. The logger before it
// is not called once this has returned.
void hazcat_set_logger(hazcat_logger logger, void *user);

// The release of this library, such as `0.2.0`.
const char *hazcat_version(void);

// Gives Hazcat's threads a real-time priority from 1 to 99, or with zero an ordinary one.
hazcat_status hazcat_threads_set_priority(uint8_t priority);

// Keeps Hazcat's threads to these cores.
hazcat_status hazcat_threads_set_cores(const size_t *cores, size_t count);

// Ends every node of this process, and Hazcat's threads. Their endpoints then give
// `HAZCAT_ERROR_SHUT_DOWN`, and must still be freed. No program has to call it.
hazcat_status hazcat_threads_shutdown(int64_t timeout_ns);

// Makes a selector.
hazcat_status hazcat_selector_new(struct hazcat_selector **out);

// Adds a subscriber, which is ready when it may have a message.
hazcat_status hazcat_selector_add_subscriber(struct hazcat_selector *selector,
                                             uint64_t key,
                                             struct hazcat_subscriber *subscriber);

// Adds a synchronizer, which is ready when it may have a set.
hazcat_status hazcat_selector_add_synchronizer(struct hazcat_selector *selector,
                                               uint64_t key,
                                               struct hazcat_synchronizer *synchronizer);

// Adds a server, which is ready when it may have a request.
hazcat_status hazcat_selector_add_server(struct hazcat_selector *selector,
                                         uint64_t key,
                                         struct hazcat_server *server);

// Adds a call, which is ready when it has its response or has failed.
hazcat_status hazcat_selector_add_call(struct hazcat_selector *selector,
                                       uint64_t key,
                                       struct hazcat_call *call);

// Adds a timer, which is ready until its ticks are taken.
hazcat_status hazcat_selector_add_timer(struct hazcat_selector *selector,
                                        uint64_t key,
                                        const struct hazcat_timer *timer);

// Adds a guard, which is ready until it is taken.
hazcat_status hazcat_selector_add_guard(struct hazcat_selector *selector,
                                        uint64_t key,
                                        const struct hazcat_guard *guard);

// Adds a copy of a file descriptor, which is ready when it can be read.
hazcat_status hazcat_selector_add_fd(struct hazcat_selector *selector, uint64_t key, int fd);

// Removes the member with this key, if there is one.
hazcat_status hazcat_selector_remove(struct hazcat_selector *selector, uint64_t key);

// Waits until some members are ready. None is if the time-out has passed.
hazcat_status hazcat_selector_wait(struct hazcat_selector *selector,
                                   int64_t timeout_ns,
                                   struct hazcat_ready *out);

// A descriptor that can be read when a member may be ready, for another event loop. It stays the
// selector's.
hazcat_status hazcat_selector_fd(const struct hazcat_selector *selector, int *out);

// Frees a selector.
void hazcat_selector_free(struct hazcat_selector *selector);

// Makes a server.
hazcat_status hazcat_server_new(const struct hazcat_node *node,
                                const char *service,
                                const struct hazcat_type *request,
                                const struct hazcat_type *response,
                                const struct hazcat_server_options *options,
                                struct hazcat_server **out);

// Takes the next request, or gives `HAZCAT_NOTHING` if none has come by the time-out.
hazcat_status hazcat_server_recv(struct hazcat_server *server,
                                 int64_t timeout_ns,
                                 struct hazcat_loan *request,
                                 struct hazcat_reply *reply);

// Frees a server.
void hazcat_server_free(struct hazcat_server *server);

// Lends a draft of the response.
hazcat_status hazcat_reply_loan(const struct hazcat_reply *reply,
                                const struct hazcat_loan_options *options,
                                struct hazcat_loan *out);

// Sends the response, and leaves both empty. If this fails, both stay the caller's.
hazcat_status hazcat_reply_send(struct hazcat_reply *reply, struct hazcat_loan *response);

// Gives up a reply that was not sent, and leaves it empty. Its client gets `HAZCAT_ERROR_UNANSWERED`.
void hazcat_reply_release(struct hazcat_reply *reply);

// Makes a client.
hazcat_status hazcat_client_new(const struct hazcat_node *node,
                                const char *service,
                                const struct hazcat_type *request,
                                const struct hazcat_type *response,
                                const struct hazcat_client_options *options,
                                struct hazcat_client **out);

// Whether its service has a server now.
hazcat_status hazcat_client_has_server(const struct hazcat_client *client, bool *out);

// Waits for a server, and gives `HAZCAT_ERROR_NO_SERVER` if none has come by the time-out.
hazcat_status hazcat_client_wait_for_server(const struct hazcat_client *client, int64_t timeout_ns);

// Lends a draft of a request.
hazcat_status hazcat_client_loan(const struct hazcat_client *client,
                                 const struct hazcat_loan_options *options,
                                 struct hazcat_loan *out);

// Sends a request, and leaves it empty. If this fails, the request stays the caller's.
hazcat_status hazcat_client_send(const struct hazcat_client *client,
                                 struct hazcat_loan *request,
                                 struct hazcat_call *out);

// Frees a client.
void hazcat_client_free(struct hazcat_client *client);

// Takes the response if it has come, and otherwise gives `HAZCAT_NOTHING`.
hazcat_status hazcat_call_try_recv(struct hazcat_call *call, struct hazcat_loan *out);

// Waits for the response. After `HAZCAT_ERROR_TIMEOUT` it may be waited for again.
hazcat_status hazcat_call_wait(struct hazcat_call *call,
                               int64_t timeout_ns,
                               struct hazcat_loan *out);

// Ends a call, answered or not, and leaves it empty.
void hazcat_call_release(struct hazcat_call *call);

// The cause and the cure of this thread's last error. It lasts until the thread's next error.
const char *hazcat_last_error(void);

// Makes a synchronizer of 1 to 32 subscribers, for sets whose stamps are at most `tolerance_ns`
// apart. It takes the subscribers over, and sets each pointer that it has taken to null.
hazcat_status hazcat_synchronizer_new(struct hazcat_subscriber **subscribers,
                                      size_t count,
                                      int64_t tolerance_ns,
                                      struct hazcat_synchronizer **out);

// Takes the next set into `count` loans, one for each subscriber, or gives `HAZCAT_NOTHING` if none
// has come by the time-out.
hazcat_status hazcat_synchronizer_recv(struct hazcat_synchronizer *synchronizer,
                                       int64_t timeout_ns,
                                       struct hazcat_loan *out,
                                       size_t count);

// How many messages it has dropped for want of partners.
hazcat_status hazcat_synchronizer_unpaired(const struct hazcat_synchronizer *synchronizer,
                                           uint64_t *out);

// Frees a synchronizer, with its subscribers.
void hazcat_synchronizer_free(struct hazcat_synchronizer *synchronizer);

// Makes a publisher.
hazcat_status hazcat_publisher_new(const struct hazcat_node *node,
                                   const char *topic,
                                   const struct hazcat_type *message_type,
                                   const struct hazcat_publisher_options *options,
                                   struct hazcat_publisher **out);

// Lends a draft, to fill in place.
hazcat_status hazcat_publisher_loan(struct hazcat_publisher *publisher,
                                    const struct hazcat_loan_options *options,
                                    struct hazcat_loan *out);

// Sends a draft to every subscriber, without a copy, and leaves it empty. If this fails, the draft
// stays the caller's. On a device it returns at once, and the message appears when its work is done.
hazcat_status hazcat_publisher_publish(struct hazcat_publisher *publisher,
                                       struct hazcat_loan *loan);

// Waits until all that has been published on a device has appeared.
hazcat_status hazcat_publisher_flush(struct hazcat_publisher *publisher);

// How many subscribers get what is published now.
hazcat_status hazcat_publisher_subscriber_count(const struct hazcat_publisher *publisher,
                                                size_t *out);

// Fills in a publisher's counters. `out->struct_size` must be set.
hazcat_status hazcat_publisher_counters(const struct hazcat_publisher *publisher,
                                        struct hazcat_counters *out);

// Frees a publisher, once its messages that wait for a device have appeared.
void hazcat_publisher_free(struct hazcat_publisher *publisher);

// Makes a subscriber.
hazcat_status hazcat_subscriber_new(const struct hazcat_node *node,
                                    const char *topic,
                                    const struct hazcat_type *message_type,
                                    const struct hazcat_subscriber_options *options,
                                    struct hazcat_subscriber **out);

// Takes the next message, or gives `HAZCAT_NOTHING` if none has come by the time-out.
hazcat_status hazcat_subscriber_recv(struct hazcat_subscriber *subscriber,
                                     int64_t timeout_ns,
                                     struct hazcat_loan *out);

// Takes the next message, or gives `HAZCAT_NOTHING` once publishers have come and all have left.
hazcat_status hazcat_subscriber_recv_or_end(struct hazcat_subscriber *subscriber,
                                            struct hazcat_loan *out);

// How many publishers it hears.
hazcat_status hazcat_subscriber_publisher_count(const struct hazcat_subscriber *subscriber,
                                                size_t *out);

// Fills in a subscriber's counters. `out->struct_size` must be set.
hazcat_status hazcat_subscriber_counters(const struct hazcat_subscriber *subscriber,
                                         struct hazcat_counters *out);

// Frees a subscriber.
void hazcat_subscriber_free(struct hazcat_subscriber *subscriber);

// Images, whose info is a `hazcat_image_info`.
hazcat_status hazcat_type_image(struct hazcat_type **out);

// Point clouds, whose info is a `hazcat_point_cloud2_info`.
hazcat_status hazcat_type_point_cloud2(struct hazcat_type **out);

// Tensors, whose info is a `hazcat_tensor_info`.
hazcat_status hazcat_type_tensor(struct hazcat_type **out);

// One number, array or struct, of this `sizeof` and `alignof`. Its layout is text such as `f32` or
// `Pose { position: [f64; 3], yaw: f64 }`, and it may have no padding.
hazcat_status hazcat_type_message(const char *layout,
                                  size_t size,
                                  size_t align,
                                  struct hazcat_type **out);

// Any number of what `hazcat_type_message` has one of. Bytes are `"u8", 1, 1`.
hazcat_status hazcat_type_slice(const char *layout,
                                size_t size,
                                size_t align,
                                struct hazcat_type **out);

// A ROS 2 type, such as `geometry_msgs/msg/Twist`, whose messages are CDR.
//
// `schema` is its `.msg` text, followed by that of each type that it uses, as in a ROS 2 bag. If it
// is null, the type is a standard one or one of a sourced workspace.
hazcat_status hazcat_type_record(const char *name, const char *schema, struct hazcat_type **out);

// Frees a type.
void hazcat_type_free(struct hazcat_type *message_type);

// Makes a timer, whose first tick is one period from now.
hazcat_status hazcat_timer_new(const struct hazcat_node *node,
                               int64_t period_ns,
                               struct hazcat_timer **out);

// Waits for a tick, and takes all that there have been since the last were taken.
hazcat_status hazcat_timer_tick(const struct hazcat_timer *timer, uint64_t *out);

// Takes the ticks that there have been, which may be none.
hazcat_status hazcat_timer_try_tick(const struct hazcat_timer *timer, uint64_t *out);

// Frees a timer.
void hazcat_timer_free(struct hazcat_timer *timer);

// Makes a guard.
hazcat_status hazcat_guard_new(struct hazcat_guard **out);

// Raises a guard until it is taken. A signal handler may call this.
hazcat_status hazcat_guard_trigger(const struct hazcat_guard *guard);

// Lowers a guard, and tells whether it was raised.
hazcat_status hazcat_guard_take(const struct hazcat_guard *guard, bool *out);

// Calls `work(user)`, and returns what that returns. Meanwhile, while the guard is raised, each of
// this thread's waits gives `HAZCAT_ERROR_INTERRUPTED`.
hazcat_status hazcat_guard_interrupting(const struct hazcat_guard *guard,
                                        hazcat_status (*work)(void *user),
                                        void *user);

// Frees a guard.
void hazcat_guard_free(struct hazcat_guard *guard);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus
