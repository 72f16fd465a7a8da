//! Where definitions are found by name.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use hazcat_core::{
    Error, Result,
    schema::{Definition, Element, Schema, SyntaxError, full_name},
};

macro_rules! standard {
    ($($package:literal),*) => {
        [$(($package, include_str!(concat!("../definitions/", $package, ".txt")))),*]
    };
}

/// The fields, constants and defaults of ROS 2 Jazzy's common interfaces. In each text, a line such
/// as `@msg/Twist` begins a file.
pub(crate) const STANDARD: [(&str, &str); 11] = standard!(
    "builtin_interfaces",
    "diagnostic_msgs",
    "geometry_msgs",
    "nav_msgs",
    "rosgraph_msgs",
    "sensor_msgs",
    "std_msgs",
    "std_srvs",
    "tf2_msgs",
    "trajectory_msgs",
    "visualization_msgs"
);

/// What the two halves of a service are called, after the service's own name.
const HALVES: [&str; 2] = ["_Request", "_Response"];

/// Finds the definitions of ROS types by name. It needs no ROS.
///
/// It looks in the packages that were added, then in those that are installed if it was asked to,
/// and last among the standard ones that `hazcat::ros` has.
///
/// ```
/// let schema = hazcat_cdr::Catalog::standard().schema("std_srvs/srv/SetBool_Request")?;
/// assert_eq!(schema.to_string(), "bool data\n");
/// # Ok::<(), hazcat::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Catalog {
    pub(crate) packages: Vec<(String, PathBuf)>,
    /// Directories with one for each package.
    shares: Vec<PathBuf>,
}

/// The text of a `.msg` or `.srv` file, and what to call it in an error.
struct File {
    name: String,
    text: String,
}

impl Catalog {
    /// Only the standard packages.
    pub fn standard() -> Self {
        Self { packages: Vec::new(), shares: Vec::new() }
    }

    /// Also the packages of any ROS 2 and workspace that is sourced, by `$AMENT_PREFIX_PATH`.
    pub fn installed() -> Self {
        let prefixes = env::var_os("AMENT_PREFIX_PATH").unwrap_or_default();
        let prefixes = env::split_paths(&prefixes).filter(|it| !it.as_os_str().is_empty());
        Self { shares: prefixes.map(|prefix| prefix.join("share")).collect(), ..Self::standard() }
    }

    /// Adds a package whose files are in `msg` and `srv` within `directory`.
    #[must_use]
    pub fn with_package(mut self, name: &str, directory: impl AsRef<Path>) -> Self {
        self.packages.push((name.into(), directory.as_ref().into()));
        self
    }

    /// The schema of a type, such as `geometry_msgs/msg/Twist` or `std_srvs/srv/SetBool_Request`.
    ///
    /// # Errors
    ///
    /// If it or a type within it is unknown, or a file is wrong. That error has the file and line.
    pub fn schema(&self, name: &str) -> Result<Schema> {
        Schema::resolve(name, |name| self.definition(name))
    }

    /// The full names of the types of its added packages, or if there are none, of the standard ones.
    ///
    /// # Errors
    ///
    /// If a package's directory cannot be read, or has no definitions.
    pub fn names(&self) -> Result<Vec<String>> {
        let mut files = Vec::new();
        for (package, text) in STANDARD.iter().filter(|_| self.packages.is_empty()) {
            files.extend(standard_files(text).map(|(file, _)| format!("{package}/{file}")));
        }
        for (package, directory) in &self.packages {
            files.extend(files_in(directory)?.iter().map(|file| format!("{package}/{file}")));
        }
        let types = |file: String| match file.contains("/srv/") {
            true => HALVES.map(|half| format!("{file}{half}")).to_vec(),
            false => vec![file],
        };
        Ok(files.into_iter().flat_map(types).collect())
    }

    fn definition(&self, name: &str) -> Result<Definition> {
        let half = HALVES.iter().position(|half| name.contains("/srv/") && name.ends_with(half));
        let stem = half.map_or(name, |half| &name[..name.len() - HALVES[half].len()]);
        let file = self.file(stem)?.ok_or_else(|| unknown(name))?;
        if half.is_none() && name.contains("/srv/") {
            return Err(Error::invalid(format!(
                "{name} is a service; add {} or {}",
                HALVES[0], HALVES[1]
            )));
        }
        let text = match half {
            Some(half) => file.half(half)?,
            None => file.text.clone(),
        };
        let mut definition = Definition::parse(name, &text)
            .map_err(|SyntaxError { line, cause, .. }| file.error(line, cause))?;
        let own_header = format!("{}/msg/Header", name.split('/').next().unwrap_or_default());
        for field in &mut definition.fields {
            // As in ROS 1, `Header` is that of `std_msgs` unless the package has its own.
            if field.element == Element::Record(own_header.clone())
                && self.file(&own_header)?.is_none()
            {
                field.element = Element::Record("std_msgs/msg/Header".into());
            }
            if let Element::Record(used) = &field.element
                && self.file(used)?.is_none()
            {
                let declares = |line: &str| {
                    line.split([' ', '\t', '#']).filter(|it| !it.is_empty()).nth(1)
                        == Some(&field.name)
                };
                let line =
                    text.lines().position(|line| !line.trim().starts_with('#') && declares(line));
                return Err(file.error(line.unwrap_or(0) + 1, unknown(used)));
            }
        }
        Ok(definition)
    }

    /// The file of a message or a service.
    fn file(&self, name: &str) -> Result<Option<File>> {
        // This also keeps a peer's name from leading out of these directories.
        let name = full_name(name)?;
        let (package, own) = name.split_once('/').unwrap_or_default();
        let (folder, _) = own.split_once('/').unwrap_or_default();
        let added =
            self.packages.iter().filter(|(name, _)| name == package).map(|(_, it)| it.clone());
        let directories = added.chain(self.shares.iter().map(|share| share.join(package)));
        if let Some(path) =
            directories.map(|it| it.join(format!("{own}.{folder}"))).find(|it| it.is_file())
        {
            let bytes = fs::read(&path).map_err(|error| unreadable(&path, error))?;
            // Comments are often in some older encoding, which does no harm.
            let text = String::from_utf8_lossy(&bytes).replace("\r\n", "\n").replace('\r', "\n");
            return Ok(Some(File { name: path.display().to_string(), text }));
        }
        let standard = STANDARD.iter().filter(|(name, _)| *name == package);
        let found = standard.flat_map(|(_, text)| standard_files(text)).find(|(it, _)| *it == own);
        Ok(found.map(|(_, text)| File { name: name.clone(), text: text.into() }))
    }
}

impl File {
    fn error(&self, line: usize, cause: impl std::fmt::Display) -> Error {
        Error::invalid(format!("{}:{line}: {cause}", self.name))
    }

    /// A service's request or response. The other lines are emptied, so that numbers stay right.
    fn half(&self, half: usize) -> Result<String> {
        let lines: Vec<_> = self.text.trim_start_matches('\u{feff}').lines().collect();
        let is_divider = |line: &&str| line.split('#').next().unwrap_or_default().trim() == "---";
        let Some(divider) = lines.iter().position(is_divider) else {
            let has_nul = self.text.contains('\0');
            return Err(self.error(
                lines.len().max(1),
                match has_nul {
                    true => "the text is not UTF-8; save the file in that encoding",
                    false => "a service needs a line of `---` between its request and its response",
                },
            ));
        };
        Ok(match half {
            0 => lines[..divider].join("\n"),
            _ => "\n".repeat(divider + 1) + &lines[divider + 1..].join("\n"),
        })
    }
}

/// Each file of a standard package: its name, such as `msg/Twist`, and its text.
fn standard_files(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split('@').filter_map(|file| file.split_once('\n'))
}

/// The names, such as `msg/Track`, of a package's files, in order.
fn files_in(directory: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for folder in ["msg", "srv"].into_iter().filter(|folder| directory.join(folder).exists()) {
        let failure = |error| unreadable(&directory.join(folder), error);
        for entry in fs::read_dir(directory.join(folder)).map_err(failure)? {
            let path = entry.map_err(failure)?.path();
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            // Editors and macOS leave hidden files beside the real ones.
            let stem = name.strip_suffix(&format!(".{folder}")).filter(|it| !it.starts_with('.'));
            let Some(stem) = stem else { continue };
            if !stem.starts_with(char::is_uppercase)
                || !stem.chars().all(|c| c.is_ascii_alphanumeric())
            {
                let cure =
                    "a type's name is a capital letter, then letters and digits; rename the file";
                return Err(Error::invalid(format!("{}: {cure}", path.display())));
            }
            names.push(format!("{folder}/{stem}"));
        }
    }
    if names.is_empty() {
        return Err(Error::invalid(format!(
            "{} has no msg/*.msg and no srv/*.srv; name the directory that has those folders",
            directory.display()
        )));
    }
    names.sort();
    Ok(names)
}

fn unknown(name: &str) -> Error {
    Error::invalid(format!(
        "no definition of {name} is known; check its spelling, or add or source its package"
    ))
}

fn unreadable(path: &Path, error: std::io::Error) -> Error {
    Error::invalid(format!("cannot read {}: {error}", path.display()))
}
