//! Where the time goes, as SVG.

const COLOURS: [&str; 5] = ["#e69f00", "#56b4e9", "#009e73", "#0072b2", "#cc79a7"];
const LEFT: f64 = 160.0;
const LONGEST: f64 = 520.0;
const ROW: usize = 56;

/// Each bar has a name, and the seconds of each part. The names are the program's own, and need no escaping.
pub fn stacked_bars(parts: &[&'static str], bars: &[(&'static str, Vec<f64>)]) -> String {
    let longest = bars.iter().map(|(_, seconds)| seconds.iter().sum()).fold(f64::MIN_POSITIVE, f64::max);
    let mut shapes = vec![r#"<rect width="100%" height="100%" fill="white"/>"#.to_owned()];
    let text = |x: f64, y: usize, text: &str| format!(r#"<text x="{x:.1}" y="{}">{text}</text>"#, y + 17);
    let block = |x: f64, y: usize, width: f64, colour: &str| {
        format!(r#"<rect x="{x:.1}" y="{y}" width="{width:.1}" height="24" fill="{colour}"/>"#)
    };
    for (row, (name, seconds)) in bars.iter().enumerate() {
        let (mut x, y) = (LEFT, 12 + row * ROW);
        shapes.push(text(8.0, y, name));
        for (part, colour) in seconds.iter().zip(COLOURS.iter().cycle()) {
            let width = part / longest * LONGEST;
            shapes.push(block(x, y, width, colour));
            x += width;
        }
        // A short bar's parts are too narrow to read.
        let named = parts.iter().zip(seconds).map(|(part, seconds)| format!("{part} {seconds:.2}"));
        shapes.push(text(LEFT, y + 24, &Vec::from_iter(named).join(", ")));
        shapes.push(text(x + 8.0, y, &format!("{:.2} s", seconds.iter().sum::<f64>())));
    }
    let y = 20 + bars.len() * ROW;
    for (column, (part, colour)) in parts.iter().zip(COLOURS.iter().cycle()).enumerate() {
        let x = LEFT + column as f64 * LONGEST / parts.len() as f64;
        shapes.extend([block(x, y, 12.0, colour), text(x + 18.0, y, part)]);
    }
    let size = format!(r#"width="{}" height="{}""#, LEFT + LONGEST + 80.0, y + ROW);
    let font = r#"font-family="sans-serif" font-size="14""#;
    format!("<svg xmlns=\"http://www.w3.org/2000/svg\" {size} {font}>\n{}\n</svg>\n", shapes.join("\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_follow_each_other_on_the_scale_of_the_longest_bar() {
        let svg = stacked_bars(&["one", "two"], &[("short", vec![1.0, 1.0]), ("long", vec![1.0, 3.0])]);
        for shape in [
            r#"x="290.0" y="12" width="130.0""#,
            r#"x="290.0" y="68" width="390.0""#,
            ">2.00 s<",
            ">two<",
            ">one 1.00, two 3.00<",
        ] {
            assert!(svg.contains(shape), "{shape} is not in {svg}");
        }
    }
}
