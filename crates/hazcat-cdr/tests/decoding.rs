//! The decoder takes any schema and any bytes, in memory that is in proportion to them.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
    fmt::Write,
};

use hazcat::limits;
use hazcat_cdr::{Catalog, DynamicType, Schema, Value, type_hash};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

const NAME: &str = "p/msg/T0";

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

thread_local! {
    static ASKED: Cell<usize> = const { Cell::new(0) };
}

// SAFETY: every call is passed on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ASKED.set(ASKED.get() + layout.size());
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}

/// Runs `work`, and fails if all that it allocates is out of proportion to `len` bytes of input.
#[track_caller]
fn in_proportion<T>(len: usize, work: impl FnOnce() -> T) -> T {
    let before = ASKED.get();
    let outcome = work();
    let asked = ASKED.get() - before;
    assert!(asked <= 300_000 + 2_000 * len, "{asked} bytes were allocated for {len}");
    outcome
}

fn section(index: usize) -> String {
    format!("{}\nMSG: p/T{index}\n", "=".repeat(80))
}

fn dynamic(text: &str) -> hazcat::Result<DynamicType> {
    let schema = in_proportion(text.len(), || Schema::parse(NAME, text))?;
    assert_eq!(type_hash(&schema).len(), "RIHS01_".len() + 64);
    Ok(DynamicType::of_ros(schema))
}

/// Schemas of up to five records. Most use only later ones, and so have no cycle.
fn schemas() -> impl Strategy<Value = String> {
    let plain = "bool byte char int8 uint16 int32 uint64 float32 float64 string string<=2 wstring";
    let element = prop_oneof![3 => select(Vec::from_iter(plain.split(' '))).prop_map(Ok), 1 => (0..20usize).prop_map(Err)];
    let count =
        select(&["", "", "", "", "[]", "[]", "[2]", "[<=3]", "[100000]", "[4000000000]"][..]);
    vec(vec((element, count), 0..4), 1..6).prop_map(|records| {
        let mut text = String::new();
        for (index, fields) in records.iter().enumerate() {
            text += &if index > 0 { section(index) } else { String::new() };
            for (number, (element, count)) in fields.iter().enumerate() {
                let later = records.len() - index - 1;
                let element = match *element {
                    Ok(plain) => plain.to_owned(),
                    Err(0) => "T0".into(),
                    Err(_) if later == 0 => "uint8".into(),
                    Err(pick) => format!("T{}", index + 1 + pick % later),
                };
                writeln!(text, "{element}{count} f{number}").unwrap();
            }
        }
        text
    })
}

/// Mostly zeros, so that many lengths make sense and decoding goes far.
fn bodies() -> impl Strategy<Value = Vec<u8>> {
    let byte = prop_oneof![12 => Just(0), 2 => 1..4u8, 1 => any::<u8>()];
    (0..2u8, vec(byte, 0..300)).prop_map(|(order, rest)| [vec![0, order, 0, 0], rest].concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000, rng_seed: RngSeed::Fixed(15), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn any_schema_decodes_any_bytes(text in schemas(), body in bodies()) {
        let Ok(of) = dynamic(&text) else { return Ok(()) };
        let Ok(value) = in_proportion(body.len(), || of.decode(&body)) else { return Ok(()) };
        // Only encoding checks bounds. The text is compared since a NaN equals nothing.
        match of.encode(&value) {
            Ok(again) => prop_assert_eq!(format!("{:?}", of.decode(&again.body)?), format!("{value:?}")),
            Err(error) => prop_assert!(error.to_string().contains("it may have"), "{error}"),
        }
    }

    #[test]
    fn any_text_is_a_schema_or_an_error(
        words in vec(select(&[
            "string", "int8", "float32", "bool", "T0", "p/T1", "MSG: p/T1", "====", "x", "y", " ", " ",
            " ", "\n", "\n", "\r\n", "[", "]", "<=", "3", "-", "0x", "=", "#", "\"", "'", "\\", ",",
            "/", "é", "\u{feff}", "\0", "99999999999999999999",
        ][..]), 0..24),
        body in vec(any::<u8>(), 0..40),
    ) {
        if let Ok(of) = dynamic(&words.concat()) {
            let _ = in_proportion(body.len(), || of.decode(&body));
            let schema = of.schema().unwrap();
            prop_assert_eq!(Schema::parse(NAME, &schema.to_string())?.difference(schema), None);
        }
    }
}

/// Records that each have `fields` of the next, down to an empty one.
fn tower(height: usize, fields: &[&str]) -> String {
    let level = |index: usize| {
        let lines = fields.iter().map(|field| format!("T{index}{field}\n"));
        lines.collect::<String>() + &section(index)
    };
    (1..height).map(level).collect()
}

#[test]
fn nesting_and_size_have_limits() {
    let error = |text: &str| dynamic(text).unwrap_err().to_string();
    let deepest = dynamic(&tower(limits::NESTING, &[" a"])).unwrap();
    assert!(deepest.decode(&[0, 1, 0, 0, 0]).is_ok());
    assert!(error(&tower(limits::NESTING + 1, &[" a"])).contains("nesting"));
    assert!(error(&tower(100_000, &[" a"])).contains("nesting"));
    assert!(error("T0[] children").contains("contains itself"));
    // Four to the power of 30 bytes, from a short text.
    assert!(error(&tower(31, &[" a", " b", " c", " d"])).contains("fixed part"));
    assert!(dynamic(&format!("uint8[{}] a", limits::EMPTY_RECORD)).is_ok());
    assert!(error(&format!("uint8[{}] a\nbool b", limits::EMPTY_RECORD)).contains("fixed part"));
}

#[test]
fn many_layers_around_each_byte_are_refused() {
    let of = dynamic(&tower(30, &[" a"]).replacen("T1 a", "T1[] a", 1)).unwrap();
    let body = [&[0, 1, 0, 0][..], &50_000u32.to_le_bytes(), &[0; 50_000]].concat();
    let error = in_proportion(body.len(), || of.decode(&body)).unwrap_err().to_string();
    assert!(error.contains("8 values for each byte"), "{error}");
}

#[test]
fn a_value_that_does_not_suit_is_refused_by_its_path() {
    let of = DynamicType::of_ros(Catalog::standard().schema("nav_msgs/Odometry").unwrap());
    let nest = |path: &[&'static str], value| {
        path.iter().rev().fold(value, |value, name| Value::record([(*name, value)]))
    };
    for (value, words) in [
        (nest(&["pose", "pos"], Value::Bool(true)), "pose: there is no field \"pos\""),
        (nest(&["pose", "covariance"], Value::List(vec![])), "pose.covariance: it needs 36 items"),
        (
            nest(&["header", "stamp", "nanosec"], Value::Signed(-1)),
            "header.stamp.nanosec: it needs a number that u32",
        ),
        (nest(&["child_frame_id"], Value::Unsigned(7)), "child_frame_id: it needs text"),
    ] {
        let error = of.encode(&value).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}
