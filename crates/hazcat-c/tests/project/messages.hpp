// The types that examples/tests/languages/peer.rs declares in Rust.

#pragma once

#include <hazcat/hazcat.hpp>

namespace acme {

struct Pose {
    double position[3];
    double yaw;
};
HAZCAT_MESSAGE(Pose, "acme/Pose", position, yaw);

struct alignas(32) Path {
    std::array<Pose, 2> poses;
    std::uint32_t grid[2][3];
    std::int64_t id;
};
HAZCAT_MESSAGE(Path, "Path", poses, grid, id);

struct Track {
    std::string label;
    bool lost = false;
    std::array<double, 3> position{};
    std::vector<float> history;
};
HAZCAT_RECORD(Track, "acme_msgs/msg/Track", label, lost, position, history);

struct Tracks {
    hazcat::Header header;
    std::vector<Track> tracks;
};
HAZCAT_RECORD(Tracks, "acme_msgs/msg/Tracks", header, tracks);

struct Vector3 {
    double x, y, z;
};
HAZCAT_MESSAGE(Vector3, "Vector3", x, y, z);

struct Twist {
    Vector3 linear, angular;
};
HAZCAT_RECORD(Twist, "geometry_msgs/msg/Twist", linear, angular);

struct SetBool {
    bool data = false;
};
HAZCAT_RECORD(SetBool, "std_srvs/srv/SetBool_Request", data);

struct Outcome {
    bool success = false;
    std::string message;
};
HAZCAT_RECORD(Outcome, "std_srvs/srv/SetBool_Response", success, message);

} // namespace acme
