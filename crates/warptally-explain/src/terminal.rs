//! An explanation for a terminal. It is always coloured; the stream that prints it strips what is not wanted.

use anstyle::{AnsiColor, Style};

use crate::content::{DRAIN, Table, TableRow, Tone, advice_label, folded_line};
use crate::{Explanation, Finding, Hazard, Verdict, WholeProgram};

const WIDTH: usize = 116;
const STRONG: Style = Style::new().bold();
const FAINT: Style = Style::new().dimmed();
/// A line number and its bar.
const GUTTER: usize = 9;

pub fn text(explanation: &Explanation) -> String {
    let (headline, verdict) = explanation.headline();
    let mut out = paragraph(explanation.name, "", STRONG);
    out += &paragraph(&explanation.provenance().join(" "), "", FAINT);
    for warning in explanation.warnings {
        out += &format!("\n{}", paragraph(warning, "", colour(Verdict::Open)));
    }
    out += &format!("\n{}", paragraph(&headline, "", colour(verdict).bold()));
    out.extend(explanation.overview().iter().map(|text| paragraph(text, "", Style::new())));
    out.extend(explanation.hazards.iter().map(hazard));
    let (shown, folded) = explanation.shown_and_folded();
    out.extend(shown.into_iter().map(|it| finding(it, &explanation.advice(it))));
    out.extend(
        folded_line(&folded).map(|line| format!("\n{}", paragraph(&(line + " `--verbose` says why."), "  ", FAINT))),
    );
    let mut gloss = Some(DRAIN);
    for section in explanation.sections() {
        out += &format!("\n{}", paragraph(&section.title, "", STRONG));
        out.extend(gloss.take_if(|(word, _)| section.mentions(word)).map(|(_, text)| paragraph(text, "  ", FAINT)));
        out += &table(&section.table);
        out.extend(section.paragraphs.iter().map(|text| paragraph(text, "  ", Style::new())));
    }
    for note in explanation.notes {
        out.push('\n');
        for line in note.lines() {
            out += &if line.starts_with(' ') { printable(line) + "\n" } else { paragraph(line, "", Style::new()) };
        }
    }
    out
}

pub fn program_text(program: &WholeProgram) -> String {
    let section = program.section();
    let notes = section.paragraphs.iter().map(|text| paragraph(text, "  ", FAINT));
    paragraph(&section.title, "", STRONG) + &table(&section.table) + "\n" + &String::from_iter(notes)
}

fn colour(verdict: Verdict) -> Style {
    match verdict {
        Verdict::Fix => AnsiColor::Red.on_default(),
        Verdict::Open => AnsiColor::Yellow.on_default(),
        Verdict::Expected => AnsiColor::Green.on_default(),
    }
}

/// Names and source come from users' files, and must not steer the terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

fn paragraph(text: &str, indent: &str, style: Style) -> String {
    let options = textwrap::Options::new(WIDTH - indent.len()).word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::wrap(&printable(text), options).iter().map(|line| format!("{indent}{style}{line}{style:#}\n")).collect()
}

fn hazard(hazard: &Hazard) -> String {
    let (style, id) = (colour(Verdict::Fix).bold(), hazard.id);
    let heading = format!("\n  {style}{id}{style:#} {FAINT}({}){FAINT:#}\n", Hazard::VERDICT);
    heading + &paragraph(&format!("{}.", hazard.message), "    ", Style::new())
}

fn finding(finding: &Finding, advice: &str) -> String {
    let style = colour(finding.verdict).bold();
    let site = finding.site.as_ref().map(|site| printable(&format!(" at {site}"))).unwrap_or_default();
    let (verdict, cost) = (finding.verdict_in_words(), finding.cost_in_words());
    let mut out = format!("\n  {style}{}{style:#}{site} {FAINT}({verdict}; {cost}){FAINT:#}\n", finding.id);
    out.extend(finding.inlining().map(|stack| paragraph(&format!("The access is at {stack}."), "    ", FAINT)));
    out += &paragraph(&finding.evidence, "    ", Style::new());
    if !advice.is_empty() {
        out += &paragraph(&format!("{}: {advice}", advice_label(finding)), "    ", Style::new());
    }
    out
}

fn table(table: &Table) -> String {
    let columns = table.used_columns();
    let cell = |cells: &[String], index: usize| cells.get(index).map(|cell| printable(cell)).unwrap_or_default();
    let width = |&(index, heading, _): &(usize, &str, bool)| {
        let cells = table
            .rows
            .iter()
            .filter_map(|row| if let TableRow::Cells(cells, _) = row { cells.get(index) } else { None });
        cells.map(String::as_str).chain([heading]).map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    let widths: Vec<_> = columns.iter().map(width).collect();
    let has_code = table.rows.iter().any(|row| matches!(row, TableRow::Code(..)));
    let line = |cells: Vec<String>, style: Style| {
        let padded = cells.iter().zip(&columns).zip(&widths).map(|((cell, &(_, _, is_figure)), &width)| {
            if is_figure { format!("{cell:>width$}") } else { format!("{cell:<width$}") }
        });
        let margin = if has_code { format!("{FAINT}{:>GUTTER$}{FAINT:#}   ", "│") } else { "  ".into() };
        format!("{margin}{style}{}{style:#}\n", padded.collect::<Vec<_>>().join("  ").trim_end())
    };

    let mut out = String::new();
    if !columns.is_empty() {
        out += &line(columns.iter().map(|&(_, heading, _)| printable(heading)).collect(), FAINT);
    }
    for row in &table.rows {
        out += &match row {
            TableRow::Caption(caption) => paragraph(caption, "  ", FAINT),
            TableRow::Code(number, code) => {
                format!("{FAINT}{number:>7} │{FAINT:#}{}\n", format!(" {}", printable(code)).trim_end())
            }
            TableRow::Cells(cells, tone) => {
                let style = match tone {
                    Tone::Plain if has_code => AnsiColor::Cyan.on_default(),
                    Tone::Plain => Style::new(),
                    Tone::Faint => FAINT,
                    Tone::Total => STRONG,
                    Tone::Bad => colour(Verdict::Fix),
                };
                line(columns.iter().map(|&(index, ..)| cell(cells, index)).collect(), style)
            }
        };
    }
    out
}
