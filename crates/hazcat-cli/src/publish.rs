//! `hazcat pub`.

use std::{
    fs,
    path::PathBuf,
    time::{Instant, SystemTime},
};

use anyhow::{Context, Result};
use hazcat::{Header, Image, Info, Kind, MessageType};
use hazcat_cdr::{DynamicType, Value};

use crate::{interrupt::Interrupt, options, outlet, picture, topics, values};

/// Publish a value, an image file, a file's bytes or text, again and again
#[derive(clap::Args)]
#[command(after_help = "Examples:
  hazcat pub /cmd_vel --type geometry_msgs/msg/Twist --value '{linear: {x: 0.5}}' --count 1
  hazcat pub /camera/image --image photo.png --rate 30 --domain cuda
  hazcat pub /chatter --text hello --count 1 --wait-for-subscribers")]
pub struct Args {
    #[arg(value_parser = options::topic)]
    topic: String,
    #[command(flatten)]
    content: Content,
    /// The ROS type of --value. The default is the type that the topic has
    #[arg(long = "type", value_name = "TYPE", conflicts_with_all = ["image", "file", "text"])]
    type_name: Option<String>,
    /// Messages a second
    #[arg(short, long, value_name = "HZ", default_value = "1", value_parser = options::positive)]
    rate: f64,
    /// Stop after so many messages
    #[arg(short = 'n', long, value_name = "N", value_parser = options::count)]
    count: Option<u64>,
    /// The header's frame id
    #[arg(long)]
    frame_id: Option<String>,
    #[command(flatten)]
    outlet: outlet::Options,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Content {
    /// A message's fields. Those that are left out get their defaults
    #[arg(long, value_name = "YAML", allow_hyphen_values = true)]
    value: Option<String>,
    /// A PNG or JPEG, to publish as an `Image`
    #[arg(long, value_name = "FILE")]
    image: Option<PathBuf>,
    /// Any file, to publish as `[u8]`
    #[arg(long)]
    file: Option<PathBuf>,
    /// Text, to publish as `[u8]`
    #[arg(long, allow_hyphen_values = true)]
    text: Option<String>,
}

/// What is published each time.
enum Source {
    /// A type, with the info and the body.
    Bytes(MessageType, Vec<u8>, Vec<u8>),
    /// With whether the value's own `header` needs the time.
    Value(Box<DynamicType>, Value<'static>, bool),
}

impl Args {
    pub fn run(self) -> Result<()> {
        let mut header = Header::default();
        header.set_frame_id(self.frame_id.as_deref().unwrap_or_default())?;
        let stage = self.outlet.open("hazcat_pub")?;
        let mut source = self.source(&stage)?;
        let message_type = match &source {
            Source::Bytes(message_type, ..) => message_type,
            Source::Value(of, ..) => of.message_type(),
        };

        let interrupt = Interrupt::catch()?;
        let mut outlet = stage.outlet(&self.topic, message_type, 0)?;
        stage.await_subscribers(vec![&outlet], &interrupt)?;
        let (mut start, mut since) = (Instant::now(), 0.0);
        for _ in 0..self.count.unwrap_or(u64::MAX) {
            // After a stop, it goes on at its rate and does not catch up in a burst.
            if start.elapsed().as_secs_f64() > since / self.rate + 1.0 {
                (start, since) = (Instant::now(), 0.0);
            }
            interrupt.sleep_until(start, since / self.rate)?;
            let now = SystemTime::UNIX_EPOCH.elapsed()?;
            header.set_stamp(now.as_nanos() as i64);
            match &mut source {
                Source::Bytes(_, info, body) => {
                    outlet.send((header.clone(), info.clone(), body), &interrupt)?;
                }
                Source::Value(of, value, needs_time) => {
                    if *needs_time {
                        let stamp =
                            [("sec", now.as_secs().into()), ("nanosec", now.subsec_nanos().into())];
                        values::set(
                            value,
                            &[header_field(of).unwrap_or_default(), "stamp"],
                            Value::record(stamp),
                        );
                    }
                    let parts = values::encode(of, value)?;
                    let header =
                        if header_field(of).is_some() { parts.header } else { header.clone() };
                    outlet.send((header, parts.info, &parts.body), &interrupt)?;
                }
            }
            since += 1.0;
        }
        Ok(())
    }

    fn source(&self, stage: &outlet::Stage) -> Result<Source> {
        let bytes = |bytes| Source::Bytes(<[u8]>::message_type(), Vec::new(), bytes);
        Ok(match &self.content {
            Content { value: Some(yaml), .. } => self.value(yaml, stage)?,
            Content { image: Some(file), .. } => {
                let (image, pixels) = picture::load(file)
                    .with_context(|| format!("cannot read {file:?} as a PNG or JPEG"))?;
                let mut info = Vec::new();
                image.encode(&mut info);
                Source::Bytes(Image::message_type(), info, pixels)
            }
            Content { file: Some(file), .. } => {
                bytes(fs::read(file).with_context(|| format!("cannot read {file:?}"))?)
            }
            Content { text, .. } => bytes(text.clone().unwrap_or_default().into()),
        })
    }

    fn value(&self, yaml: &str, stage: &outlet::Stage) -> Result<Source> {
        let (mut value, topic) = (values::parse(yaml)?, &self.topic);
        let announced = topics::type_of(&stage.survey()?, topic);
        let of = match (&self.type_name, &announced) {
            (Some(name), announced) => values::named(name, announced.as_ref())?,
            (None, Some(announced)) => values::of(announced)?,
            (None, None) => {
                anyhow::bail!("{topic} has no type yet; give --type, or start a node that uses it")
            }
        };
        let field = header_field(&of);
        // As with `ros2 topic pub`, this asks for the time.
        if let Some(field) = field.filter(|it| value.get(it) == Some(&"auto".into())) {
            values::set(&mut value, &[field], Value::record([]));
        }
        if let Some((field, frame_id)) = field.zip(self.frame_id.clone()) {
            values::set(&mut value, &[field, "frame_id"], frame_id.into());
        }
        // Now, so that a wrong value never joins the topic.
        values::encode(&of, &value)?;
        let needs_time =
            field.is_some_and(|it| value.get(it).and_then(|it| it.get("stamp")).is_none());
        Ok(Source::Value(Box::new(of), value, needs_time))
    }
}

/// The name of the record's first field, if that is a `std_msgs/Header`.
fn header_field(of: &DynamicType) -> Option<&str> {
    of.schema().filter(|schema| schema.has_header()).map(|schema| &*schema.root().fields[0].name)
}
