//! The functions that ROS calls. They check their arguments, and leave the work to the other modules.
//!
//! All rests on the contract of `rmw.h`: a pointer is null or is valid for its type during the call,
//! a handle with our identifier is one that we made and have not destroyed, and a message is an
//! initialised struct of its entity's type that no other thread changes meanwhile.

/// Defines exported functions. In a body, each pointer is an [`In`](args::In) or an
/// [`Out`](args::Out), and the result is a [`Result`](crate::error::Result).
///
/// `(saved_bindings)` marks one that the saved bindings of some release lack.
macro_rules! export {
    ($($(#[cfg($when:meta)])? $(($unchecked:ident))? fn $name:ident($($arg:ident: $type:ty),* $(,)?) -> $result:ty $body:block)*) => {$(
        $(#[cfg($when)])?
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($arg: $type),*) -> $result {
            // This fails to compile unless the headers declare the same.
            $(#[cfg(not($unchecked))])?
            const _: () = _ = [$name, $crate::ros::$name];
            // SAFETY: the contract of `rmw.h`. The arguments do not outlive this call.
            $(let $arg = unsafe { $crate::api::args::Argument::adopt($arg, stringify!($arg)) };)*
            $crate::error::run(stringify!($name), || $body)
        }
    )*};
}

mod args;
mod context;
mod events;
mod graph;
mod handles;
mod lists;
mod publishers;
mod serialization;
mod services;
mod subscriptions;
mod waiting;
