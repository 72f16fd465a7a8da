// The C++ library within one process: mistakes, records, devices, waits and shutdown.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <future>
#include <random>
#include <thread>

#include "check.hpp"
#include "messages.hpp"

using namespace acme;
using namespace hazcat;
using namespace std::chrono_literals;

namespace {

// NOLINTBEGIN(bugprone-use-after-move): that is what is tested.
void moved_from_and_empty_handles_are_errors(const Node &node) {
    Pair<Pose> poses(node, "/moved");
    auto draft = poses.output.loan();
    draft->yaw = 2;
    auto other = node.publisher<Pose>("/other");
    FAILS(ForeignLoan, "publish it where", other.publish(std::move(draft)));
    poses.output.publish(std::move(draft));
    CHECK(!draft);
    FAILS(Empty, "this loan is empty", draft->yaw);
    FAILS(Empty, "this loan is empty", poses.output.publish(std::move(draft)));

    auto message = take(poses.input);
    const auto shared = message.clone(), moved = std::move(message);
    CHECK(moved->yaw == 2 && shared.data() == moved.data() && poses.input.counters().holds == 1);
    FAILS(Empty, "this loan is empty", message.header());
    const auto taken = std::move(poses);
    FAILS(Empty, "`publisher` is null", poses.output.loan());
    FAILS(Empty, "`subscriber` is null", poses.input.try_recv());
    FAILS(Empty, "`node` is null", Node().publisher<Pose>("/none"));
    FAILS(Empty, "this reply is empty", Reply<Pose>().send_value({}));
    FAILS(Empty, "this call is empty", Call<Pose>().wait(1s));
}

void a_dma_buf_is_out_until_its_reader_lets_go(const Node &node, const Domain &sim) {
    const int file = memfd_create("frame", MFD_ALLOW_SEALING);
    CHECK(write(file, "abcdefgh", 8) == 8 &&
          fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) == 0);
    auto frames = node.dma_buf_publisher<Image>("/dma");
    auto input = node.subscriber<Image>("/dma");
    const DmaBuf buffer = frames.register_dma_buf({file, file});
    ImageInfo info(2, 2, "nv12");
    info.set_planes({{0, 2, 2}, {buffer.starts[1], 2, 1}});
    frames.publish_dma_buf(buffer.id, {}, info, Header(7, "lens"));
    FAILS(Invalid, "still out", frames.publish_copy(buffer.id, {}, info, {}));
    {
        const auto image = take(input);
        CHECK(image.data()[3] == 'd' && image.data()[image.info().planes()[1].offset] == 'a');
        CHECK(image.header().frame_id() == "lens" && !frames.try_released());
    }
    CHECK(frames.wait_released(PATIENCE) == buffer.id && frames.copies() == 0);
    frames.unregister_dma_buf(buffer.id);
    FAILS(Invalid, "no buffer has the id", frames.publish_dma_buf(buffer.id, {}, info, {}));

    auto bytes = node.dma_buf_publisher<std::uint8_t[]>("/dma_bytes");
    auto reader = node.subscriber<std::uint8_t[]>("/dma_bytes");
    Selector selector;
    selector.add(0, bytes.fd());
    bytes.publish_copy(bytes.register_dma_buf({file}).id, {1, 2}, {}, {});
    CHECK(has(take(reader), {'b', 'c'}) && bytes.copies() == 1 && bytes.subscriber_count() == 1);
    CHECK(selector.wait(PATIENCE).size() == 1 && bytes.try_released());
    FAILS(Invalid, "negative", bytes.register_dma_buf({-1}));
    FAILS(Invalid, "no domain",
          node.dma_buf_publisher<Image>("/dma", PublisherOptions().domain(sim)));
    close(file);
}

void a_failed_publish_keeps_the_draft(const Node &node) {
    auto input = node.subscriber<int>("/full", SubscriberOptions().depth(1).lossless());
    auto output = node.publisher<int>("/full", PublisherOptions().lossless(0s));
    output.send(1);
    auto draft = output.loan();
    *draft = 2;
    FAILS(Backpressure, "took nothing", output.publish(std::move(draft)));
    CHECK(*take(input) == 1);
    output.publish(std::move(draft));
    CHECK(*take(input) == 2 && !input.try_recv() && !input.recv(1ms) && !input.recv(-1h));
    output = {};
    CHECK(!input.recv_or_end());
}
// NOLINTEND(bugprone-use-after-move)

void bad_arguments_name_their_cause(const Node &node) {
    FAILS(Name, "not a valid name", node.publisher<Pose>("/two words"));
    FAILS(Limit, "depth", node.subscriber<Pose>("/deep", SubscriberOptions().depth(1U << 20U)));
    FAILS(Invalid, "is no domain", Domain::open("gpu"));
    Pair<Image> images(node, "/bad");
    FAILS(Invalid, "check its spelling", images.output.loan({2, 2, "rbg8"}));
    FAILS(Invalid, "but the step is 5", images.output.loan({2, 2, "rgb8", 5}));
    FAILS(Invalid, "at most 255", images.output.loan({2, 2, std::string(256, 'a')}));
    auto image = images.output.loan({2, 2, "rgb8"});
    FAILS(Invalid, "at most 255", image.set_header({0, std::string(300, 'a')}));
    FAILS(Invalid, "12", image.truncate(11));
    FAILS(Invalid, "host memory", image.device_ptr());
    FAILS(Limit, "bytes of a message", node.publisher<Pose[]>("/many").loan(SIZE_MAX / 32 + 2));
    FAILS(Invalid, "at most 8",
          node.publisher<Tensor>("/rank").loan({DataType::U8, {1, 1, 1, 1, 1, 1, 1, 1, 1}}));

    std::error_code error;
    CHECK(!images.output.loan({2, 2, "rbg8"}, &error) && error == ErrorKind::Invalid);
    CHECK(images.output.loan({2, 2, "rgb8"}, &error) && !error);
    const auto failed = SubscriberOptions().domain(Domain::open("gpu", &error));
    FAILS(Empty, "could not be opened", node.subscriber<int>("/nowhere", failed));
}

void infos_arrive_as_they_were_given(const Node &node) {
    Pair<Image> images(node, "/planes");
    ImageInfo nv12(4, 2, "nv12");
    CHECK(nv12.planes().size() == 2 && nv12.planes()[1].offset == 8);
    nv12.set_planes({{0, 8, 2}, {64, 8, 1}});
    images.output.publish(images.output.loan(nv12));
    const auto planar = take(images.input);
    CHECK(planar.size() == 72 && planar.info().planes()[1].offset == 64);
    auto jpeg = images.output.loan_sized({640, 480, "jpeg"}, 1000);
    jpeg.truncate(10);
    images.output.publish(std::move(jpeg));
    CHECK(take(images.input).size() == 10);

    // More infos than a thread remembers, which differ in little, and each of them again.
    for (int round = 0; round < 3; ++round) {
        for (const auto &[info, size] : {std::pair<ImageInfo, std::size_t>{{2, 2, "rgb8"}, 12},
                                         {{2, 2, "rgb8"}, 12},
                                         {{2, 2, "rgba8"}, 16},
                                         {{2, 2, "rgb8", 8}, 16},
                                         {{2, 2, "rgb16"}, 24},
                                         {{2, 2, "rgb8"}, 12},
                                         {{2, 3, "rgb8"}, 18},
                                         {{2, 2, "bgr8"}, 12}}) {
            images.output.publish(images.output.loan(info));
            const auto image = take(images.input);
            const ImageInfo got = image.info();
            CHECK(image.size() == size && got.encoding == info.encoding);
            CHECK(got.height == info.height && got.step == size / info.height);
        }
    }

    Pair<PointCloud2> clouds(node, "/wide");
    PointCloud2Info wide(10, 160, {});
    for (std::uint32_t index = 0; index < 40; ++index) {
        wide.fields.push_back({"f" + std::to_string(index), index * 4});
    }
    auto cloud = clouds.output.loan(wide);
    FAILS(Invalid, "1600", cloud.truncate(11));
    cloud.truncate(3);
    clouds.output.publish(std::move(cloud));
    const auto shorter = take(clouds.input);
    CHECK(shorter.size() == 480 && shorter.info().width == 3);
    CHECK(shorter.info().fields.at(39).name == "f39");
}

struct Nothing {};
HAZCAT_EMPTY_RECORD(Nothing, "std_msgs/msg/Empty");

struct Everything {
    Header header;
    Nothing nothing;
    std::vector<bool> bits;
    std::u16string wide;
    Bounded<std::string, 4> code;
    Bounded<std::vector<std::int16_t>, 2> pair;
    std::vector<std::string> words;
    std::vector<Path> paths;
    std::byte raw{};
};
HAZCAT_RECORD(Everything, "acme_msgs/msg/Everything", header, nothing, bits, wide, code, pair,
              words, paths, raw);

struct Float64 {
    double data;
};
HAZCAT_RECORD(Float64, "std_msgs/msg/Float64", data);

struct WrongNumber {
    float data;
};
HAZCAT_RECORD(WrongNumber, "std_msgs/msg/Int32", data);

struct OtherVector3 {
    float x, y;
};
HAZCAT_MESSAGE(OtherVector3, "Vector3", x, y);

struct Namesakes {
    Vector3 first;
    OtherVector3 second;
};
HAZCAT_RECORD(Namesakes, "acme_msgs/msg/Namesakes", first, second);

void one_name_has_one_definition(const Node &node) {
    FAILS(TypeMismatch, "int32 data", node.publisher<WrongNumber>("/wrong"));
    FAILS(Invalid, "Vector3", node.publisher<Namesakes>("/namesakes"));
}

Everything everything() {
    return {{3'000'000'004, "base"},
            {},
            {true, false, true},
            u"größe",
            "abcd",
            {-1, 2},
            {"", "two"},
            {Path{{}, {}, 7}},
            std::byte{9}};
}

void records_have_every_kind_of_field(const Node &node, const Domain &from, const Domain &to) {
    Pair<Everything> all(node, "/everything", from, to);
    all.output.send(everything());
    const auto message = take(all.input);
    CHECK(message.header().stamp() == 3'000'000'004 && message.header().frame_id() == "base");
    const auto frame_id = message.header().frame_id();
    CHECK(frame_id == "base");
    Everything got;
    got.words = {"a", "b", "c"};
    message.read_into(got);
    CHECK(got.bits == everything().bits && got.wide == u"größe" && got.code == "abcd");
    CHECK(has(got.pair, {-1, 2}) && got.words == everything().words && got.paths.at(0).id == 7);
    CHECK(got.raw == std::byte{9});
    got.code = "abcde";
    FAILS(Invalid, "longer than its bound", all.output.send(got));

    // A ROS number travels as Hazcat's own.
    Pair<Float64> numbers(node, "/number", from, to);
    auto native = node.subscriber<double>("/number");
    numbers.output.send({2.5});
    CHECK(take(numbers.input).read().data == 2.5 && *take(native) == 2.5);
}

void a_damaged_record_is_an_error_and_never_a_crash() {
    detail::Writer measure(nullptr, 0);
    detail::Codec<Everything>::write(measure, everything());
    std::vector<unsigned char> whole(measure.size());
    detail::Writer writer(whole.data(), whole.size());
    detail::Codec<Everything>::write(writer, everything());
    const auto is_read = [](const std::vector<unsigned char> &cdr) {
        Everything got;
        detail::Reader reader(cdr.data(), cdr.size());
        detail::Codec<Everything>::read(reader, got);
        return reader.fault() == nullptr;
    };
    CHECK(is_read(whole));
    for (auto end = whole.begin(); end != whole.end(); ++end) {
        CHECK(!is_read({whole.begin(), end}));
    }
    std::mt19937 random(1); // NOLINT(bugprone-random-generator-seed): a test is seeded.
    int refused = 0;
    for (int round = 0; round < 5000; ++round) {
        auto damaged = whole;
        damaged[random() % 100] = static_cast<unsigned char>(random());
        refused += is_read(damaged) ? 0 : 1;
    }
    CHECK(refused > 500);

    const unsigned char big_endian[] = {0, 0, 0, 0, 0x40, 4, 0, 0, 0, 0, 0, 0};
    CHECK(detail::Reader(big_endian, sizeof big_endian).number<double>() == 2.5);
}

void device_work_is_fenced(const Node &node, const Domain &sim) {
    Pair<int[]> up(node, "/up", {}, sim), down(node, "/down", sim, {});
    auto numbers = up.output.loan(3);
    numbers.copy_from(std::array{1, 2, 3}.data(), 3);
    up.output.publish(std::move(numbers));
    auto input = take(up.input);
    auto output = down.output.loan(3);
    FAILS(Invalid, "the CPU cannot reach it", input.data());

    std::promise<void> gate;
    sim.launch([opened = gate.get_future(), from = input.device_ptr(), to = output.device_ptr()] {
        opened.wait();
        std::transform(from, from + 3, to, [](int number) { return number * 2; });
    });
    input.release();
    down.output.publish(std::move(output));
    CHECK(!down.input.try_recv() && up.input.counters().holds == 1);
    gate.set_value();
    CHECK(has(take(down.input), {2, 4, 6}));
    CHECK(up.input.counters().copies == 1 && down.output.counters().copies == 1);
}

void services_answer_in_any_domain(const Node &node, const Domain &domain) {
    auto server = node.server<Tensor, Image>("/draw", ServerOptions().domain(domain));
    const auto client = node.client<Tensor, Image>("/draw");
    client.wait_for_server(PATIENCE);
    auto call = client.send(client.loan({DataType::F32, {3, 2}}));
    FAILS(Timeout, "did not answer", call.wait(1ms));
    auto [request, reply] = take(server);
    auto image = reply.loan({static_cast<std::uint32_t>(request.info().shape[0]), 1, "mono8"});
    image.copy_from(std::array<std::uint8_t, 3>{4, 5, 6}.data(), 3);
    reply.send(std::move(image));
    CHECK(has(call.wait(PATIENCE), {4, 5, 6}));

    auto dropped = client.send(client.loan({DataType::F32, {}}));
    take(server);
    FAILS(Unanswered, "will not answer", dropped.wait(PATIENCE));
}

void one_selector_waits_for_everything(const Node &node) {
    Pair<Image> left(node, "/left");
    Pair<Pose> right(node, "/right"), alone(node, "/alone");
    Synchronizer sets(5ns, std::move(left.input), std::move(right.input));
    auto server = node.server<int, int>("/double");
    auto client = node.client<int, int>("/double");
    auto timer = node.timer(1ms);
    Guard guard;
    Selector selector;
    const auto only = [&](std::uint64_t key) {
        for (auto ready = selector.wait(PATIENCE); !ready.empty();
             ready = selector.wait(PATIENCE)) {
            if (std::find(ready.begin(), ready.end(), key) != ready.end()) {
                return true;
            }
        }
        return false;
    };
    selector.add(1, alone.input);
    selector.add(2, sets);
    selector.add(3, server);
    selector.add(4, guard);
    alone.output.send({});
    CHECK(only(1) && alone.input.try_recv());

    for (const std::int64_t stamp : {100, 200}) {
        auto image = left.output.loan({1, 1, "mono8"});
        image.set_header({stamp, ""});
        left.output.publish(std::move(image));
    }
    auto pose = right.output.loan();
    pose.set_header({203, ""});
    right.output.publish(std::move(pose));
    CHECK(only(2));
    const auto [image, partner] = take(sets);
    CHECK(image.header().stamp() == 200 && partner.header().stamp() == 203 && sets.unpaired() == 1);

    client.wait_for_server(PATIENCE);
    auto call = client.send_value(21);
    selector.add(5, call);
    CHECK(only(3));
    auto [request, reply] = server.recv();
    reply.send_value(*request * 2);
    CHECK(only(5) && *call.wait(0s) == 42);

    std::thread([&] { guard.trigger(); }).join();
    CHECK(only(4) && guard.take() && !guard.take());
    selector.add(6, timer);
    CHECK(only(6) && timer.try_tick() > 0 && timer.tick() > 0);
    selector.remove(6);
    int ends[2];
    CHECK(pipe(ends) == 0 && write(ends[1], "x", 1) == 1);
    selector.add(7, ends[0]);
    CHECK(only(7) && selector.fd() > 2);
}

void the_clock_and_names_follow_the_settings() {
    const Node node("named",
                    NodeOptions().node_namespace("/arm").remap("a", "/b").use_sim_time(true));
    CHECK(node.resolve("a") == "/b" && node.resolve("c") == "/arm/c" && node.now() == 0);
    CHECK(Node("real").now() > 1'600'000'000'000'000'000);
}

void a_signal_can_end_a_wait(const Node &node) {
    static Guard stop;
    auto input = node.subscriber<int>("/never");
    CHECK(std::signal(SIGUSR1, [](int) { stop.trigger(); }) != SIG_ERR);
    std::thread other([] { CHECK(std::raise(SIGUSR1) == 0); });
    FAILS(Interrupted, "interrupted", stop.interrupting([&] { input.recv(); }));
    other.join();
}

void a_child_of_fork_is_refused(const Node &node) {
    Pair<int> numbers(node, "/forked");
    const pid_t child = fork();
    if (child == 0) {
        FAILS(Forked, "forked", numbers.output.send(1));
        std::_Exit(0);
    }
    int status = 1;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

void after_shutdown_calls_are_errors_and_loans_stay(const Node &node) {
    Pair<int> numbers(node, "/last");
    numbers.output.send(7);
    const auto kept = take(numbers.input);
    threads::shutdown(PATIENCE);
    FAILS(ShutDown, "shut down", numbers.output.send(1));
    FAILS(ShutDown, "shut down", numbers.input.recv());
    FAILS(ShutDown, "shut down", node.publisher<int>("/later"));
    CHECK(*kept == 7);
}

// These end after the main thread's thread-local variables.
Node last_node;
std::optional<Pair<int>> last_pair;
Loan<int> last_loan;

} // namespace

int main() try {
    const Node node("features");
    const Domain host, sim = Domain::open("sim");
    moved_from_and_empty_handles_are_errors(node);
    a_failed_publish_keeps_the_draft(node);
    bad_arguments_name_their_cause(node);
    infos_arrive_as_they_were_given(node);
    one_name_has_one_definition(node);
    a_dma_buf_is_out_until_its_reader_lets_go(node, sim);
    records_have_every_kind_of_field(node, host, host);
    records_have_every_kind_of_field(node, sim, sim);
    a_damaged_record_is_an_error_and_never_a_crash();
    device_work_is_fenced(node, sim);
    services_answer_in_any_domain(node, host);
    services_answer_in_any_domain(node, sim);
    one_selector_waits_for_everything(node);
    the_clock_and_names_follow_the_settings();
    a_signal_can_end_a_wait(node);
    a_child_of_fork_is_refused(node);
    after_shutdown_calls_are_errors_and_loans_stay(node);

    last_node = Node("last");
    last_pair.emplace(last_node, "/static");
    last_pair->output.send(1);
    last_loan = take(last_pair->input);
} catch (const std::exception &error) {
    check(false, error.what(), __LINE__);
}
