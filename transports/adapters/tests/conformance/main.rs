//! What every adapter must do, each tried between two processes on a switch that can lose and cut.

mod bed;
mod cases;

macro_rules! suite {
    ($adapter:ident $(: $($more:ident)+)?) => { suite!(@ $adapter [cfg(true)] $($($more)+)?); };
    (guest $adapter:ident) => {
        suite!(@ $adapter [ignore = "NOT RUN HERE: it needs the guest kernel, where tests/guest/channels.sh runs it"]);
    };
    (@ $adapter:ident [$attribute:meta] $($more:ident)*) => {
        suite!(# $adapter [$attribute] sizes order backpressure loss restart failover stranger $($more)*);
    };
    (# $adapter:ident [$attribute:meta] $($case:ident)+) => {
        mod $adapter {$(
            #[test]
            #[$attribute]
            fn $case() {
                crate::cases::$case(&crate::bed::Bed::new(stringify!($adapter)));
            }
        )+}
    };
}

suite!(udp);
suite!(tsn: plain_udp);
suite!(xdp: plain_udp);
suite!(dpdk: plain_udp);
suite!(example);
suite!(guest rdma);
suite!(guest taprio);
