//! The terminal's text and the page.

use warptally_core::{CheckId, Counter, Kind, Space};
use warptally_explain::{Explanation, Hazard, Sweep, findings, page, text};

use crate::Kernel;

pub const MARKUP: &str = "<img src=x>&\"\u{1b}[2J";

/// A strided copy in which every piece of the user's text is `name`.
pub fn drawn(name: &str, draw: fn(&Explanation) -> String) -> String {
    let mut kernel = Kernel::new(1 << 16).load(|i| Some(16 * i)).store(Some);
    kernel.launch.buffers[0].name = name.into();
    let predicted = kernel.predict();
    let source = format!("let x = {name}[16 * i];\nb[i] = x;");
    draw(&Explanation {
        name,
        evidence: predicted.evidence(),
        findings: &findings(&predicted.evidence()),
        hazards: vec![Hazard { id: CheckId::SharedRace, message: name }],
        metrics: &[Counter::LoadSectors.name()],
        warnings: &[name.into()],
        notes: &[format!("{name}\n  {name}")],
        sweep: Some(Sweep { parameter: name, points: vec![(1, &predicted.prediction), (2, &predicted.prediction)] }),
        sources: [("k.rs", &source[..])].into(),
        ..Explanation::default()
    })
}

pub fn as_page(explanation: &Explanation) -> String {
    page(std::slice::from_ref(explanation), None)
}

#[test]
fn the_terminal_shows_traffic_under_its_line() {
    let text = drawn("a", text);
    let lines: Vec<_> = text.lines().skip_while(|line| !line.contains("let x = a[16 * i];")).collect();
    assert!(["load a", "2,048", "32 sectors", "uncoalesced"].iter().all(|part| lines[1].contains(part)), "{text}");
    assert!(lines[2].contains("b[i] = x;") && lines[3].contains("store b"), "{text}");
    assert!(text.contains("No hardware was measured."));
}

#[test]
fn users_text_stays_text() {
    let page = drawn(MARKUP, as_page);
    assert!(!page.contains("<img") && page.contains("&lt;img src=x&gt;&amp;&quot;"));
    assert!(!drawn(MARKUP, text).contains("\u{1b}[2J"));
}

#[test]
fn the_page_has_every_picture_and_needs_nothing_else() {
    let page = drawn("a", as_page);
    for picture in ["Memory chart", "Lanes", "Roofline", "Sweep"] {
        assert!(page.contains(&format!("aria-label=\"{picture}\"")), "{picture}");
    }
    assert_eq!(page.matches("<rect class=\"lane\"").count(), 2 * 32);
    assert!(["NaN", "inf\"", "http:", "https:", "<script", "src="].iter().all(|part| !page.contains(part)));
}

#[test]
fn the_page_shows_the_conflict_and_its_cure_and_the_worst_launch_first() {
    let conflict = Kernel::copy(1 << 16).with(Space::Shared, Kind::Load, |i| Some(i % 32 * 32)).predict();
    let clean = Kernel::copy(1 << 16).load(|i| Some(i + (1 << 16))).predict();
    let partial = Kernel::new(1 << 20).store(|i| Some(8 * i)).predict();
    let evidence = [&clean, &conflict, &partial].map(|it| it.evidence());
    let found = evidence.map(|it| findings(&it));
    let explanation =
        |index: usize| Explanation { evidence: evidence[index], findings: &found[index], ..Explanation::default() };
    let page = page(&[0, 1, 2].map(explanation), None);
    let rows = ["#case2", "#case1", "#case0", "<article"].map(|link| page.find(link).unwrap());
    assert!(rows.is_sorted(), "{rows:?}");

    let [_, clean, conflict, partial] = page.split("<article").collect::<Vec<_>>()[..] else { panic!() };
    let lanes = |part: &str| ["\"lane collides\"", "\"lane\""].map(|class| part.matches(class).count());
    let (before, after) = conflict.split_once("After the change").unwrap();
    assert_eq!([lanes(before), lanes(after), lanes(clean)], [[32, 0], [0, 32], [0, 32]]);
    assert!(clean.contains("<b>DRAM</b><em>bottleneck") && conflict.contains("<b>Shared memory</b><em>bottleneck"));
    assert!(partial.contains("completes partly written sectors") && !clean.contains("completes partly"));
    let (_, unfolded) = clean.split_once("</details>").unwrap();
    assert!(unfolded.split("drain").next().unwrap().ends_with("when the kernel ends, which is the "));
}
