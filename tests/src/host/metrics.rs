//! Reading Prometheus's text format.

use std::fmt;

/// One scrape of a `/metrics`. It displays as the text that was served.
#[derive(Clone, Debug)]
pub struct Metrics(pub(crate) String);

impl Metrics {
    /// Gets them over plain HTTP.
    pub async fn scrape(address: &str) -> anyhow::Result<Self> {
        super::fetch(address, "/metrics").await.map(Self)
    }

    /// The sum of the series called `name` that have all of `labels`, or `None` if there is none.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let value = |line: &str| {
            let (series, value) = line.rsplit_once(' ')?;
            let (found, pairs) = series.split_once('{').unwrap_or((series, ""));
            let pairs = format!(",{pairs}");
            let has = |(label, value): &(&str, &str)| pairs.contains(&format!(",{label}={value:?}"));
            (found == name && labels.iter().all(has)).then(|| value.parse::<f64>().ok())?
        };
        self.0.lines().filter_map(value).reduce(|sum, value| sum + value)
    }

    /// Whether a series called `name` has all of these labels, with any values.
    pub fn has(&self, name: &str, labels: &[&str]) -> bool {
        let mut series = self.0.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix('{'));
        series.any(|pairs| labels.iter().all(|label| format!(",{pairs}").contains(&format!(",{label}=\""))))
    }
}

impl fmt::Display for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn series_are_chosen_by_whole_names_and_labels() {
        let text = "# TYPE n counter\nn{a=\"x\",b=\"y z\"} 1\nn{a=\"x\"} 2\nn{aa=\"x\"} 4\nn_total 8\n";
        let metrics = Metrics(text.to_owned());
        assert_eq!(metrics.sum("n", &[]), Some(7.0));
        assert_eq!(metrics.sum("n", &[("a", "x")]), Some(3.0));
        assert_eq!(metrics.sum("n", &[("b", "y z"), ("a", "x")]), Some(1.0));
        assert_eq!(metrics.sum("n", &[("a", "y")]), None);
        assert!(metrics.has("n", &["a", "b"]) && !metrics.has("n", &["aa", "b"]) && !metrics.has("n_total", &["a"]));
    }
}
