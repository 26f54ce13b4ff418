//! The Machine or MachinePool that a key was made for. The webhook gives each its own key.

use data_encoding::HEXLOWER as HEX;
use ring::digest;

/// Separates the root key's id from the holder's tag in a key id. It is not a hexadecimal digit.
pub(crate) const SEPARATOR: char = 'm';
const TAG_BYTES: usize = 16;

/// Identified by name, because `clusterctl move` changes UIDs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeyHolder<'a> {
    Machine(&'a str),
    MachinePool(&'a str),
}

impl KeyHolder<'_> {
    /// Stands for the holder in a key id. It is a hash of the name, because publishers in existing
    /// images accept only 64 letters, digits and dots there.
    pub fn tag(self) -> String {
        let name = match self {
            Self::Machine(name) => format!("Machine/{name}"),
            Self::MachinePool(name) => format!("MachinePool/{name}"),
        };
        HEX.encode(&digest::digest(&digest::SHA256, name.as_bytes()).as_ref()[..TAG_BYTES])
    }
}

/// The tag in a signature header's key id. `None` for a cluster's key.
pub fn tag_in(header: &str) -> Option<&str> {
    let key_id = header.split(':').nth(1)?;
    Some(key_id.split('.').next()?.split_once(SEPARATOR)?.1)
}
