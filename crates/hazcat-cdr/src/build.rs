//! Rust records from `.msg` and `.srv` files, for a build script.
//!
//! ```no_run
//! // In build.rs, with `hazcat-cdr` among the build dependencies:
//! let catalog = hazcat_cdr::Catalog::standard().with_package("acme_msgs", "interfaces");
//! hazcat_cdr::build::write(&catalog, "interfaces.rs");
//! ```
//!
//! The crate then has `include!(concat!(env!("OUT_DIR"), "/interfaces.rs"));`, which gives it a
//! module for each package. `msg/Track.msg` becomes `acme_msgs::Track`, and `srv/Plan.srv` becomes
//! `PlanRequest` and `PlanResponse`. Fields of standard types need `hazcat`'s feature `ros`.

use std::{collections::BTreeMap, env, fmt::Write, fs, path::Path, process};

use hazcat_core::{
    Error, Result,
    schema::{Constant, Count, Definition, Element, Field, Literal},
};

use crate::{Catalog, Mapping, catalog::STANDARD, layout::number_name, serialized_type};

/// Rust's keywords, and those of them that cannot even be raw identifiers.
const KEYWORDS: &str = "abstract as async await become box break const continue do dyn else enum \
    extern false final fn for gen if impl in let loop macro match mod move mut override priv pub \
    ref return static struct trait true try type typeof unsafe unsized use virtual where while yield";
const RESERVED: [&str; 4] = ["crate", "self", "Self", "super"];

/// Writes [`source`] to a file of this name in `$OUT_DIR`, and has cargo watch the packages.
///
/// If that fails, it prints the file, the line and the cause, and ends the build script.
pub fn write(catalog: &Catalog, file: &str) {
    for (_, directory) in &catalog.packages {
        let folders = ["msg", "srv"].map(|folder| directory.join(folder));
        for folder in folders.iter().filter(|folder| folder.exists()) {
            println!("cargo::rerun-if-changed={}", folder.display());
        }
    }
    let out = env::var_os("OUT_DIR")
        .ok_or_else(|| Error::invalid("OUT_DIR is not set; call `build::write` from build.rs"));
    let written = out.and_then(|out| {
        fs::write(Path::new(&out).join(file), source(catalog)?).map_err(Error::invalid)
    });
    if let Err(error) = written {
        println!("cargo::error={}", error.to_string().replace('\n', " "));
        process::exit(1);
    }
}

/// A module of records for each package that the catalog [lists](Catalog::names).
///
/// # Errors
///
/// If a file is wrong, with its path, the line and the cause.
pub fn source(catalog: &Catalog) -> Result<String> {
    let names = catalog.names()?;
    let mut modules = BTreeMap::<_, String>::new();
    for name in &names {
        if let Some(twin) =
            names.iter().find(|other| *other != name && rust_path(other) == rust_path(name))
        {
            return Err(Error::invalid(format!(
                "{name} and {twin} have one name in Rust; rename one"
            )));
        }
        // Only `hazcat::ros` itself gives types Hazcat's own forms.
        let is_native = catalog.packages.is_empty()
            && *Mapping::of_ros(name).message_type() != serialized_type(name);
        let record = Generator { names: &names }.record(catalog.schema(name)?.root(), is_native)?;
        *modules.entry(rust_path(name).0).or_default() += &record;
    }
    let module = |(package, records)| {
        format!(
            "/// The records of the ROS package `{package}`.\n\
             #[allow(clippy::all, clippy::pedantic, non_snake_case, non_upper_case_globals, dead_code)]\n\
             pub mod {package} {{\n{records}}}\n"
        )
    };
    Ok(modules.into_iter().map(module).collect())
}

/// The module and the name that a type has in Rust.
fn rust_path(name: &str) -> (String, String) {
    let (package, own) = (name.split('/').next(), name.rsplit('/').next());
    (identifier(package.unwrap_or(name)), identifier(&own.unwrap_or(name).replace('_', "")))
}

fn identifier(name: &str) -> String {
    match name {
        _ if RESERVED.contains(&name) => format!("{name}_"),
        _ if KEYWORDS.split(' ').any(|keyword| keyword == name) => format!("r#{name}"),
        _ => name.into(),
    }
}

struct Generator<'a> {
    /// The types that are being generated.
    names: &'a [String],
}

impl Generator<'_> {
    fn record(&self, definition: &Definition, is_native: bool) -> Result<String> {
        let Definition { name, fields, constants, .. } = definition;
        let ((_, own), text) = (rust_path(name), definition.to_string());
        let native = if is_native { ", __native" } else { "" };
        let (mut declared, mut defaults, mut values) =
            (String::new(), String::new(), String::new());
        for field in fields {
            let (ident, Field { element, count, .. }) = (identifier(&field.name), field);
            let (settings, of) = (settings(field), self.field_type(field)?);
            let _ = writeln!(
                declared,
                "    /// `{element}{count}`\n    #[record({settings})]\n    pub {ident}: {of},"
            );
            let _ = writeln!(defaults, "            {ident}: {},", default(field));
        }
        for Constant { name, element, value, .. } in constants {
            let of = match element {
                Element::String(_) | Element::WideString(_) => "&str".into(),
                other => self.element_type(other)?,
            };
            let (ident, value) = (identifier(name), literal(value, element));
            let _ = writeln!(values, "    /// `{element}`\n    pub const {ident}: {of} = {value};");
        }
        Ok(format!(
            "/// `{name}`\n\
             #[derive(Clone, Debug, PartialEq, ::hazcat::Record)]\n\
             #[record(name = {name:?}, __definition = {text:?}{native})]\n\
             pub struct {own} {{\n{declared}}}\n\
             impl {own} {{\n{values}}}\n\
             impl ::core::default::Default for {own} {{\n    \
                 fn default() -> Self {{\n        Self {{\n{defaults}        }}\n    }}\n}}\n"
        ))
    }

    fn field_type(&self, Field { element, count, .. }: &Field) -> Result<String> {
        let element = self.element_type(element)?;
        Ok(match count {
            Count::One => element,
            Count::Array(len) => format!("[{element}; {len}]"),
            Count::Sequence(_) => format!("::std::vec::Vec<{element}>"),
        })
    }

    fn element_type(&self, element: &Element) -> Result<String> {
        Ok(match element {
            Element::Bool => "bool".into(),
            Element::Byte => "u8".into(),
            Element::Number(data_type) => number_name(*data_type),
            Element::String(_) => "::std::string::String".into(),
            Element::WideString(_) => "::hazcat::WideString".into(),
            Element::Record(name) => match rust_path(name) {
                (package, own) if self.names.contains(name) => format!("super::{package}::{own}"),
                (package, own) if STANDARD.iter().any(|(standard, _)| *standard == package) => {
                    format!("::hazcat::ros::{package}::{own}")
                }
                (package, _) => {
                    return Err(Error::invalid(format!(
                        "{name} is used; add the package {package} too"
                    )));
                }
            },
        })
    }
}

/// What goes in a field's `#[record(..)]`.
fn settings(Field { name, element, count, .. }: &Field) -> String {
    let mut settings = format!("name = {name:?}");
    if let Count::Sequence(Some(bound)) = count {
        let _ = write!(settings, ", max_items = {bound}");
    }
    match element {
        Element::String(Some(bound)) | Element::WideString(Some(bound)) => {
            settings + &format!(", max_len = {bound}")
        }
        Element::Byte => settings + ", byte",
        _ => settings,
    }
}

fn default(Field { element, count, default, .. }: &Field) -> String {
    const DEFAULT: &str = "::core::default::Default::default()";
    let Some(values) = default else {
        return match count {
            // `Default` is not there for long arrays.
            Count::Array(_) => format!("::core::array::from_fn(|_| {DEFAULT})"),
            _ => DEFAULT.into(),
        };
    };
    let owned = |value| match value {
        &Literal::Text(_) => format!("::core::convert::From::from({})", literal(value, element)),
        _ => literal(value, element),
    };
    let values = values.iter().map(owned).collect::<Vec<_>>().join(", ");
    match count {
        Count::One => values,
        Count::Array(_) => format!("[{values}]"),
        Count::Sequence(_) => format!("::std::vec![{values}]"),
    }
}

fn literal(value: &Literal, element: &Element) -> String {
    match (value, element) {
        (Literal::Text(text), _) => format!("{text:?}"),
        (&Literal::Float(value), &Element::Number(data_type)) => {
            let value = if data_type.size() == 4 && (value as f32).is_infinite() {
                f64::INFINITY.copysign(value)
            } else {
                value
            };
            let of = number_name(data_type);
            match value {
                f64::INFINITY => format!("{of}::INFINITY"),
                f64::NEG_INFINITY => format!("{of}::NEG_INFINITY"),
                _ if value.is_nan() => format!("{of}::NAN"),
                _ => format!("{value:?}"),
            }
        }
        _ => value.to_string(),
    }
}
