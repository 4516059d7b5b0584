//! Compares what two runs of a kernel computed.

use std::borrow::Cow;

use warptally_core::{Case, Layout, Member, Memory, Results, Scalar, units};
use warptally_model::Coverage;
use xxhash_rust::xxh3::Xxh3;

/// One run's buffers; `None` for those that were not read back.
pub type Contents<'a> = [Option<&'a [u8]>];

pub struct Mismatch {
    pub buffer: usize,
    pub message: String,
    /// Whether only floats differ, and by no more than another rounding of each step could explain.
    pub is_rounding: bool,
}

/// Compares the buffers that both runs have, at the bytes that `counts(buffer, byte)` picks. The worst come first.
pub fn compare(
    case: &Case,
    (expected_from, expected): (&str, &Contents),
    (actual_from, actual): (&str, &Contents),
    counts: impl Fn(usize, u64) -> bool,
) -> Vec<Mismatch> {
    let mut mismatches = Vec::new();
    for (index, buffer) in case.launch.buffers.iter().enumerate() {
        let (Some(expected), Some(actual)) = (expected[index], actual[index]) else { continue };
        if expected == actual {
            continue;
        }
        let layout = case.layout(index);
        let pairs = layout.fields_in(expected.len()).map(|(at, field)| {
            let [a, b] = [expected, actual].map(|bytes| &bytes[at..][..field.ty.size()]);
            (at, field, a, b)
        });
        let mut wrong = pairs
            .filter(|&(at, field, a, b)| a != b && counts(index, at as u64) && !agree(&case.results, field.ty, a, b));
        let Some(first @ (at, Member { name: field, ty, .. }, a, b)) = wrong.next() else { continue };
        let bounds = Vec::from_iter(layout.fields.iter().map(|field| rounding_bound(&layout, field, expected)));
        let (mut count, mut largest, mut is_rounding, mut last) = (0, 0.0_f64, true, None);
        for (at, field, a, b) in [first].into_iter().chain(wrong) {
            let gap = (field.ty.to_float(a) - field.ty.to_float(b)).abs();
            largest = largest.max(if gap.is_nan() { f64::INFINITY } else { gap });
            is_rounding &= gap <= bounds[layout.fields.partition_point(|other| other.offset < field.offset)];
            count += u64::from(last.replace(at / layout.size) != Some(at / layout.size));
        }
        let (name, len) = (&buffer.name, units::count(buffer.bytes() / layout.size as u64));
        let (at, dot) = (at / layout.size, if field.is_empty() { "" } else { "." });
        mismatches.push(Mismatch {
            buffer: index,
            message: format!(
                "`{name}[{at}]{dot}{field}` is {} from {actual_from} but {} from {expected_from} ({} of {len} elements differ, by up to {largest:.3e})",
                ty.show(b),
                ty.show(a),
                units::count(count),
            ),
            is_rounding,
        });
    }
    mismatches.sort_by_key(|mismatch| mismatch.is_rounding);
    mismatches
}

fn agree(results: &Results, ty: Scalar, expected: &[u8], actual: &[u8]) -> bool {
    let (a, b) = (ty.to_float(expected), ty.to_float(actual));
    ty.is_float()
        && (a.is_nan() && b.is_nan()
            || matches!(*results, Results::Within { relative, absolute } if a.is_finite() && (a - b).abs() <= absolute + relative * a.abs()))
}

/// Errors of sums are relative to their terms, which the largest value stands in for.
fn rounding_bound(layout: &Layout, &Member { offset, ty, .. }: &Member, values: &[u8]) -> f64 {
    let relative = match ty {
        Scalar::F64 => 1e-12,
        Scalar::F32 => 1e-4,
        Scalar::F16 => 2e-3,
        Scalar::Bf16 => 2e-2,
        Scalar::E4m3 => 0.125,
        Scalar::E5m2 => 0.25,
        _ => return -1.0,
    };
    let magnitudes = values.chunks_exact(layout.size).map(|element| ty.to_float(&element[offset..][..ty.size()]).abs());
    relative * magnitudes.filter(|magnitude| magnitude.is_finite()).fold(0.0, f64::max)
}

/// Runs the case's check function, if it has one, on a run whose buffers were all read back.
pub fn apply_check(case: &Case, outputs: &Contents) -> Result<(), String> {
    let Results::Check(check) = &case.results else { return Ok(()) };
    let after: Vec<_> = outputs.iter().copied().flatten().collect();
    check(&Memory::new(&case.launch.buffers).all(), &after)
}

/// The same for two runs whose outputs are equal in the sense of [`Results::Equal`].
pub fn digest(case: &Case, outputs: &Contents) -> String {
    let mut hasher = Xxh3::new();
    for (buffer, bytes) in outputs.iter().enumerate() {
        let layout = case.layout(buffer);
        for chunk in bytes.unwrap_or_default().chunks(layout.size << 14) {
            let mut chunk = Cow::Borrowed(chunk);
            // Chips differ in which NaN they make.
            for &Member { offset, ty, .. } in layout.fields.iter().filter(|field| field.ty.is_float()) {
                if chunk.chunks_exact(layout.size).any(|element| is_nan(ty, &element[offset..])) {
                    let values = chunk.to_mut().chunks_exact_mut(layout.size).map(|it| &mut it[offset..][..ty.size()]);
                    values.filter(|value| is_nan(ty, value)).for_each(|value| value.fill(0xFF));
                }
            }
            hasher.update(&chunk);
        }
    }
    format!("{:016x}", hasher.digest())
}

/// `bytes` start with the number.
pub fn is_nan(ty: Scalar, bytes: &[u8]) -> bool {
    // The first test is only quicker.
    bytes[ty.size() - 1] & 0x7C == 0x7C && ty.to_float(&bytes[..ty.size()]).is_nan()
}

/// The end of a sentence that says how much was compared.
pub fn scope(coverage: &Coverage) -> String {
    let Coverage { blocks_run, blocks, .. } = *coverage;
    if blocks_run == blocks {
        String::new()
    } else {
        format!(", in the {} of {} blocks that ran on the CPU", units::count(blocks_run), units::count(blocks))
    }
}

impl Mismatch {
    pub fn with_advice(&self, has_atomics: bool) -> String {
        let advice = match (self.is_rounding, has_atomics) {
            (true, _) => {
                "; if that is rounding (float atomics, fused or approximate maths), give the case a `tolerance`"
            }
            (false, true) => "; if the outputs depend on the order of atomics, give the case a check function",
            (false, false) => "",
        };
        format!("{}{advice}", self.message)
    }
}

/// How outputs are compared, in the words of a recording.
pub fn rule(case: &Case, coverage: &Coverage) -> String {
    let rule = match case.results {
        Results::Equal => EQUAL_BITS.into(),
        Results::Within { relative, absolute } => format!("within {relative:e} relative and {absolute:e} absolute"),
        Results::Check(_) => return "by a check function".into(),
        Results::Unchecked => return "not at all".into(),
    };
    let rule = if case.layouts.iter().any(Option::is_some) { rule + BY_FIELD } else { rule };
    if coverage.is_extrapolated() { rule + IN_SOME_BLOCKS } else { rule }
}

pub const IN_SOME_BLOCKS: &str = ", in some blocks";
pub const BY_FIELD: &str = ", field by field";
pub const EQUAL_BITS: &str = "for equal bits";
