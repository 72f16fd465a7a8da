// Once warm, loan, publish, take and release allocate nothing, in C++ or in the library.

#include "check.hpp"
#include "messages.hpp"

using namespace hazcat;

static thread_local std::size_t allocations = 0;

// NOLINTBEGIN(bugprone-reserved-identifier): they are glibc's.
extern "C" {
void *__libc_malloc(std::size_t);
void *__libc_calloc(std::size_t, std::size_t);
void *__libc_realloc(void *, std::size_t);
void *__libc_memalign(std::size_t, std::size_t);

void *malloc(std::size_t size) noexcept { return ++allocations, __libc_malloc(size); }
void *calloc(std::size_t count, std::size_t size) noexcept {
    return ++allocations, __libc_calloc(count, size);
}
void *realloc(void *old, std::size_t size) noexcept {
    return ++allocations, __libc_realloc(old, size);
}
int posix_memalign(void **out, std::size_t align, std::size_t size) noexcept {
    return ++allocations, *out = __libc_memalign(align, size), 0;
}
}
// NOLINTEND(bugprone-reserved-identifier)

template <typename Round> static std::size_t allocations_of(Round round) {
    for (int warm_up = 0; warm_up < 1000; ++warm_up) {
        round();
    }
    const std::size_t before = allocations;
    for (int counted = 0; counted < 1000; ++counted) {
        round();
    }
    return allocations - before;
}

template <typename T, typename... Extent>
static std::size_t of_a_topic(const Node &node, const std::string &topic, const Extent &...extent) {
    Pair<T> pair(node, topic);
    const Header header(1, "a_frame_id_that_is_longer_than_a_short_string");
    return allocations_of([&] {
        auto draft = pair.output.loan(extent...);
        draft.set_header(header);
        *draft.data() = {};
        pair.output.publish(std::move(draft));
        const auto message = take(pair.input);
        CHECK(message.header().stamp() == 1 && message.data() != nullptr);
        if constexpr (std::is_same_v<T, Image> || std::is_same_v<T, Tensor>) {
            message.info();
        }
    });
}

int main() try {
    const Node node("allocations");
    CHECK(allocations_of([&] { node.resolve("counted"); }) >= 1000);
    CHECK(of_a_topic<acme::Pose>(node, "/pose") == 0);
    CHECK(of_a_topic<float[]>(node, "/floats", 100) == 0);
    CHECK(of_a_topic<Image>(node, "/image", ImageInfo(640, 480, "bayer_rggb16")) == 0);
    CHECK(of_a_topic<Tensor>(node, "/tensor", TensorInfo(DataType::F32, {2, 3})) == 0);
    const PointCloud2Info points(9, 8, {{"x", 0}, {"a_field_with_quite_a_long_name", 4}});
    CHECK(of_a_topic<PointCloud2>(node, "/cloud", points) == 0);

    Pair<acme::Tracks> tracks(node, "/tracks");
    acme::Tracks sent{{1, "map"}, {{"a label that is not a short string", true, {}, {1, 2}}}}, got;
    CHECK(allocations_of([&] {
              tracks.output.send(sent);
              take(tracks.input).read_into(got);
          }) == 0);

    auto server = node.server<Image, int>("/width");
    auto client = node.client<Image, int>("/width");
    client.wait_for_server(PATIENCE);
    CHECK(allocations_of([&] {
              auto call = client.send(client.loan({4, 4, "rgb8"}));
              auto [request, reply] = take(server);
              reply.send_value(static_cast<int>(request.info().width));
              CHECK(*call.wait(PATIENCE) == 4);
          }) == 0);
} catch (const std::exception &error) {
    check(false, error.what(), __LINE__);
}
