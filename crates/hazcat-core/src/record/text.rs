//! Strings as fields.

use std::fmt::{self, Write};

use super::{
    cdr::{Fault, Reader, Writer, end_of},
    describe::Definitions,
    field::{Bounds, Field, one_by_one},
};
use crate::schema::Element;

impl Field for String {
    type View<'a> = &'a str;
    const LEAST: usize = 4;
    const VIEW_ALIGN: usize = 1;

    fn describe(bounds: &Bounds, _: &mut Definitions) -> String {
        Element::String(bounds.text).to_string()
    }

    #[inline(always)]
    fn blank() -> Self {
        Self::new()
    }

    #[inline(always)]
    fn measure(&self, bounds: &Bounds, end: usize) -> Result<usize, Fault> {
        bounds.check(self.len(), bounds.text)?;
        Ok(end_of(end, 1, 4) + self.len() + 1)
    }

    #[inline(always)]
    fn write(&self, out: &mut Writer<'_>) {
        out.number(self.len() as u32 + 1);
        out.values(self.as_bytes(), 1);
        out.number(0u8);
    }

    #[inline(always)]
    fn read(&mut self, bounds: &Bounds, from: &mut Reader<'_>) -> Result<(), Fault> {
        let text = Self::view(bounds, from)?;
        self.clear();
        self.push_str(text);
        Ok(())
    }

    #[inline(always)]
    fn view<'a>(bounds: &Bounds, from: &mut Reader<'a>) -> Result<&'a str, Fault> {
        let text = from.text()?;
        bounds.check(text.len(), bounds.text).map(|()| text)
    }
}

one_by_one!(String);

/// A record's field that is a `wstring` to ROS, and so travels as UTF-16. Prefer a `String`.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WideString(pub String);

impl From<&str> for WideString {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl fmt::Debug for WideString {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, out)
    }
}

/// A wide string in a loan, which has been checked.
#[derive(Clone, Copy, Debug)]
pub struct WideText<'a>(Reader<'a>);

impl fmt::Display for WideText<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut chars = { self.0 }.wide_text().into_iter().flatten().flatten();
        chars.try_for_each(|char| out.write_char(char))
    }
}

impl Field for WideString {
    type View<'a> = WideText<'a>;
    const LEAST: usize = 4;
    const VIEW_ALIGN: usize = 1;

    fn describe(bounds: &Bounds, _: &mut Definitions) -> String {
        Element::WideString(bounds.text).to_string()
    }

    fn blank() -> Self {
        Self::default()
    }

    fn measure(&self, bounds: &Bounds, end: usize) -> Result<usize, Fault> {
        let len = self.0.encode_utf16().count();
        bounds.check(len, bounds.text).map(|()| end_of(end, 1 + len, 4))
    }

    fn write(&self, out: &mut Writer<'_>) {
        out.number(self.0.encode_utf16().count() as u32);
        self.0.encode_utf16().for_each(|unit| out.number(u32::from(unit)));
    }

    fn read(&mut self, bounds: &Bounds, from: &mut Reader<'_>) -> Result<(), Fault> {
        let text = Self::view(bounds, from)?;
        self.0.clear();
        write!(self.0, "{text}").map_err(Fault::new)
    }

    fn view<'a>(bounds: &Bounds, from: &mut Reader<'a>) -> Result<WideText<'a>, Fault> {
        let text = WideText(*from);
        bounds.check({ *from }.count()?, bounds.text)?;
        from.wide_text()?.try_for_each(|char| char.map(drop)).map(|()| text)
    }
}

one_by_one!(WideString);
