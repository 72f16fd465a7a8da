//! rosbag2's sqlite3 files, which were its default up to Humble.

use std::{
    collections::{BTreeMap, VecDeque},
    os::unix::ffi::OsStrExt,
    path::Path,
};

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, OpenFlags, Row, config::DbConfig};

use super::{
    channel::{Channel, Schema},
    file::{Cursor, Listing, Wanted},
    qos,
};

pub const MAGIC: &[u8] = b"SQLite format 3\0";

const DAMAGED: &str = "it is damaged, or no ROS 2 bag; `sqlite3 FILE .recover` may save some of it";

pub fn open(path: &Path) -> Result<Connection> {
    let path = path.canonicalize()?;
    let escaped: String =
        path.as_os_str().as_bytes().iter().map(|it| format!("%{it:02x}")).collect();
    // Otherwise SQLite may write files beside it. A killed recorder's last messages are in its log.
    let mut log = path.clone();
    log.as_mut_os_string().push("-wal");
    let uri = format!("file:{escaped}?immutable={}", !log.exists());
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    let database = Connection::open_with_flags(uri, flags)?;
    // A view in a table's place could compute without end.
    database.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW, false)?;
    Ok(database)
}

fn rows<T>(
    database: &Connection,
    query: &str,
    read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
) -> Result<Vec<T>> {
    let all = database.prepare(query).and_then(|mut it| it.query_map([], read)?.collect());
    all.context(DAMAGED)
}

pub fn listing(database: &Connection) -> Result<Listing> {
    let query =
        "SELECT topic_id, count(*), min(timestamp), max(timestamp) FROM messages GROUP BY 1";
    let counts: BTreeMap<i64, [i64; 3]> =
        rows(database, query, |it| Ok((it.get(0)?, [it.get(1)?, it.get(2)?, it.get(3)?])))?
            .into_iter()
            .collect();
    let times = || counts.values().flat_map(|[_, first, last]| [time(*first), time(*last)]);
    let span = times().min().zip(times().max()).map(<[u64; 2]>::from);

    // Bags have had definitions since Iron, and QoS since Foxy.
    let mut schemas = BTreeMap::new();
    if database.table_exists(None, "message_definitions").context(DAMAGED)? {
        let query =
            "SELECT topic_type, encoding, encoded_message_definition FROM message_definitions";
        schemas.extend(rows(database, query, |it| {
            Ok((it.get::<_, String>(0)?, (it.get::<_, String>(1)?, it.get::<_, String>(2)?)))
        })?);
    }
    let channels = rows(database, "SELECT * FROM topics", |it| {
        let (id, name): (i64, String) = (it.get("id")?, it.get("type")?);
        let (encoding, text) = schemas.get(&name).cloned().unwrap_or_default();
        let channel = Channel {
            topic: it.get("name")?,
            encoding: it.get("serialization_format")?,
            schema: Some(Schema { name, encoding, data: text.into() }),
            metadata: [(qos::KEY.into(), it.get(qos::KEY).unwrap_or_default())].into(),
            is_ours: false,
        };
        Ok((id, channel, counts.get(&id).map_or(0, |[count, ..]| *count as u64)))
    })?;
    let orphan = counts.keys().find(|id| !channels.iter().any(|(known, ..)| known == *id));
    ensure!(orphan.is_none(), "it has messages on a topic that it does not define");
    Ok(Listing { channels, span, is_cut: false })
}

fn time(timestamp: i64) -> u64 {
    timestamp.try_into().unwrap_or(0)
}

/// Equal times keep the order in which they were written.
pub struct Messages {
    database: Connection,
    wanted: Wanted,
    /// The time, row and topic of the next few that are wanted.
    next: VecDeque<[i64; 3]>,
    /// The time and row of the last that has been listed.
    listed: Option<[i64; 2]>,
    data: Vec<u8>,
}

impl Messages {
    pub fn new(database: Connection, wanted: Wanted) -> Self {
        let listed = Some([i64::MIN; 2]);
        Self { database, wanted, next: VecDeque::new(), listed, data: Vec::new() }
    }
}

impl Cursor for Messages {
    fn next_time(&mut self) -> Result<Option<u64>> {
        while let Some([after, row]) = self.listed.filter(|_| self.next.is_empty()) {
            let query = format!(
                "SELECT timestamp, id, topic_id FROM messages \
                 WHERE (timestamp, id) > ({after}, {row}) ORDER BY 1, 2 LIMIT 4096"
            );
            let page = rows(&self.database, &query, |it| Ok([it.get(0)?, it.get(1)?, it.get(2)?]))?;
            self.listed = page.last().map(|&[at, row, _]| [at, row]);
            // Only a damaged index goes back, and it would do so for ever.
            ensure!(self.listed.is_none_or(|last| last > [after, row]), DAMAGED);
            self.next.extend(page.into_iter().filter(|&[at, _, id]| self.wanted.has(id, time(at))));
        }
        Ok(self.next.front().map(|&[at, ..]| time(at)))
    }

    fn take(&mut self) -> Result<(i64, &[u8])> {
        let [_, row, topic] = self.next.pop_front().context("it has no more messages")?;
        let query = self.database.prepare_cached("SELECT data FROM messages WHERE id = ?");
        self.data =
            query.and_then(|mut it| it.query_row([row], |it| it.get(0))).context(DAMAGED)?;
        Ok((topic, &self.data))
    }
}
