//! Redis Streams. A topic is the stream at that key, and an event's lease is its idle time in the
//! group's list of pending entries, which the server measures.

mod pool;

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use bytes::Bytes;
use redis::aio::MultiplexedConnection;
use redis::streams::{
    StreamClaimReply, StreamId, StreamInfoGroupsReply, StreamPendingCountReply, StreamReadReply,
};
use redis::{RedisResult, Value, cmd, pipe};
use tokio::time::Instant;

use self::pool::Pool;
use crate::Owner;
use crate::server::{LEASE, Member, POLL, Result, Server, Verdict};

const FIELD: &str = "event";
const LEASE_MS: u64 = LEASE.as_millis() as u64;

pub struct Redis {
    pool: Rc<Pool>,
    node: String,
    owner: Owner,
}

pub struct Reader {
    pool: Rc<Pool>,
    topic: String,
    group: String,
    /// Leases do not go by name. So a node's members share one, and no dead names pile up.
    name: String,
    /// When to look for leases that have run out.
    next_search: Cell<Instant>,
    owner: Owner,
}

impl Redis {
    pub fn open(url: &str, login: Option<&str>, node: String, owner: Owner) -> Result<Self> {
        Ok(Self { pool: Rc::new(Pool::new(url, login)?), node, owner })
    }
}

impl Server for Redis {
    const NAME: &str = "Redis";
    /// The server's default `proto-max-bulk-len`.
    const LIMIT: usize = 512;

    type Member = Reader;

    async fn make(&self, topic: &str) -> Result {
        // Only the making of a group makes an empty stream. No real group has this name.
        let mut make = pipe();
        make.atomic().cmd("XGROUP").arg(("CREATE", topic, "+", "$", "MKSTREAM"));
        make.cmd("XGROUP").arg(("DESTROY", topic, "+"));
        self.pool.with(async |redis| make.exec_async(redis).await).await
    }

    async fn store(&self, topic: &str, events: &[Bytes]) -> Result {
        let mut add = pipe();
        for event in events {
            add.cmd("XADD").arg((topic, "*", FIELD, &event[..]));
        }
        self.pool.with(async |redis| add.exec_async(redis).await).await
    }

    fn member(&self, topic: &str, group: &str) -> Reader {
        Reader {
            pool: self.pool.clone(),
            topic: topic.into(),
            group: group.into(),
            name: self.node.clone(),
            next_search: Cell::new(Instant::now()),
            owner: self.owner,
        }
    }
}

impl Reader {
    async fn expired(
        &self,
        redis: &mut MultiplexedConnection,
        most: usize,
    ) -> RedisResult<Vec<StreamId>> {
        if Instant::now() < self.next_search.get() {
            return Ok(Vec::new());
        }
        let mut find = cmd("XPENDING");
        find.arg((&self.topic, &self.group, "IDLE", LEASE_MS, "-", "+", most));
        let found: StreamPendingCountReply = find.query_async(redis).await?;
        let ids: Vec<_> = found.ids.into_iter().map(|pending| pending.id).collect();
        if ids.is_empty() {
            self.next_search.set(Instant::now() + POLL);
            return Ok(Vec::new());
        }
        // Of members that race for one, the first makes it too young for the others.
        let mut claim = cmd("XCLAIM");
        claim.arg((&self.topic, &self.group, &self.name, LEASE_MS, ids));
        Ok(claim.query_async::<StreamClaimReply>(redis).await?.ids)
    }

    async fn fresh(
        &self,
        redis: &mut MultiplexedConnection,
        most: usize,
    ) -> RedisResult<Vec<StreamId>> {
        let mut read = cmd("XREADGROUP");
        read.arg(("GROUP", &self.group, &self.name, "COUNT", most));
        read.arg(("BLOCK", POLL.as_millis() as u64, "STREAMS", &self.topic, ">"));
        let streams: Option<StreamReadReply> = read.query_async(redis).await?;
        Ok(streams.into_iter().flat_map(|read| read.keys).flat_map(|stream| stream.ids).collect())
    }

    /// The first entry that some group is not done with.
    async fn floor(&self, redis: &mut MultiplexedConnection) -> RedisResult<Option<(u64, u64)>> {
        let info: StreamInfoGroupsReply =
            cmd("XINFO").arg(("GROUPS", &self.topic)).query_async(redis).await?;
        let mut floors = Vec::new();
        for group in info.groups {
            let (time, count) = place(&group.last_delivered_id);
            floors.push((time, count.saturating_add(1)));
            // Asked second, so an entry that is delivered in between is past the floor above.
            let mut first = cmd("XPENDING");
            first.arg((&self.topic, &group.name, "-", "+", 1));
            let first: StreamPendingCountReply = first.query_async(redis).await?;
            floors.extend(first.ids.iter().map(|pending| place(&pending.id)));
        }
        Ok(floors.into_iter().min())
    }
}

/// The value of [`FIELD`] if an entry has no other, and else all its fields as a JSON object.
fn event(fields: HashMap<String, Value>) -> Bytes {
    let bytes = |(name, value)| {
        if let Value::BulkString(bytes) = value { Some((name, bytes)) } else { None }
    };
    let mut fields: BTreeMap<_, _> = fields.into_iter().filter_map(bytes).collect();
    if fields.len() == 1
        && let Some(event) = fields.remove(FIELD)
    {
        return event.into();
    }
    let mut json = vec![b'{'];
    for (name, value) in fields {
        json.extend((json.len() > 1).then_some(b','));
        json.extend(format!("{}:", serde_json::Value::from(name)).into_bytes());
        match String::from_utf8(value) {
            // A field has no type, and `007` is no number.
            Ok(text) => json.extend(serde_json::Value::from(text).to_string().into_bytes()),
            Err(other) => tactus_model::push_value(&mut json, other.as_bytes()),
        }
    }
    json.push(b'}');
    json.into()
}

/// The two numbers of an entry's id.
fn place(id: &str) -> (u64, u64) {
    let parse = |(time, count): (&str, &str)| Some((time.parse().ok()?, count.parse().ok()?));
    id.split_once('-').and_then(parse).unwrap_or_default()
}

impl Member for Reader {
    type Id = String;

    async fn join(&self) -> Result {
        let mut create = cmd("XGROUP");
        create.arg(("CREATE", &self.topic, &self.group, "0", "MKSTREAM"));
        let create = async |redis: &mut _| match create.exec_async(redis).await {
            Err(error) if error.code() == Some("BUSYGROUP") => Ok(()),
            other => other,
        };
        self.pool.with(create).await
    }

    async fn take(&self, most: usize) -> Result<Vec<(String, Bytes)>> {
        let take = async |redis: &mut _| match self.expired(redis, most).await? {
            none if none.is_empty() => self.fresh(redis, most).await,
            entries => Ok(entries),
        };
        let open = |entry: StreamId| (entry.id, event(entry.map));
        Ok(self.pool.with(take).await?.into_iter().map(open).collect())
    }

    async fn settle(&self, verdict: Verdict, ids: &[String]) -> Result {
        let age = |idle: u64| {
            let mut claim = cmd("XCLAIM");
            claim.arg((&self.topic, &self.group, &self.name, 0, ids, "IDLE", idle, "JUSTID"));
            claim
        };
        let command = match verdict {
            Verdict::Done => cmd("XACK").arg((&self.topic, &self.group, ids)).clone(),
            Verdict::Held => age(0),
            Verdict::Returned => age(LEASE_MS),
        };
        self.pool.with(async |redis| command.exec_async(redis).await).await
    }

    fn notes(&self, id: &String) -> Vec<(String, Bytes)> {
        vec![("id".into(), id.clone().into())]
    }

    async fn trim(&self) -> Result {
        if self.owner == Owner::Others {
            return Ok(());
        }
        let trim = async |redis: &mut _| {
            let Some((time, count)) = self.floor(redis).await? else { return Ok(()) };
            let floor = format!("{time}-{count}");
            cmd("XTRIM").arg((&self.topic, "MINID", floor)).exec_async(redis).await
        };
        self.pool.with(trim).await
    }
}
