//! The few shapes that the pictures are made of. Colours and fonts come from the page's classes.
//!
//! Across, a picture is measured in percent, and down in pixels. So it fits any screen, and its text keeps its size.

use super::escape;

pub(super) type Point = (f64, f64);

#[derive(Default)]
pub(super) struct Svg(String);

impl Svg {
    pub fn rect(&mut self, class: &str, (x, y): Point, (width, height): Point) {
        self.0 += &format!(
            "<rect class=\"{class}\" x=\"{x:.2}%\" y=\"{y:.1}\" width=\"{width:.2}%\" height=\"{height:.1}\"/>"
        );
    }

    pub fn line(&mut self, class: &str, points: &[Point]) {
        self.shape("polyline", class, points);
    }

    pub fn polygon(&mut self, class: &str, points: &[Point]) {
        self.shape("polygon", class, points);
    }

    /// These take no percentages, so they are drawn in a frame that is stretched across.
    fn shape(&mut self, tag: &str, class: &str, points: &[Point]) {
        let points: String = points.iter().map(|(x, y)| format!("{x:.2},{y:.1} ")).collect();
        self.0 += &format!(
            "<svg viewBox=\"0 0 100 1\" height=\"1\" preserveAspectRatio=\"none\"><{tag} class=\"{class}\" points=\"{points}\"/></svg>"
        );
    }

    pub fn dot(&mut self, class: &str, (x, y): Point, radius: f64) {
        self.0 += &format!("<circle class=\"{class}\" cx=\"{x:.2}%\" cy=\"{y:.1}\" r=\"{radius}\"/>");
    }

    pub fn text(&mut self, class: &str, (x, y): Point, text: &str) {
        self.0 += &format!("<text class=\"{class}\" x=\"{x:.2}%\" y=\"{y:.1}\">{}</text>\n", escape(text));
    }

    /// A label in the margin on the left.
    pub fn row_label(&mut self, y: f64, text: &str) {
        self.0 += &format!("<text class=\"faint end\" x=\"-6\" y=\"{:.1}\">{}</text>\n", y + 3.5, escape(text));
    }

    /// The margin has room for labels of so many `characters`.
    pub fn finish(self, label: &str, height: f64, characters: usize) -> String {
        format!(
            "<div class=\"plot\" style=\"padding-left:{}px\"><svg role=\"img\" aria-label=\"{label}\" height=\"{height}\">\n{}</svg></div>\n",
            8 + 7 * characters,
            self.0
        )
    }
}

/// Entries of a class and some words, which wrap where labels in a picture would collide.
pub(super) fn legend(entries: &[(&str, String)]) -> String {
    let entry = |(class, words): &(&str, String)| format!("<span><i class=\"{class}\"></i>{}</span>", escape(words));
    format!("<p class=\"legend\">{}</p>\n", entries.iter().map(entry).collect::<String>())
}
