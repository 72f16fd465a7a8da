//! When each stamp was published on each topic of a chain.

use std::{collections::HashMap, time::Duration};

#[derive(Clone, Copy)]
pub struct Sighting {
    pub stamp: i64,
    pub published: Duration,
}

pub struct Chain {
    topics: Vec<Topic>,
    /// Messages of the first topic that were published after this are not followed.
    end: Duration,
}

#[derive(Default)]
struct Topic {
    /// The first time that each stamp was published.
    times: HashMap<i64, Duration>,
    repeated: usize,
    last_stamp: Option<i64>,
}

pub struct Summary {
    /// The messages that came through.
    pub count: usize,
    pub dropped: usize,
    /// The median, the 99th percentile and the worst.
    pub times: [Option<Duration>; 3],
}

impl Chain {
    pub fn new(topics: usize) -> Self {
        Self { topics: (0..topics).map(|_| Topic::default()).collect(), end: Duration::MAX }
    }

    pub fn add(&mut self, index: usize, Sighting { stamp, published }: Sighting) {
        let topic = &mut self.topics[index];
        if index > 0 || published <= self.end {
            topic.repeated += usize::from(topic.times.contains_key(&stamp));
            topic.times.entry(stamp).or_insert(published);
            topic.last_stamp = Some(stamp);
        }
    }

    pub fn close(&mut self, end: Duration) {
        self.end = end;
    }

    pub fn seen(&self, index: usize) -> usize {
        self.topics[index].times.len()
    }

    pub fn repeated(&self, index: usize) -> usize {
        self.topics[index].repeated
    }

    /// Whether the last message that is followed has come through.
    pub fn is_complete(&self) -> bool {
        let has_come = |stamp| self.topics.iter().all(|topic| topic.times.contains_key(&stamp));
        self.topics[0].last_stamp.is_none_or(has_come)
    }

    /// Each stamp of the first topic, with its times for as far as it got.
    pub fn ways(&self) -> impl Iterator<Item = (i64, Vec<Duration>)> {
        let way = |stamp| self.topics.iter().map_while(move |it| it.times.get(stamp).copied());
        self.topics[0].times.keys().map(move |stamp| (*stamp, way(stamp).collect()))
    }

    /// From a topic to the next.
    pub fn hop(&self, index: usize) -> Summary {
        self.between(index, index + 1)
    }

    pub fn total(&self) -> Summary {
        self.between(0, self.topics.len() - 1)
    }

    /// The longest that any message has taken so far.
    pub fn longest(&self) -> Duration {
        let time = |(_, way): (_, Vec<Duration>)| way[way.len() - 1].saturating_sub(way[0]);
        self.ways().map(time).max().unwrap_or_default()
    }

    fn between(&self, from: usize, to: usize) -> Summary {
        let (mut times, mut dropped) = (Vec::new(), 0);
        for (_, way) in self.ways().filter(|(_, way)| way.len() > from) {
            match way.get(to) {
                // Messages from another machine may overtake each other.
                Some(end) => times.push(end.saturating_sub(way[from])),
                None => dropped += 1,
            }
        }
        times.sort_unstable();
        let rank = |percent: usize| (times.len() * percent).div_ceil(100).wrapping_sub(1);
        Summary {
            count: times.len(),
            dropped,
            times: [50, 99, 100].map(|it| times.get(rank(it)).copied()),
        }
    }
}
