//! The faults that tests rely on do happen.

use std::net::UdpSocket;
use std::time::Duration;

use rustix::net::sockopt::set_ip_tos;
use tactus_testbed::Network;

#[test]
fn packets_are_marked_lost_and_cut_off() {
    let network = Network::new();
    let [a, b] = [(); 2].map(|()| network.host());
    let [from, to] =
        [&a, &b].map(|host| host.run(|| UdpSocket::bind((host.address(), 7)).unwrap()));
    to.set_read_timeout(Some(Duration::from_millis(300))).unwrap();
    from.connect(to.local_addr().unwrap()).unwrap();
    let arrive = |count| {
        (0..count).for_each(|_| assert_eq!(from.send(b"a").unwrap(), 1));
        std::iter::from_fn(|| to.recv(&mut [0]).ok()).count() as u64
    };

    set_ip_tos(&from, 46 << 2).unwrap();
    let capture = b.capture();
    assert_eq!(arrive(3), 3);
    let flows =
        capture.finish().into_iter().map(|(flow, count)| (flow.to.port(), flow.dscp, count));
    assert_eq!(flows.collect::<Vec<_>>(), [(7, 46, 3)]);

    network.partition(&[&a], &[&b]);
    assert_eq!(arrive(3), 0);
    network.heal();
    b.lose(50);
    let arrived = arrive(100);
    assert!((10..90).contains(&arrived) && arrived + b.lost() == 100, "{arrived} arrived");
}
