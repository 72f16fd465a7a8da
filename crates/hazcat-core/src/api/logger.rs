//! Hazcat's log as lines of text, for a language that has no `tracing`.

use std::fmt::{self, Write};

use tracing::{Event, Level, Metadata, Subscriber, field::Field, span};

/// Passes each line to `log`, with its level as Python numbers it: 30 is a warning. That may be under
/// Hazcat's locks, and on any thread. Only the first call in a process has an effect.
pub fn log_to(log: fn(u8, String)) {
    let _ = tracing::subscriber::set_global_default(Logger(log));
}

struct Logger(fn(u8, String));

impl Subscriber for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event()
    }

    fn event(&self, event: &Event<'_>) {
        let (mut message, mut details) = (String::new(), String::new());
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(message, "{value:?}"),
                name => write!(details, " {name}={value:?}"),
            };
        });
        let level = match *event.metadata().level() {
            Level::ERROR => 40,
            Level::WARN => 30,
            Level::INFO => 20,
            _ => 10,
        };
        self.0(level, message + &details);
    }

    fn new_span(&self, _span: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _span: &span::Id, _values: &span::Record<'_>) {}

    fn record_follows_from(&self, _span: &span::Id, _follows: &span::Id) {}

    fn enter(&self, _span: &span::Id) {}

    fn exit(&self, _span: &span::Id) {}
}
