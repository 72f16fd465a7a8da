//! A type's introspection, compiled into the few steps that turn its messages into CDR and back.

use std::{ffi::CStr, slice};

use super::{
    cdr::aligned,
    containers::{Language, Sequence},
};
use crate::{
    error::{Result, failure},
    ros::{Member, Members},
};

/// The ids of `rosidl_typesupport_introspection_c/field_types.h`.
pub(super) const BOOL: u8 = 6;
pub(super) const STRING: u8 = 16;
pub(super) const WIDE_STRING: u8 = 17;
pub(super) const MESSAGE: u8 = 18;
/// The name in a `.msg` file and the size of each type before those, from id 1 on. Those without a
/// name can be had only from IDL.
pub(super) const NUMBERS: [(&str, usize); 15] = [
    ("float32", 4),
    ("float64", 8),
    ("", 16),
    ("uint8", 1),
    ("", 2),
    ("bool", 1),
    ("byte", 1),
    ("uint8", 1),
    ("int8", 1),
    ("uint16", 2),
    ("int16", 2),
    ("uint32", 4),
    ("int32", 4),
    ("uint64", 8),
    ("int64", 8),
];

/// A type's introspection. It lasts while its library is loaded, which ROS sees to for as long as
/// anything was made with it.
#[derive(Clone, Copy)]
pub(crate) struct Introspection<'a> {
    pub(super) language: Language,
    members: &'a Members,
}

impl<'a> Introspection<'a> {
    /// # Safety
    ///
    /// `members` is what rosidl generated for a type in this language, and lasts for `'a`.
    pub(super) unsafe fn new(language: Language, members: *const Members) -> Self {
        // SAFETY: the caller's promise.
        Self { language, members: unsafe { &*members } }
    }

    /// Such as `std_msgs/msg/String`.
    pub(super) fn name(self) -> String {
        let Members { message_namespace_, message_name_, .. } = *self.members;
        // SAFETY: generated names are static strings.
        let [namespace, name] = [message_namespace_, message_name_]
            .map(|it| unsafe { CStr::from_ptr(it) }.to_string_lossy());
        let separator = if self.language == Language::C { "__" } else { "::" };
        format!("{}/{name}", namespace.replace(separator, "/"))
    }

    /// Each member with its name, and its own introspection if it is a message.
    pub(super) fn members(self) -> impl Iterator<Item = (&'a CStr, &'a Member, Option<Self>)> {
        // SAFETY: a type has so many members, and at least one.
        let all = unsafe {
            slice::from_raw_parts(self.members.members_, self.members.member_count_ as usize)
        };
        // SAFETY: a member has a name, and a nested type's support is of the same kind as its own.
        all.iter().map(move |member| unsafe {
            let nested = (member.type_id_ == MESSAGE)
                .then(|| Self::new(self.language, (*member.members_).data.cast()));
            (CStr::from_ptr(member.name_), member, nested)
        })
    }
}

/// The steps for one struct.
#[derive(Clone)]
pub(super) struct Plan {
    pub(super) language: Language,
    /// The struct's bytes in memory.
    pub(super) size: usize,
    pub(super) steps: Vec<Step>,
}

#[derive(Clone)]
pub(super) struct Step {
    /// Where in the struct its values are.
    pub(super) offset: usize,
    pub(super) element: Element,
    pub(super) count: Count,
}

#[derive(Clone)]
pub(super) enum Element {
    /// So many numbers of one size in a row, which may be a whole struct.
    Numbers {
        size: usize,
        count: usize,
    },
    Bool,
    Text {
        is_wide: bool,
        bound: usize,
    },
    Struct(Plan),
}

#[derive(Clone)]
pub(super) enum Count {
    Fixed(usize),
    Sequence(Sequence),
    /// A sequence of bytes that travels as a Hazcat message's body. The CDR has an empty one.
    Body(Sequence),
}

impl Plan {
    /// With `has_body`, the member `data` is a [`Count::Body`].
    pub(super) fn new(of: Introspection<'_>, has_body: bool) -> Result<Self> {
        let mut plan = Self { language: of.language, size: of.members.size_of_, steps: Vec::new() };
        for (name, member, nested) in of.members() {
            let bound = Some(member.string_upper_bound_).filter(|&it| it > 0).unwrap_or(usize::MAX);
            let element = match (member.type_id_, nested) {
                (_, Some(nested)) => Self::new(nested, false)?.into_element(),
                (BOOL, _) => Element::Bool,
                (id @ (STRING | WIDE_STRING), _) => {
                    Element::Text { is_wide: id == WIDE_STRING, bound }
                }
                (id @ 1..STRING, _) => {
                    Element::Numbers { size: NUMBERS[usize::from(id) - 1].1, count: 1 }
                }
                (id, _) => {
                    return Err(failure(format!(
                        "{} has a field of the unknown type {id}",
                        of.name()
                    )));
                }
            };
            let count = match member.array_size_ {
                _ if !member.is_array_ => Count::Fixed(1),
                len @ 1.. if !member.is_upper_bound_ => Count::Fixed(len),
                _ if has_body && name == c"data" => Count::Body(Sequence::new(of.language, member)),
                _ => Count::Sequence(Sequence::new(of.language, member)),
            };
            plan.push(Step { offset: member.offset_ as usize, element, count });
        }
        Ok(plan)
    }

    fn into_element(self) -> Element {
        match self.steps[..] {
            [Step { element: Element::Numbers { size, count }, count: Count::Fixed(1), .. }]
                if size * count == self.size =>
            {
                Element::Numbers { size, count }
            }
            _ => Element::Struct(self),
        }
    }

    /// Unfolds a nested struct, and joins numbers of one size that lie together.
    fn push(&mut self, Step { offset, element, count }: Step) {
        match (element, count) {
            (Element::Struct(nested), Count::Fixed(1)) => {
                for step in nested.steps {
                    self.push(Step { offset: offset + step.offset, ..step });
                }
            }
            (Element::Numbers { size, count }, Count::Fixed(times)) => {
                match self.steps.last_mut() {
                    Some(Step {
                        offset: start,
                        element: Element::Numbers { size: same, count: before },
                        count: Count::Fixed(1),
                    }) if *same == size && *start + size * *before == offset => {
                        *before += count * times
                    }
                    _ => {
                        let element = Element::Numbers { size, count: count * times };
                        self.steps.push(Step { offset, element, count: Count::Fixed(1) });
                    }
                }
            }
            (element, count) => self.steps.push(Step { offset, element, count }),
        }
    }

    /// The length of its CDR, if that is the very bytes of its struct.
    pub(super) fn plain_len(&self) -> Option<usize> {
        self.plain_end(0, 0)
    }

    fn plain_end(&self, start: usize, end: usize) -> Option<usize> {
        self.steps.iter().try_fold(end, |end, Step { offset, element, count }| {
            let (at, &Count::Fixed(times)) = (start + offset, count) else { return None };
            match element {
                Element::Numbers { size: size @ ..=8, count } => {
                    (aligned(end, *size) == at).then_some(at + size * count * times)
                }
                Element::Bool => (end == at).then_some(at + times),
                Element::Struct(it) => {
                    (0..times).try_fold(end, |end, index| it.plain_end(at + index * it.size, end))
                }
                Element::Numbers { .. } | Element::Text { .. } => None,
            }
        })
    }

    /// The furthest that its CDR can reach from `end`, unless it has no bound.
    pub(super) fn furthest_end(&self, end: usize) -> Option<usize> {
        self.steps.iter().try_fold(end, |end, Step { element, count, .. }| {
            let (end, times) = match count {
                Count::Fixed(times) => (end, *times),
                Count::Sequence(it) | Count::Body(it) => (aligned(end, 4) + 4, it.bound()),
            };
            (0..Some(times).filter(|&it| it < usize::MAX)?).try_fold(end, |end, _| match *element {
                Element::Numbers { size, count } => Some(aligned(end, size) + size * count),
                Element::Bool => Some(end + 1),
                Element::Text { is_wide, bound } => {
                    let bytes = if is_wide { bound.checked_mul(4) } else { bound.checked_add(1) };
                    bytes?.checked_add(aligned(end, 4) + 4)
                }
                Element::Struct(ref nested) => nested.furthest_end(end),
            })
        })
    }
}

impl Element {
    /// The bytes from one to the next in memory.
    #[inline]
    pub(super) fn stride(&self, language: Language) -> usize {
        match self {
            Self::Numbers { size, count } => size * count,
            Self::Bool => 1,
            Self::Text { is_wide, .. } => language.string_size(*is_wide),
            Self::Struct(plan) => plan.size,
        }
    }

    /// The fewest bytes that one takes in CDR.
    pub(super) fn least(&self) -> usize {
        match self {
            Self::Numbers { size, count } => size * count,
            Self::Bool => 1,
            Self::Text { .. } => 4,
            Self::Struct(plan) => {
                let least = |step: &Step| match step.count {
                    Count::Fixed(times) => times * step.element.least(),
                    _ => 4,
                };
                plan.steps.iter().map(least).sum()
            }
        }
    }
}
