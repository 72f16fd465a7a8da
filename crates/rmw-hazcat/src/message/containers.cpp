// The standard containers in C++ messages, which Rust cannot reach by itself. No exception leaves.

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace {

template <typename Work> bool succeeds(Work work) noexcept {
    try {
        work();
        return true;
    } catch (...) {
        return false;
    }
}

template <typename Container> const void *contents(const void *container, size_t *len) {
    const auto &typed = *static_cast<const Container *>(container);
    *len = typed.size();
    return typed.data();
}

template <typename Container>
bool assign(void *container, const typename Container::value_type *from, size_t len) {
    return succeeds([&] { static_cast<Container *>(container)->assign(from, from + len); });
}

} // namespace

extern "C" {

const void *hazcat_string_contents(const void *string, bool is_wide, size_t *len) {
    return is_wide ? contents<std::u16string>(string, len) : contents<std::string>(string, len);
}

size_t hazcat_string_size(bool is_wide) {
    // NOLINTNEXTLINE(bugprone-branch-clone): the standard does not say that they are equal.
    return is_wide ? sizeof(std::u16string) : sizeof(std::string);
}

bool hazcat_assign_string(void *string, const char *from, size_t len) {
    return assign<std::string>(string, from, len);
}

bool hazcat_assign_wide_string(void *string, const char16_t *from, size_t len) {
    return assign<std::u16string>(string, from, len);
}

// Unlike a resize, this does not write zeros first.
bool hazcat_assign_bytes(void *vector, const uint8_t *from, size_t len) {
    return assign<std::vector<uint8_t>>(vector, from, len);
}

bool hazcat_resize(void (*resize)(void *, size_t), void *vector, size_t len) {
    return succeeds([&] { resize(vector, len); });
}

// Null if the elements are not in host memory, as those of a device's buffer are not.
const void *hazcat_first(const void *(*get)(const void *, size_t), const void *vector) {
    const void *first = nullptr;
    succeeds([&] { first = get(vector, 0); });
    return first;
}
}
