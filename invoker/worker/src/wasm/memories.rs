//! Has Wasmer put each instance's linear memory in a [`Space`].

#![expect(unsafe_code, reason = "Wasmer says by a raw pointer where an instance finds its memory")]

use std::ptr::NonNull;

use wasmer::sys::vm::{
    LinearMemory, MemoryError, MemoryStyle, TableStyle, VMMemory, VMMemoryDefinition, VMTable,
    VMTableDefinition,
};
use wasmer::sys::{BaseTunables, Tunables};
use wasmer::{MemoryType, Pages, TableType};

use super::space::Space;

type AnyMemory = Box<dyn LinearMemory + Send + Sync>;

/// Wasmer's defaults in all else.
pub(super) struct Memories;

impl Tunables for Memories {
    unsafe fn create_vm_memory(
        &self,
        ty: &MemoryType,
        style: &MemoryStyle,
        definition: NonNull<VMMemoryDefinition>,
    ) -> Result<VMMemory, MemoryError> {
        if ty.shared {
            // SAFETY: the caller vouches for `definition`.
            return unsafe { BaseTunables::new().create_vm_memory(ty, style, definition) };
        }
        let mut space = Space::take(ty.minimum.bytes().0).map_err(refused)?;
        let base = space.start();
        // SAFETY: as above.
        unsafe { definition.write(VMMemoryDefinition { base, current_length: space.len() }) };
        Ok(VMMemory(Box::new(Memory { ty: *ty, space: Some(space), definition })))
    }

    unsafe fn create_vm_table(
        &self,
        ty: &TableType,
        style: &TableStyle,
        definition: NonNull<VMTableDefinition>,
    ) -> Result<VMTable, String> {
        // SAFETY: the caller vouches for `definition`.
        unsafe { BaseTunables::new().create_vm_table(ty, style, definition) }
    }

    fn create_host_memory(
        &self,
        ty: &MemoryType,
        style: &MemoryStyle,
    ) -> Result<VMMemory, MemoryError> {
        BaseTunables::new().create_host_memory(ty, style)
    }

    fn create_host_table(&self, ty: &TableType, style: &TableStyle) -> Result<VMTable, String> {
        BaseTunables::new().create_host_table(ty, style)
    }

    fn memory_style(&self, _: &MemoryType) -> MemoryStyle {
        MemoryStyle::Static
    }

    fn table_style(&self, table: &TableType) -> TableStyle {
        BaseTunables::new().table_style(table)
    }
}

#[derive(Debug)]
struct Memory {
    /// Its minimum is its present size.
    ty: MemoryType,
    /// Until it is dropped.
    space: Option<Space>,
    definition: NonNull<VMMemoryDefinition>,
}

// SAFETY: `definition` is in the instance, which is in the same store and so moves with this.
unsafe impl Send for Memory {}
// SAFETY: only `grow` goes through `definition`, and it has this to itself.
unsafe impl Sync for Memory {}

impl LinearMemory for Memory {
    fn grow(&mut self, more: Pages) -> Result<Pages, MemoryError> {
        let (current, space) = (self.ty.minimum, self.space.as_mut().expect("it is not dropped"));
        let size = (current.checked_add(more))
            .filter(|size| *size <= self.ty.maximum.unwrap_or(Pages::max_value()))
            .ok_or(MemoryError::CouldNotGrow { current, attempted_delta: more })?;
        space.grow(more.bytes().0).map_err(refused)?;
        self.ty.minimum = size;
        // SAFETY: the instance is alive, as it is what asks.
        unsafe { self.definition.as_mut() }.current_length = space.len();
        Ok(current)
    }

    fn ty(&self) -> MemoryType {
        self.ty
    }

    fn size(&self) -> Pages {
        self.ty.minimum
    }

    fn style(&self) -> MemoryStyle {
        MemoryStyle::Static
    }

    fn vmmemory(&self) -> NonNull<VMMemoryDefinition> {
        self.definition
    }

    fn try_clone(&self) -> Result<AnyMemory, MemoryError> {
        Err(MemoryError::MemoryNotShared)
    }

    fn copy(&self) -> Result<AnyMemory, MemoryError> {
        Err(MemoryError::UnsupportedOperation { message: "an instance is never copied".into() })
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.space.take().into_iter().for_each(Space::give_back);
    }
}

fn refused(error: std::io::Error) -> MemoryError {
    MemoryError::Region(error.to_string())
}
