//! Blocks that wait for the same misses keep step: the one behind hits, and so catches up. `testdata/convoys` shows it at
//! any distance within a wave.

use super::sample::Sample;

/// For each sampled block, the one whose luck in timing it shares. A block follows if over half of the lines that it loads were
/// loaded by another of the same wave, at the same point of that one's life.
pub fn leaders(sample: &Sample, wave: u64) -> Vec<u32> {
    let is_load = sample.global_loads();
    // By line: the last block to load it, and the tick at which that first did.
    let mut last = vec![(u32::MAX, 0); sample.lines.values.len()];
    let (mut leaders, mut events) = (Vec::with_capacity(sample.blocks.len()), sample.events.iter());
    for (block, number) in sample.blocks.iter().zip(0..) {
        let (mut lines, mut shared, mut ahead) = (0, 0, number);
        for event in events.by_ref().take(block.touches as usize).filter(|event| is_load[event.row as usize]) {
            let (earlier, tick) = last[event.line as usize];
            if earlier == number {
                continue;
            }
            (last[event.line as usize], lines) = ((number, event.tick), lines + 1);
            if earlier < number && u64::from(number - earlier) < wave && tick == event.tick {
                (shared, ahead) = (shared + 1, earlier);
            }
        }
        leaders.push(if 2 * shared > lines { leaders[ahead as usize] } else { number });
    }
    leaders
}
