// The kinds of message. A topic's type is one of:
//
//     float, Pose        one number, array or HAZCAT_MESSAGE struct
//     uint8_t[], Pose[]  any number of those
//     Image, PointCloud2, Tensor
//     Track              a HAZCAT_RECORD, or with <hazcat/ros.hpp> one of ROS's own messages

#pragma once

#include <vector>

#include "detail/record.hpp"

namespace hazcat {

struct Image;
struct PointCloud2;
struct Tensor;

namespace detail {

/// Each has the `Element` of its body, its `Info`, and `make_type`.
template <typename T, typename = void> struct Kind {
    using Element = std::uint8_t;
    using Info = void;
    static constexpr bool is_single = false, is_slice = false, is_record = true;

    static hazcat_status make_type(hazcat_type **out) {
        Schema schema;
        Codec<T>::describe(schema);
        return hazcat_type_record(Codec<T>::name().c_str(), schema.text().c_str(), out);
    }
};

template <typename T, bool IsSlice> struct PlainKind {
    using Element = T;
    using Info = void;
    static constexpr bool is_single = !IsSlice, is_slice = IsSlice, is_record = false;

    static hazcat_status make_type(hazcat_type **out) {
        const auto make = IsSlice ? hazcat_type_slice : hazcat_type_message;
        return make(layout<T>().c_str(), sizeof(T), alignof(T), out);
    }
};

template <typename T> struct Kind<T, std::enable_if_t<is_plain<T>()>> : PlainKind<T, false> {};
template <typename T> struct Kind<T[]> : PlainKind<T, true> {};

/// Each also has `read`, which gets a loan's info, and `lend`, which calls a function with it.
template <typename TheInfo, auto make> struct BulkKind {
    using Element = std::uint8_t;
    using Info = TheInfo;
    static constexpr bool is_single = false, is_slice = false, is_record = false;

    static hazcat_status make_type(hazcat_type **out) { return make(out); }
};

template <> struct Kind<Image> : BulkKind<ImageInfo, hazcat_type_image> {
    static ImageInfo read(const hazcat_loan *loan, std::error_code *error) {
        ImageInfo info{Unset()};
        if (!check(hazcat_loan_image_info(loan, const_cast<hazcat_image_info *>(in_c(info))),
                   error)) {
            info = {};
        }
        return info;
    }

    template <typename Options, typename Lend>
    static hazcat_status lend(const ImageInfo &info, Options &options, Lend call) {
        options.image = in_c(info);
        return call(options);
    }
};

template <> struct Kind<Tensor> : BulkKind<TensorInfo, hazcat_type_tensor> {
    static TensorInfo read(const hazcat_loan *loan, std::error_code *error) {
        const auto tensor = get<hazcat_tensor_info>(error, hazcat_loan_tensor_info, loan);
        TensorInfo info;
        info.data_type = static_cast<DataType>(tensor.data_type), info.rank = tensor.rank;
        std::copy_n(tensor.shape, HAZCAT_MAX_RANK, info.shape.begin());
        std::copy_n(tensor.strides, HAZCAT_MAX_RANK, info.strides.begin());
        return info;
    }

    template <typename Options, typename Lend>
    static hazcat_status lend(const TensorInfo &info, Options &options, Lend call) {
        hazcat_tensor_info tensor{static_cast<hazcat_data_type>(info.data_type), info.rank, {}, {}};
        std::copy(info.shape.begin(), info.shape.end(), tensor.shape);
        std::copy(info.strides.begin(), info.strides.end(), tensor.strides);
        options.tensor = &tensor;
        return call(options);
    }
};

template <> struct Kind<PointCloud2> : BulkKind<PointCloud2Info, hazcat_type_point_cloud2> {
    /// More fields than this are passed on the heap.
    static constexpr std::size_t FEW_FIELDS = 32;

    static PointCloud2Info read(const hazcat_loan *loan, std::error_code *error) {
        hazcat_point_field few[FEW_FIELDS];
        auto cloud = get<hazcat_point_cloud2_info>(error, hazcat_loan_point_cloud2_info, loan, few,
                                                   FEW_FIELDS);
        std::vector<hazcat_point_field> many;
        if (cloud.field_count > FEW_FIELDS) {
            many.resize(cloud.field_count);
            cloud = get<hazcat_point_cloud2_info>(error, hazcat_loan_point_cloud2_info, loan,
                                                  many.data(), many.size());
        }
        PointCloud2Info info(cloud.width, cloud.point_step, {});
        info.height = cloud.height, info.row_step = cloud.row_step;
        info.big_endian = cloud.big_endian, info.dense = cloud.dense;
        info.fields.reserve(cloud.field_count);
        for (std::size_t index = 0; index < cloud.field_count; ++index) {
            const auto &[offset, type, count, name] = cloud.fields[index];
            info.fields.push_back({name, offset, static_cast<DataType>(type), count});
        }
        return info;
    }

    template <typename Options, typename Lend>
    static hazcat_status lend(const PointCloud2Info &info, Options &options, Lend call) {
        const std::size_t count = info.fields.size();
        hazcat_point_field few[FEW_FIELDS];
        std::vector<hazcat_point_field> many(count > FEW_FIELDS ? count : 0);
        hazcat_point_field *fields = many.empty() ? few : many.data();
        for (std::size_t index = 0; index < count; ++index) {
            const PointField &field = info.fields[index];
            const auto type = static_cast<hazcat_data_type>(field.data_type);
            fields[index] = {field.offset, type, field.count, {}};
            set_name(fields[index].name, field.name);
        }
        const hazcat_point_cloud2_info cloud{info.width,    info.height,     info.point_step,
                                             info.row_step, info.big_endian, info.dense,
                                             count,         fields};
        options.point_cloud2 = &cloud;
        return call(options);
    }
};

/// Gives the library's handle of a type, which is made once and lasts as long as the process.
/// Each shared object has its own, since two plugins may each have a struct of one name.
template <typename T> [[gnu::visibility("hidden")]] hazcat_status type_of(const hazcat_type *&out) {
    static const hazcat_type *const known = [] {
        hazcat_type *made = nullptr;
        Kind<T>::make_type(&made);
        return made;
    }();
    out = known;
    // Making it again gives this thread the reason why it cannot be made.
    hazcat_type *again = nullptr;
    return known != nullptr ? HAZCAT_OK : Kind<T>::make_type(&again);
}

} // namespace detail
} // namespace hazcat
