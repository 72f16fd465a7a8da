// Images as OpenCV's matrices, without a copy. Link with `opencv_core`.
//
// A matrix does not keep its loan, so use it only while that lives. OpenCV has no read-only
// matrix, so never give that of a received image as an output.

#pragma once

#include <climits>
#include <opencv2/core/cuda.hpp>
#include <opencv2/core/mat.hpp>

#include "hazcat.hpp"

namespace hazcat {
namespace detail {

inline int opencv_depth(hazcat_data_type type) {
    switch (static_cast<DataType>(type)) {
    case DataType::I8:
        return CV_8S;
    case DataType::U16:
        return CV_16U;
    case DataType::I16:
        return CV_16S;
    case DataType::I32:
        return CV_32S;
    case DataType::F16:
        return CV_16F;
    case DataType::F32:
        return CV_32F;
    case DataType::F64:
        return CV_64F;
    default:
        return CV_8U;
    }
}

/// `pixels()` gives the address of the image's body.
template <typename Matrix, typename Pixels>
Matrix matrix(const LoanBase<Image> &image, Pixels pixels, std::error_code *error) {
    const ImageInfo info = image.info(error);
    hazcat_channels channels{};
    if ((error != nullptr && *error) ||
        !check(hazcat_encoding_channels(info.encoding.name().data(), &channels), error)) {
        return Matrix();
    }
    const auto refuse = [&](const char *reason) {
        check(invalid("OpenCV has no matrix for this " + std::string(info.encoding.name()) +
                      " image: " + reason),
              error);
        return Matrix();
    };
    Plane planes[HAZCAT_MAX_PLANES];
    std::size_t count = 0;
    if (!check(hazcat_image_planes(in_c(info), &planes, &count), error)) {
        return Matrix();
    }
    // OpenCV takes planes as further rows. Those of I420 are half as wide, so two make one row.
    std::uint64_t end = planes[0].offset;
    for (std::size_t index = 0; index < count; ++index) {
        const std::uint64_t step = planes[index].step * (count == 3 && index > 0 ? 2ULL : 1ULL);
        if (planes[index].offset != end || step != info.step) {
            return refuse("its planes do not simply follow each other; use `info().planes()`");
        }
        end += std::uint64_t{planes[index].step} * planes[index].rows;
    }
    const std::uint64_t rows = info.step == 0 ? 0 : (end - planes[0].offset) / info.step;
    const int depth = opencv_depth(channels.data_type), size = CV_ELEM_SIZE1(depth);
    if (size > 1 && info.big_endian == IS_LITTLE_ENDIAN) {
        return refuse("it has the other byte order; swap its bytes in a copy");
    }
    if (rows > INT_MAX || info.width > INT_MAX || channels.count == 0 ||
        channels.count > CV_CN_MAX || (info.step | planes[0].offset) % size != 0) {
        return refuse("its size, its channels or its step is not one that OpenCV allows");
    }
    auto *body = const_cast<std::uint8_t *>(pixels());
    if (body == nullptr) {
        return Matrix();
    }
    return Matrix(static_cast<int>(rows), static_cast<int>(info.width),
                  CV_MAKETYPE(depth, static_cast<int>(channels.count)), body + planes[0].offset,
                  info.step);
}

inline void check_in_place(const void *own, const void *written, std::error_code *error) {
    if (own != nullptr && own != written) {
        check(invalid("OpenCV has written to new memory; give the loan the size and the encoding "
                      "of the result"),
              error);
    }
}

} // namespace detail

/// An image in host or pinned memory. NV12 and I420 have their chroma as further rows.
inline cv::Mat as_mat(const Loan<Image> &image, std::error_code *error = nullptr) {
    return detail::matrix<cv::Mat>(image, [&] { return image.data(error); }, error);
}

/// A draft, as a function's output. It is `const`, so OpenCV throws if the result has another size
/// or type. Given a matrix that is not, it would write to new memory, and leave the draft unfilled.
inline const cv::Mat as_mat(LoanMut<Image> &image, std::error_code *error = nullptr) {
    return detail::matrix<cv::Mat>(image, [&] { return image.data(error); }, error);
}

/// An image on a GPU, for work on `stream`, as from `device_ptr`.
inline cv::cuda::GpuMat as_gpu_mat(const Loan<Image> &image, Stream stream = nullptr,
                                   std::error_code *error = nullptr) {
    const auto pixels = [&] { return image.device_ptr(stream, error); };
    return detail::matrix<cv::cuda::GpuMat>(image, pixels, error);
}

/// A draft on a GPU. It is `const` for the reason that `as_mat` gives.
inline const cv::cuda::GpuMat as_gpu_mat(LoanMut<Image> &image, Stream stream = nullptr,
                                         std::error_code *error = nullptr) {
    const auto pixels = [&] { return image.device_ptr(stream, error); };
    return detail::matrix<cv::cuda::GpuMat>(image, pixels, error);
}

// A matrix would outlive a temporary loan.
void as_mat(const Loan<Image> &&, std::error_code * = nullptr) = delete;
void as_gpu_mat(const Loan<Image> &&, Stream = nullptr, std::error_code * = nullptr) = delete;

/// Fails unless a matrix is still the memory of this draft. Call it before publishing one whose
/// matrix was an output, and not `const`.
inline void check_in_place(const cv::Mat &matrix, LoanMut<Image> &image,
                           std::error_code *error = nullptr) {
    detail::check_in_place(as_mat(image, error).data, matrix.data, error);
}

inline void check_in_place(const cv::cuda::GpuMat &matrix, LoanMut<Image> &image,
                           Stream stream = nullptr, std::error_code *error = nullptr) {
    detail::check_in_place(as_gpu_mat(image, stream, error).data, matrix.data, error);
}

} // namespace hazcat
