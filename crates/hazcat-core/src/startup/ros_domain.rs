//! `ROS_DOMAIN_ID`, which keeps the nodes of one machine apart as it does in ROS 2.

use crate::{Error, Result};

const VARIABLE: &str = "ROS_DOMAIN_ID";

/// The domain that the environment names. An empty variable counts as unset, as it does in ROS.
pub(super) fn from_environment() -> Result<Option<u32>> {
    let text = super::variable(VARIABLE);
    if text.is_empty() {
        return Ok(None);
    }
    parse(&text).map(Some).ok_or_else(|| {
        Error::invalid(format!("{VARIABLE} is {text:?}; set it to a number such as 7, or unset it"))
    })
}

/// ROS reads it with `strtoul` in base 0, so `010` is 8 there, and must be here.
fn parse(text: &str) -> Option<u32> {
    let (digits, radix) = match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => (digits, 16),
        None if text.starts_with('0') => (text, 8),
        None => (text, 10),
    };
    u32::from_str_radix(digits, radix).ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_number_is_read_as_ros_reads_it() {
        let read = ["0", "42", "010", "0x1f", "+7"].map(super::parse);
        assert_eq!(read, [0, 42, 8, 31, 7].map(Some));
        assert_eq!(["-1", "seven", "08", "1.5", "4294967296"].map(super::parse), [None; 5]);
    }
}
