//! Bounds text that a plugin or a server chose.

/// At most `limit` bytes of `text`, ending in an ellipsis if there was more.
pub(crate) fn clip(text: &str, limit: usize) -> String {
    if text.len() <= limit { text.to_owned() } else { format!("{}...", &text[..text.floor_char_boundary(limit - 3)]) }
}

#[cfg(test)]
mod tests {
    #[test]
    fn clipping_keeps_characters_whole() {
        assert_eq!(super::clip("ééé", 6), "ééé");
        assert_eq!(super::clip("éééé", 6), "é...");
    }
}
