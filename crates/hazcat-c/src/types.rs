//! The types of topics.

use std::{ffi::c_char, mem::MaybeUninit, sync::Arc};

use hazcat::{Image, Kind, MessageType, PointCloud2, Tensor, schema::Schema};
use hazcat_cdr::{Catalog, Layout, Mapping, Shape};

use crate::{
    arguments::{make, optional_text, text},
    status::{Failure, HAZCAT_ERROR_TYPE_MISMATCH, Result, free, hazcat_status},
};

/// The type of a topic's messages. Any thread may use it, and endpoints keep their own copy.
#[derive(Clone)]
pub struct hazcat_type(pub(crate) Arc<Type>);

pub(crate) struct Type {
    pub(crate) message_type: MessageType,
    pub(crate) form: Form,
    /// How its messages become CDR, if it was made as a record.
    pub(crate) mapping: Option<Mapping>,
}

/// What a message has beside its bytes.
#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
pub(crate) enum Form {
    Plain,
    Image,
    Cloud,
    Tensor,
    Record,
    /// A record whose first field is a header.
    StampedRecord,
}

impl Form {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Plain => "plain data",
            Self::Image => "an image",
            Self::Cloud => "a point cloud",
            Self::Tensor => "a tensor",
            Self::Record | Self::StampedRecord => "a record",
        }
    }
}

impl hazcat_type {
    fn new(message_type: MessageType, form: Form) -> Self {
        Self(Arc::new(Type { message_type, form, mapping: None }))
    }
}

/// Images, whose info is a `hazcat_image_info`.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_type_image(
    out: Option<&mut MaybeUninit<*mut hazcat_type>>,
) -> hazcat_status {
    make(out, || Ok(hazcat_type::new(Image::message_type(), Form::Image)))
}

/// Point clouds, whose info is a `hazcat_point_cloud2_info`.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_type_point_cloud2(
    out: Option<&mut MaybeUninit<*mut hazcat_type>>,
) -> hazcat_status {
    make(out, || Ok(hazcat_type::new(PointCloud2::message_type(), Form::Cloud)))
}

/// Tensors, whose info is a `hazcat_tensor_info`.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_type_tensor(
    out: Option<&mut MaybeUninit<*mut hazcat_type>>,
) -> hazcat_status {
    make(out, || Ok(hazcat_type::new(Tensor::message_type(), Form::Tensor)))
}

/// One number, array or struct, of this `sizeof` and `alignof`. Its layout is text such as `f32` or
/// `Pose { position: [f64; 3], yaw: f64 }`, and it may have no padding.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hazcat_type_message(
    layout: *const c_char,
    size: usize,
    align: usize,
    out: Option<&mut MaybeUninit<*mut hazcat_type>>,
) -> hazcat_status {
    make(out, || {
        // SAFETY: see the crate.
        let (name, layout) = parse(unsafe { text(layout, "layout") }?, size)?;
        let one = MessageType::from_layout(&name, &layout, size, align)?.single();
        Ok(hazcat_type::new(one, Form::Plain))
    })
}

/// Any number of what `hazcat_type_message` has one of. Bytes are `"u8", 1, 1`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hazcat_type_slice(
    layout: *const c_char,
    size: usize,
    align: usize,
    out: Option<&mut MaybeUninit<*mut hazcat_type>>,
) -> hazcat_status {
    make(out, || {
        // SAFETY: see the crate.
        let (name, layout) = parse(unsafe { text(layout, "layout") }?, size)?;
        let many = MessageType::from_layout(&format!("[{name}]"), &layout, size, align)?;
        Ok(hazcat_type::new(many, Form::Plain))
    })
}

/// A type's name and its layout, as Rust writes them, from a layout with any spacing.
fn parse(typed: &str, size: usize) -> Result<(String, String)> {
    let spaced = [("{", " { "), ("}", " }"), (":", ": "), (";", "; "), (",", ", ")];
    let dense = String::from_iter(typed.split_whitespace()).replace(",}", "}");
    let text = spaced.iter().fold(dense, |text, (from, to)| text.replace(from, to));
    let Some(layout) = Layout::parse(&text) else {
        return Err(Failure::invalid(format!(
            "{typed:?} is no layout; write it as \"Pose {{ position: [f64; 3], yaw: f64 }}\", \
             with the numbers u8 to u64, i8 to i64, f16, bf16, f32 and f64"
        )));
    };
    if layout.size() != size {
        return Err(Failure::invalid(format!(
            "{text} has {} bytes, but its size is {size}; list every field, and fill any padding \
             with one such as `_pad: [u8; 4]`",
            layout.size()
        )));
    }
    Ok((name_of(&layout), text))
}

fn name_of(layout: &Layout) -> String {
    match layout.shape() {
        Shape::Struct(name, _) => name.clone(),
        Shape::Array(element, len) => format!("[{}; {len}]", name_of(element)),
        Shape::Number(data_type) => format!("{data_type:?}").to_lowercase(),
        other => format!("{other:?}"),
    }
}

/// A ROS 2 type, such as `geometry_msgs/msg/Twist`, whose messages are CDR.
///
/// `schema` is its `.msg` text, followed by that of each type that it uses, as in a ROS 2 bag. If it
/// is null, the type is a standard one or one of a sourced workspace.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hazcat_type_record(
    name: *const c_char,
    schema: *const c_char,
    out: Option<&mut MaybeUninit<*mut hazcat_type>>,
) -> hazcat_status {
    make(out, || {
        // SAFETY: see the crate.
        let (name, schema) = unsafe { (text(name, "name")?, optional_text(schema, "schema")?) };
        let schema = match schema {
            Some(schema) => Schema::parse(&hazcat::schema::full_name(name)?, schema)?,
            None => Catalog::installed().schema(name)?,
        };
        let mapping = Mapping::of_schema(&schema);
        let message_type = mapping.message_type().clone();
        let form = match &message_type {
            native if *native == Image::message_type() => Form::Image,
            native if *native == PointCloud2::message_type() => Form::Cloud,
            native if native.is_single() => Form::Plain,
            _ if schema.has_header() => Form::StampedRecord,
            _ => Form::Record,
        };
        // A native type has no schema by which its peers would refuse another definition.
        if !matches!(form, Form::Record | Form::StampedRecord)
            && let Some([ours, usual]) = schema.difference(&Catalog::standard().schema(name)?)
        {
            let text = format!("{name} is a standard type; declare {usual}, and not {ours}");
            return Err(Failure::new(HAZCAT_ERROR_TYPE_MISMATCH, text));
        }
        Ok(hazcat_type(Arc::new(Type { message_type, form, mapping: Some(mapping) })))
    })
}

/// Frees a type.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_type_free(message_type: Option<Box<hazcat_type>>) {
    free(message_type);
}
