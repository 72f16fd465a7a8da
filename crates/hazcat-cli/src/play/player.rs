//! A bag's channels as publishers. No topic's trouble stops another's.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use hazcat::{Header, Kind, MessageType, Survey};
use hazcat_cdr::Mapping;
use indicatif::ProgressBar;

use crate::{
    bag::{channel, reader::Bag},
    interrupt::{Interrupt, Signalled},
    outlet::{Outlet, Stage},
    output::notice,
    topics,
};

/// A channel that is played.
struct Track {
    topic: String,
    /// `None` for plain bytes.
    mapping: Option<Mapping>,
    message_type: MessageType,
}

/// A topic that is played. Its publisher changes if its channels' types differ.
#[derive(Default)]
pub struct Voice {
    outlet: Option<(Outlet, MessageType)>,
    /// How many messages a late subscriber gets.
    pub history: usize,
    /// How many messages the bag has for it.
    pub expected: u64,
    pub played: u64,
    pub skipped: u64,
    is_mended: bool,
}

pub struct Player<'a> {
    bag: &'a Bag,
    stage: &'a Stage,
    interrupt: &'a Interrupt,
    /// By their index in the bag.
    tracks: BTreeMap<usize, Track>,
    pub voices: BTreeMap<String, Voice>,
}

impl<'a> Player<'a> {
    /// Joins the topics, which `names` gives for each channel that is to be played, and waits for
    /// subscribers if the user asked for that.
    pub fn start(
        bag: &'a Bag,
        names: &BTreeMap<usize, String>,
        stage: &'a Stage,
        interrupt: &'a Interrupt,
    ) -> Result<Self> {
        let mut player =
            Self { bag, stage, interrupt, tracks: BTreeMap::new(), voices: BTreeMap::new() };
        for (&index, name) in names {
            let ((channel, count), voice) =
                (&bag.channels[index], player.voices.entry(name.clone()).or_default());
            voice.expected = voice.expected.saturating_add(*count);
            voice.history = voice.history.max(channel.history());
        }
        let survey = stage.survey()?;
        let mut tracks = player.tracks(names, &survey);
        // A number from a ROS bag can also be played serialised. If the player is to wait for
        // subscribers anyway, it lets them choose.
        let is_open = |(index, track): &(&usize, &Track)| {
            let is_number = track.message_type.is_single() && track.message_type.schema().is_some();
            let is_free = topics::type_of(&survey, &track.topic).is_none();
            is_number && is_free && stage.waits && bag.channels[**index].1 > 0
        };
        let open =
            BTreeSet::from_iter(tracks.iter().filter(is_open).map(|(_, it)| it.topic.clone()));
        let later = tracks.extract_if(.., |_, track| open.contains(&track.topic));
        let later = BTreeMap::from_iter(later.map(|(index, track)| (index, track.topic)));
        player.advertise(tracks);
        if !open.is_empty() {
            let _placeholders = stage.await_choice(&open, interrupt)?;
            let tracks = player.tracks(&later, &stage.survey()?);
            player.advertise(tracks);
        }
        let heard = player.voices.values().filter(|voice| voice.expected > 0);
        stage.await_subscribers(
            heard.filter_map(|it| Some(&it.outlet.as_ref()?.0)).collect(),
            interrupt,
        )?;
        Ok(player)
    }

    /// The topic of a channel, if that is played.
    pub fn voice(&self, channel: usize) -> Option<&Voice> {
        self.voices.get(&self.tracks.get(&channel)?.topic)
    }

    fn tracks(
        &mut self,
        names: &BTreeMap<usize, String>,
        survey: &Survey,
    ) -> BTreeMap<usize, Track> {
        let mut tracks = BTreeMap::new();
        for (&index, topic) in names {
            let in_use = topics::type_of(survey, topic);
            match channel::mapping(&self.bag.channels[index].0, in_use.as_ref()) {
                Ok(mapping) => {
                    let message_type = mapping.as_ref().map(|it| it.message_type().clone());
                    let message_type = message_type.unwrap_or_else(|| {
                        notice(format_args!("{topic:?} has no ROS 2 type, so it plays as [u8]"));
                        <[u8]>::message_type()
                    });
                    tracks.insert(index, Track { topic: topic.clone(), mapping, message_type });
                }
                Err(error) => self.refuse(index, topic, &error),
            }
        }
        tracks
    }

    fn refuse(&mut self, channel: usize, topic: &str, error: &anyhow::Error) {
        notice(format_args!("skipping {topic:?}: {error}"));
        let (voice, count) =
            (self.voices.entry(topic.into()).or_default(), self.bag.channels[channel].1);
        voice.expected = voice.expected.saturating_sub(count);
        voice.skipped = voice.skipped.saturating_add(count);
    }

    fn advertise(&mut self, tracks: BTreeMap<usize, Track>) {
        // Topics without messages come first, so that a recorder which has found the others has
        // found them too.
        let mut tracks = Vec::from_iter(tracks);
        tracks.sort_by_key(|(index, track)| {
            (self.voices[&track.topic].expected > 0, self.bag.channels[*index].1 == 0)
        });
        for (index, track) in tracks {
            let voice = self.voices.entry(track.topic.clone()).or_default();
            match voice.outlet.is_none().then(|| voice.outlet_for(&track, self.stage).map(drop)) {
                Some(Err(error)) => self.refuse(index, &track.topic, &error.into()),
                _ => _ = self.tracks.insert(index, track),
            }
        }
    }

    /// It fails only for a signal. A message that cannot be played is counted.
    pub fn send(&mut self, channel: usize, data: &[u8], bar: &ProgressBar) -> Result<()> {
        let track = &self.tracks[&channel];
        let (topic, voice) = (&track.topic, self.voices.entry(track.topic.clone()).or_default());
        let mut send = || {
            let data = self.bag.channels[channel].0.unpacked(data)?;
            let parts = track.mapping.as_ref().map(|mapping| mapping.read(&data)).transpose()?;
            if let Some(mended) =
                parts.as_ref().and_then(|it| it.mended).filter(|_| !voice.is_mended)
            {
                bar.suspend(|| notice(format_args!("{topic}: {mended}")));
                voice.is_mended = true;
            }
            let message = match &parts {
                Some(parts) => (parts.header.clone(), parts.info.clone(), &*parts.body),
                None => (Header::default(), Vec::new(), &*data),
            };
            voice.outlet_for(track, self.stage)?.send(message, self.interrupt)
        };
        match send() {
            Ok(()) => voice.played += 1,
            Err(error) if error.is::<Signalled>() => return Err(error),
            Err(error) => {
                if voice.skipped == 0 {
                    bar.suspend(|| notice(format_args!("skipping a message on {topic}: {error}")));
                }
                voice.skipped += 1;
            }
        }
        Ok(())
    }
}

impl Voice {
    fn outlet_for(&mut self, track: &Track, stage: &Stage) -> hazcat::Result<&mut Outlet> {
        let of = &track.message_type;
        self.outlet.take_if(|(_, known)| (&*known, known.schema()) != (of, of.schema()));
        let (outlet, _) = match &mut self.outlet {
            Some(outlet) => outlet,
            none => none.insert((stage.outlet(&track.topic, of, self.history)?, of.clone())),
        };
        Ok(outlet)
    }
}
