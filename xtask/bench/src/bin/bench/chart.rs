//! The chart of `docs/performance.md`.

use crate::{Samples, report::number};

const PANELS: [(&str, &str); 3] =
    [("Time to synced (s)", "synced_s"), ("CPU (s)", "cpu_s"), ("Peak RSS (MiB)", "peak_rss_mib")];
const BARS: [(&str, &str); 3] = [("kubecache", "#1a7f5a"), ("client-go", "#8c959f"), ("kube-rs", "#8c959f")];
const PANEL_WIDTH: usize = 280;
const LONGEST_BAR: f64 = 150.0;

pub(crate) fn svg(samples: &Samples) -> String {
    let mut shapes = Vec::new();
    for (panel, (title, figure)) in PANELS.into_iter().enumerate() {
        let values = BARS.map(|(who, _)| samples.median(&format!("pods/{who}/{figure}")));
        let (left, most) =
            (12 + panel * PANEL_WIDTH, values.into_iter().flatten().fold(f64::MIN_POSITIVE, f64::max));
        shapes.push(format!(r#"<text x="{left}" y="24" font-weight="bold">{title}</text>"#));
        for (row, ((who, colour), value)) in BARS.into_iter().zip(values).enumerate() {
            let Some(value) = value else { continue };
            let (x, y, width) = (left + 72, 38 + 26 * row, (LONGEST_BAR * value / most).ceil() as usize);
            shapes.push(format!(
                r#"<text x="{left}" y="{0}">{who}</text><rect x="{x}" y="{y}" width="{width}" height="18" fill="{colour}"/><text x="{1}" y="{0}">{2}</text>"#,
                y + 14,
                x + width + 6,
                number(value)
            ));
        }
    }
    let size = format!(r#"width="{}" height="124""#, 3 * PANEL_WIDTH + 12);
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" {size} font-family=\"sans-serif\" font-size=\"13\">\n<rect {size} fill=\"white\"/>\n{}\n</svg>\n",
        shapes.join("\n")
    )
}
