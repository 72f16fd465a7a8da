// Owners of the C library's objects.

#pragma once

#include <algorithm>
#include <cstring>
#include <memory>
#include <string_view>
#include <utility>

#include "../error.hpp"

namespace hazcat::detail {

template <auto release> struct Releaser {
    template <typename Object> void operator()(Object *object) const noexcept { release(object); }
};

/// An object on the library's heap.
template <typename Object, auto release> using Handle = std::unique_ptr<Object, Releaser<release>>;

/// An object that lives here. Its bytes are moved, and without its mark it is empty.
template <typename Object, auto release> class Place {
  public:
    Place() noexcept { object_.storage.mark = 0; }
    Place(Place &&other) noexcept { take(other); }
    Place &operator=(Place &&other) noexcept {
        if (this != &other) {
            reset();
            take(other);
        }
        return *this;
    }
    ~Place() { reset(); }

    explicit operator bool() const noexcept { return object_.storage.mark != 0; }
    Object *get() noexcept { return &object_; }
    const Object *get() const noexcept { return &object_; }

    void reset() noexcept {
        if (*this) {
            release(&object_);
        }
    }

  private:
    void take(Place &other) noexcept {
        std::memcpy(&object_, &other.object_, sizeof object_);
        other.object_.storage.mark = 0;
    }

    Object object_;
};

/// Lets Hazcat's classes reach each other's handles.
struct Access {
    template <typename Owner> static auto &of(Owner &owner) noexcept { return owner.handle_; }

    /// An owner of the handle that a C function makes.
    template <typename Owner, typename Function, typename... Arguments>
    static Owner make(std::error_code *error, Function function, Arguments... arguments) {
        Owner owner;
        using Pointer = decltype(owner.handle_.get());
        owner.handle_.reset(get<Pointer>(error, function, arguments...));
        return owner;
    }
};

template <typename Options> Options defaults() noexcept {
    Options options{};
    options.struct_size = sizeof options;
    return options;
}

/// A name that is too long gets no final zero, which the library then refuses.
inline void set_name(char (&field)[HAZCAT_NAME_SIZE], std::string_view name) noexcept {
    const std::size_t size = name.copy(field, sizeof field);
    if (size < sizeof field) {
        field[size] = '\0';
    }
}

inline std::string_view name_in(const char (&field)[HAZCAT_NAME_SIZE]) noexcept {
    return {field, static_cast<std::size_t>(std::find(field, std::end(field), 0) - field)};
}

/// Asks for an object whose memory the library is about to write.
struct Unset {};

} // namespace hazcat::detail
