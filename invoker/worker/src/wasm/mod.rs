//! WASM modules, on Wasmer: handlers with a warm instance, and WASI commands with a fresh one.

mod code;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod guest;
mod handler;
mod memories;
mod space;
mod wasi;

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use wasmer::{Engine, Module};

pub(crate) use self::code::compile;
use self::guest::{Guest, Role};
use self::handler::Handler;
use self::wasi::World;
use crate::Function;
use crate::segment::Setting;

/// What every instance of a stage is made from.
struct Blueprint {
    engine: Engine,
    module: Module,
    world: Arc<World>,
}

pub(crate) fn load(setting: &Setting) -> Result<Box<dyn Function>> {
    let (engine, module) = code::load(&setting.orders.code[&setting.id])?;
    let exports = |name| module.exports().functions().any(|export| export.name() == name);
    let (is_handler, is_command) = (exports("tactus_handle"), exports("_start"));
    let blueprint = Blueprint { engine, module, world: Arc::new(World::new(setting)?) };
    if is_handler {
        Ok(Box::new(Handler::new(blueprint)?))
    } else if is_command {
        // Finds an import that cannot be linked now, at deploy.
        Guest::new(&blueprint, Role::Handler)?.function::<(), ()>("_start")?;
        Ok(Box::new(Command(blueprint)))
    } else {
        bail!("the module exports neither `tactus_handle` (a handler) nor `_start` (a command)")
    }
}

struct Command(Blueprint);

impl Function for Command {
    fn call(&mut self) -> Result<()> {
        self.0.world.event.lock().render()?;
        let mut guest = Guest::new(&self.0, Role::Command)?;
        let start = guest.function::<(), ()>("_start")?;
        let outcome = start.call(&mut guest.store);
        guest.wasi().finish();
        match outcome {
            Ok(()) => Ok(()),
            Err(error) => {
                let exited = matches!(error.downcast_ref(), Some(wasi::Halt::Exit(0)));
                ensure!(exited, guest.explain(error));
                Ok(())
            }
        }
    }
}
