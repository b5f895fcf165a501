//! The way in for fuzz targets: the worker's decoders, with no process and no node around them.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::Result;
use tactus_model::Plan;
use tactus_protocol::Job;
use tactus_shm::{Mapping, Shared};
use wasmer::{Engine, Module, Type, Value};

use super::Blueprint;
use super::guest::{Guest, Role, with_memory};
use super::wasi::World;
use crate::event::{Current, Event};
use crate::json;
use crate::port::Port;

/// Lists where the elements of a JSON array are.
pub fn elements(array: &[u8]) -> Result<Vec<u8>> {
    json::elements(array)
}

/// The outputs of some branches, by their names.
pub fn object(parts: &[(&str, Option<&[u8]>)], max_body: usize) -> Result<Vec<u8>> {
    json::object(parts.iter().copied(), max_body)
}

/// A loaded module.
pub struct Host(Blueprint);

impl Host {
    /// Its three folders are `files`, `tmp` and `state` in `home`.
    pub fn new(
        module: &str,
        plan: Plan,
        home: &Path,
        arena: impl AsFd,
        [link, doorbell]: [OwnedFd; 2],
    ) -> Result<Self> {
        let port = Box::leak(Box::new(Port::new(Shared::open(link)?, doorbell)));
        let event = Event::new(Mapping::open(arena)?, port, plan.into());
        let event = Current(Box::leak(Box::new(Mutex::new(event))));
        let folders = ["files", "tmp", "state"].map(|name| home.join(name));
        let world = Arc::new(World::over(folders, "stage", [].into_iter(), event)?);
        let engine = Engine::default();
        Ok(Self(Blueprint { module: Module::new(&engine, module)?, engine, world }))
    }

    /// A fresh instance, at work on `job`.
    pub fn begin(&self, job: Job, is_command: bool) -> Result<Instance> {
        self.0.world.event.lock().begin(job, Instant::now());
        if is_command {
            self.0.world.event.lock().render()?;
        }
        Guest::new(&self.0, if is_command { Role::Command } else { Role::Handler }).map(Instance)
    }
}

/// An instance of a [`Host`]'s module.
pub struct Instance(Guest);

impl Instance {
    /// Lends its memory.
    pub fn memory<T>(&mut self, with: impl FnOnce(&mut [u8]) -> T) -> T {
        with_memory(self.0.env.clone().into_mut(&mut self.0.store), |_, memory| with(memory.0))
    }

    /// What an export returns, or 0 if it has no result; unless the host ends the instance.
    pub fn call(&mut self, name: &str, arguments: &[u64]) -> Option<i32> {
        let Guest { store, instance, .. } = &mut self.0;
        let function = instance.exports.get_function(name).expect("an export");
        let value = |(kind, &bits): (&Type, &u64)| match kind {
            Type::I64 => Value::I64(bits as i64),
            _ => Value::I32(bits as i32),
        };
        let values: Vec<_> = function.ty(store).params().iter().zip(arguments).map(value).collect();
        let results = function.call(store, &values);
        let results = results.map_err(|why| why.downcast::<super::wasi::Halt>().expect("no trap"));
        Some(results.ok()?.first().and_then(Value::i32).unwrap_or(0))
    }

    /// Ends the job, and gives its attributes and its output.
    pub fn finish(mut self) -> (Vec<u8>, Vec<u8>) {
        self.0.wasi().finish();
        let mut event = self.0.wasi().event();
        let _may_fail = event.end_call(Ok(()), None);
        let left = (event.attributes().into(), event.input().into());
        event.end();
        left
    }
}
