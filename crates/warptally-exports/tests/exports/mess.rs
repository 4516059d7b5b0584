//! What happens to an export on its way from the profiler to us.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use warptally_core::Counter::{self, *};
use warptally_exports::{DecimalMark, ExportError};

use crate::{error, read, recorded, value};

fn details(rows: &[(Counter, &str, &str)]) -> String {
    let rows = rows
        .iter()
        .map(|(name, unit, value)| format!("\"0\",\"f<a, b>(int, int)\",\"{name}\",\"{unit}\",\"{value}\"\n"));
    format!("\"ID\",\"Kernel Name\",\"Metric Name\",\"Metric Unit\",\"Metric Value\"\n{}", rows.collect::<String>())
}

#[test]
fn encodings_delimiters_and_program_output_change_nothing() {
    let plain = details(&[(DramReadBytes, "Mbyte", "67.12"), (LoadSectors, "sector", "2,097,152")]);
    let expected = &read(&plain)[0].counters;
    let utf16 = format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let german = details(&[(DramReadBytes, "Mbyte", "67,12"), (LoadSectors, "sector", "2.097.152")]);
    let variants = [
        format!("\u{feff}{}", plain.replace('\n', "\r\n")),
        format!("kernel, \"warming up\n{}", plain.replace('\n', "\n==PROF== 50%, 1, 2, 3, 4\nstep, 1, 2, 3, 4, 5\n\n")),
        plain.replace("\",\"", "\"\t\""),
        plain.replace("dram__bytes_read.sum", "\u{1b}[32mdram__bytes_read.sum\u{1b}[0m"),
        german.replace("\",\"", ";").replace('"', ""),
        german,
    ];
    for bytes in variants.map(String::into_bytes).into_iter().chain([utf16]) {
        let launches = warptally_exports::read(&bytes, None).unwrap();
        assert_eq!((launches.len(), launches[0].kernel.as_str()), (1, "f<a, b>(int, int)"));
        assert_eq!(&launches[0].counters, expected);
    }
}

#[test]
fn an_ambiguous_number_gets_a_message() {
    let lone = details(&[(DramReadBytes, "Kbyte", "1,234")]);
    assert!(error(&lone).starts_with("line 2: `dram__bytes_read.sum` is `1,234`, which may be 1.234 or 1234"));
    for (mark, bytes) in [(DecimalMark::Comma, 1234.0), (DecimalMark::Point, 1_234_000.0)] {
        assert_eq!(value(&warptally_exports::read(lone.as_bytes(), Some(mark)).unwrap()[0], DramReadBytes), bytes);
    }
    let settled = details(&[(DramReadBytes, "Kbyte", "1,234"), (Duration, "us", "2,72")]);
    assert_eq!(value(&read(&settled)[0], DramReadBytes), 1234.0);
    // Sectors come whole.
    assert_eq!(value(&read(&details(&[(LoadSectors, "sector", "5.760")]))[0], LoadSectors), 5760.0);
    assert!(error(&details(&[(LoadSectors, "sector", "256.000")])).contains("may be"));
}

#[test]
fn a_counter_with_no_value_is_absent_and_never_zero() {
    for nothing in ["n/a", "(!) nan", "(!) n/a", ""] {
        let text =
            format!("k (1, 1, 1)x(1, 1, 1), Context 1, Stream 7\n{Duration}  us  2\n{DramReadBytes}  byte  {nothing}");
        for text in [details(&[(Duration, "us", "2"), (DramReadBytes, "byte", nothing)]), text] {
            let launches = read(&text);
            assert_eq!((launches[0].counters.value(DramReadBytes), value(&launches[0], Duration)), (None, 2000.0));
            assert!(nothing.is_empty() || launches[0].unavailable == [DramReadBytes.name()]);
        }
    }
}

#[test]
fn damage_is_reported_with_its_line() {
    let whole = details(&[(DramReadBytes, "byte", "11,008")]);
    assert!(error(&whole[..whole.len() - 4]).starts_with("line 2: the row is cut short"));
    assert!(error(&whole.replace("\"11,008\"", "11,008")).starts_with("line 2: the row has more fields"));
    assert!(error(&details(&[(DramReadBytes, "", "67.12")])).contains("has no unit"));
    assert!(error(&details(&[(DramReadBytes, "Gbyte/s", "67.12")])).contains("cannot be in"));
    assert!(error(&details(&[(DramReadBytes, "byte", "-5")])).contains("not a number"));
}

#[test]
fn a_file_with_no_counters_says_why() {
    assert!(error("hello\n").contains("ncu --csv"));
    assert!(error("==ERROR== ERR_NVGPUCTRPERM - no permission\n").contains("ERR_NVGPUCTRPERM"));
    assert_eq!(warptally_exports::read(b"NVR\0\x01\x02", None), Err(ExportError::Report));
    assert_eq!(warptally_exports::read(b"SQLite format 3\0", None), Err(ExportError::Binary));
    assert!(error("==PROF== Report: run.ncu-rep\n").contains("went to the report `run.ncu-rep`"));
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_edit_makes_the_reader_panic_or_give_a_value_that_is_not_finite(
        file in prop::sample::select(vec!["details.csv", "details.txt", "rates.txt", "full.txt"]),
        edits in prop::collection::vec((0..3000_usize, "[\",.;()x e9\n\\-µ]{0,3}"), 1..30),
    ) {
        let mut bytes = recorded(file).into_bytes();
        bytes.truncate(3000);
        for (at, text) in edits {
            let at = at % bytes.len();
            bytes.splice(at..at + 1, text.bytes());
        }
        for launch in warptally_exports::read(&bytes, None).unwrap_or_default() {
            prop_assert!(!launch.function().is_empty());
            prop_assert!(launch.counters.by_name.values().all(|reading| reading.value.is_finite()));
        }
    }
}

fn prefixed(prefix: &str, text: &str) -> String {
    text.lines().map(|line| format!("{prefix}{line}\n")).collect()
}

#[test]
fn timestamps_and_ranks_before_each_line_change_nothing() {
    let times = ["2026-01-31T10:00:00.1234567Z ", "[2026-01-31 10:00:00,123] ", "10:00:00 "];
    let ranks = ["0: ", " 12: ", "[3] ", "[1,3]<stdout>:", "[rank3]: ", "10:00:00 7: "];
    for text in ["details.txt", "raw.csv"].map(recorded) {
        for prefix in times.into_iter().chain(ranks) {
            assert!(read(&prefixed(prefix, &text)) == read(&text), "{prefix}");
        }
    }
    let unknown = error(&prefixed("worker-1 | ", &recorded("details.txt")));
    assert!(unknown.contains("`worker-1 |` stands before"), "{unknown}");
}

#[test]
fn interleaved_ranks_keep_their_own_counters() {
    let heading = "(1, 1, 1)x(32, 1, 1), Context 1, Stream 7, Device 0, CC 9.0";
    let launches =
        read(&format!("0: f {heading}\n1: g {heading}\n0: {LoadSectors} sector 4\n1: {LoadSectors} sector 8\n"));
    let found: Vec<_> = launches.iter().map(|launch| (&*launch.kernel, value(launch, LoadSectors))).collect();
    assert_eq!(found, [("f", 4.0), ("g", 8.0)]);
}

#[test]
fn drams_sum_and_one_direction_give_the_other() {
    let launches = read(&details(&[(DramSectors, "sector", "100"), (DramReadBytes, "byte", "640")]));
    assert_eq!(value(&launches[0], DramWriteBytes), 2560.0);
}

#[test]
fn no_break_spaces_and_empty_rows_change_nothing() {
    let rules = crate::sample("rules.txt");
    assert_eq!(read(&rules.replace(' ', "\u{a0}")), read(&rules));
    let page = crate::sample("source-page.csv");
    assert_eq!(read(&page.replace('\n', "\n,,,\n"))[0].notes, read(&page)[0].notes);
}
