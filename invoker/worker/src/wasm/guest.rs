//! One instance of a module, linked to the host.

use anyhow::{Context, Result, anyhow};
use wasmer::{
    Extern, FunctionEnv, FunctionEnvMut, Instance, Memory, RuntimeError, Store, TypedFunction,
    WasmTypeList,
};

use super::wasi::{self, Wasi};
use super::{Blueprint, handler};

/// What standard input and output mean to an instance.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// Nothing, and the log.
    Handler,
    /// The body, and the output.
    Command,
}

/// What the host keeps for one instance.
pub(super) struct State {
    pub wasi: Wasi,
    memory: Option<Memory>,
}

/// A store holds on to every instance made in it, so each instance has its own.
pub(super) struct Guest {
    pub store: Store,
    pub instance: Instance,
    pub env: FunctionEnv<State>,
}

impl Guest {
    pub fn new(blueprint: &Blueprint, role: Role) -> Result<Self> {
        let mut store = Store::new(blueprint.engine.clone());
        let wasi = Wasi::new(blueprint.world.clone(), role);
        let env = FunctionEnv::new(&mut store, State { wasi, memory: None });
        // Only what the module asks for is made, as a command pays for each on every event.
        let imports = (blueprint.module.imports())
            .map(|import| {
                let (module, name) = (import.module(), import.name());
                let function = import.ty().func().and_then(|signature| match module {
                    "tactus" => handler::import(name, &mut store, &env),
                    "wasi_snapshot_preview1" => wasi::import(name, signature, &mut store, &env),
                    _ => None,
                });
                function.map(Extern::Function).with_context(|| {
                    format!("the module imports `{module}.{name}`, which Tactus does not provide")
                })
            })
            .collect::<Result<Vec<_>>>()?;
        let instance = Instance::new_by_index(&mut store, &blueprint.module, &imports)
            .map_err(|why| anyhow!("cannot instantiate the module: {why}"))?;
        env.as_mut(&mut store).memory = instance.exports.get_memory("memory").ok().cloned();
        Ok(Self { store, instance, env })
    }

    pub fn exports(&self, name: &str) -> bool {
        self.instance.exports.contains(name)
    }

    pub fn function<A: WasmTypeList, R: WasmTypeList>(
        &self,
        name: &str,
    ) -> Result<TypedFunction<A, R>> {
        let function = self.instance.exports.get_typed_function(&self.store, name);
        function.map_err(|_| anyhow!("the module exports `{name}` with the wrong signature"))
    }

    pub fn wasi(&mut self) -> &mut Wasi {
        &mut self.env.as_mut(&mut self.store).wasi
    }

    /// Why a call ended early, for the caller. The stack goes to the log.
    pub fn explain(&mut self, error: RuntimeError) -> anyhow::Error {
        match error.downcast::<wasi::Halt>() {
            Ok(halt) => halt.into(),
            Err(trap) => {
                self.wasi().log.write(format!("{trap}\n").as_bytes());
                anyhow!("the module trapped: {}", trap.message())
            }
        }
    }
}

/// Gives a host function its state and the instance's memory, which is empty if it exports none.
#[expect(unsafe_code, reason = "Wasmer's safe accessors would copy a body twice")]
pub(super) fn with_memory<T>(
    mut env: FunctionEnvMut<State>,
    call: impl FnOnce(&mut Wasi, &mut wasi::Memory) -> T,
) -> T {
    let (State { wasi, memory }, store) = env.data_and_store_mut();
    let view = memory.as_ref().map(|memory| memory.view(&store));
    // SAFETY: the instance has one thread, which is in this call, so nothing else reads, writes or
    // grows its memory until the slice is gone.
    let bytes = view.as_ref().map(|view| unsafe { view.data_unchecked_mut() });
    call(wasi, &mut wasi::Memory(bytes.unwrap_or_default()))
}
