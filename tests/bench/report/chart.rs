//! Bars for each time and size that was measured for controller-runtime too.

use std::fmt::Write;

use super::{Figure, Unit};
use crate::widgets::Contender;

const COLOURS: [&str; 3] = ["#0072b2", "#e69f00", "#999999"];
const COLUMNS: usize = 2;
const PANEL: (usize, usize) = (430, 84);
const LONGEST_BAR: f64 = 210.0;

/// An SVG. Each panel has a scale of its own, which starts at zero.
pub fn draw(figures: &[Figure]) -> String {
    let is_compared =
        |figure: &&Figure| figure.measure.unit != Unit::Count && figure.ratio(Contender::ControllerRuntime).is_some();
    let figures: Vec<_> = figures.iter().filter(is_compared).collect();
    let (width, height) = (COLUMNS * PANEL.0, figures.len().div_ceil(COLUMNS) * PANEL.1 + 16);
    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="white"/>
"#
    );
    for (position, figure) in figures.iter().enumerate() {
        let (left, top) = (position % COLUMNS * PANEL.0 + 12, position / COLUMNS * PANEL.1 + 24);
        let _ = writeln!(svg, r#"<g transform="translate({left} {top})">{}</g>"#, panel(figure));
    }
    svg + "</svg>\n"
}

fn panel(figure: &Figure) -> String {
    let bars = Contender::ALL.into_iter().zip(COLOURS);
    let bars: Vec<_> = bars.filter_map(|(who, colour)| Some((who, colour, figure.median(who)?))).collect();
    let largest = bars.iter().map(|(.., value)| *value).fold(0.0, f64::max);
    let mut svg = format!(r#"<text font-weight="bold">{}: {}</text>"#, figure.work, figure.measure.name);
    for (row, (who, colour, value)) in bars.into_iter().enumerate() {
        let (top, length) = (8 + 17 * row, (value / largest * LONGEST_BAR).max(1.0));
        let (baseline, end, shown) = (top + 11, 120.0 + length, figure.measure.unit.show(value));
        let _ = write!(svg, r#"<text y="{baseline}">{who}</text>"#);
        let _ = write!(svg, r#"<rect x="115" y="{top}" width="{length:.0}" height="13" fill="{colour}"/>"#);
        let _ = write!(svg, r#"<text x="{end:.0}" y="{baseline}">{shown}</text>"#);
    }
    svg
}
