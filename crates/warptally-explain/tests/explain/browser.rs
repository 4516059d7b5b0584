//! Pages in Chromium, at the widths of a phone, a tablet and a desktop.

use std::process::Command;

use warptally_core::{Counter, Kind, Profiler, Space};
use warptally_explain::{Evidence, Explanation, Sweep, findings, page};

use crate::Kernel;
use crate::counters::counters;
use crate::pictures::{MARKUP, as_page, drawn};

const WIDTHS: [u32; 3] = [390, 768, 1280];

/// Measures each line of text of each frame. Only a table may be wider than its frame, and scroll.
const PROBE: &str = "<script>
onload = () => {
  const faults = [];
  let labels = 0;
  for (const frame of document.querySelectorAll('iframe')) {
    const page = frame.contentDocument, say = fault => faults.push(`${frame.name}: ${fault}`), boxes = [];
    page.querySelectorAll('details').forEach(folded => folded.open = true);
    const walker = page.createTreeWalker(page.body, NodeFilter.SHOW_TEXT);
    while (walker.nextNode()) {
      const text = walker.currentNode, range = page.createRange(), words = text.data.trim().slice(0, 30);
      if (!words) continue;
      range.selectNodeContents(text);
      const around = text.parentElement.closest('section, .finding, body').getBoundingClientRect();
      for (const box of range.getClientRects()) {
        if (!box.width) continue;
        const isOutside = box.left < around.left - 1 || box.right > around.right + 1;
        if (isOutside && !text.parentElement.closest('.scroll')) say(`${words} sticks out`);
        boxes.push({ box, words });
      }
    }
    labels += boxes.length;
    boxes.sort((a, b) => a.box.top - b.box.top).forEach(({ box, words }, index) => {
      for (let next = index + 1; next < boxes.length && boxes[next].box.top < box.bottom - 2; next++) {
        const other = boxes[next].box;
        if (Math.min(box.right, other.right) - Math.max(box.left, other.left) > 1) say(`${words} overlaps ${boxes[next].words}`);
      }
    });
    if (page.documentElement.scrollWidth > frame.width) say('it scrolls sideways');
    if (page.images.length) say('it has an image');
  }
  document.title = `probed ${labels > 100 ? 'many' : 'few'} labels: ${faults.join('; ')}`;
};
</script>";

/// What is wrong with the pages.
fn faults(pages: &[(&str, String)]) -> String {
    let frame = |(name, page): &(&str, String), width| {
        let page = page.replace('&', "&amp;").replace('"', "&quot;");
        format!("<iframe name=\"{name} at {width}\" width=\"{width}\" srcdoc=\"{page}\"></iframe>\n")
    };
    let frames: String = pages.iter().flat_map(|page| WIDTHS.map(|width| frame(page, width))).collect();
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("pages.html");
    std::fs::write(&file, format!("<!doctype html><meta charset=\"utf-8\">{PROBE}{frames}")).unwrap();
    let is_root = Command::new("id").arg("-u").output().is_ok_and(|id| id.stdout == b"0\n");
    let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                 --disable-component-update --disable-sync --hide-scrollbars --window-size=1400,900 --dump-dom";
    let mut chromium = Command::new("chromium");
    chromium.args(flags.split(' ')).args(is_root.then_some("--no-sandbox"));
    let output = chromium.arg(format!("--user-data-dir={}", folder.path().display())).arg(&file).output().unwrap();
    let dom = String::from_utf8_lossy(&output.stdout);
    let title = dom.split("<title>").nth(1).and_then(|rest| rest.split("</title>").next());
    title.and_then(|title| title.strip_prefix("probed many labels:")).expect("the probe ran").trim().into()
}

fn page_of(name: &str, evidence: &[Evidence]) -> String {
    let found = Vec::from_iter(evidence.iter().map(findings));
    let metrics = Vec::from_iter(Counter::ALL.iter().map(|counter| counter.name()));
    let explanations = evidence.iter().zip(&found).map(|(&evidence, findings)| {
        let points = evidence.prediction.into_iter().flat_map(|it| (20..33).map(move |power| (1 << power, it)));
        let sweep = Some(Sweep { parameter: "n", points: points.collect() });
        Explanation { name, evidence, findings, metrics: &metrics, sweep, ..Explanation::default() }
    });
    page(&Vec::from_iter(explanations), None)
}

#[test]
#[ignore = "needs `chromium` on PATH"]
fn no_labels_overlap_and_nothing_needs_swiping() {
    let long_name =
        format!("void at::native::{}(int)", "vectorized_elementwise_kernel<4,std::array<char*,3ul>>::".repeat(9));
    let kernels = [
        Kernel::new(1 << 16).load(|i| Some(3 * i)).width(1).store(|i| Some(5 * i)).width(2),
        Kernel::copy(1 << 16).with(Space::Shared, Kind::Load, |i| Some(i % 32 * 64)).width(2),
        Kernel::copy(1 << 16).with(Space::Shared, Kind::Load, |i| Some(i % 32 / 2 * 32 + i % 2)),
        Kernel::new(1 << 20).store(|i| Some(i % 32 * (1 << 20) + i / 32 * 8)),
        Kernel::new(1 << 16).load(|i| Some(2 * i)).width(16).with(Space::Global, Kind::Reduction, |i| Some(i % 4)),
    ];
    let predicted = kernels.map(Kernel::predict);
    let busy = [
        (Counter::Duration, 1e6),
        (Counter::SingleAdds, 0.0),
        (Counter::SingleMultiplies, 0.0),
        (Counter::SingleFmas, 3.2e10),
    ];
    let busy = counters(Profiler::Warptally, &busy);
    let compute = Kernel::copy(1 << 16).predict().against(&busy, true, |evidence| page_of("busy", &[*evidence]));
    assert!(compute.contains("Bound by compute") && compute.contains("<circle"));
    let pages = [
        ("hazards", drawn(MARKUP, as_page)),
        ("long names", drawn(&long_name, as_page)),
        ("narrow lanes", page_of(&long_name, &predicted.each_ref().map(|it| it.evidence()))),
        ("compute-bound", compute),
    ];
    assert_eq!(faults(&pages), "");

    let crowded = pages[0].1.replace("font-size: 11px", "font-size: 40px");
    assert!(faults(&[("crowded", crowded)]).contains("overlaps"));
}
