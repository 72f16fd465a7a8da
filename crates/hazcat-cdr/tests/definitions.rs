//! A user's own `.msg` and `.srv` files, as people really save them.

use std::fs;

use hazcat_cdr::{Catalog, Schema, build, type_hash};

const CLEAN: &str = "uint8 MOST=3\nstring NAME=\"a # b\"\nstd_msgs/Header header\n\
                     string<=8 label \"x\"\nfloat64[2] position [1.0, -2.0]\n";

/// The Rust source for a package with these files, or the error without the package's directory.
fn source(files: &[(&str, &[u8])]) -> Result<String, String> {
    let directory = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        let path = directory.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    let outcome = build::source(&Catalog::standard().with_package("acme_msgs", &directory));
    outcome.map_err(|error| error.to_string().replace(directory.path().to_str().unwrap(), ""))
}

#[test]
fn a_file_as_it_is_really_saved_gives_the_same_as_a_clean_one() {
    let clean = source(&[("msg/Track.msg", CLEAN.as_bytes())]).unwrap();
    assert!(clean.contains("pub const NAME: &str = \"a # b\";"), "{clean}");
    let loose = "\n  uint8\tMOST = 0x03 # The most.\nstring NAME='a # b'\n\n\tHeader  header#Why.\n\
                 string<=8 label x  \nfloat64[2] position [ 1,-2., ] # = [3]";
    for saved in [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")).into_bytes(),
        [b"# Gr\xf6\xdfe, in Latin-1\n", CLEAN.as_bytes()].concat(),
        CLEAN.replace(' ', "\u{a0}").replace("a\u{a0}#\u{a0}b", "a # b").into_bytes(),
        loose.into(),
        format!("# From an old Mac.\n{CLEAN}").replace('\n', "\r").into(),
    ] {
        let others = [
            ("msg/._Track.msg", &b"\0\x05"[..]),
            ("msg/Track.msg~", b"?"),
            ("msg/README.md", b"?"),
        ];
        assert_eq!(source(&[&[("msg/Track.msg", &*saved)], &others[..]].concat()).unwrap(), clean);
    }
    let service = |text: &str| source(&[("srv/Plan.srv", text.as_bytes())]).unwrap();
    assert_eq!(service("\u{feff}--- # Empty.\r\nbool done\r\n"), service("---\nbool done\n"));
}

#[test]
fn an_error_has_the_file_the_line_and_the_cause() {
    for (line, cause) in [
        ("flaot64 x", "\"flaot64\" is no type"),
        ("time stamp", "use builtin_interfaces/Time"),
        ("Missing x", "no definition of acme_msgs/msg/Missing"),
        ("int32", "lacks a name"),
        ("int32 x[3]", "right after its type"),
        ("int32[0] x", "above zero"),
        ("int32[2][2] x", "no arrays of arrays"),
        ("bool fine", "declared twice"),
        ("int32 count = 5", "for a default, leave out the `=`"),
        ("int8 X=200", "from -128 to 127"),
        ("int32[2] x [1]", "needs 2 values"),
        ("int32 x // Why.", "no whole number"),
        ("string x \"open", "closing quote"),
        ("---", "in a .srv file"),
    ] {
        let text = format!("# A comment.\nbool fine\n{line}\n");
        let error = source(&[("msg/Bad.msg", text.as_bytes())]).unwrap_err();
        assert!(error.contains("/msg/Bad.msg:3: ") && error.contains(cause), "{error}");
    }
    let utf16 = Vec::from_iter("\u{feff}bool a\n".encode_utf16().flat_map(u16::to_le_bytes));
    for (file, text, words) in [
        ("srv/Bad.srv", &b"bool a\n---\nbool a\nint7 b\n"[..], "/srv/Bad.srv:4: \"int7\""),
        ("srv/Bad.srv", b"bool a\n", "/srv/Bad.srv:1: a service needs a line of `---`"),
        ("msg/Bad.msg", &utf16, "/msg/Bad.msg:1: the text is not UTF-8"),
        ("msg/my track.msg", b"", "/msg/my track.msg: a type's name is a capital letter"),
        ("Track.msg", b"", "has no msg/*.msg"),
    ] {
        let error = source(&[(file, text)]).unwrap_err();
        assert!(error.contains(words), "{error}");
    }
}

/// `hazcat-ros-tests` checks all other hashes against a ROS 2, which has no `tf2_msgs` there. These
/// are what the Python package `rosbags` computes for Jazzy.
#[test]
fn the_hashes_of_tf2_msgs_are_those_of_ros() {
    for (name, hash) in [
        ("TFMessage", "e369d0f05a23ae52508854b66f6aa0437f3449d652e8cbf22d5abe85d020f087"),
        ("TF2Error", "db2485e7d6a0ec75bf087e058ee45df682acc3a621ca7780503d10aac141809a"),
    ] {
        let schema = Catalog::standard().schema(&format!("tf2_msgs/{name}")).unwrap();
        assert_eq!(type_hash(&schema), format!("RIHS01_{hash}"));
    }
}

#[test]
fn a_packages_own_header_comes_before_that_of_std_msgs() {
    let fix = ("msg/Fix.msg", &b"Header header\n"[..]);
    assert!(source(&[fix]).unwrap().contains("::hazcat::ros::std_msgs::Header"));
    let own = source(&[fix, ("msg/Header.msg", b"uint32 week\n")]).unwrap();
    assert!(own.contains("super::acme_msgs::Header") && !own.contains("std_msgs"), "{own}");

    for (section, has_header) in [("std_msgs/Header", true), ("acme_msgs/Header", false)] {
        let text = format!("Header header\n====\nMSG: {section}\nuint32 week\n");
        assert_eq!(Schema::parse("acme_msgs/Fix", &text).unwrap().has_header(), has_header);
    }
}

#[test]
fn a_schema_from_another_tool_need_not_obey_ros() {
    let text = "uint8 _x\npart p\n====\nMSG: part\nbool On\n====\nMSG: a/Unused\nint7[ t\n";
    let schema = Schema::parse("Thing", text).unwrap();
    assert_eq!(schema.definitions()[1].to_string(), "bool On\n");
}
