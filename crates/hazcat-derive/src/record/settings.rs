//! What `#[record(..)]` says of a struct and of its fields.

use syn::{
    Attribute, DeriveInput, Error, Field, GenericArgument, LitInt, LitStr, PathArguments, Result,
    Type, ext::IdentExt, meta::ParseNestedMeta, spanned::Spanned,
};

pub(super) struct RecordSettings {
    /// With all three parts.
    pub(super) name: String,
    /// The whole text of its `.msg` file, with constants and defaults. Only generated code has it.
    pub(super) definition: Option<String>,
    /// Whether `hazcat::ros` gives it one of Hazcat's own forms as a topic's type.
    pub(super) is_native: bool,
}

#[derive(Default)]
pub(super) struct FieldSettings {
    pub(super) name: String,
    pub(super) max_items: Option<usize>,
    pub(super) max_len: Option<usize>,
    pub(super) is_byte: bool,
}

fn each_setting(
    attributes: &[Attribute],
    mut read: impl FnMut(ParseNestedMeta<'_>) -> Result<()>,
) -> Result<()> {
    let mut ours = attributes.iter().filter(|attribute| attribute.path().is_ident("record"));
    ours.try_for_each(|attribute| attribute.parse_nested_meta(&mut read))
}

fn is_word(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

impl RecordSettings {
    pub(super) fn of(input: &DeriveInput) -> Result<Self> {
        let (mut name, mut definition, mut is_native) = (None::<LitStr>, None, false);
        each_setting(&input.attrs, |item| {
            if item.path.is_ident("name") {
                name = Some(item.value()?.parse()?);
            } else if item.path.is_ident("__definition") {
                definition = Some(item.value()?.parse::<LitStr>()?.value());
            } else if item.path.is_ident("__native") {
                is_native = true;
            } else {
                return Err(item.error("the only setting of a record is `name = \"...\"`"));
            }
            Ok(())
        })?;
        let ident = &input.ident;
        let cure = format!("write `#[record(name = \"my_package/msg/{}\")]`", ident.unraw());
        let name =
            name.ok_or_else(|| Error::new(ident.span(), format!("a record needs a name; {cure}")))?;
        let text = name.value();
        let name = match text.split('/').collect::<Vec<_>>()[..] {
            [package, own] if is_word(package) && is_word(own) => format!("{package}/msg/{own}"),
            ref parts @ [_, _, _] if parts.iter().all(|part| is_word(part)) => text.clone(),
            _ => {
                return Err(Error::new(
                    name.span(),
                    format!("this is no name of a ROS type; {cure}"),
                ));
            }
        };
        Ok(Self { name, definition, is_native })
    }
}

impl FieldSettings {
    pub(super) fn of(field: &Field) -> Result<Self> {
        let name = field.ident.as_ref().map(|ident| ident.unraw().to_string()).unwrap_or_default();
        let mut settings = Self { name, ..Self::default() };
        let (list, element) = shape(&field.ty);
        each_setting(&field.attrs, |item| {
            let bound = || {
                let literal: LitInt = item.value()?.parse()?;
                match literal.base10_parse::<u32>()? {
                    0 => Err(Error::new(literal.span(), "a bound must be above zero")),
                    bound => Ok(Some(bound as usize)),
                }
            };
            let is_among = |names: &[&str]| names.contains(&&*element);
            if item.path.is_ident("name") {
                settings.name = item.value()?.parse::<LitStr>()?.value();
            } else if item.path.is_ident("max_items") && list == "Vec" {
                settings.max_items = bound()?;
            } else if item.path.is_ident("max_len") && is_among(&["String", "WideString"]) {
                settings.max_len = bound()?;
            } else if item.path.is_ident("byte") && is_among(&["u8"]) {
                settings.is_byte = true;
            } else {
                return Err(item.error(
                    "a field can have `name = \"...\"`, a `Vec` `max_items = N`, strings \
                     `max_len = N`, and `u8`s `byte`",
                ));
            }
            Ok(())
        })?;
        if !is_word(&settings.name) {
            let cure = "ROS's names have a letter, and then letters, digits and `_`; rename this \
                field, or add `#[record(name = \"...\")]`";
            return Err(Error::new(field.span(), cure));
        }
        Ok(settings)
    }
}

/// How a type is spelt: the last name of its path, and that of its items if it has any.
fn shape(of: &Type) -> (String, String) {
    let last = match of {
        Type::Array(array) => return (String::new(), shape(&array.elem).0),
        Type::Group(group) => return shape(&group.elem),
        Type::Path(path) => path.path.segments.last(),
        _ => None,
    };
    let Some(last) = last else { return <_>::default() };
    if let PathArguments::AngleBracketed(arguments) = &last.arguments
        && let Some(GenericArgument::Type(item)) = arguments.args.first()
    {
        return (last.ident.to_string(), shape(item).0);
    }
    (last.ident.to_string(), last.ident.to_string())
}
