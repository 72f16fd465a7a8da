//! Every record against rclpy's own serialiser, with seeded random values, in both directions.

use std::{
    fmt::Debug,
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdout, Command, Stdio},
};

use hazcat::{Node, Record, Untyped, schema::Schema};
use hazcat_cdr::{Catalog, DynamicType, Mapping, Value, type_hash};
use hazcat_ros_tests::{Visitor, test_msgs, visit_all};
use serde_json::{Value as Json, json};

const SEEDS: u64 = 20;

struct Rclpy(Child, BufReader<ChildStdout>);

impl Rclpy {
    fn start() -> Self {
        let mut command = Command::new("python3");
        command.args(["-c", include_str!("serializer.py")]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap());
        Self(child, answers)
    }

    fn ask(&mut self, command: Json) -> Json {
        self.0.stdin.as_mut().unwrap().write_all(format!("{command}\n").as_bytes()).unwrap();
        let mut answer = String::new();
        self.1.read_line(&mut answer).unwrap();
        serde_json::from_str(&answer).unwrap_or_else(|_| panic!("no answer about {}", command[1]))
    }
}

impl Drop for Rclpy {
    fn drop(&mut self) {
        self.0.wait().unwrap();
    }
}

/// A record's `Debug` text without the names of types, which leaves its fields and their values.
fn fields_of(record: &impl Debug) -> String {
    let text = format!("{record:?}");
    let mut out = String::new();
    // The random strings have no quotes, so every other piece is a string.
    for (index, piece) in text.split('"').enumerate() {
        let mut is_name = false;
        for c in piece.chars() {
            is_name = index % 2 == 0 && (c.is_uppercase() || (is_name && c.is_alphanumeric()));
            out.extend((!is_name && (index % 2 == 1 || c != ' ')).then_some(c));
        }
        out.push('"');
    }
    out.replace("r#", "")
}

/// The same text for a dynamic value.
fn shown(value: &Value<'_>) -> String {
    let list = |items: Vec<String>| items.join(",");
    match value {
        Value::Bool(it) => format!("{it}"),
        Value::Signed(it) => format!("{it}"),
        Value::Unsigned(it) => format!("{it}"),
        Value::Single(it) => format!("{it:?}"),
        Value::Double(it) => format!("{it:?}"),
        Value::Text(it) => format!("{it:?}"),
        Value::Numbers(of, bytes) => shown(&Value::List(Value::numbers(*of, bytes).collect())),
        Value::List(items) => format!("[{}]", list(items.iter().map(shown).collect())),
        Value::Record(fields) if fields.is_empty() => String::new(),
        Value::Record(fields) => {
            format!(
                "{{{}}}",
                list(fields.iter().map(|(name, it)| format!("{name}:{}", shown(it))).collect())
            )
        }
        other => panic!("{other:?}"),
    }
}

struct Check {
    rclpy: Rclpy,
    node: Node,
    checked: usize,
    lacking: Vec<String>,
}

impl Visitor for Check {
    fn visit<T: Record + Debug + Default + PartialEq>(&mut self, name: &str) {
        let described = self.rclpy.ask(json!(["describe", name]));
        if described.is_null() {
            return self.lacking.push(name.into());
        }
        // The schema that its topic announces, or else the one that is built in.
        let schema =
            Schema::of(&T::message_type()).unwrap_or_else(|| Catalog::standard().schema(name));
        let schema = schema.unwrap();
        assert_eq!(type_hash(&schema), described["hash"], "{name}");
        let installed = Catalog::installed().schema(name).unwrap();
        assert_eq!(schema, installed, "the constants or defaults of {name} differ");

        let topic = format!("/t{}", self.checked);
        let mapping = Mapping::of_schema(&installed);
        let dynamic = DynamicType::new(&schema.message_type()).unwrap();
        let mut typed_in = self.node.subscriber::<T>(&topic).build().unwrap();
        let mut raw_in = self.node.subscriber::<Untyped>(&topic).build().unwrap();
        let mut typed_out = self.node.publisher::<T>(&topic).build().unwrap();
        let raw_out = self.node.publisher(&topic).message_type(mapping.message_type().clone());
        let mut raw_out = raw_out.build().unwrap();
        let mut serialize = |record: &T, typed_in: &mut hazcat::Subscriber<T>| {
            typed_out.send(record).unwrap();
            assert_eq!(typed_in.recv().unwrap().read().unwrap(), *record);
            let (mut cdr, mut last) = (Vec::new(), raw_in.recv().unwrap());
            while let Some(newer) = raw_in.try_recv().unwrap() {
                last = newer;
            }
            mapping.serialize(&last, &mut cdr).map(|()| cdr).unwrap()
        };

        let defaults = [
            serialize(&T::default(), &mut typed_in),
            dynamic.encode(&Value::record([])).unwrap().body.into(),
        ];
        for cdr in defaults {
            assert_eq!(self.rclpy.ask(json!(["read", name, cdr])), described["default"], "{name}");
        }
        let mut record = T::default();
        for seed in 0..SEEDS {
            let made = self.rclpy.ask(json!(["make", name, seed]));
            let cdr: Vec<u8> = serde_json::from_value(made["cdr"].clone()).unwrap();
            let fields: Value<'_> = serde_json::from_value(made["fields"].clone()).unwrap();

            // From rclpy.
            let decoded = dynamic.decode(&cdr).unwrap();
            assert_eq!(serde_json::to_value(&decoded).unwrap(), made["fields"], "{name} {seed}");
            let loan = mapping.deserialize(&cdr, &mut raw_out).unwrap();
            raw_out.publish(loan).unwrap();
            let message = typed_in.recv().unwrap();
            message.read_into(&mut record).unwrap();
            message.view().unwrap();
            assert_eq!(fields_of(&record), shown(&decoded) + "\"", "{name} {seed}");

            // To rclpy.
            for cdr in
                [serialize(&record, &mut typed_in), dynamic.encode(&fields).unwrap().body.into()]
            {
                assert_eq!(
                    self.rclpy.ask(json!(["read", name, cdr])),
                    made["fields"],
                    "{name} {seed}"
                );
            }
        }
        self.checked += 1;
    }
}

#[test]
fn every_record_has_the_fields_defaults_and_hash_that_rclpy_has() {
    let directory = tempfile::tempdir().unwrap();
    let node = Node::builder("test").directory(&directory).build().unwrap();
    let mut check = Check { rclpy: Rclpy::start(), node, checked: 0, lacking: Vec::new() };
    visit_all(&mut check);
    assert!(check.checked > 150, "only {} were checked", check.checked);
    assert!(check.lacking.iter().all(|name| name.starts_with("tf2_msgs/")), "{:?}", check.lacking);
}

#[test]
fn constants_have_their_values_and_types() {
    use test_msgs::{Constants, Strings};
    assert_eq!(
        (Constants::BOOL_CONST, Constants::BYTE_CONST, Constants::CHAR_CONST),
        (true, 50u8, 100u8)
    );
    assert_eq!((Constants::FLOAT32_CONST, Constants::INT64_CONST), (1.125f32, -40_000_000i64));
    assert_eq!(Strings::STRING_CONST, "Hello world!");
}
