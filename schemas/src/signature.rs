//! Keys and signatures, which prove which cluster, or which Machine, an event came from.
//!
//! Every key is derived from the site's root key, so the consumer stores no key per cluster or per
//! Machine. Guests that are enrolled by template share their cluster's key. The webhook gives each
//! Machine a key of its own, so that its guest cannot impersonate another.

use std::fmt;
use std::str::FromStr;

use data_encoding::HEXLOWER_PERMISSIVE as HEX;
use jiff::Timestamp;
use ring::rand::{SecureRandom, SystemRandom};
use ring::{hkdf, hmac};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::event::MAX_EVENT_BYTES;
use crate::extensions::Extensions;
use crate::{Event, Scope, key_holder};

/// The header's value is `v1:<key id>:<hex HMAC-SHA256 of the exact body>`.
pub const SIGNATURE_HEADER: &str = "Bootbeacon-Signature";

const KEY_BYTES: usize = 32;
const KEY_ID_BYTES: usize = 8;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum KeyError {
    #[error("a key is {} hexadecimal digits", 2 * KEY_BYTES)]
    Malformed,
    #[error("the system gave no random bytes")]
    NoRandomness,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum SignatureError {
    #[error("the signature is not v1:<key id>:<hex>")]
    Malformed,
    #[error("it is signed under key {0}, which this consumer does not have")]
    UnknownKey(String),
    #[error("the signature does not match the body under the key of this subject's cluster")]
    Mismatch,
    #[error("its key was retired or revoked at {0:.0}")]
    Ended(Timestamp),
}

#[derive(Debug, thiserror::Error)]
pub enum SealError {
    #[error("the event is {0} bytes; the limit is {MAX_EVENT_BYTES}")]
    TooLarge(usize),
    #[error("cannot write the event as JSON")]
    Encode(#[source] serde_json::Error),
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
struct KeyBytes([u8; KEY_BYTES]);

impl TryFrom<String> for KeyBytes {
    type Error = KeyError;

    fn try_from(digits: String) -> Result<Self, KeyError> {
        let bytes = HEX.decode(digits.trim().as_bytes()).ok().and_then(|it| it.try_into().ok());
        let bytes = bytes.ok_or(KeyError::Malformed)?;
        Ok(Self(bytes))
    }
}

impl From<KeyBytes> for String {
    fn from(key: KeyBytes) -> Self {
        HEX.encode(&key.0)
    }
}

impl fmt::Debug for KeyBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[secret]")
    }
}

/// A site's key. It never leaves the management cluster.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(from = "KeyBytes", into = "KeyBytes")]
pub struct RootKey {
    id: String,
    bytes: KeyBytes,
    /// The result of HKDF's extract step, kept because every derived key starts from it.
    extracted: hkdf::Prk,
}

impl PartialEq for RootKey {
    fn eq(&self, other: &Self) -> bool {
        self.bytes == other.bytes
    }
}

impl Eq for RootKey {}

impl RootKey {
    pub fn generate() -> Result<Self, KeyError> {
        let mut bytes = [0; KEY_BYTES];
        SystemRandom::new().fill(&mut bytes).map_err(|_| KeyError::NoRandomness)?;
        Ok(KeyBytes(bytes).into())
    }

    /// The id is not secret. It names the key in signatures and errors.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The cluster's first key, which it uses until a revocation.
    pub fn cluster_key(&self, scope: &Scope) -> ClusterKey {
        self.guest_key(scope, 0, None)
    }

    /// The key of the holder with this tag, or with `None` the whole cluster's key.
    pub(crate) fn guest_key(
        &self,
        scope: &Scope,
        generation: usize,
        holder: Option<&str>,
    ) -> ClusterKey {
        let (mut id, mut purpose) = match holder {
            None => (self.id.clone(), format!("cluster {scope}")),
            // A tag cannot hold a dot, so no tag can pass for another tag and a generation.
            Some(tag) => (
                format!("{}{}{tag}", self.id, key_holder::SEPARATOR),
                format!("holder {scope} {tag}."),
            ),
        };
        if generation > 0 {
            id += &format!(".{generation}");
            purpose += &format!(" {generation}");
        }
        ClusterKey { id, secret: derive(&self.extracted, &purpose) }
    }

    pub(crate) fn decision_key(&self, scope: &Scope) -> ClusterKey {
        ClusterKey {
            id: self.id.clone(),
            secret: derive(&self.extracted, &format!("decisions {scope}")),
        }
    }
}

impl From<KeyBytes> for RootKey {
    fn from(bytes: KeyBytes) -> Self {
        let extracted = hkdf::Salt::new(hkdf::HKDF_SHA256, b"bootbeacon").extract(&bytes.0);
        Self { id: HEX.encode(&derive(&extracted, "key id").0[..KEY_ID_BYTES]), bytes, extracted }
    }
}

impl From<RootKey> for KeyBytes {
    fn from(key: RootKey) -> Self {
        key.bytes
    }
}

/// A parsed [`SIGNATURE_HEADER`]. A key id is `<root key id>[m<holder's tag>][.<generation>]`.
pub(crate) struct Signature<'a> {
    key_id: &'a str,
    pub(crate) root_id: &'a str,
    pub(crate) holder: Option<&'a str>,
    pub(crate) generation: usize,
    tag: Vec<u8>,
}

impl<'a> Signature<'a> {
    pub(crate) fn parse(header: &'a str) -> Result<Self, SignatureError> {
        let parse = || {
            let (key_id, tag) = header.strip_prefix("v1:")?.split_once(':')?;
            let (root_id, generation) = key_id.split_once('.').unwrap_or((key_id, "0"));
            Some(Self {
                key_id,
                root_id: root_id.split(key_holder::SEPARATOR).next()?,
                holder: key_holder::tag_in(header),
                generation: generation.parse().ok()?,
                tag: HEX.decode(tag.as_bytes()).ok()?,
            })
        };
        parse().ok_or(SignatureError::Malformed)
    }

    pub(crate) fn check(&self, key: &ClusterKey, body: &[u8]) -> Result<(), SignatureError> {
        hmac::verify(&key.hmac(), body, &self.tag).map_err(|_| SignatureError::Mismatch)
    }

    pub(crate) fn unknown_key(&self) -> SignatureError {
        SignatureError::UnknownKey(crate::text::cut(self.key_id, 8 * KEY_ID_BYTES).into_owned())
    }
}

/// Verifies events signed with one key of one cluster, so the key is derived once for many events.
#[derive(Debug)]
pub struct Verifier {
    /// The start of every signature header made with this key.
    prefix: String,
    key: hmac::Key,
    ended_at: Option<Timestamp>,
}

impl Verifier {
    pub(crate) fn new(key: ClusterKey, ended_at: Option<Timestamp>) -> Self {
        Self { prefix: format!("v1:{}:", key.id), key: key.hmac(), ended_at }
    }

    pub fn is_named_by(&self, header: &str) -> bool {
        header.starts_with(&self.prefix)
    }

    pub fn verify(
        &self,
        header: &str,
        body: &[u8],
        received_at: Timestamp,
    ) -> Result<(), SignatureError> {
        let Signature { tag, .. } = Signature::parse(header)?;
        hmac::verify(&self.key, body, &tag).map_err(|_| SignatureError::Mismatch)?;
        match self.ended_at {
            Some(ended) if ended <= received_at => Err(SignatureError::Ended(ended)),
            _ => Ok(()),
        }
    }
}

impl FromStr for RootKey {
    type Err = KeyError;

    fn from_str(digits: &str) -> Result<Self, KeyError> {
        KeyBytes::try_from(digits.to_owned()).map(Self::from)
    }
}

/// HKDF-SHA256 with the salt `bootbeacon`, and `purpose` as its info.
fn derive(root: &hkdf::Prk, purpose: &str) -> KeyBytes {
    let mut bytes = [0; KEY_BYTES];
    root.expand(&[purpose.as_bytes()], hkdf::HKDF_SHA256)
        .and_then(|material| material.fill(&mut bytes))
        .expect("HKDF-SHA256 yields 32 bytes");
    KeyBytes(bytes)
}

/// The key that a guest signs with: its cluster's, or its own Machine's.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClusterKey {
    /// Names the root key that this key was derived from.
    pub id: String,
    secret: KeyBytes,
}

impl ClusterKey {
    /// The value of [`SIGNATURE_HEADER`] for `body`.
    pub fn sign(&self, body: &[u8]) -> String {
        format!("v1:{}:{}", self.id, HEX.encode(hmac::sign(&self.hmac(), body).as_ref()))
    }

    pub fn seal(&self, event: &Event) -> Result<SignedEvent, SealError> {
        self.seal_with(event, &Extensions::default())
    }

    #[doc(hidden)]
    pub fn seal_with(
        &self,
        event: &Event,
        extensions: &Extensions,
    ) -> Result<SignedEvent, SealError> {
        let mut body = serde_json::to_string(event).map_err(SealError::Encode)?;
        let more = serde_json::to_string(extensions).map_err(SealError::Encode)?;
        // `data` is the event's last field, so the body ends with its closing brace and the event's.
        if let Some(fields) = more.strip_prefix('{').filter(|rest| *rest != "}") {
            body.truncate(body.len() - "}}".len());
            body.extend([",", fields, "}"]);
        }
        if body.len() > MAX_EVENT_BYTES {
            return Err(SealError::TooLarge(body.len()));
        }
        let signature = self.sign(body.as_bytes());
        Ok(SignedEvent { id: event.id, scope: event.data.scope.clone(), signature, body })
    }

    fn hmac(&self) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, &self.secret.0)
    }
}

/// A serialised, signed event. The publisher spools these bytes, and transports carry them
/// unchanged.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SignedEvent {
    pub id: Uuid,
    #[serde(flatten)]
    pub scope: Scope,
    pub signature: String,
    pub body: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn root() -> RootKey {
        "07".repeat(32).parse().unwrap()
    }

    fn scope(site: &str, namespace: &str, cluster: &str) -> Scope {
        Scope::new(site, namespace, cluster).unwrap()
    }

    /// Keys live in images for years. The expected value comes from Python's `hmac`.
    #[test]
    fn derivation_and_signature_never_change() {
        assert_eq!(
            root().cluster_key(&scope("s", "n", "c")).sign(b"{}"),
            "v1:d441ae0ccc686cc0:42e99b12f2f57eb3cae67738017a3aeb518ef7e1d602f62e64f44a47e2ea2cda"
        );
    }

    /// The expected value comes from Python's `hmac` and `hashlib`.
    #[test]
    fn a_machines_key_never_changes() {
        let tag = key_holder::KeyHolder::Machine("web-0").tag();
        assert_eq!(
            root().guest_key(&scope("s", "n", "c"), 2, Some(&tag)).sign(b"{}"),
            "v1:d441ae0ccc686cc0m9ec5d3f1f3f27e5ae5c3584a38ba11fb.2:\
             dbfe7b3c66e317c46e1935c5f5cd902e4c8c9c7ca93a122e45d8026678fa8f65"
        );
    }

    #[test]
    fn debug_output_hides_keys() {
        let shown = format!("{:?}", root());
        assert!(shown.contains("[secret]") && !shown.contains("0707") && !shown.contains("7, 7"));
    }
}
