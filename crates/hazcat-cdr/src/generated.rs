//! A ROS type made for a Hazcat type: a header, any info, and then the body.

use std::collections::HashSet;

use hazcat_core::{DataType, Error, Info, Kind, MessageType, Result, Tensor, TensorInfo};

use crate::{
    Layout, Shape,
    layout::{number_name, number_named},
    schema::{Definer, unique},
    stream::{Reader, Writer},
};

/// The `data_type` of a recorded tensor of bools.
const BOOL: &str = "bool";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Generated {
    info: Option<Part>,
    body: Part,
}

/// One value of a layout, or a list of them.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Part {
    layout: Layout,
    is_list: bool,
}

impl Generated {
    pub(crate) fn new(hazcat: &MessageType) -> Self {
        let info = (!hazcat.info_layout().is_empty()).then(|| {
            match Layout::parse(hazcat.info_layout()).filter(|layout| layout.size() > 0) {
                Some(layout) => Part { layout, is_list: false },
                None => Part { layout: Layout::number(DataType::U8), is_list: true },
            }
        });
        let layout = Layout::of_elements(hazcat);
        let is_list = !hazcat.is_single() || layout.size() != hazcat.element_size();
        Self { info, body: Part { layout, is_list } }
    }

    /// Its ROS name and its definition. Readers keep one definition for a name, and two programs
    /// may each have a `Pose`, so the package is named after the whole layout.
    pub(crate) fn define(&self, hazcat: &MessageType) -> (String, String) {
        let package = format!("hazcat_{:08x}", crc32fast::hash(hazcat.to_string().as_bytes()));
        let (mut definer, name) = Definer::new(package, hazcat.name());
        // A struct's own fields come first to their names.
        let mut taken = HashSet::new();
        let body = match self.body.layout.shape() {
            Shape::Struct(_, fields) if !self.body.is_list => definer.fields(fields, &mut taken),
            _ => format!("{} data\n", self.body.field_type(&mut definer)),
        };
        let mut name_for = |wish: &str| unique(wish.into(), "_", &mut taken);
        let mut text = format!("std_msgs/Header {}\n", name_for("header"));
        if let Some(info) = &self.info {
            text += &format!("{} {}\n", info.field_type(&mut definer), name_for("info"));
        }
        (name, definer.finish(text + &body))
    }

    pub(crate) fn write(&self, info: &[u8], body: &[u8], out: &mut Writer<'_>) -> Result<()> {
        self.info.iter().try_for_each(|part| part.write(info, out))?;
        self.body.write(body, out)
    }

    /// The info and the body.
    pub(crate) fn read(&self, from: &mut Reader<'_>) -> Result<(Vec<u8>, Vec<u8>)> {
        let info = self.info.as_ref().map(|part| part.read(from)).transpose()?;
        Ok((info.unwrap_or_default(), self.body.read(from)?))
    }
}

impl Part {
    /// What a list is of: ROS has no lists of arrays.
    fn unit(&self) -> &Layout {
        if self.is_list { self.layout.innermost() } else { &self.layout }
    }

    fn field_type(&self, definer: &mut Definer) -> String {
        definer.field_type(self.unit()) + if self.is_list { "[]" } else { "" }
    }

    fn write(&self, mut bytes: &[u8], out: &mut Writer<'_>) -> Result<()> {
        let (len, unit) = (bytes.len(), self.unit());
        let count = if self.is_list { len / unit.size() } else { 1 };
        if count * unit.size() != len {
            return Err(Error::invalid(format!("{len} bytes do not suit the announced layout")));
        }
        if self.is_list {
            out.count(count)?;
        }
        unit.each_run(count, &mut |count, size| {
            let run;
            (run, bytes) = bytes.split_at(count * size);
            out.aligned(size).extend_from_slice(run);
            Ok(())
        })
    }

    fn read(&self, from: &mut Reader<'_>) -> Result<Vec<u8>> {
        let count = if self.is_list { from.count()? } else { 1 };
        let mut bytes = Vec::new();
        self.unit().each_run(count, &mut |count, size| {
            from.values(count, size).map(|run| bytes.extend_from_slice(&from.native(run, size)))
        })?;
        Ok(bytes)
    }
}

/// Writes a tensor as it lies, gaps and all, which a multi-array cannot hold.
pub(crate) fn write_tensor(info: &TensorInfo, body: &[u8], out: &mut Writer<'_>) -> Result<()> {
    out.text(&if info.is_bool() { BOOL.into() } else { number_name(info.data_type()) })?;
    for list in [info.shape(), info.strides()] {
        out.count(list.len())?;
        list.iter().for_each(|&value| out.aligned(8).extend((value as u64).to_ne_bytes()));
    }
    out.bytes(body)
}

pub(crate) fn read_tensor<'a>(from: &mut Reader<'a>) -> Result<(Vec<u8>, &'a [u8])> {
    let name = from.text()?;
    let data_type = number_named(if name == BOOL { "u8" } else { name })
        .ok_or_else(|| Error::invalid(format!("{name:?} is not a tensor's data type")))?;
    let mut list = || -> Result<Vec<usize>> {
        let count = from.count()?;
        let values = from.values(count, 8)?;
        Ok(from
            .native(values, 8)
            .as_chunks()
            .0
            .iter()
            .map(|&it| usize::from_ne_bytes(it))
            .collect())
    };
    let info = match name {
        BOOL => TensorInfo::of_bools(&list()?),
        _ => TensorInfo::new(data_type, &list()?),
    };
    let info = info?.with_strides(&list()?)?;
    let (body, mut encoded) = (from.bytes()?, Vec::new());
    Tensor::check(&info, body.len())?;
    info.encode(&mut encoded);
    Ok((encoded, body))
}
