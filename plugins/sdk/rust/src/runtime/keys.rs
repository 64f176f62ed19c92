//! Private keys that would take seconds to make in WebAssembly.

use crate::{Result, error, host};

/// A kind of key.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum Algorithm {
    /// RSA of 2048 bits.
    Rsa2048,
    /// RSA of 3072 bits.
    Rsa3072,
    /// RSA of 4096 bits.
    Rsa4096,
}

/// A new private key, as PKCS#8 DER. The host makes it and keeps no copy.
pub fn generate(algorithm: Algorithm) -> Result<Vec<u8>> {
    let bits = match algorithm {
        Algorithm::Rsa2048 => 2048,
        Algorithm::Rsa3072 => 3072,
        Algorithm::Rsa4096 => 4096,
    };
    host::generate_rsa(bits).map_err(error::from_host)
}
