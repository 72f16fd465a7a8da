//! ROS's `test_msgs` as records, made as a user's build script makes them. Use `scripts/ros`.

use std::fmt::Debug;

use hazcat::Record;

include!(concat!(env!("OUT_DIR"), "/test_msgs.rs"));

/// Something to do with each record.
pub trait Visitor {
    /// `name` is the record's in ROS.
    fn visit<T: Record + Debug + Default + PartialEq>(&mut self, name: &str);
}

/// Visits every record of `hazcat::ros` and of `test_msgs`.
pub fn visit_all(visitor: &mut impl Visitor) {
    include!(concat!(env!("OUT_DIR"), "/all.rs"))
}
