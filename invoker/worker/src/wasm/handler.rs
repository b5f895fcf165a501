//! A module with a handler. This is the other side of the WASM half of `tactus.h`.

use anyhow::{Result, anyhow, ensure};
use wasmer::{FunctionEnv, FunctionEnvMut, Store, TypedFunction};

use super::Blueprint;
use super::guest::{Guest, Role, State, with_memory};
use super::wasi::{Fault, Halt, Memory};
use crate::Function;
use crate::event::Event;

pub(super) struct Handler {
    blueprint: Blueprint,
    /// None after a trap, which may have left the instance's heap and stack in any state.
    warm: Option<Warm>,
    /// Whether it can take a join's parts as they are, and so may never need them as JSON.
    takes_parts: bool,
}

struct Warm {
    guest: Guest,
    handle: TypedFunction<(u32, u32), i32>,
}

impl Warm {
    fn new(blueprint: &Blueprint) -> Result<Self> {
        let mut guest = Guest::new(blueprint, Role::Handler)?;
        let handle = guest.function("tactus_handle").map_err(|error| {
            anyhow!("{error}; it takes the input's length and `max_body`, and returns an i32")
        })?;
        if guest.exports("_initialize") {
            let initialize = guest.function::<(), ()>("_initialize")?;
            initialize.call(&mut guest.store).map_err(|error| guest.explain(error))?;
        }
        if guest.exports("tactus_init") {
            let status = guest.function::<(), i32>("tactus_init")?.call(&mut guest.store);
            guest.wasi().log.flush();
            let status = status.map_err(|error| guest.explain(error))?;
            ensure!(status == 0, "`tactus_init` returned {status}");
        }
        Ok(Self { guest, handle })
    }
}

impl Handler {
    pub fn new(blueprint: Blueprint) -> Result<Self> {
        let takes_parts = blueprint
            .module
            .imports()
            .any(|import| (import.module(), import.name()) == ("tactus", "part"));
        Ok(Self { warm: Some(Warm::new(&blueprint)?), takes_parts, blueprint })
    }
}

impl Function for Handler {
    fn call(&mut self) -> Result<()> {
        let Warm { guest, handle } = match &mut self.warm {
            Some(warm) => warm,
            cold => cold.insert(Warm::new(&self.blueprint)?),
        };
        let mut event = self.blueprint.world.event.lock();
        let is_unknown = self.takes_parts && event.is_unrendered();
        let len = if is_unknown { u32::MAX } else { event.render()?.len() as u32 };
        let max_body = event.max_body() as u32;
        drop(event);
        let status = handle.call(&mut guest.store, len, max_body);
        guest.wasi().log.flush();
        let status = status.map_err(|error| guest.explain(error));
        let status = status.inspect_err(|_| self.warm = None)?;
        ensure!(status == 0, "the handler returned {status}");
        Ok(())
    }

    fn stop(&mut self) {
        if let Some(Warm { guest, .. }) = &mut self.warm
            && let Ok(stop) = guest.function::<(), ()>("tactus_stop")
        {
            let _logged = stop.call(&mut guest.store).map_err(|error| guest.explain(error));
            guest.wasi().log.flush();
        }
    }
}

type Env<'a> = FunctionEnvMut<'a, State>;

/// The function that a module imports as `tactus.NAME`.
pub(super) fn import(
    name: &str,
    store: &mut Store,
    env: &FunctionEnv<State>,
) -> Option<wasmer::Function> {
    use wasmer::Function as F;
    Some(match name {
        "read" => F::new_typed_with_env(store, env, read),
        "write" => F::new_typed_with_env(store, env, write),
        "forward" => F::new_typed_with_env(store, env, forward),
        "get" => F::new_typed_with_env(store, env, get),
        "set" => F::new_typed_with_env(store, env, set),
        "fail" => F::new_typed_with_env(store, env, fail),
        "size" => F::new_typed_with_env(store, env, size),
        "part" => F::new_typed_with_env(store, env, part),
        _ => return None,
    })
}

fn on_event<T>(
    env: Env,
    call: impl FnOnce(&mut Event, &mut Memory) -> Result<T, Fault>,
) -> Result<T, Halt> {
    with_memory(env, |wasi, memory| call(&mut wasi.event(), memory)).map_err(|fault| match fault {
        Fault::Halt(halt) => halt,
        Fault::Errno(_) => Halt::Failed(anyhow!("the module passed a pointer outside its memory")),
    })
}

fn read(env: Env, to: u32) -> Result<(), Halt> {
    on_event(env, |event, memory| memory.put(to, event.render()?))
}

fn size(env: Env) -> Result<u32, Halt> {
    on_event(env, |event, _| Ok(event.render()?.len() as u32))
}

fn write(env: Env, from: u32, len: u32) -> Result<(), Halt> {
    on_event(env, |event, memory| Ok(event.write(memory.get(from, len)?)?))
}

fn forward(env: Env) {
    env.data().wasi.event().forward();
}

fn get(env: Env, key: u32, key_len: u32, to: u32, room: u32) -> Result<i32, Halt> {
    on_event(env, |event, memory| hand_over(event.get(memory.get(key, key_len)?), memory, to, room))
}

fn part(env: Env, name: u32, name_len: u32, to: u32, room: u32) -> Result<i32, Halt> {
    on_event(env, |event, memory| {
        hand_over(event.part(memory.get(name, name_len)?), memory, to, room)
    })
}

/// Copies as much of `value` as fits, and returns its whole length, or -1.
fn hand_over(value: Option<&[u8]>, memory: &mut Memory, to: u32, room: u32) -> Result<i32, Fault> {
    let Some(value) = value else { return Ok(-1) };
    memory.put(to, &value[..value.len().min(room as usize)])?;
    Ok(value.len() as i32)
}

fn set(env: Env, key: u32, key_len: u32, value: u32, len: u32) -> Result<(), Halt> {
    on_event(env, |event, memory| {
        event.set(memory.get(key, key_len)?, memory.get(value, len)?);
        Ok(())
    })
}

fn fail(env: Env, message: u32, len: u32) -> Result<(), Halt> {
    on_event(env, |event, memory| memory.get(message, len).map(|message| event.fail(message)))
}
