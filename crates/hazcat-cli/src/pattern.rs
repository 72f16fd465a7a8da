//! Topics by name or by pattern, as the bridge has them too.

use globset::{GlobBuilder, GlobMatcher};

use crate::{options, topics::is_hidden};

/// `*` is any part of a name between slashes, and `**` any number of parts.
#[derive(Clone)]
pub struct Pattern {
    pub text: String,
    glob: Option<GlobMatcher>,
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self, String> {
        let Ok(text) = options::topic(text);
        if !text.contains('*') {
            return Ok(Self { text, glob: None });
        } else if !text.chars().all(|c| c.is_ascii_alphanumeric() || "_/*".contains(c)) {
            return Err(
                "a pattern has letters, digits, `_`, `/`, `*` and `**`, and is no regex".into()
            );
        }
        let glob = GlobBuilder::new(&text).literal_separator(true).build();
        Ok(Self { glob: Some(glob.map_err(|error| error.to_string())?.compile_matcher()), text })
    }

    pub fn is_name(&self) -> bool {
        self.glob.is_none()
    }

    pub fn fits(&self, topic: &str) -> bool {
        self.glob.as_ref().map_or(self.text == topic, |glob| glob.is_match(topic))
    }

    /// Like `fits`, but passes over hidden topics unless it names a hidden part itself.
    pub fn selects(&self, topic: &str) -> bool {
        self.fits(topic) && (!is_hidden(topic) || is_hidden(&self.text))
    }
}
