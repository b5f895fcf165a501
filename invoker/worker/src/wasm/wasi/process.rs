//! The calls about the process itself: arguments, variables, time and chance.

use std::thread;
use std::time::Duration;

use rustix::rand::{GetRandomFlags, getrandom};
use rustix::time::{ClockId, Timespec, clock_getres, clock_gettime};

use super::Wasi;
use super::abi::{INVAL, Memory, Outcome};

impl Wasi {
    pub(super) fn args_sizes_get(&self, memory: &mut Memory, count: u32, size: u32) -> Outcome {
        put_sizes(memory, std::slice::from_ref(&self.world.stage), count, size)
    }

    pub(super) fn args_get(&self, memory: &mut Memory, pointers: u32, text: u32) -> Outcome {
        put_strings(memory, std::slice::from_ref(&self.world.stage), pointers, text)
    }

    pub(super) fn environ_sizes_get(&self, memory: &mut Memory, count: u32, size: u32) -> Outcome {
        put_sizes(memory, &self.variables(), count, size)
    }

    pub(super) fn environ_get(&self, memory: &mut Memory, pointers: u32, text: u32) -> Outcome {
        put_strings(memory, &self.variables(), pointers, text)
    }

    pub(super) fn clock_res_get(&self, memory: &mut Memory, id: u32, out: u32) -> Outcome {
        memory.put_words(out, [nanoseconds(clock_getres(clock(id)?))])
    }

    pub(super) fn clock_time_get(&self, memory: &mut Memory, id: u32, _: u64, out: u32) -> Outcome {
        memory.put_words(out, [nanoseconds(clock_gettime(clock(id)?))])
    }

    pub(super) fn random_get(&self, memory: &mut Memory, to: u32, len: u32) -> Outcome {
        let mut rest = memory.get_mut(to, len)?;
        while !rest.is_empty() {
            let filled = getrandom(&mut *rest, GetRandomFlags::empty());
            rest = &mut rest[filled.map_err(std::io::Error::from)?..];
        }
        Ok(())
    }

    pub(super) fn sched_yield(&self, _: &mut Memory) -> Outcome {
        thread::yield_now();
        Ok(())
    }

    /// No descriptor here ever blocks, so only a call that waits for clocks alone has to sleep.
    pub(super) fn poll_oneoff(
        &self,
        memory: &mut Memory,
        subscriptions: u32,
        events: u32,
        count: u32,
        out: u32,
    ) -> Outcome {
        const CLOCK: u64 = 0;
        const ABSOLUTE: u64 = 1;
        let mut waits = Vec::new();
        for index in 0..count {
            let [user_data, kind, id, time, _, flags] = memory.words(subscriptions, index)?;
            let wait = match (kind & 0xff, flags & ABSOLUTE) {
                (CLOCK, ABSOLUTE) => {
                    time.saturating_sub(nanoseconds(clock_gettime(clock(id as u32)?)))
                }
                (CLOCK, _) => time,
                _ => 0,
            };
            waits.push((wait, [user_data, (kind & 0xff) << 16, 1, 0]));
        }
        let soonest = waits.iter().map(|(wait, _)| *wait).min().ok_or(INVAL)?;
        thread::sleep(Duration::from_nanos(soonest));
        waits.retain(|(wait, _)| *wait == soonest);
        let records = waits.iter().flat_map(|(_, event)| event).flat_map(|w| w.to_le_bytes());
        memory.put(events, &records.collect::<Vec<u8>>())?;
        memory.put_size(out, waits.len())
    }
}

fn clock(id: u32) -> Outcome<ClockId> {
    use ClockId::*;
    let clocks = [Realtime, Monotonic, ProcessCPUTime, ThreadCPUTime];
    Ok(*clocks.get(id as usize).ok_or(INVAL)?)
}

fn nanoseconds(time: Timespec) -> u64 {
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

fn put_sizes(memory: &mut Memory, strings: &[String], count: u32, size: u32) -> Outcome {
    memory.put_size(count, strings.len())?;
    memory.put_size(size, strings.iter().map(|string| string.len() + 1).sum())
}

fn put_strings(memory: &mut Memory, strings: &[String], pointers: u32, text: u32) -> Outcome {
    let (mut table, mut bytes) = (Vec::new(), Vec::new());
    for string in strings {
        table.extend(text.wrapping_add(bytes.len() as u32).to_le_bytes());
        bytes.extend(string.bytes().chain([0]));
    }
    memory.put(pointers, &table)?;
    memory.put(text, &bytes)
}
