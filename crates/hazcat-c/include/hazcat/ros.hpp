// ROS 2's own C++ messages as records: `node.publisher<geometry_msgs::msg::Twist>("/cmd_vel")`.
//
// Link with `rosidl_typesupport_introspection_cpp` and with each message package's targets.

#pragma once

#include <rosidl_runtime_cpp/traits.hpp>
#include <rosidl_typesupport_introspection_cpp/field_types.hpp>
#include <rosidl_typesupport_introspection_cpp/message_introspection.hpp>
#include <rosidl_typesupport_introspection_cpp/message_type_support_decl.hpp>

#include "hazcat.hpp"

namespace hazcat::detail {
namespace ros {

namespace introspection = rosidl_typesupport_introspection_cpp;
using Member = introspection::MessageMember;
using Members = introspection::MessageMembers;

/// A number's name in a `.msg` file, and its bytes. Anything else has none.
inline std::pair<const char *, std::size_t> number(const Member &member) {
    using namespace introspection;
    switch (member.type_id_) {
    case ROS_TYPE_OCTET:
        return {"byte", 1};
    case ROS_TYPE_CHAR:
    case ROS_TYPE_UINT8:
        return {"uint8", 1};
    case ROS_TYPE_INT8:
        return {"int8", 1};
    case ROS_TYPE_UINT16:
        return {"uint16", 2};
    case ROS_TYPE_INT16:
        return {"int16", 2};
    case ROS_TYPE_UINT32:
        return {"uint32", 4};
    case ROS_TYPE_INT32:
        return {"int32", 4};
    case ROS_TYPE_FLOAT:
        return {"float32", 4};
    case ROS_TYPE_UINT64:
        return {"uint64", 8};
    case ROS_TYPE_INT64:
        return {"int64", 8};
    case ROS_TYPE_DOUBLE:
        return {"float64", 8};
    default:
        return {nullptr, 0};
    }
}

inline const Members &nested(const Member &member) {
    return *static_cast<const Members *>(member.members_->data);
}

inline bool is_sequence(const Member &member) {
    return member.is_array_ && (member.array_size_ == 0 || member.is_upper_bound_);
}

inline std::size_t bound(std::size_t most) { return most == 0 ? UNBOUNDED : most; }

inline std::string name(const Members &type) {
    std::string full = std::string(type.message_namespace_) + "/" + type.message_name_;
    return full.replace(full.find("::"), 2, "/");
}

inline std::string describe(Schema &schema, const Members &type);

inline std::string describe_element(Schema &schema, const Member &member) {
    switch (member.type_id_) {
    case introspection::ROS_TYPE_MESSAGE:
        return describe(schema, nested(member));
    case introspection::ROS_TYPE_BOOLEAN:
        return "bool";
    case introspection::ROS_TYPE_STRING:
        return "string" + Schema::bound(bound(member.string_upper_bound_));
    case introspection::ROS_TYPE_WSTRING:
        return "wstring" + Schema::bound(bound(member.string_upper_bound_));
    default:
        // Only IDL has other types. The library refuses this name, and so they are never sent.
        return number(member).first != nullptr ? number(member).first : "wchar_or_long_double";
    }
}

inline std::string describe(Schema &schema, const Members &type) {
    return schema.define(name(type), [&] {
        std::string text;
        for (std::size_t index = 0; index < type.member_count_; ++index) {
            const Member &member = type.members_[index];
            text += describe_element(schema, member);
            if (is_sequence(member)) {
                text += "[" + Schema::bound(bound(member.array_size_)) + "]";
            } else if (member.is_array_) {
                text += "[" + std::to_string(member.array_size_) + "]";
            }
            text.append(" ").append(member.name_).append("\n");
        }
        return text;
    });
}

inline void write(Writer &out, const Members &type, const void *message);

inline void write_element(Writer &out, const Member &member, const void *element) {
    const std::size_t most = bound(member.string_upper_bound_);
    switch (member.type_id_) {
    case introspection::ROS_TYPE_MESSAGE:
        return write(out, nested(member), element);
    case introspection::ROS_TYPE_BOOLEAN:
        return Codec<bool>::write(out, *static_cast<const bool *>(element));
    case introspection::ROS_TYPE_STRING:
        return out.text(*static_cast<const std::string *>(element), most);
    case introspection::ROS_TYPE_WSTRING:
        return out.text(*static_cast<const std::u16string *>(element), most);
    default:
        return out.values(element, 1, number(member).second);
    }
}

inline void write_list(Writer &out, const Member &member, const void *list) {
    const std::size_t count = member.size_function(list), size = number(member).second;
    if (is_sequence(member)) {
        out.count(count, bound(member.array_size_));
    }
    if (size > 0 && count > 0) {
        return out.values(member.get_const_function(list, 0), count, size);
    }
    for (std::size_t index = 0; index < count; ++index) {
        // The elements of a `std::vector<bool>` have no address.
        if (member.type_id_ == introspection::ROS_TYPE_BOOLEAN) {
            bool bit = false;
            member.fetch_function(list, index, &bit);
            write_element(out, member, &bit);
        } else {
            write_element(out, member, member.get_const_function(list, index));
        }
    }
}

inline void write(Writer &out, const Members &type, const void *message) {
    for (std::size_t index = 0; index < type.member_count_; ++index) {
        const Member &member = type.members_[index];
        const void *field = static_cast<const char *>(message) + member.offset_;
        (member.is_array_ ? write_list : write_element)(out, member, field);
    }
}

inline void read(Reader &from, const Members &type, void *message);

inline void read_element(Reader &from, const Member &member, void *element) {
    const std::size_t most = bound(member.string_upper_bound_);
    switch (member.type_id_) {
    case introspection::ROS_TYPE_MESSAGE:
        return read(from, nested(member), element);
    case introspection::ROS_TYPE_BOOLEAN:
        return Codec<bool>::read(from, *static_cast<bool *>(element));
    case introspection::ROS_TYPE_STRING:
        return from.text(*static_cast<std::string *>(element), most);
    case introspection::ROS_TYPE_WSTRING:
        return from.text(*static_cast<std::u16string *>(element), most);
    default:
        return from.values(element, 1, number(member).second);
    }
}

inline void read_list(Reader &from, const Member &member, void *list) {
    const std::size_t size = number(member).second;
    std::size_t count = member.array_size_;
    if (is_sequence(member)) {
        count = from.count(std::max<std::size_t>(size, 1), bound(member.array_size_));
        member.resize_function(list,
                               size > 0 ? count : std::min(count, member.size_function(list)));
    }
    if (size > 0 && count > 0) {
        return from.values(member.get_function(list, 0), count, size);
    }
    for (std::size_t index = 0; index < count && from.fault() == nullptr; ++index) {
        // A sequence grows as it is read, so that a false count takes no memory.
        if (index == member.size_function(list)) {
            member.resize_function(list, index + 1);
        }
        if (member.type_id_ == introspection::ROS_TYPE_BOOLEAN) {
            bool bit = false;
            read_element(from, member, &bit);
            member.assign_function(list, index, &bit);
        } else {
            read_element(from, member, member.get_function(list, index));
        }
    }
}

inline void read(Reader &from, const Members &type, void *message) {
    for (std::size_t index = 0; index < type.member_count_; ++index) {
        const Member &member = type.members_[index];
        void *field = static_cast<char *>(message) + member.offset_;
        (member.is_array_ ? read_list : read_element)(from, member, field);
    }
}

} // namespace ros

template <typename T>
struct Codec<T, std::enable_if_t<rosidl_generator_traits::is_message<T>::value>> {
    static const ros::Members &members() {
        const auto *support = ros::introspection::get_message_type_support_handle<T>();
        return *static_cast<const ros::Members *>(support->data);
    }

    static std::string name() { return ros::name(members()); }
    static std::string describe(Schema &schema) { return ros::describe(schema, members()); }
    static void write(Writer &out, const T &message) { ros::write(out, members(), &message); }
    static void read(Reader &from, T &message) { ros::read(from, members(), &message); }
};

} // namespace hazcat::detail
