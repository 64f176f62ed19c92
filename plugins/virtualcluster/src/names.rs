//! Checks on names that end up in certificates, URLs and command lines.

/// The longest DNS label, and so the longest name of a namespace.
pub const MAX_LABEL: usize = 63;

/// Whether it is one lower-case DNS label.
pub fn is_label(name: &str) -> bool {
    (1..=MAX_LABEL).contains(&name.len())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        && name.trim_matches('-') == name
}

/// Whether it is DNS labels, joined by dots.
pub fn is_domain(name: &str) -> bool {
    name.len() <= 253 && name.split('.').all(is_label)
}
