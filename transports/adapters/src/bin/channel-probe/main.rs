//! A node's channels with no node around them, for the conformance suite and the benchmark.
//!
//! ```text
//! channel-probe obey CLASS WISH OURS.toml THEIRS.toml
//! channel-probe bare|adapter|link serve|measure ADAPTER OURS.toml THEIRS.toml
//! ```

mod obey;
mod play;

use std::net::SocketAddr;
use std::rc::Rc;

use anyhow::{Result, bail};
use tactus_adapters::{Wiring, offer, routes};
use tactus_bond::Bond;
use tactus_link::{ClusterKey, Landing};
use tactus_model::{ChannelSettings, NodeFile, Offer};
use tactus_rally::{Court, node_file, on_a_loop};

fn main() -> Result<()> {
    on_a_loop(async {
        match &Vec::from_iter(std::env::args())[1..] {
            [mode, class, wish, ours, theirs] if mode == "obey" => {
                let (ours, key) = node_file(ours)?;
                obey::run(wiring(ours, class, &key)?, &node_file(theirs)?.0, wish.parse()?).await
            }
            [layer, ..] => play::run(layer, &Court::from_arguments()?).await,
            [] => bail!("give `obey`, or a layer"),
        }
    })
}

fn wiring(file: NodeFile, class: &str, key: &[u8]) -> Result<Wiring> {
    Ok(Wiring {
        file,
        class: class.into(),
        key: ClusterKey::new(key)?,
        tallies: Default::default(),
    })
}

/// Our channels, and the address of the node that has the file `theirs`.
fn bond(
    wiring: &Wiring,
    theirs: &NodeFile,
    landing: Rc<dyn Landing>,
) -> Result<(Bond, SocketAddr)> {
    let class = &wiring.class;
    let offers = |file: &NodeFile| -> Vec<Offer> {
        let listens =
            |one: &ChannelSettings| Some((class.clone(), one.address(class, &file.classes)?));
        file.channels.iter().map(|one| offer(one, listens(one).into_iter().collect())).collect()
    };
    let (ours, theirs) = (offers(&wiring.file), offers(theirs));
    let ((bond, _), peer) = (wiring.bond(&landing)?, theirs[0].addresses[class]);
    bond.set_routes([(peer, routes(&ours, &theirs, class))]);
    Ok((bond, peer))
}
