//! Being called by a plugin.
//!
//! Each `extern` function here is called only during a poll, with the node that [`listening`] gave that poll, and with
//! pointers that are good for the call. That is why each block below is sound.

#![expect(unsafe_code, clippy::undocumented_unsafe_blocks, reason = "one reason holds for all")]

use std::net::SocketAddr;

use tactus_abi::raw;

/// What hears a plugin. Each kind of plugin calls only some of these.
pub trait Listener {
    fn datagram(&mut self, _from: SocketAddr, _bytes: &[u8]) {}
    fn change(&mut self, _peer: SocketAddr, _is_up: bool) {}
    fn frame(&mut self, _from: SocketAddr, _head: &[u8], _payload: &[u8], _ticket: u64) {}
    fn berth(&mut self, _head: &[u8], _len: usize) -> raw::Berth {
        raw::Berth { start: std::ptr::null_mut(), ticket: 0, region: 0, capacity: 0 }
    }
    fn release(&mut self, _ticket: u64) {}
}

#[repr(C)]
struct Node<'a> {
    table: raw::Node,
    listener: &'a mut dyn Listener,
}

/// Lends `poll` a node through which the plugin reaches `listener`.
pub fn listening<T>(listener: &mut dyn Listener, poll: impl FnOnce(*mut raw::Node) -> T) -> T {
    let mut node = Node { table: raw::Node { datagram, change, frame, berth, release }, listener };
    poll((&raw mut node).cast())
}

unsafe fn of<'a>(node: *mut raw::Node) -> &'a mut dyn Listener {
    unsafe { (*node.cast::<Node>()).listener }
}

unsafe extern "C" fn datagram(node: *mut raw::Node, datagram: &raw::Datagram) {
    unsafe { of(node).datagram(datagram.peer.into(), datagram.bytes.get()) }
}

unsafe extern "C" fn change(node: *mut raw::Node, &peer: &raw::Address, is_up: bool) {
    unsafe { of(node).change(peer.into(), is_up) }
}

unsafe extern "C" fn frame(
    node: *mut raw::Node,
    &from: &raw::Address,
    head: raw::Bytes,
    payload: raw::Bytes,
    ticket: u64,
) {
    // A berth's bytes are about to be handed on, and must not be borrowed meanwhile.
    unsafe {
        of(node).frame(
            from.into(),
            head.get(),
            if ticket == 0 { payload.get() } else { &[] },
            ticket,
        );
    }
}

unsafe extern "C" fn berth(node: *mut raw::Node, head: raw::Bytes, len: usize) -> raw::Berth {
    unsafe { of(node).berth(head.get(), len) }
}

unsafe extern "C" fn release(node: *mut raw::Node, ticket: u64) {
    unsafe { of(node).release(ticket) }
}
