// Publishing the buffers of a driver, as libcamera and GStreamer hand them out.

#pragma once

#include <optional>
#include <vector>

#include "duration.hpp"
#include "kinds.hpp"

namespace hazcat {

/// A registered buffer: its `id`, and for each descriptor the byte at which that one `starts`.
using DmaBuf = hazcat_dma_buf;

/// The bytes of a buffer that are a message's body. A size of zero is as many as its info needs.
struct Range {
    std::size_t offset = 0;
    std::size_t size = 0;
};

/// Publishes buffers without a copy, and tells when each can be filled again. Subscribers get
/// ordinary loans. One thread at a time uses it.
template <typename T> class DmaBufPublisher {
  public:
    /// For a type without an info it is empty, so pass `{}`.
    using Info = std::conditional_t<std::is_void_v<typename detail::Kind<T>::Info>, detail::Unset,
                                    typename detail::Kind<T>::Info>;

    /// Makes one buffer of up to four descriptors, which it duplicates. Each is a dma-buf, or a
    /// memfd with `F_SEAL_SHRINK` and `F_SEAL_GROW`.
    ///
    /// Nothing may write a buffer from when it is published until it is released: never again, if
    /// it is unregistered or this publisher ends before that.
    DmaBuf register_dma_buf(const std::vector<int> &descriptors, std::error_code *error = nullptr) {
        return detail::get<DmaBuf>(error, hazcat_dma_buf_publisher_register, handle_.get(),
                                   descriptors.data(), descriptors.size());
    }

    /// Lets go of a buffer, once its readers have. Its release is no longer told.
    void unregister_dma_buf(std::uint64_t id, std::error_code *error = nullptr) {
        detail::check(hazcat_dma_buf_publisher_unregister(handle_.get(), id), error);
    }

    /// Sends a buffer to every subscriber. It is then out, until it is released.
    void publish_dma_buf(std::uint64_t id, Range bytes, const Info &info, const Header &header,
                         std::error_code *error = nullptr) {
        detail::check(send(hazcat_dma_buf_publisher_publish, id, bytes, info, header), error);
    }

    /// Sends a copy, so that the buffer is released at once. Use it when the driver has few left.
    void publish_copy(std::uint64_t id, Range bytes, const Info &info, const Header &header,
                      std::error_code *error = nullptr) {
        detail::check(send(hazcat_dma_buf_publisher_publish_copy, id, bytes, info, header), error);
    }

    /// The id of a buffer that no subscriber holds or can still take, unless none is by the
    /// time-out.
    std::optional<std::uint64_t> wait_released(Duration timeout, std::error_code *error = nullptr) {
        std::uint64_t id = 0;
        const auto status =
            hazcat_dma_buf_publisher_wait_released(handle_.get(), timeout.nanoseconds(), &id);
        return detail::check(status, error) ? std::optional(id) : std::nullopt;
    }

    std::optional<std::uint64_t> try_released(std::error_code *error = nullptr) {
        return wait_released(std::chrono::seconds(0), error);
    }

    /// It is readable when a buffer may have been released. Neither read nor close it.
    int fd(std::error_code *error = nullptr) const {
        int descriptor = -1;
        detail::check(hazcat_dma_buf_publisher_fd(handle_.get(), &descriptor), error);
        return descriptor;
    }

    /// How many messages it has copied: when asked to, or for a subscriber that cannot map them.
    std::uint64_t copies(std::error_code *error = nullptr) const {
        return detail::get<std::uint64_t>(error, hazcat_dma_buf_publisher_copies, handle_.get());
    }

    std::size_t subscriber_count(std::error_code *error = nullptr) const {
        return detail::get<std::size_t>(error, hazcat_dma_buf_publisher_subscriber_count,
                                        handle_.get());
    }

  private:
    friend detail::Access;

    hazcat_status send(decltype(hazcat_dma_buf_publisher_publish) publish, std::uint64_t id,
                       Range bytes, [[maybe_unused]] const Info &info, const Header &header) {
        auto message = detail::defaults<hazcat_dma_buf_message>();
        message.offset = bytes.offset, message.size = bytes.size;
        message.header = &detail::Access::of(header);
        const auto call = [&](const auto &whole) { return publish(handle_.get(), id, &whole); };
        if constexpr (std::is_same_v<Info, detail::Unset>) {
            return call(message);
        } else {
            return detail::Kind<T>::lend(info, message, call);
        }
    }

    detail::Handle<hazcat_dma_buf_publisher, hazcat_dma_buf_publisher_free> handle_;
};

} // namespace hazcat
