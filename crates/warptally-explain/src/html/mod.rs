//! One page that needs no network and no script. Users' text reaches it only through [`escape`].

mod lanes;
mod launches;
mod memory_chart;
mod roofline;
mod svg;
mod sweep;

use warptally_core::{Measure, Remedy};

use crate::content::{DRAIN, Section, Table, TableRow, Topic, advice_label, folded_line};
use crate::units::{bytes, count};
use crate::{Explanation, Finding, Hazard, WholeProgram};

const STYLE: &str = include_str!("page.css");

/// With a `program`, the page opens on its table.
pub fn page(explanations: &[Explanation], program: Option<&WholeProgram>) -> String {
    let (title, launches) = match (program, explanations) {
        (Some(program), _) => (escape(&program.name), whole_program(program, explanations)),
        (None, [only]) => (escape(only.name), String::new()),
        (None, _) => (format!("{} cases", explanations.len()), launches::table(explanations)),
    };
    let cases: String = explanations.iter().enumerate().map(|(index, explanation)| case(index, explanation)).collect();
    format!(
        "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>{title} · warptally</title>\n<style>\n{STYLE}</style></head>\n\
         <body><nav><b>warptally</b></nav>\n{launches}{cases}</body></html>\n"
    )
}

fn whole_program(program: &WholeProgram, explanations: &[Explanation]) -> String {
    let position = |case: Option<&str>| explanations.iter().position(|it| Some(it.name) == case);
    let (section, links) = (program.section(), Vec::from_iter(program.leading_cases().into_iter().map(position)));
    let paragraphs: String =
        section.paragraphs.iter().map(|text| format!("<p class=\"faint\">{}</p>\n", prose(text))).collect();
    panel(&section.title, &(table(&section.table, section.topic, &links) + &paragraphs))
}

fn escape(text: &str) -> String {
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;");
    text.replace(char::is_control, "\u{fffd}")
}

/// Escaped, with what is between backticks as code.
fn prose(text: &str) -> String {
    let parts = text.split('`').enumerate();
    parts
        .map(|(index, part)| if index % 2 == 1 { format!("<code>{}</code>", escape(part)) } else { escape(part) })
        .collect()
}

fn class(kind: impl std::fmt::Debug) -> String {
    format!("{kind:?}").to_lowercase()
}

fn case(index: usize, explanation: &Explanation) -> String {
    let (headline, verdict) = explanation.headline();
    let warnings: String =
        explanation.warnings.iter().map(|text| format!("<p class=\"warning\">{}</p>\n", prose(text))).collect();
    let mut out = format!(
        "<article id=\"case{index}\"><h1>{}</h1>\n<p class=\"faint\">{}</p>\n{warnings}\
         <p class=\"headline {}\">{headline}</p>\n",
        escape(explanation.name),
        escape(&explanation.provenance().join(" ")),
        class(verdict),
    );
    out.extend(explanation.overview().iter().map(|text| format!("<p>{}</p>\n", prose(text))));
    let cards =
        |findings: &[&Finding]| findings.iter().map(|it| finding(it, &explanation.advice(it))).collect::<String>();
    let (shown, folded) = explanation.shown_and_folded();
    let hazards: String = explanation.hazards.iter().map(hazard).collect();
    out += &format!("<div class=\"findings\">{hazards}{}</div>\n", cards(&shown));
    out.extend(folded_line(&folded).map(|line| {
        format!(
            "<details><summary>{}</summary><div class=\"findings\">{}</div></details>\n",
            escape(&line),
            cards(&folded)
        )
    }));
    for line in explanation.notes.iter().flat_map(|note| note.lines()) {
        out += &match line.strip_prefix("  ") {
            Some(command) => format!("<pre>{}</pre>\n", escape(command)),
            None => format!("<p>{}</p>\n", prose(line)),
        };
    }
    out.extend(lanes::draw(explanation).map(|(title, picture)| panel(&title, &picture)));
    out.extend(memory_chart::draw(explanation).map(|chart| panel("Memory chart", &chart)));
    let mut gloss = Some(DRAIN);
    for section in explanation.sections() {
        let gloss = gloss
            .take_if(|(word, _)| section.mentions(word))
            .map(|(_, text)| format!("<p class=\"faint\">{text}</p>\n"));
        out += &panel(&section.title, &(gloss.unwrap_or_default() + &body(explanation, &section)));
    }
    out + "</article>\n"
}

fn panel(title: &str, body: &str) -> String {
    format!("<section><h2>{}</h2>\n{body}</section>\n", escape(title))
}

fn body(explanation: &Explanation, section: &Section) -> String {
    let picture = match section.topic {
        Topic::Throughput => roofline::draw(explanation),
        Topic::Sweep => explanation.sweep.as_ref().and_then(sweep::draw),
        _ => None,
    };
    let paragraphs: String = section.paragraphs.iter().map(|text| format!("<p>{}</p>\n", prose(text))).collect();
    format!("{}{}{paragraphs}", picture.unwrap_or_default(), table(&section.table, section.topic, &[]))
}

fn hazard(hazard: &Hazard) -> String {
    let (id, verdict, message) = (hazard.id, Hazard::VERDICT, prose(hazard.message));
    format!("<div class=\"finding fix\"><h3>{id} <span>{verdict}</span></h3><p>{message}.</p></div>\n")
}

fn finding(finding: &Finding, advice: &str) -> String {
    let site =
        finding.site.as_ref().map(|site| format!("<code>{}</code> · ", escape(&site.to_string()))).unwrap_or_default();
    let stack = finding.inlining().map(|stack| format!(" · the access is at {}", escape(&stack))).unwrap_or_default();
    let advice = (!advice.is_empty()).then(|| format!("<p><b>{}:</b> {}</p>", advice_label(finding), prose(advice)));
    format!(
        "<div class=\"finding {}\"><h3>{} <span>{}</span></h3><p class=\"faint\">{site}{}{stack}</p><p>{}</p>{}{}</div>\n",
        class(finding.verdict),
        escape(finding.id),
        finding.verdict_in_words(),
        finding.cost_in_words(),
        prose(&finding.evidence),
        advice.unwrap_or_default(),
        finding.remedy.as_ref().map(before_and_after).unwrap_or_default(),
    )
}

fn before_and_after(remedy: &Remedy) -> String {
    let show = |value: u64| match remedy.measure {
        Measure::Wavefronts => count(value) + " wavefronts",
        Measure::Sectors => count(value) + " sectors",
        Measure::L2Bytes => bytes(value) + " from L2",
        Measure::DramBytes => bytes(value) + " in DRAM",
    };
    let bar =
        |class, name, value: u64| roofline::bar(class, name, &show(value), value as f64 / remedy.before.max(1) as f64);
    bar("moved", "before", remedy.before) + &bar("write", "after, modelled", remedy.after)
}

/// The first cell of a row leads to the case that `links` has for it.
fn table(table: &Table, topic: Topic, links: &[Option<usize>]) -> String {
    let columns = table.used_columns();
    let cell = |tag: &str, text: &str, is_figure: bool| {
        format!("<{tag}{}>{}</{tag}>", if is_figure { " class=\"figure\"" } else { "" }, escape(text))
    };
    let headings: String = columns.iter().map(|&(_, heading, is_figure)| cell("th", heading, is_figure)).collect();
    let span = columns.len();
    let rows = table.rows.iter().enumerate().map(|(number, row)| match row {
        TableRow::Caption(caption) => {
            format!("<tr class=\"caption\"><td colspan=\"{span}\">{}</td></tr>\n", escape(caption))
        }
        TableRow::Code(number, code) => {
            format!("<tr class=\"code\"><td colspan=\"{span}\"><i>{number}</i>{}</td></tr>\n", escape(code))
        }
        TableRow::Cells(cells, tone) => {
            let text = |index: usize| cells.get(index).map_or("", String::as_str);
            let cells = columns.iter().map(|&(index, _, is_figure)| match links.get(number) {
                Some(Some(case)) if index == 0 => format!("<td><a href=\"#case{case}\">{}</a></td>", escape(text(0))),
                _ => cell("td", text(index), is_figure),
            });
            let cells: String = cells.collect();
            format!("<tr class=\"{}\">{cells}</tr>\n", class(tone))
        }
    });
    let rows: String = rows.collect();
    format!("<div class=\"scroll\"><table class=\"{}\"><tr>{headings}</tr>\n{rows}</table></div>\n", class(topic))
}
