// Every form of message, to another language and back. The argument says which.

#include "check.hpp"
#include "messages.hpp"

using namespace acme;
using namespace hazcat;

namespace {

// Publishes what `fill` lends on /in/NAME, and returns the answer from /out/NAME.
template <typename T, typename Fill>
Loan<T> exchange(const Node &node, const std::string &name, Fill fill) {
    auto input = node.subscriber<T>("/out/" + name);
    auto output = node.publisher<T>("/in/" + name, PublisherOptions().history(1));
    fill(output);
    return take(input);
}

template <typename T> T exchange_value(const Node &node, const std::string &name, const T &value) {
    return exchange<T>(node, name, [&](auto &output) { output.send(value); }).read();
}

template <typename T, typename Element, typename Extent>
Loan<T> exchange_body(const Node &node, const std::string &name, const Extent &extent,
                      const std::vector<Element> &body) {
    return exchange<T>(node, name, [&](auto &output) {
        auto draft = output.loan(extent);
        CHECK(draft.size() == body.size());
        std::copy(body.begin(), body.end(), draft.begin());
        draft.set_header({9, "map"});
        output.publish(std::move(draft));
    });
}

void bulk(const Node &node) {
    using Bytes = std::vector<std::uint8_t>;
    const auto image =
        exchange_body<Image>(node, "image", ImageInfo(2, 1, "rgb8"), Bytes{1, 2, 3, 4, 5, 6});
    const ImageInfo info = image.info();
    CHECK(info.width == 2 && info.height == 2 && info.step == 6 && info.encoding == "mono16");
    CHECK(has(image, {1, 0, 2, 0, 99, 0, 44, 1, 4, 0, 99, 0}));
    CHECK(image.header().stamp() == 9 && image.header().frame_id() == "map");

    const PointCloud2Info points(2, 5, {{"ring", 0, DataType::U8}, {"x", 1}});
    const auto cloud = exchange_body<PointCloud2>(node, "cloud", points,
                                                  Bytes{7, 0, 0, 0xc0, 0x3f, 8, 0, 0, 0x20, 0x40});
    const PointCloud2Info its = cloud.info();
    CHECK(its.height == 2 && its.row_step == 8 && its.big_endian && its.fields.size() == 3);
    CHECK(its.fields[1].name == "z" && its.fields[1].data_type == DataType::F32);
    CHECK(cloud[its.fields[1].offset] == 0xbf);

    const auto tensor =
        exchange_body<Tensor>(node, "tensor", TensorInfo(DataType::Bool, {2}), Bytes{1, 0});
    const TensorInfo shape = tensor.info();
    CHECK(shape.rank == 2 && shape.shape[1] == 3 && shape.strides[1] == 2);
    CHECK(tensor.values<std::int32_t>()[5] == 5);
    FAILS(Invalid, "has i32, not f32", tensor.values<float>());
}

void values(const Node &node) {
    CHECK(
        has(exchange_body<char[]>(node, "bytes", 3, std::vector{'a', 'b', 'c'}), {'A', 'B', 'C'}));
    CHECK(exchange_value(node, "number", 1.25) == 2.5);
    const auto poses = exchange_body<Pose[]>(node, "poses", 2, std::vector<Pose>{{{}, 1}, {{}, 2}});
    CHECK(poses.size() == 2 && poses[0].yaw == 2 && poses[1].yaw == 1);
    const Path path =
        exchange_value(node, "path", Path{{{{}, {{1, 2, 3}, 0}}}, {{1, 2, 3}, {4, 5, 6}}, 5});
    CHECK(path.id == -5 && path.grid[1][2] == 6);
    const Twist twist = exchange_value(node, "twist", Twist{{0.5, 0, 0}, {}});
    CHECK(twist.linear.x == 0 && twist.angular.x == 0.5);
    const Tracks back =
        exchange_value(node, "tracks", Tracks{{-9, "map"}, {{"person", false, {}, {}}}});
    CHECK(back.header.stamp() == -9 && back.header.frame_id() == "map" && back.tracks.size() == 2);
    const Track &added = back.tracks[1];
    CHECK(back.tracks[0].label == "person" && added.label == "pallet" && added.lost);
    CHECK(has(added.position, {1, 2, 3}) && has(added.history, {0.25}));
}

void services(const Node &node) {
    auto server = node.server<SetBool, Outcome>("/caller");
    auto client = node.client<SetBool, Outcome>("/peer");
    client.wait_for_server(PATIENCE);
    auto call = client.send_value({true});
    auto [request, reply] = take(server);
    reply.send_value({true, request.read().data ? "yes" : "no"});
    CHECK(call.wait(PATIENCE).read().message == "no");
}

struct Renamed {
    double position[3];
    double heading;
};
HAZCAT_MESSAGE(Renamed, "acme/Pose", position, heading);

struct Narrowed {
    float x, y, z;
};
HAZCAT_RECORD(Narrowed, "geometry_msgs/msg/Vector3", x, y, z);

struct NarrowTwist {
    Narrowed linear, angular;
};
HAZCAT_RECORD(NarrowTwist, "geometry_msgs/msg/Twist", linear, angular);

// The other side has a publisher of each type, and has sent on it.
void changed(const Node &node) {
    auto poses = node.subscriber<Pose>("/pose");
    auto twists = node.subscriber<Twist>("/twist");
    CHECK(take(poses)->yaw == 1.5 && take(twists).read().linear.x == 0.5);
    poses = {};
    twists = {};
    FAILS(TypeMismatch, "heading: f64", node.subscriber<Renamed>("/pose"));
    FAILS(TypeMismatch, "float32 x", node.subscriber<NarrowTwist>("/twist"));
}

} // namespace

int main(int, char **arguments) try {
    const Node node("cpp");
    const std::string_view part = arguments[1];
    (part == "bulk"       ? bulk
     : part == "values"   ? values
     : part == "services" ? services
                          : changed)(node);
} catch (const std::exception &error) {
    check(false, error.what(), __LINE__);
}
