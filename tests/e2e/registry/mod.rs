//! `push` and `inspect` with a real registry.
