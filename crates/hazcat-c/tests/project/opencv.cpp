// Images as OpenCV's matrices.

#include <hazcat/opencv.hpp>
#include <opencv2/core.hpp>

#include "check.hpp"

using namespace hazcat;

int main() try {
    const Node node("opencv");
    Pair<Image> images(node, "/image");
    auto draft = images.output.loan({2, 3, "16UC3", 16});
    cv::transpose(cv::Mat(2, 3, CV_16UC3, cv::Scalar(1, 2, 300)), as_mat(draft));
    images.output.publish(std::move(draft));
    const auto image = take(images.input);
    const cv::Mat seen = as_mat(image);
    CHECK(seen.data == image.data() && seen.step == 16 && seen.size() == cv::Size(2, 3));
    CHECK(seen.at<cv::Vec3w>(2, 1) == cv::Vec3w(1, 2, 300));

    // A result of another size is caught, whichever way the matrix is passed.
    auto small = images.output.loan({1, 1, "16UC3"});
    bool is_refused = false;
    try {
        seen.copyTo(as_mat(small));
    } catch (const cv::Exception &) {
        is_refused = true;
    }
    CHECK(is_refused);
    cv::Mat output = as_mat(small);
    check_in_place(output, small);
    seen.copyTo(output);
    FAILS(Invalid, "written to new memory", check_in_place(output, small));

    for (const char *encoding : {"nv12", "i420"}) {
        auto planar = images.output.loan({8, 4, encoding});
        CHECK(as_mat(planar).size() == cv::Size(8, 6) && as_mat(planar).type() == CV_8UC1);
    }
    auto jpeg = images.output.loan_sized({8, 4, "jpeg"}, 10);
    FAILS(Invalid, "use its bytes", as_mat(jpeg));
    ImageInfo swapped(2, 2, "mono16");
    swapped.big_endian = true;
    auto foreign = images.output.loan(swapped);
    FAILS(Invalid, "other byte order", as_mat(foreign));

    Pair<Image> on_device(node, "/device", Domain::open("sim"));
    auto remote = on_device.output.loan({2, 3, "32FC1", 64});
    const cv::cuda::GpuMat matrix = as_gpu_mat(remote);
    CHECK(matrix.data == remote.device_ptr() && matrix.step == 64 && matrix.type() == CV_32FC1);
    check_in_place(matrix, remote);
    FAILS(Invalid, "the CPU cannot reach it", as_mat(remote));
} catch (const std::exception &error) {
    check(false, error.what(), __LINE__);
}
