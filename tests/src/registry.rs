//! A real OCI registry on loopback.
