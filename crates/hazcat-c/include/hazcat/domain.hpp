// Memory domains: where an endpoint's messages are.

#pragma once

#include <memory>
#include <string>
#include <utility>

#include "detail/handle.hpp"

namespace hazcat {

/// A `cudaStream_t`. Null is the default stream.
using Stream = CUstream_st *;

/// A kind of memory. Copies of it are the same domain, and the default one is the host.
class Domain {
  public:
    Domain() = default;
    // It is never moved from, since it would then be the host.
    Domain(const Domain &) = default;
    Domain &operator=(const Domain &) = default;

    /// False if it could not be opened. Endpoints then refuse it.
    explicit operator bool() const noexcept { return !has_failed_; }

    /// By name: `host`, `cuda`, `cuda:N`, `sim` or `sim:N`.
    static Domain open(const std::string &name, std::error_code *error = nullptr) {
        return make(error, hazcat_domain_open, name.c_str());
    }

    /// A GPU's own memory. The stream must outlive the domain's endpoints and their loans.
    static Domain cuda(unsigned ordinal = 0, Stream stream = nullptr,
                       std::error_code *error = nullptr) {
        return make(error, hazcat_domain_cuda, ordinal, stream);
    }

    /// Host memory that a GPU's kernels use in place.
    static Domain pinned(unsigned ordinal = 0, Stream stream = nullptr,
                         std::error_code *error = nullptr) {
        return make(error, hazcat_domain_pinned, ordinal, stream);
    }

    /// A GPU's memory that the CPU writes directly.
    static Domain mapped(unsigned ordinal = 0, Stream stream = nullptr,
                         std::error_code *error = nullptr) {
        return make(error, hazcat_domain_mapped, ordinal, stream);
    }

    /// Queues a function on a simulated device. It may use the device pointers of this
    /// domain's loans. If it throws, the device has a fault.
    template <typename Kernel> void launch(Kernel kernel, std::error_code *error = nullptr) const {
        auto owned = std::make_unique<Kernel>(std::move(kernel));
        const auto run = [](void *user) noexcept {
            return detail::Barrier().run([&] {
                const std::unique_ptr<Kernel> taken(static_cast<Kernel *>(user));
                (*taken)();
                return HAZCAT_OK;
            });
        };
        if (detail::check(hazcat_domain_launch(handle_.get(), run, owned.get()), error)) {
            [[maybe_unused]] const Kernel *owned_by_the_device = owned.release();
        }
    }

  private:
    friend detail::Access;

    template <typename Function, typename... Arguments>
    static Domain make(std::error_code *error, Function function, Arguments... arguments) {
        Domain domain;
        domain.handle_.reset(detail::get<hazcat_domain *>(error, function, arguments...),
                             hazcat_domain_free);
        domain.has_failed_ = domain.handle_ == nullptr;
        return domain;
    }

    std::shared_ptr<hazcat_domain> handle_;
    bool has_failed_ = false;
};

} // namespace hazcat
