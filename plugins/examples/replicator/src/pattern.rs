//! Names in which `*` stands for any run of characters.

use kubegraft_sdk::prelude::*;

/// The entries of an annotation, which commas or white space separate.
pub fn split(list: &str) -> Vec<&str> {
    list.split(|c: char| c == ',' || c.is_whitespace()).filter(|entry| !entry.is_empty()).collect()
}

/// Fails on a pattern that no namespace could match, such as a regular expression.
pub fn check_namespaces(patterns: &[impl AsRef<str>]) -> Result<()> {
    for pattern in patterns.iter().map(AsRef::as_ref) {
        ensure!(
            !pattern.is_empty() && pattern.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '*')),
            "{pattern:?} can match no namespace; use lower-case letters, digits, `-` and `*`"
        );
    }
    Ok(())
}

pub fn any_matches(patterns: &[impl AsRef<str>], name: &str) -> bool {
    patterns.iter().any(|pattern| matches(pattern.as_ref(), name))
}

fn matches(pattern: &str, name: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = name.strip_prefix(start).and_then(|name| name.strip_suffix(end));
    between.and_then(|name| middle.split('*').try_fold(name, |name, part| Some(name.split_once(part)?.1))).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_run_and_the_rest_must_match_whole() {
        for pattern in ["team-a-prod", "*", "team-*", "*-prod", "t*-a-*d", "team-a-prod*", "**"] {
            assert!(matches(pattern, "team-a-prod"), "{pattern}");
        }
        for pattern in ["team", "a-*", "*-a", "team-a-*-a-prod", "*prod*team*", ""] {
            assert!(!matches(pattern, "team-a-prod"), "{pattern}");
        }
    }
}
