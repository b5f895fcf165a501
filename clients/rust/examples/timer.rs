//! Times a node from its own host, for the benchmarks. It prints each time in nanoseconds.
//!
//! `timer SOCKET SECONDS BYTES invoke WORKFLOW SPIN_US`: round trips. Each run must add 1 to byte 0.
//! `timer SOCKET SECONDS BYTES frames TOPIC SUBSCRIBERS`: from the start of a frame's writing, and
//! from its end, until the last subscriber has touched its first and last bytes.

use std::error::Error;
use std::io::{BufWriter, Write, stdout};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, thread};

use tactus_client::Node;

type Times = Result<Vec<[Duration; 2]>, Box<dyn Error>>;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [socket, seconds, bytes, what, name, number] = &arguments[..] else {
        return Err("see its source for the usage".into());
    };
    let (node, bytes, number) = (Node::at(socket), bytes.parse()?, number.parse()?);
    let until = Instant::now() + Duration::from_secs_f64(seconds.parse()?);
    let times = match &**what {
        "invoke" => invoke(&node.spinning(Duration::from_micros(number)), name, bytes, until),
        _ => frames(&node, name, number as usize, bytes, until),
    };
    let mut out = BufWriter::new(stdout().lock());
    times?
        .iter()
        .try_for_each(|[whole, sent]| writeln!(out, "{} {}", whole.as_nanos(), sent.as_nanos()))?;
    Ok(out.flush()?)
}

fn invoke(node: &Node, workflow: &str, bytes: usize, until: Instant) -> Times {
    let (workflow, mut times) = (node.workflow(workflow)?, Vec::new());
    while let began = Instant::now()
        && began < until
    {
        let (mut buffer, mark) = (workflow.borrow(bytes)?, times.len() as u8);
        (buffer[0], buffer[bytes - 1]) = (mark, mark);
        let output = buffer.send()?;
        assert_eq!([output.body()[0], output.body()[bytes - 1]], [mark.wrapping_add(1), mark]);
        drop(output);
        times.push([began.elapsed(); 2]);
    }
    Ok(times)
}

fn frames(node: &Node, topic: &str, subscribers: usize, bytes: usize, until: Instant) -> Times {
    let (tell, touched) = mpsc::channel();
    for _ in 0..subscribers {
        let (node, topic, tell) = (node.clone(), topic.to_owned(), tell.clone());
        thread::spawn(move || -> tactus_client::Result<()> {
            let (subscriber, mut ends) = (node.subscribe(&topic)?, [0; 2]);
            while tell.send((Instant::now(), ends)).is_ok() {
                let frame = subscriber.next(None)?.expect("it waits for ever");
                ends = [frame.body()[0], frame.body()[bytes - 1]];
            }
            Ok(())
        });
    }
    drop(tell);
    let last = |mark: u8| {
        let all =
            touched.iter().take(subscribers).inspect(|(_, ends)| assert_eq!(*ends, [mark; 2]));
        all.map(|(time, _)| time).max().ok_or("no subscriber is left")
    };
    last(0)?;
    let (publisher, mut camera, mut times) = (node.publisher(topic)?, vec![7; bytes], Vec::new());
    while let began = Instant::now()
        && began < until
    {
        let (mut buffer, mark) = (publisher.borrow(bytes)?, times.len() as u8);
        (camera[0], camera[bytes - 1]) = (mark, mark);
        buffer.copy_from_slice(&camera);
        let written = Instant::now();
        buffer.send()?;
        let end = last(mark)?;
        times.push([end - began, end - written]);
    }
    Ok(times)
}
