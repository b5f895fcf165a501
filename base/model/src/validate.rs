//! Turns the text of a workflow file into a [`Plan`], or says what is wrong with it.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::identity;
use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use serde::de::DeserializeOwned;

use crate::class::BEST_EFFORT;
use crate::cluster::Labels;
use crate::file::{RetryTable, StageTable, WorkflowFile};
use crate::graph::{Exits, wire};
use crate::mistake::Mistake;
use crate::plan::{Function, Library, Located, Packages, Plan, Retry, Stage};
use crate::queue::{Delivery, Order, Queue, Terms};
use crate::quota::{Quota, SECRET_NAMES, is_secret_name};
use crate::spanned::Spanned;
use crate::units::{Size, Time, show_size};

/// The most bytes in a workflow file or the node file.
pub const MAX_FILE_SIZE: usize = 1 << 20;
const MAX_STAGES: usize = 1000;
const MAX_CONNECTORS: usize = 64;
const MAX_NAME: usize = 63;
const MAX_BODY: usize = 2 << 30;
const MAX_QUEUE_BYTES: usize = 64 << 30;
const MAX_WORKERS: usize = 1024;
const MAX_ENV_SIZE: usize = 64 << 10;
const MAX_STEPS: usize = 1_000_000;
const MAX_ATTEMPTS: usize = 1000;
const DAY: Duration = Duration::from_secs(24 * 3600);
const MAX_TIME: Duration = DAY.saturating_mul(365);
const MAX_KEEP: Duration = DAY.saturating_mul(36_525);
const ARCHITECTURES: &[&str] =
    &["x86_64", "aarch64", "riscv64", "loongarch64", "powerpc64", "s390x"];

/// Whether `text` may name a workflow or a stage. Such a name is safe in a URL, a path and a header.
pub fn is_name(text: &str) -> bool {
    text.len() <= MAX_NAME
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_')
}

/// Whether `text` may name a topic of a node.
pub fn is_topic_name(text: &str) -> bool {
    text.len() <= 200
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
}

/// What [`is_topic_name`] asks.
pub const TOPIC_NAMES: &str = "use up to 200 letters, digits and `_-.`, from a letter or digit";

impl Plan {
    /// Reads and checks a workflow file.
    pub fn parse(source: &str) -> Result<Self, Mistake> {
        let file: WorkflowFile = read_toml(source)?;
        if file.stage.is_empty() {
            let help = "add a [[stage]] with a `name` and one of `dlf`, `wasm`, `spawn`, `python` and `lambda`";
            return Err(Mistake::new(file.name.span(), "the workflow has no stage", help));
        }
        if let Some(extra) = file.stage.get(MAX_STAGES) {
            let cause = format!("the workflow has more than {MAX_STAGES} stages");
            return Err(Mistake::new(extra.span(), cause, "split it into several workflows"));
        }
        let usual = Located { value: BEST_EFFORT.to_owned(), span: file.name.span() };
        let class = file.qos.map_or(usual, |qos| locate(qos, identity));
        let max_body = size(file.max_body, "max_body", 1..=MAX_BODY)?;
        let bytes = size(file.queue.bytes, "bytes", max_body.unwrap_or(1)..=MAX_QUEUE_BYTES)?;
        let max_body = max_body.unwrap_or(bytes.unwrap_or(usize::MAX).min(64 << 20));
        let (mut stages, mut exits) = (Vec::new(), Vec::new());
        for mut table in file.stage.into_iter().map(Spanned::into_inner) {
            exits.push(Exits {
                name: table.name.span(),
                next: table.next.take(),
                catch: table.catch.take(),
            });
            // A worker that went straight on would pass the backend by.
            table.isolate |= file.via.is_some();
            stages.push(stage(table, &class, max_body, &stages)?);
        }
        let is_chain = exits.iter().all(Exits::is_empty);
        let segments = wire(&mut stages, exits, is_chain)?;
        let mut warm = count(file.warm, "warm", 0..=MAX_WORKERS)?;
        let concurrency =
            count(file.concurrency, "concurrency", warm.unwrap_or(0).max(1)..=MAX_WORKERS)?;
        let singleton = file.singleton.filter(|singleton| *singleton.get_ref());
        if let Some(singleton) = &singleton
            && warm.replace(1).is_some_and(|warm| warm != 1)
        {
            let cause = "a singleton has exactly one worker, which never idles";
            return Err(Mistake::new(singleton.span(), cause, "remove `warm`"));
        }
        if let Some(via) = file.via.as_ref().filter(|_| file.delivery == Delivery::AtMostOnce) {
            let cause = "a backend hands an event out again, which at-most-once delivery forbids";
            return Err(Mistake::new(via.span(), cause, "remove `via` or `delivery`"));
        }
        if let Some(channel) = file.channel.as_ref().filter(|_| file.via.is_some()) {
            let cause = "events that go through a backend use no channel";
            return Err(Mistake::new(channel.span(), cause, "remove `via` or `channel`"));
        }
        if file.trigger.len() + file.sink.len() > MAX_CONNECTORS {
            let cause = format!("the workflow has more than {MAX_CONNECTORS} triggers and sinks");
            return Err(Mistake::new(
                file.name.span(),
                cause,
                "use a wildcard, or several workflows",
            ));
        }
        let triggers = file.trigger.into_iter().map(|table| table.check(file.name.get_ref()));
        let triggers = triggers.collect::<Result<Vec<_>, _>>()?;
        let mut known = BTreeSet::new();
        if let Some(twin) =
            triggers.iter().find(|it| !known.insert((it.value.source.to_string(), &it.value.on)))
        {
            return Err(Mistake::new(
                twin.span.clone(),
                "an earlier trigger listens to the same",
                "remove one of them",
            ));
        }
        let sinks =
            file.sink.into_iter().map(|table| table.check(&stages)).collect::<Result<_, _>>()?;
        let by_default = if file.deadline.is_some() { Order::Deadline } else { Order::Fifo };
        Ok(Self {
            name: name(file.name)?,
            class,
            deadline: time(file.deadline)?,
            timeout: time(file.timeout)?.unwrap_or(Duration::from_secs(30)),
            max_body,
            concurrency,
            rate: file.rate,
            queue: Queue {
                depth: count(file.queue.depth, "depth", 1..=1 << 20)?.unwrap_or(1024),
                bytes: bytes.unwrap_or((4 * max_body).max(1 << 30)),
                order: file.queue.order.unwrap_or(by_default),
                full: file.queue.full,
            },
            require: file.require,
            singleton: singleton.is_some(),
            warm,
            idle: time(file.idle)?.unwrap_or(Duration::from_secs(30)),
            max_steps: count(file.max_steps, "max_steps", 1..=MAX_STEPS)?.unwrap_or(MAX_STAGES)
                as u32,
            max_age: time(file.max_age)?,
            auth: file
                .auth
                .map(|auth| secret(auth.secret.span(), auth.secret.into_inner()))
                .transpose()?,
            via: file.via.map(name).transpose()?,
            channel: file.channel.map(Spanned::into_inner).unwrap_or_default(),
            terms: Terms {
                delivery: file.delivery,
                keep_succeeded: time_within(file.keep.succeeded, MAX_KEEP)?.unwrap_or(DAY),
                keep_failed: time_within(file.keep.failed, MAX_KEEP)?.unwrap_or(DAY * 14),
            },
            is_chain,
            segments,
            stages,
            triggers,
            sinks,
        })
    }
}

pub(crate) fn read_toml<T: DeserializeOwned>(source: &str) -> Result<T, Mistake> {
    if source.len() > MAX_FILE_SIZE {
        let cause = format!("the file is larger than {}", show_size(MAX_FILE_SIZE));
        return Err(Mistake::new(0..0, cause, "move data into files of its own"));
    }
    Ok(toml::from_str(source)?)
}

fn stage(
    mut table: StageTable,
    class: &Located<String>,
    max_body: usize,
    earlier: &[Stage],
) -> Result<Stage, Mistake> {
    let (at_name, quota) = (table.name.span(), quota(&mut table, max_body)?);
    let name = name(table.name)?;
    if earlier.iter().any(|stage| stage.name == name) {
        let cause = format!("two stages are named `{name}`");
        return Err(Mistake::new(at_name, cause, "give each stage its own name"));
    }

    let mut functions: Vec<_> = [
        table.dlf.map(|value| locate(value, Function::Dlf)),
        table.wasm.map(|value| locate(value, Function::Wasm)),
        table.spawn.map(|value| locate(value, |words| Function::Spawn(words.0))),
        table.python.map(|value| locate(value, Function::Python)),
        table.lambda.map(|value| locate(value, |words| Function::Lambda(words.0))),
    ]
    .into_iter()
    .flatten()
    .collect();
    functions.sort_by_key(|function| function.span.start);
    let Some(function) = functions.pop() else {
        let cause = format!("stage `{name}` has no function");
        return Err(Mistake::new(
            at_name,
            cause,
            "add one of `dlf`, `wasm`, `spawn`, `python` and `lambda`",
        ));
    };
    if let Some(other) = functions.first() {
        let kinds = (other.value.kind(), function.value.kind());
        let cause = format!("stage `{name}` has both `{}` and `{}`", kinds.0, kinds.1);
        return Err(Mistake::new(function.span, cause, "start another [[stage]] for this one"));
    }
    check_function(&function)?;
    if let Some(container) = &table.container
        && !matches!(function.value, Function::Spawn(_))
    {
        return Err(Mistake::new(
            container.span(),
            "only a `spawn` stage can run in a container",
            "remove it",
        ));
    }
    let requirements = table.requirements.map(|packages| locate(packages, identity));
    if let Some(packages) = &requirements {
        check_packages(packages, function.value.program().is_some() && table.container.is_none())?;
    }

    let no_files = Located { value: Vec::new(), span: at_name };
    Ok(Stage {
        name,
        function,
        files: table.files.map_or(no_files, |files| locate(files, |words| words.0)),
        requirements,
        env: environment(table.env)?,
        build: table.build,
        class: table.qos.map_or_else(|| class.clone(), |qos| locate(qos, identity)),
        timeout: time(table.timeout)?,
        isolate: table.isolate,
        on: labels(table.on)?,
        quota,
        each: table.each,
        retry: table.retry.map(retry).transpose()?,
        catch: None,
        next: Vec::new(),
        segment: 0,
    })
}

fn quota(table: &mut StageTable, max_body: usize) -> Result<Quota, Mistake> {
    let mut secrets = Vec::new();
    if let Some(names) = table.secrets.take() {
        let span = names.span();
        secrets = names
            .into_inner()
            .0
            .into_iter()
            .map(|name| secret(span.clone(), name))
            .collect::<Result<_, _>>()?;
    }
    if let Some(key) = table.env.keys().find(|key| secrets.contains(key.get_ref())) {
        let cause = format!("`{}` is in both `env` and `secrets`", key.get_ref());
        return Err(Mistake::new(key.span(), cause, "remove one of them"));
    }
    secrets.sort();
    secrets.dedup();
    let log_rate = table.log_rate.take().map(|rate| Spanned::new(rate.span(), rate.into_inner().0));
    // A function may well hold its input, its output and a working copy of each.
    let memory =
        size(table.memory.take(), "memory", 1..=1 << 40)?.unwrap_or((4 * max_body).max(1 << 30));
    Ok(Quota {
        memory,
        processes: count(table.processes.take(), "processes", 1..=1 << 15)?.unwrap_or(512),
        log_rate: size(log_rate, "log_rate", 1..=1 << 30)?.unwrap_or(10 << 20),
        network: table.network,
        secrets,
        container: table.container.clone().map(topic_name).transpose()?,
    })
}

pub(crate) fn secret(span: Range<usize>, name: String) -> Result<String, Mistake> {
    let wrong = Mistake::new(span, format!("{name:?} cannot name a secret"), SECRET_NAMES);
    is_secret_name(&name).then_some(name).ok_or(wrong)
}

pub(crate) fn retry(table: RetryTable) -> Result<Retry, Mistake> {
    let at_limit = table.max_backoff.as_ref().map(Spanned::span).unwrap_or_default();
    let (backoff, limit) = (time(table.backoff)?, time(table.max_backoff)?);
    let backoff = backoff.unwrap_or(Duration::from_millis(10).min(limit.unwrap_or(MAX_TIME)));
    let max_backoff = limit.unwrap_or(backoff.max(Duration::from_secs(10)));
    if max_backoff < backoff {
        return Err(Mistake::new(at_limit, "`max_backoff` is less than `backoff`", "raise it"));
    }
    let attempts = count(table.attempts, "attempts", 1..=MAX_ATTEMPTS)?.unwrap_or(3) as u32;
    Ok(Retry { attempts, backoff, max_backoff })
}

fn check_function(function: &Located<Function>) -> Result<(), Mistake> {
    let wrong = |cause: &str, help: &str| Err(Mistake::new(function.span.clone(), cause, help));
    match &function.value {
        Function::Spawn(words) | Function::Lambda(words)
            if words.first().is_none_or(String::is_empty) =>
        {
            wrong(
                &format!("`{}` names no program", function.value.kind()),
                r#"write it as ["program", "argument"]"#,
            )
        }
        Function::Python(handler) if !is_python_handler(handler) => wrong(
            "this names no Python function",
            r#"write "app:handle" for the function `handle` in app.py"#,
        ),
        Function::Spawn(words) | Function::Lambda(words)
            if words.iter().any(|word| word.contains('\0')) =>
        {
            wrong("a command cannot hold a NUL character", "remove it")
        }
        Function::Dlf(Library::ByArchitecture(paths)) => {
            match paths.keys().find(|key| !ARCHITECTURES.contains(&key.as_str())) {
                Some(key) => wrong(
                    &format!("unknown architecture `{key}`"),
                    &Mistake::suggest(key, ARCHITECTURES),
                ),
                None if paths.is_empty() => wrong("`dlf` names no library", "give it a path"),
                None => Ok(()),
            }
        }
        _ => Ok(()),
    }
}

fn is_python_handler(text: &str) -> bool {
    let is_word = |word: &str| {
        !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "_-".contains(c))
    };
    text.split_once(':').is_some_and(|(module, function)| {
        !module.ends_with(".py") && module.split('.').chain(function.split('.')).all(is_word)
    })
}

fn check_packages(packages: &Located<Packages>, runs_python: bool) -> Result<(), Mistake> {
    let wrong = |cause, help| Err(Mistake::new(packages.span.clone(), cause, help));
    let is_package =
        |word: &String| !word.trim().is_empty() && !word.starts_with('-') && !word.contains('\0');
    match &packages.value {
        _ if !runs_python => {
            wrong("this stage runs no Python of the node's", "remove `requirements`")
        }
        Packages::List(words) if words.is_empty() || !words.iter().all(is_package) => {
            wrong("this is no list of packages", r#"write ["numpy>=2"], and put options in a file"#)
        }
        _ => Ok(()),
    }
}

fn environment(
    table: BTreeMap<Spanned<String>, Spanned<String>>,
) -> Result<BTreeMap<String, String>, Mistake> {
    let mut size = 0;
    for (key, value) in &table {
        let (name, text) = (key.get_ref(), value.get_ref());
        size += name.len() + text.len();
        let (cause, help) = if name.is_empty() || name.contains(['=', '\0']) {
            (format!("{name:?} cannot name a variable"), "use letters, digits and `_`")
        } else if name.starts_with("TACTUS_") {
            (format!("`{name}` starts with `TACTUS_`, which is the node's"), "rename it")
        } else if text.contains('\0') {
            (format!("`{name}` holds a NUL character"), "remove it")
        } else if size > MAX_ENV_SIZE {
            let cause = format!("`env` is larger than {}", show_size(MAX_ENV_SIZE));
            (cause, "move data into files that `files` names")
        } else {
            continue;
        };
        return Err(Mistake::new(key.span(), cause, help));
    }
    Ok(table.into_iter().map(|(key, value)| (key.into_inner(), value.into_inner())).collect())
}

pub(crate) fn labels(table: BTreeMap<Spanned<String>, Spanned<String>>) -> Result<Labels, Mistake> {
    table.into_iter().map(|(key, value)| Ok((name(key)?, value.into_inner()))).collect()
}

fn locate<T, U>(value: Spanned<T>, convert: impl FnOnce(T) -> U) -> Located<U> {
    Located { span: value.span(), value: convert(value.into_inner()) }
}

pub(crate) fn name(text: Spanned<String>) -> Result<String, Mistake> {
    if is_name(text.get_ref()) {
        return Ok(text.into_inner());
    }
    let help =
        format!("use up to {MAX_NAME} of a-z, A-Z, 0-9, `-` and `_`, from a letter or digit");
    Err(Mistake::new(text.span(), format!("{:?} cannot be a name", text.get_ref()), help))
}

pub(crate) fn topic_name(text: Spanned<String>) -> Result<String, Mistake> {
    let wrong =
        Mistake::new(text.span(), format!("{:?} cannot be a name", text.get_ref()), TOPIC_NAMES);
    is_topic_name(text.get_ref()).then(|| text.into_inner()).ok_or(wrong)
}

pub(crate) fn time(value: Option<Spanned<Time>>) -> Result<Option<Duration>, Mistake> {
    time_within(value, MAX_TIME)
}

fn time_within(value: Option<Spanned<Time>>, most: Duration) -> Result<Option<Duration>, Mistake> {
    let Some(value) = value else { return Ok(None) };
    match value.get_ref().0 {
        time if !time.is_zero() && time <= most => Ok(Some(time)),
        _ => {
            let help =
                format!("give a time above zero and up to {} days", most.as_secs() / DAY.as_secs());
            Err(Mistake::new(value.span(), "this time is out of range", help))
        }
    }
}

pub(crate) fn size(
    value: Option<Spanned<Size>>,
    key: &str,
    range: RangeInclusive<usize>,
) -> Result<Option<usize>, Mistake> {
    let (low, high) = (show_size(*range.start()), show_size(*range.end()));
    let help = format!("give a size from {low} to {high}");
    within(value.map(|size| locate(size, |size| size.0)), key, range, (help, "max_body"))
}

pub(crate) fn count(
    value: Option<Spanned<i64>>,
    key: &str,
    range: RangeInclusive<usize>,
) -> Result<Option<usize>, Mistake> {
    let help = format!("give a number from {} to {}", range.start(), range.end());
    within(value.map(|count| locate(count, identity)), key, range, (help, "warm"))
}

/// A range that starts above 1 does so because of the key `floor`.
fn within(
    number: Option<Located<impl TryInto<usize>>>,
    key: &str,
    range: RangeInclusive<usize>,
    (mut help, floor): (String, &str),
) -> Result<Option<usize>, Mistake> {
    let Some(Located { value, span }) = number else { return Ok(None) };
    if *range.start() > 1 {
        help += &format!(", as it cannot be less than `{floor}`");
    }
    let number = value.try_into().ok().filter(|number| range.contains(number));
    number.map(Some).ok_or_else(|| Mistake::new(span, format!("`{key}` is out of range"), help))
}
